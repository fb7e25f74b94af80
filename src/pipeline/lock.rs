//! The commands that stop at the stack, the lock or the plan.

use std::path::Path;

use anyhow::{Result, bail};

use super::Session;
use crate::compat::{self, CompatTable, Solution};
use crate::execute::Executor;
use crate::execute::dockerfile::Vendor;
use crate::images::Unpack;
use crate::packages::Sources;
use crate::plan::{Inputs, Plan};
use crate::resolve::{self, Update, Variant};
use crate::runtime::Dialect;
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::events;
use crate::util::text::list;

/// The variants of a matrix to take, by name. None stands for all.
#[derive(Clone, Default)]
pub struct Selection(pub Vec<String>);

impl Selection {
    pub(super) fn filter<T>(
        &self,
        mut all: Vec<T>,
        spec_of: impl Fn(&T) -> &Spec,
    ) -> Result<Vec<T>> {
        let names: Vec<String> = all.iter().map(|variant| spec_of(variant).title()).collect();
        if let Some(name) = self.0.iter().find(|name| !names.contains(name)) {
            bail!(
                Failure::usage(format!("the spec has no variant `{name}`"))
                    .hint(format!("it has {}", list(names)))
            );
        }
        all.retain(|variant| self.0.is_empty() || self.0.contains(&spec_of(variant).title()));
        Ok(all)
    }

    /// For a command that works on one image.
    pub(super) fn one<T>(&self, all: Vec<T>, spec_of: impl Fn(&T) -> &Spec) -> Result<T> {
        let mut chosen = self.filter(all, &spec_of)?;
        if chosen.len() != 1 {
            let names = list(chosen.iter().map(|variant| spec_of(variant).title()));
            let message = format!(
                "the spec has {} variants, and this command takes one",
                chosen.len()
            );
            bail!(Failure::usage(message).hint(format!("pass --only with one of {names}")));
        }
        Ok(chosen.remove(0))
    }
}

/// The stack of each chosen variant. It needs no cache and no network.
pub fn solve(table: &CompatTable, spec: &Spec, only: &Selection) -> Result<Vec<(Spec, Solution)>> {
    let mut solved = Vec::new();
    for variant in only.filter(spec.variants()?, |variant| variant)? {
        let wants = resolve::wants(&variant, table)?;
        let mut solution =
            compat::solve(table, &wants).map_err(|error| variant.in_matrix(error))?;
        solution
            .warnings
            .extend(resolve::cuda_to_bring(&variant, &solution.stack));
        solution
            .warnings
            .extend(resolve::cudnn_doubt(table, &solution.stack));
        for warning in &solution.warnings {
            events::warn(warning);
        }
        solved.push((variant, solution));
    }
    Ok(solved)
}

pub fn lock(session: &Session, spec: &Spec, update: &Update) -> Result<Vec<Variant>> {
    session.attempt(Some(spec), |sources| {
        let table = session.table()?;
        let variants = resolve::refresh(sources, spec, table, update)?;
        if let Update::Named(names) = update {
            for (variant, name) in variants
                .iter()
                .flat_map(|it| names.iter().map(move |name| (it, name)))
            {
                super::why::held_back(sources, table, variant, name)?
                    .into_iter()
                    .for_each(crate::util::events::note_once);
            }
        }
        Ok(variants)
    })
}

/// The spec's one image, with its lock brought up to date.
pub(super) fn lock_one(
    session: &Session,
    sources: &Sources,
    spec: &Spec,
    update: &Update,
) -> Result<Variant> {
    let only = &session.options.only;
    // A missing `--only` shows before anything is locked.
    only.one(spec.variants()?, |variant| variant)?;
    let variants = resolve::refresh(sources, spec, session.table()?, update)?;
    only.one(variants, |variant| &variant.spec)
}

/// Writes a Dockerfile and its context into `folder`.
pub fn render(
    session: &Session,
    spec: &Spec,
    update: &Update,
    folder: &Path,
    vendor: Vendor,
    dialect: Dialect,
) -> Result<()> {
    session.attempt(Some(spec), |sources| {
        let Variant { spec, lock } = lock_one(session, sources, spec, update)?;
        let inputs = Inputs::scan(&spec, &lock, &[folder.to_owned(), session.store.folder()])?;
        let plan = Plan::new(&spec, &lock, inputs)?;
        Executor::new(sources, &plan, Unpack::OnFirstUse).render(folder, vendor, dialect)
    })
}
