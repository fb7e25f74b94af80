//! Goes back through the stacks that the spec allows, until the project's pins fit one.

mod attempt;
mod notes;
mod nvidia;
mod prune;
mod survey;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use pep508_rs::{PackageName, Requirement};

pub use attempt::Attempt;

use super::explain;
use crate::compat::{Choice, CompatTable, Stack, Wants, choices, prefer};
use crate::packages::pypi::{Conflict, Index, PipSolver};
use crate::spec::Spec;
use crate::util::days::{day_of, end_of};
use crate::util::error::Failure;
use crate::util::version::Dotted;
use attempt::Forecast;
use prune::Pruner;
use survey::{Survey, SurveyedPin};

/// Stacks that are tried before the search gives up. Each failure rules out many more.
const MAX_ATTEMPTS: usize = 24;
/// The oldest glibc that conda-forge's Pythons run on.
const PYTHON_GLIBC: (u32, u32) = (2, 17);

#[derive(Clone, Copy)]
pub struct Search<'a> {
    pub spec: &'a Spec,
    pub table: &'a CompatTable,
    /// The base's.
    pub glibc: &'a Dotted,
    pub solver: &'a dyn PipSolver,
    pub index: &'a dyn Index,
}

/// The result of locking one attempt in full, which may build sdists.
pub enum Locking<T> {
    Locked(T),
    Conflict {
        conflict: Conflict,
        /// The dependencies of the packages by path or URL, which only their builds show.
        direct_needs: Vec<Requirement>,
    },
}

pub struct Found<T> {
    pub lock: T,
    /// Why the stack is not the newest that the spec allows.
    pub held_back: Option<String>,
    pub warnings: Vec<String>,
}

/// Which upload date loose pins are cut off at. The search tries these in order.
#[derive(Clone, Copy, PartialEq)]
enum CutoffPolicy {
    /// The spec's `as-of`.
    AsOf,
    /// The first date on which every pin had a version.
    NewestPin,
    None,
}

/// What the failed attempts have shown.
#[derive(Default)]
struct Findings {
    conflicts: Vec<Conflict>,
    /// By Python.
    sdists: BTreeMap<Dotted, BTreeSet<PackageName>>,
    direct_needs: Vec<Requirement>,
}

type Lock<'l, T> = &'l dyn Fn(&Attempt) -> Result<Locking<T>>;

impl<'a> Search<'a> {
    /// `kept` is the stack of the previous lock, which is tried first.
    pub fn run<T>(self, wants: &Wants, kept: Option<&Stack>, lock: Lock<T>) -> Result<Found<T>> {
        let mut all = choices(self.table, wants)?;
        prefer(&mut all, |choice| choice.glibc() <= self.glibc);
        let newest = all[0];
        self.check_glibc(&newest.solution()?.stack)?;
        let mut kept_release = all.clone();
        kept_release.retain(|it| kept.is_some_and(|kept| kept.tensorflow == it.release().version));
        let is_kept_python = |it: &&Choice| kept.is_some_and(|kept| kept.python == *it.python());
        let kept = kept_release.iter().find(is_kept_python).copied();

        let mut findings = Findings::default();
        // The usual relock keeps its stack, and can skip the survey, which reads a page for each pin.
        let needs_survey =
            self.spec.stack.as_of.is_some() || !self.spec.pins.conda.packages.is_empty();
        if let Some(kept) = kept.filter(|_| !needs_survey) {
            let no_survey = Survey::default();
            let attempt = self.attempt(kept, &no_survey, CutoffPolicy::None, &findings)?;
            if let Locking::Locked(lock) = lock(&attempt)? {
                return Ok(Found {
                    lock,
                    held_back: None,
                    warnings: Vec::new(),
                });
            }
        }

        let survey = Survey::take(self)?;
        let mut tiers = self.tiers(all, &survey);
        let best = tiers[0][0];
        tiers.splice(0..0, [Vec::from_iter(kept), kept_release]);
        for tier in &tiers {
            for policy in self.policies(&survey) {
                if let Some((choice, mut found)) =
                    self.walk(tier, &survey, policy, &mut findings, lock)?
                {
                    let wanted = kept.unwrap_or(newest);
                    found.held_back =
                        notes::held_back(wanted, choice, &survey, &findings.conflicts);
                    return Ok(found);
                }
            }
        }
        let attempt = self.attempt(kept.unwrap_or(best), &survey, CutoffPolicy::None, &findings)?;
        bail!(explain::no_stack(&attempt, findings.conflicts.last())?)
    }

    /// For a spec that the table refuses for one pin: a failure that names all the pins that must
    /// change, if the index shows that there are several.
    pub fn several_conflicts(self, wants: &Wants) -> Option<Failure> {
        let mut without_pins = wants.clone();
        without_pins
            .pins
            .retain(|pin| self.table.is_tensorflow(&pin.value));
        if wants.pins.len() - without_pins.pins.len() < 2 {
            return None;
        }
        let all = choices(self.table, &without_pins).ok()?;
        let survey = Survey::take(self).ok()?;
        let best = self.tiers(all, &survey)[0][0];
        let attempt = self.attempt(best, &survey, CutoffPolicy::None, &Findings::default());
        explain::several_conflicts(&attempt.ok()?)
    }

