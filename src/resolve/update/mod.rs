//! Brings a lock up to date with its spec, keeping all that is locked and still fits.

mod additions;
mod base;
mod ceilings;
mod compiler;
mod cuda;
mod origins;
mod packages;
mod python;
mod request;
mod updater;

use std::collections::BTreeSet;

use anyhow::{Result, bail};

pub use additions::additions;
pub use cuda::cudnn_doubt;

use crate::compat::{CompatTable, choices};
use crate::lockfile::{self, Input, Lock, Locks};
use crate::packages::{Sources, pypi};
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::events::{self, Stage};
use crate::util::names::normalise;
use crate::util::text::{list, nearest};
use updater::LockUpdater;

#[derive(PartialEq)]
pub enum Update {
    /// A lock that is missing or stale is an error.
    Forbidden,
    /// Only what the spec's changes force.
    Needed,
    Named(Vec<String>),
    All,
}

/// One image: its own spec, and its part of the lock.
pub struct Variant {
    pub spec: Spec,
    pub lock: Lock,
}

/// Reads the spec's lock, and writes a new one where `update` calls for it.
pub fn refresh(
    sources: &Sources,
    spec: &Spec,
    table: &CompatTable,
    update: &Update,
) -> Result<Vec<Variant>> {
    let path = spec.lock_path();
    let old = if *update == Update::All {
        lockfile::read(&path).unwrap_or_default()
    } else {
        lockfile::read(&path)?
    };
    let new = choose(sources, spec, table, &old, update)?;
    if new != old {
        lockfile::write(&new, &path)?;
        events::note(format!("wrote {}", path.display()));
        report(&old, &new);
    }
    variants(sources, spec, table, new)
}

/// As `refresh`, for locks that are only in memory.
pub fn relock(
    sources: &Sources,
    spec: &Spec,
    table: &CompatTable,
    old: &Locks,
) -> Result<(Locks, Vec<Variant>)> {
    let new = choose(sources, spec, table, old, &Update::Needed)?;
    Ok((new.clone(), variants(sources, spec, table, new)?))
}

fn choose(
    sources: &Sources,
    spec: &Spec,
    table: &CompatTable,
    old: &Locks,
    update: &Update,
) -> Result<Locks> {
    let specs = spec.variants()?;
    let requests = specs
        .iter()
        .map(|spec| request::of(sources, spec))
        .collect::<Result<Vec<_>>>()?;
    let mut changes: BTreeSet<&str> = BTreeSet::new();
    if old.len() != specs.len() {
        changes.insert("the matrix");
    }
    for (spec, request) in specs.iter().zip(&requests) {
        let Some(old) = old.get(&spec.variant) else {
            changes.insert("the matrix");
            continue;
        };
        changes.extend(old.request.changes(request).into_iter().map(Input::key));
        if has_outgrown_python(spec, table, old) {
            changes.insert("the project's Python");
        }
    }
    match update {
        Update::Forbidden | Update::Needed if changes.is_empty() => Ok(old.clone()),
        Update::Forbidden => {
            let why = if old.is_empty() {
                "does not exist".into()
            } else {
                format!("is stale: {} changed", list(changes))
            };
            bail!(
                Failure::failed(format!("{} {why}", spec.lock_path().display()))
                    .hint("run `imgforge lock`, and commit the result")
            )
        }
        _ => {
            events::stage(Stage::Lock);
            for note in spec.pins.notes() {
                events::note(note.to_string());
            }
            let none = Locks::new();
            let updater = LockUpdater {
                sources,
                table,
                old: if *update == Update::All { &none } else { old },
                freed: freed(old, update)?,
                updates_all: *update == Update::All,
            };
            updater.choose_all(&specs, &requests)
        }
    }
}

fn variants(
    sources: &Sources,
    spec: &Spec,
    table: &CompatTable,
    mut locks: Locks,
) -> Result<Vec<Variant>> {
    let variant = |spec: Spec| {
        let mut lock = locks.remove(&spec.variant).expect("each variant is locked");
        for package in &mut lock.pip {
            if let Some(folder) = package.folder() {
                let now = pypi::local(sources, folder)?;
                package.sha256 = now.sha256;
                package.size = now.size;
            }
        }
        for warning in cuda::warnings(table, &spec, &lock) {
            events::warn(warning);
        }
        for warning in ceilings::exceeded(table, &lock) {
            events::warn(warning);
        }
        Ok(Variant { spec, lock })
    };
    spec.variants()?.into_iter().map(variant).collect()
}

fn report(old: &Locks, new: &Locks) {
    for (name, lock) in new {
        let Some(before) = old.get(name) else {
            continue;
        };
        let prefix = name
            .as_ref()
            .map(|name| format!("{name}: "))
            .unwrap_or_default();
        for change in before.changes(lock) {
            events::note(format!("  {prefix}{change}"));
        }
    }
}

/// The names that may move. `base` stands for the whole base.
fn freed(old: &Locks, update: &Update) -> Result<Vec<String>> {
    let Update::Named(names) = update else {
        return Ok(Vec::new());
    };
    if old.is_empty() {
        return Ok(Vec::new());
    }
    let packages = old.values().flat_map(|lock| {
        lock.packages()
            .into_iter()
            .map(|(_, package)| package)
            .chain(&lock.compiler)
    });
    let known: Vec<String> = packages
        .map(|package| normalise(&package.name))
        .chain(["base", "tensorflow"].map(String::from))
        .collect();
    let names: Vec<String> = names.iter().map(|name| normalise(name)).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        let guess = nearest(name, known.iter().map(String::as_str))
            .map(|guess| format!("did you mean `{guess}`?"));
        bail!(
            Failure::usage(format!("the lock has no package `{name}`"))
                .hint(guess.unwrap_or("--update alone updates all".into()))
        );
    }
    Ok(names)
}

/// Whether the project's files have come to ask for another Python than the locked one, which a
/// stack has. The request holds no range, since one that still fits must leave the lock fresh.
fn has_outgrown_python(spec: &Spec, table: &CompatTable, lock: &Lock) -> bool {
    if spec.pins.pythons.is_empty() {
        return false;
    }
    let Ok(wants) = spec.wants(table) else {
        return false;
    };
    let suits = |python| wants.limits.against_python(python).is_none();
    !suits(&lock.stack.python) && choices(table, &wants).is_ok_and(|all| suits(all[0].python()))
}
