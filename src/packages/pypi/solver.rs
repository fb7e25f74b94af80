//! What a solver of Python packages answers.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pep440_rs::Version;
use pep508_rs::PackageName;

use super::{IndexFile, PipTask, Versions};
use crate::compat::Ceiling;
use crate::util::version::Dotted;

pub trait PipSolver: Sync {
    fn supports(&self, python: &Dotted) -> bool;

    /// An error means that the solver could not work, as when the index is down.
    fn solve(&self, task: &PipTask) -> Result<Answer>;
}

pub struct Answer {
    pub solved: Solved,
    /// The packages whose sdists were candidates, for the next task's `sdists`.
    pub sdists: BTreeSet<PackageName>,
}

pub enum Solved {
    Versions(BTreeMap<PackageName, Pinned>),
    Conflict(Conflict),
}

pub struct Pinned {
    pub version: Version,
    pub supply: Supply,
}

/// Where a chosen version comes from.
pub enum Supply {
    /// One of the task's `stand_ins`.
    StandIn,
    /// One of the task's own wheels.
    Local,
    /// The version's wheels on the index.
    Wheels(Vec<IndexFile>),
    /// An sdist whose dependencies are in the answer.
    Sdist(IndexFile),
    /// An sdist that the solver has taken to depend on nothing. It must be built, and the task
    /// solved again with its wheel.
    UnreadSdist(IndexFile),
}

/// Why the requirements cannot be met.
#[derive(Clone, Debug, Default, thiserror::Error)]
#[error("{text}")]
pub struct Conflict {
    /// The packages that take part.
    pub packages: BTreeSet<PackageName>,
    /// The solver's own explanation, for people.
    pub text: String,
}

impl Answer {
    pub fn versions(&self) -> Result<Versions, Conflict> {
        match &self.solved {
            Solved::Versions(chosen) => {
                let pair = |(name, pinned): (&PackageName, &Pinned)| {
                    (name.clone(), pinned.version.clone())
                };
                Ok(chosen.iter().map(pair).collect())
            }
            Solved::Conflict(conflict) => Err(conflict.clone()),
        }
    }
}

impl Conflict {
    /// Neither uv nor pip lists the packages of a conflict, so each word of their text is taken for
    /// one. Callers ask only about names that they know, and so never meet the other words.
    pub(super) fn from_prose(text: String) -> Self {
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let words = text.split(|letter| !is_in_name(letter));
        let names = words.filter_map(|word| word.trim_end_matches('.').parse().ok());
        Self {
            packages: names.collect(),
            text,
        }
    }

    pub fn involves(&self, name: &PackageName) -> bool {
        self.packages.contains(name)
    }
}

/// Solves a task under as many of its ceilings as it can meet.
pub fn solve_within_ceilings(solver: &dyn PipSolver, task: &PipTask) -> Result<Answer> {
    let mut sdists = task.sdists.clone();
    let mut solve_under = |ceilings: &[Ceiling]| {
        let mut bounded = task.clone();
        bounded
            .constraints
            .extend(ceilings.iter().map(Ceiling::bound));
        bounded.sdists = sdists.clone();
        let answer = solver.solve(&bounded)?;
        sdists = answer.sdists.clone();
        anyhow::Ok(answer)
    };
    let under_all = solve_under(&task.ceilings)?;
    let has_ceiling =
        |conflict: Conflict| task.ceilings.iter().any(|it| conflict.involves(&it.name));
    if !under_all.versions().is_err_and(has_ceiling) {
        return Ok(under_all);
    }
    // Starts from no ceilings, and puts back each one that the task can still meet.
    let mut best = solve_under(&[])?;
    let mut kept = Vec::new();
    for ceiling in &task.ceilings {
        let Ok(versions) = best.versions() else { break };
        kept.push(ceiling.clone());
        if versions
            .get(&ceiling.name)
            .is_none_or(|it| ceiling.allows(it))
        {
            continue;
        }
        let lower = solve_under(&kept)?;
        match lower.solved {
            Solved::Versions(_) => best = lower,
            Solved::Conflict(_) => drop(kept.pop()),
        }
    }
    Ok(best)
}
