//! `upgrade`: the search of `build --fix`, forward through the minors of TensorFlow.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use pep440_rs::Version;

use super::bench::{Bench, State};
use super::search::{Tried, first_that_works};
use super::{Applied, Mender};
use crate::pipeline::Session;
use crate::probe::Reached;
use crate::remedy::{Edit, Remedy, Setting};
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::text::list;
use crate::util::version::{Dotted, minor_of};

pub struct Upgrade {
    pub from: Version,
    pub to: Version,
    pub applied: Vec<Applied>,
    /// The next minor, and why the job does not pass with it.
    pub held_back: Option<(Dotted, String)>,
}

/// Goes no further than `limit`. The spec stays as it is if no later minor works.
pub fn upgrade(session: &Session, spec: &Spec, limit: Option<&Dotted>) -> Result<Upgrade> {
    if spec.matrix.is_some() {
        bail!(
            Failure::usage("a matrix has no one TensorFlow to upgrade")
                .hint("add the release to its `tensorflow` axis")
        );
    }
    let bench = Bench::new(session, vec![session.store.folder()]);
    let start = bench.start(spec)?;
    let Some(start) = start.filter(|it| it.passes() && it.applied.is_empty()) else {
        bail!(
            Failure::gate("the spec does not pass as it is")
                .hint("run `imgforge build --fix` first")
        );
    };
    let (Some(from), Some(_)) = (release_of(&start), start.reached) else {
        bail!(
            Failure::usage("the spec has no job, so nothing would show that an upgrade works")
                .hint("add a `command` to [app] or to [smoke.job]")
        );
    };
    let minors = later_minors(session, &from, limit)?;
    let mender = Mender {
        bench: &bench,
        keeps_tensorflow: true,
    };
    let mut held_back = None;
    let found = first_that_works(minors.len(), |index| {
        let minor = &minors[index];
        let remedy = Remedy(vec![
            Edit::Set(Setting::TensorFlow, minor.to_string()),
            Edit::Unset(Setting::AsOf),
            Edit::Unset(Setting::Cudnn),
        ]);
        let why = format!("upgraded from {from}");
        let Some(mut next) = bench.apply_and_unblock(&start, &remedy, &why)? else {
            return Ok(Tried::Fails);
        };
        // Other versions of the packages cannot bring back what TensorFlow itself has dropped.
        let needs_old_release = next.faults.iter().any(|fault| {
            !fault.remedies.is_empty()
                && fault.remedies.iter().all(|it| it.sets(Setting::TensorFlow))
        });
        if next.is_built() && !needs_old_release {
            next = mender.mend(next)?;
        }
        Ok(match objection(&next, &start) {
            None => Tried::Works(next),
            Some(why) => {
                held_back = Some((minor.clone(), why));
                Tried::Fails
            }
        })
    })?;
    let best = found.unwrap_or(start);
    best.save()?;
    Ok(Upgrade {
        to: release_of(&best).unwrap_or(from.clone()),
        from,
        applied: best.applied,
        held_back,
    })
}

fn release_of(state: &State) -> Option<Version> {
    Some(state.lock.as_ref()?.stack.tensorflow.clone())
}

/// The newest first.
fn later_minors(session: &Session, from: &Version, limit: Option<&Dotted>) -> Result<Vec<Dotted>> {
    let releases = session.table()?.releases();
    let mut minors = BTreeSet::from_iter(releases.map(|(_, it)| minor_of(&it.version)));
    minors.retain(|minor| *minor > minor_of(from));
    if let Some(limit) = limit.map(Dotted::major_minor) {
        if !minors.contains(&limit) {
            let failure = Failure::usage(format!(
                "TensorFlow {limit} is no minor after the locked {from}"
            ));
            bail!(failure.hint(format!("the later ones are [{}]", list(&minors))));
        }
        minors.retain(|minor| *minor <= limit);
    }
    Ok(minors.into_iter().rev().collect())
}

/// Why `next` is worse than `start`. A name that the new release lacks counts even in code that has
/// not run.
fn objection(next: &State, start: &State) -> Option<String> {
    let is_new = |summary: &String| start.faults.iter().all(|it| it.summary != *summary);
    let faults = next.faults.iter().filter(|fault| is_new(&fault.summary));
    let fault = faults.min_by_key(|fault| (fault.calls.is_empty(), !fault.is_fatal));
    let has_lost_ground = start.has_come_far() && !next.has_come_far()
        || start.reached == Some(Reached::Exit) && next.reached == Some(Reached::Input);
    let lost_ground = has_lost_ground.then(|| "the job does not get as far as it did".into());
    fault.map(|fault| fault.headline()).or(lost_ground)
}
