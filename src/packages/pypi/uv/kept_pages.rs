//! The quick way to lock again. Most of a resolution is spent on fetching the index's pages, and a
//! package that keeps its locked version can make do with the page that uv has cached.

use anyhow::Result;
use pep508_rs::Requirement;

use super::command::Network;
use super::output::{Entry, Outcome};
use super::{Uv, WorkDir};
use crate::compat::allows;
use crate::packages::pypi::{PipSolver, Versions};

/// Fetches pages only for the requirements that the lock does not meet. Gives nothing if any other
/// package would move, since a fresh page might then have a better version.
pub(super) fn solve(uv: &Uv, folder: &WorkDir) -> Result<Option<Vec<Entry>>> {
    let task = folder.task;
    let mirrors = folder.sources.mirrors();
    // Offline, uv passes over an index whose page it lacks, so there must be only one index.
    let has_one_index =
        mirrors.limits.is_empty() && mirrors.extra_indexes.is_empty() && mirrors.private.is_empty();
    if task.locked.is_empty() || !has_one_index {
        return Ok(None);
    }
    let is_met = |it: &Requirement| task.locked.get(&it.name).is_some_and(|old| allows(it, old));
    let mut unmet = task.clone();
    unmet.requirements.retain(|it| !is_met(it));
    unmet.locked.clear();
    unmet.required_wheels.clear();
    let fresh = match unmet.requirements.is_empty() {
        true => Ok(Versions::new()),
        false => uv.solve(&unmet)?.versions(),
    };
    let Ok(fresh) = fresh else {
        return Ok(None);
    };
    // This also fails where uv has not cached a page, or a wheel's metadata.
    let Ok(Outcome::Solved(entries)) = folder.run(Network::Offline).map(|run| run.outcome) else {
        return Ok(None);
    };
    let is_settled = |Entry { name, version, .. }: &Entry| {
        task.locked.get(name) == Some(version)
            || fresh.get(name) == Some(version)
            || task.stand_ins.contains_key(name)
            || task.has_wheel(name, version)
    };
    Ok(entries.iter().all(is_settled).then_some(entries))
}
