//! After a stack has failed, drops the others that would fail in the same way.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use pep440_rs::Version;
use pep508_rs::PackageName;

use super::attempt::Attempt;
use crate::compat::Choice;
use crate::packages::pypi::Conflict;
use crate::util::names::{known, removal};
use crate::util::parallel;
use crate::util::version::{Dotted, minor_of};

/// Runs of the solver at once. They spend more time waiting for the index than computing.
const THREADS: usize = 6;

#[derive(Default)]
pub struct Pruner {
    /// The sets of conflicting packages for which `newest_release` has been worked out.
    examined: BTreeSet<BTreeSet<PackageName>>,
    /// For each Python, the newest TensorFlow that those packages accept, if any.
    newest_release: BTreeMap<Dotted, Option<Version>>,
    /// The minors that have failed on one Python, though the packages accept them.
    failed_once: BTreeSet<Dotted>,
}

impl Pruner {
    pub fn prune(
        &mut self,
        left: &mut Vec<Choice>,
        failed: Choice,
        attempt: &Attempt,
        conflict: &Conflict,
    ) -> Result<()> {
        if !attempt.has_trials() || left.is_empty() {
            left.retain(|choice| choice.python() != failed.python());
            return Ok(());
        }
        let pins = attempt.search.spec.pins.wanted.iter();
        let names = pins.filter_map(|pin| pin.value.name());
        let conflicting = names.filter(|name| conflict.involves(name)).cloned();
        if self.examined.insert(conflicting.collect()) {
            self.find_newest_releases(left, failed, attempt, conflict)?;
        }
        let is_accepted = |choice: &Choice| {
            let newest = self.newest_release.get(choice.python());
            newest.is_none_or(|newest| Some(&choice.release().version) <= newest.as_ref())
        };
        left.retain(is_accepted);
        // If the packages accept the release, then one of its rules or its CUDA caused the conflict.
        // Those are the same throughout a minor, so a minor is given up after two Pythons.
        if is_accepted(&failed) {
            let minor = minor_of(&failed.release().version);
            let is_second_failure = !self.failed_once.insert(minor.clone());
            left.retain(|choice| {
                minor_of(&choice.release().version) != minor
                    || !is_second_failure && choice.python() != failed.python()
            });
        }
        Ok(())
    }

    fn find_newest_releases(
        &mut self,
        left: &[Choice],
        failed: Choice,
        attempt: &Attempt,
        conflict: &Conflict,
    ) -> Result<()> {
        let mut ranges: BTreeMap<&Dotted, [&Version; 2]> = BTreeMap::new();
        let solver = attempt.search.solver;
        for choice in left
            .iter()
            .chain([&failed])
            .filter(|it| solver.supports(it.python()))
        {
            let version = &choice.release().version;
            let [oldest, newest] = ranges.entry(choice.python()).or_insert([version; 2]);
            *oldest = Ord::min(version, oldest);
            *newest = Ord::max(version, newest);
        }
        let find = |(python, range): &(&Dotted, [&Version; 2])| {
            Ok((
                (*python).clone(),
                newest_release(attempt, conflict, python, *range)?,
            ))
        };
        self.newest_release
            .extend(parallel::map(&Vec::from_iter(ranges), THREADS, find)?);
        Ok(())
    }
}

/// The newest TensorFlow in a range that the conflicting pins accept on a Python, if there were no
/// rules and no other pins.
fn newest_release(
    attempt: &Attempt,
    conflict: &Conflict,
    python: &Dotted,
    [oldest, newest]: [&Version; 2],
) -> Result<Option<Version>> {
    let table = attempt.search.table;
    let mut task = attempt.task()?;
    task.target = attempt.target(python)?;
    task.requirements
        .retain(|pin| conflict.involves(&pin.name) && !table.is_tensorflow(pin));
    task.requirements
        .insert(0, format!("tensorflow>={oldest},<={newest}").parse()?);
    task.stand_ins.clear();
    task.cutoffs.earlier_as_of.clear();
    for mut need in attempt.direct_needs.clone() {
        if table.is_tensorflow(&need) {
            need.name = known("tensorflow");
        }
        task.requirements.push(need);
    }
    for other in table.distributions.iter().filter(|it| *it != "tensorflow") {
        task.overrides.push(removal(other).parse()?);
    }
    // The solver takes an older release sooner than one that needs an sdist. So it is asked again
    // for a newer one, until there is none.
    let mut found = None;
    while found.as_ref() != Some(newest) {
        let answer = attempt.trial(&task)?;
        let Some(version) = answer
            .versions()
            .unwrap_or_default()
            .remove(&known("tensorflow"))
        else {
            break;
        };
        task.requirements[0] = format!("tensorflow>{version},<={newest}").parse()?;
        task.sdists = answer.sdists;
        found = Some(version);
    }
    Ok(found)
}
