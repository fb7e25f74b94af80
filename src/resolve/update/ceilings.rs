//! Tells the user what the ceilings on tied packages hold back, and what has gone past them.

use anyhow::Result;
use pep440_rs::Version;
use pep508_rs::Requirement;

use crate::compat::{Ceiling, CompatTable};
use crate::lockfile::Lock;
use crate::resolve::search::Attempt;

/// A line for each package that would be newer without its ceiling, among those that may move.
pub(super) fn held_back(
    attempt: &Attempt,
    lock: &Lock,
    direct_needs: &[Requirement],
    may_move: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut task = attempt.with_rules(attempt.task()?);
    let mut ceilings = std::mem::take(&mut task.ceilings);
    ceilings.retain(|ceiling| may_move(ceiling.name.as_ref()));
    if ceilings.is_empty() || !attempt.has_trials() {
        return Ok(Vec::new());
    }
    task.requirements.extend_from_slice(direct_needs);
    // The trial does not read a TensorFlow wheel of the user's own, so what that needs is asked for by name.
    for ceiling in &ceilings {
        if locked_version(lock, ceiling).is_some() {
            task.requirements.push(ceiling.name.as_ref().parse()?);
        }
    }
    let newest = attempt.trial(&task)?.versions().unwrap_or_default();
    let line = |ceiling: &Ceiling| {
        let locked = locked_version(lock, ceiling).filter(|it| ceiling.allows(it))?;
        let newest = newest.get(&ceiling.name)?;
        let name = &ceiling.name;
        (!ceiling.allows(newest)).then(|| {
            format!(
                "held back {name} at {locked}, though there is {newest}: {ceiling}; \
                 to try the newer one, add \"{name}=={newest}\" to [pip] packages"
            )
        })
    };
    Ok(ceilings.iter().filter_map(line).collect())
}

/// A line for each package of the lock that is past its ceiling.
pub(super) fn exceeded(table: &CompatTable, lock: &Lock) -> Vec<String> {
    let line = |ceiling: &Ceiling| {
        let locked = locked_version(lock, ceiling).filter(|it| !ceiling.allows(it))?;
        let name = &ceiling.name;
        Some(format!(
            "the lock has {name} {locked}, and {ceiling}; if the gate fails, \
             loosen any pin that needs it and run `imgforge lock --update {name}`"
        ))
    };
    let ceilings = table.ceilings(&lock.stack.tensorflow);
    ceilings.iter().filter_map(line).collect()
}

fn locked_version(lock: &Lock, ceiling: &Ceiling) -> Option<Version> {
    let mut packages = lock.pip.iter();
    let package = packages.find(|package| package.name == ceiling.name.as_ref())?;
    package.version.parse().ok()
}