    fn check_glibc(self, stack: &Stack) -> Result<()> {
        let Self { spec, glibc, .. } = self;
        let floor = Dotted::new(PYTHON_GLIBC.0, PYTHON_GLIBC.1).max(stack.glibc.clone());
        if *glibc >= floor {
            return Ok(());
        }
        let tensorflow = &stack.tensorflow;
        let message =
            format!("the base has glibc {glibc}, and TensorFlow {tensorflow} needs glibc {floor}");
        let base = spec.base.image.as_ref().map(|line| spec.place(line));
        let place = base.unwrap_or(spec.place(&spec.stack.tensorflow));
        let failure = Failure::unsatisfiable(message).at(place, "");
        bail!(failure.hint("use a newer base, or an older TensorFlow"))
    }

    /// Groups the choices by how well their Python suits the pins, best first.
    fn tiers<'c>(self, choices: Vec<Choice<'c>>, survey: &Survey) -> Vec<Vec<Choice<'c>>> {
        let mut tiers: BTreeMap<_, Vec<Choice>> = BTreeMap::new();
        for choice in choices {
            let python = choice.python();
            let count = |test: fn(&SurveyedPin, &Dotted) -> bool| {
                survey.pins.iter().filter(|pin| test(pin, python)).count()
            };
            // Code for Python 3 does not run on 2, so having more wheels is no reason to go there.
            let rank = (
                count(SurveyedPin::rules_out),
                python.major() < 3,
                count(SurveyedPin::lacks_wheel),
                !self.solver.supports(python),
            );
            tiers.entry(rank).or_default().push(choice);
        }
        let mut ranked = tiers.into_iter();
        let best = ranked.next();
        let usable = ranked.filter(|((ruled_out, _, _, is_old), _)| *ruled_out == 0 && !is_old);
        best.into_iter()
            .chain(usable)
            .map(|(_, tier)| tier)
            .collect()
    }

    fn policies(self, survey: &Survey) -> Vec<CutoffPolicy> {
        use CutoffPolicy::{AsOf, NewestPin};
        let as_of = self.spec.stack.as_of.as_ref();
        let mut policies = match as_of.filter(|_| !survey.is_undated) {
            Some(day) if survey.newest_pin() > Some(day.0) => vec![AsOf, NewestPin],
            Some(_) => vec![AsOf],
            None => Vec::new(),
        };
        policies.push(CutoffPolicy::None);
        policies
    }

    fn attempt(
        self,
        choice: Choice,
        survey: &'a Survey,
        policy: CutoffPolicy,
        findings: &Findings,
    ) -> Result<Attempt<'a>> {
        let asked = self.spec.stack.as_of.as_ref().map(|day| day.0);
        // A release cannot be installed with only the packages from before it.
        let earliest = asked.max(choice.release().date.map(end_of));
        let as_of = match policy {
            _ if !self.solver.supports(choice.python()) => None,
            CutoffPolicy::AsOf => earliest,
            CutoffPolicy::NewestPin => earliest.max(survey.newest_pin().map(day_of).map(end_of)),
            CutoffPolicy::None => None,
        };
        Ok(Attempt {
            search: self,
            survey,
            solution: choice.solution()?,
            as_of,
            sdists: findings
                .sdists
                .get(choice.python())
                .cloned()
                .unwrap_or_default(),
            direct_needs: findings.direct_needs.clone(),
        })
    }

    /// The first choice of `tier` that can be locked, and its lock.
    fn walk<'c, T>(
        self,
        tier: &[Choice<'c>],
        survey: &'a Survey,
        policy: CutoffPolicy,
        findings: &mut Findings,
        lock: Lock<T>,
    ) -> Result<Option<(Choice<'c>, Found<T>)>> {
        let found = |attempt: &Attempt, lock| Found {
            lock,
            held_back: None,
            warnings: Vec::from_iter(notes::as_of_not_kept(attempt)),
        };
        let lock =
            |attempt: &Attempt| lock(attempt).map_err(|it| explain::failed_build(it, attempt));
        let mut left = tier.to_vec();
        let mut pruner = Pruner::default();
        // The first attempt that fits only with an outdated package.
        let mut last_resort = None;
        while !left.is_empty() && findings.conflicts.len() < MAX_ATTEMPTS {
            let choice = left.remove(0);
            let mut attempt = self.attempt(choice, survey, policy, findings)?;
            let forecast = attempt.forecast()?;
            findings
                .sdists
                .insert(choice.python().clone(), attempt.sdists.clone());
            let is_outdated = matches!(forecast, Forecast::FitsIfOutdated(_));
            let conflict = match forecast {
                Forecast::Fits => match lock(&attempt)? {
                    Locking::Locked(lock) => return Ok(Some((choice, found(&attempt, lock)))),
                    Locking::Conflict {
                        conflict,
                        direct_needs,
                    } => {
                        attempt.direct_needs = direct_needs.clone();
                        findings.direct_needs = direct_needs;
                        conflict
                    }
                },
                Forecast::Conflict(conflict) | Forecast::FitsIfOutdated(conflict) => conflict,
            };
            pruner.prune(&mut left, choice, &attempt, &conflict)?;
            if is_outdated && last_resort.is_none() {
                last_resort = Some((choice, attempt, conflict.to_string()));
            }
            findings.conflicts.push(conflict);
        }
        if let Some((choice, attempt, warning)) = last_resort
            && let Locking::Locked(lock) = lock(&attempt)?
        {
            let mut found = found(&attempt, lock);
            found.warnings.push(warning);
            return Ok(Some((choice, found)));
        }
        Ok(None)
    }
}
