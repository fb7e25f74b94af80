//! Which ceilings on tied packages hold for a spec, and what they hold back.

use anyhow::Result;
use pep440_rs::Version;

use super::attempt::Attempt;
use crate::compat::{Ceiling, CompatTable, clash};
use crate::lockfile::Lock;
use crate::packages::pypi;
use crate::spec::Spec;

/// The table's ceilings, less those that a line of the user's goes past.
pub(super) fn in_force(table: &CompatTable, spec: &Spec, tensorflow: &Version) -> Vec<Ceiling> {
    let pins = &spec.pins;
    let mut lines: Vec<_> = pins.requirements().collect();
    for more in [&pins.constraints, &pins.overrides, &pins.preferred] {
        lines.extend(more.iter().cloned());
    }
    let mut ceilings = table.ceilings(tensorflow);
    ceilings.retain(|ceiling| !lines.iter().any(|pin| clash(&pin.value, &ceiling.bound())));
    ceilings
}

/// A line for each package that would be newer without its ceiling, among those that may move.
pub(super) fn held_back(
    attempt: &Attempt,
    lock: &Lock,
    may_move: impl Fn(&str) -> bool,
) -> Result<Vec<String>> {
    let mut request = attempt.ruled(&attempt.request()?, None);
    let mut ceilings = std::mem::take(&mut request.ceilings);
    ceilings.retain(|ceiling| may_move(ceiling.name.as_ref()));
    if ceilings.is_empty() || pypi::is_legacy(&lock.stack.python) {
        return Ok(Vec::new());
    }
    let needs = attempt.survey.local_needs.lock().unwrap().clone();
    request
        .requirements
        .extend(needs.iter().map(ToString::to_string));
    let newest = attempt.trial(&request)?.versions.unwrap_or_default();
    let line = |ceiling: &Ceiling| {
        let locked = locked_version(lock, ceiling).filter(|it| ceiling.allows(it))?;
        let newest = newest.get(ceiling.name.as_ref())?;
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
