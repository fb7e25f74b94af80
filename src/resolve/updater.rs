//! Chooses new locks that keep what they can of the old.

use anyhow::Result;

use super::attempt::Attempt;
use super::packages::PipResolver;
use super::search::{self, Search};
use super::{base, ceilings, compiler, cuda, python, stack};
use crate::compat::{CompatTable, CudaFrom, Stack, Wants, choices};
use crate::lockfile::{self, Base, Lock, LockRequest, Locks, Package};
use crate::packages::{BuildEnv, Sources, conda, pypi};
use crate::spec::Spec;
use crate::util::events;
use crate::util::names::normalise;
use crate::util::platform::Platform;

pub struct LockUpdater<'a> {
    pub sources: &'a Sources,
    pub table: &'a CompatTable,
    pub old: &'a Locks,
    /// The names that may move.
    pub freed: Vec<String>,
    /// Whether the user has asked for the newest of everything.
    pub updates_all: bool,
}

impl LockUpdater<'_> {
    fn is_freed(&self, name: &str) -> bool {
        self.freed.contains(&normalise(name))
    }

    fn kept(&self, old: Option<&Lock>, part: fn(&Lock) -> &Vec<Package>) -> Vec<Package> {
        old.into_iter()
            .flat_map(part)
            .filter(|package| !self.is_freed(&package.name))
            .cloned()
            .collect()
    }

    /// What the spec asks of the solver, if any stack has it.
    fn wants(&self, spec: &Spec) -> Result<Wants> {
        let wants = stack::wants_online(self.sources, spec, self.table)?;
        if let Err(refusal) = choices(self.table, &wants) {
            // The table knows one conflict. The index may show that there are more.
            let all = search::all_conflicts(self.sources, spec, self.table, &wants);
            return Err(all.map_or(refusal, Into::into));
        }
        Ok(wants)
    }

    pub fn choose_all(&self, specs: &[Spec], requests: &[LockRequest]) -> Result<Locks> {
        // An impossible variant shows before anything is fetched for the others.
        let wants = |spec: &Spec| self.wants(spec).map_err(|error| spec.in_matrix(error));
        let wants = specs.iter().map(wants).collect::<Result<Vec<_>>>()?;
        let any = self.old.values().next();
        let changes = any
            .map(|old| old.request.changes(&requests[0]))
            .unwrap_or_default();
        let base = base::choose(
            self.sources,
            &specs[0],
            any.map(|old| &old.base),
            &changes,
            |name| self.is_freed(name),
        )?;
        let mut locks = Locks::new();
        for ((spec, request), wants) in specs.iter().zip(requests).zip(&wants) {
            let is_fresh = |old: &&Lock| {
                old.request.changes(request).is_empty()
                    && old.base == base
                    && self.freed.is_empty()
                    && wants.limits.against_python(&old.stack.python).is_none()
            };
            let lock = match self.old.get(&spec.variant).filter(is_fresh) {
                Some(old) => Lock {
                    request: request.clone(),
                    ..old.clone()
                },
                None => self
                    .choose(spec, request, wants, &base)
                    .map_err(|error| spec.in_matrix(error))?,
            };
            locks.insert(spec.variant.clone(), lock);
        }
        Ok(locks)
    }

    fn choose(
        &self,
        spec: &Spec,
        request: &LockRequest,
        wants: &Wants,
        base: &Base,
    ) -> Result<Lock> {
        // Another day asks for other versions.
        let old = self.old.get(&spec.variant).filter(|old| {
            spec.stack.as_of.is_none() || !old.request.changes(request).contains("stack.as-of")
        });
        let kept = old
            .map(|old| &old.stack)
            .filter(|stack| !self.is_freed("tensorflow") && !self.is_freed(&stack.distribution));
        let search = Search {
            sources: self.sources,
            spec,
            table: self.table,
            glibc: &base.glibc,
        };
        search.run(wants, kept, |attempt| {
            let lock = self.lock(attempt, request, base, old)?;
            for warning in &attempt.solution.warnings {
                events::warn(warning);
            }
            if let Some(warning) = stack::cuda_to_bring(spec, &lock.stack) {
                events::warn(warning);
            }
            attempt.survey.report(spec, &lock.pip);
            let is_updated = |name: &str| self.updates_all || self.is_freed(name);
            for line in ceilings::held_back(attempt, &lock, is_updated)? {
                events::note(line);
            }
            Ok(lock)
        })
    }

    fn lock(
        &self,
        attempt: &Attempt,
        request: &LockRequest,
        base: &Base,
        old: Option<&Lock>,
    ) -> Result<Lock> {
        let Self { sources, table, .. } = *self;
        let spec = attempt.spec;
        let stack = &attempt.solution.stack;
        let changed = |start: &str| {
            old.is_none_or(|old| {
                old.request
                    .changes(request)
                    .iter()
                    .any(|key| key.starts_with(start))
            })
        };
        let version = python::version(attempt);
        let mut python = self.kept(old, |old| &old.python);
        let stands = |old: &Lock| {
            old.base.glibc == base.glibc
                && old.python == python
                && lockfile::python_version(&old.python).is_ok_and(|locked| locked.agrees(version))
        };
        if !old.is_some_and(stands) || changed("conda.") || !spec.pins.from_conda.is_empty() {
            python = python::choose(attempt, &python)?;
        }
        let cuda = conda_cuda(sources, stack, base, &self.kept(old, |old| &old.cuda))?;
        let compiler = compiler::choose(
            sources,
            spec,
            table,
            stack,
            base,
            &self.kept(old, |old| &old.compiler),
        )?;
        let resolver = PipResolver {
            env: BuildEnv {
                sources,
                base,
                python: &python,
            },
            attempt,
        };
        // Another release goes back to the CUDA that it was built with.
        let same_release = old.is_some_and(|old| old.stack.tensorflow == stack.tensorflow)
            && !changed("stack.cud");
        let mut locked = self.kept(old, |old| &old.pip);
        locked.retain(|package| same_release || !package.name.starts_with("nvidia-"));
        let mut resolution = resolver.choose(locked)?;
        for package in &mut resolution.packages {
            if let Some(folder) = package.folder() {
                package.sha256 = pypi::project_key(&sources.fetcher.mirrors.folder.join(folder));
                package.size = 0;
            }
        }
        let mut locked_stack = resolver.stack_with_locked_cuda(&resolution.packages);
        cuda::cover_packages(table, spec, &mut locked_stack, &resolution.packages)?;
        Ok(Lock {
            format: lockfile::FORMAT,
            aliases: resolution.aliases,
            kernels: compiler::kernels(spec, table, stack),
            request: request.clone(),
            stack: locked_stack,
            base: base.clone(),
            python,
            cuda,
            pip: resolution.packages,
            compiler,
        })
    }
}

/// The two packages alone: the base has the C++ libraries that they depend on.
fn conda_cuda(
    sources: &Sources,
    stack: &Stack,
    base: &Base,
    locked: &[Package],
) -> Result<Vec<Package>> {
    let Some(cuda) = stack
        .cuda
        .as_ref()
        .filter(|cuda| cuda.from == CudaFrom::Conda)
    else {
        return Ok(Vec::new());
    };
    let specs = [
        format!("cudatoolkit {}.*", cuda.version),
        format!("cudnn {}.*", cuda.cudnn),
    ];
    let mut packages = conda::solve(
        &sources.fetcher,
        Platform::IMAGE.conda(),
        &[&specs[0], &specs[1]],
        &base.glibc,
        locked,
    )?;
    packages.retain(|package| ["cudatoolkit", "cudnn"].contains(&package.name.as_str()));
    Ok(packages)
}
