//! Brings a lock up to date with its spec, keeping all that is locked and still fits.

use anyhow::{Result, bail};
use rattler_conda_types::Subdir;

use super::packages::Chooser;
use super::request::local_wheels;
use super::{FORMAT, Lock, Request, base, stack};
use crate::compat::{CudaFrom, Matrix, Stack};
use crate::error::{Failure, nearest};
use crate::events;
use crate::sources::{Base, Forge, Foundation, Package, conda, pip};
use crate::spec::Spec;
use crate::version::list;

#[derive(PartialEq)]
pub enum Update {
    /// A lock that is missing or stale is an error.
    Forbidden,
    /// Only what the spec's changes force.
    Needed,
    Named(Vec<String>),
    All,
}

/// Reads the spec's lock, and writes a new one where `update` calls for it.
pub fn refresh(forge: &Forge, spec: &Spec, matrix: &Matrix, update: &Update) -> Result<Lock> {
    let path = spec.lock_path();
    let old = if *update == Update::All { Lock::read(&path).ok().flatten() } else { Lock::read(&path)? };
    let wheels = local_wheels(forge, spec)?;
    let request = Request::of(forge, spec, &wheels)?;
    let stale = |why: String| {
        Failure::failed(format!("{} {why}", path.display())).hint("run `imgforge lock`, and commit the result")
    };
    match (&old, update) {
        (Some(old), Update::Forbidden | Update::Needed) if old.request == request => return Ok(old.clone()),
        (Some(old), Update::Forbidden) => {
            bail!(stale(format!("is stale: {} changed", list(old.request.changes(&request)))))
        }
        (None, Update::Forbidden) => bail!(stale("does not exist".into())),
        _ => {}
    }
    let lock = choose(
        forge,
        spec,
        matrix,
        request,
        wheels,
        old.as_ref().filter(|_| *update != Update::All),
        &freed(old.as_ref(), update)?,
    )?;
    if old.as_ref() != Some(&lock) {
        lock.write(&path)?;
        events::note(format!("wrote {}", path.display()));
        old.iter().flat_map(|old| differences(old, &lock)).for_each(events::note);
    }
    Ok(lock)
}

/// The names that may move. `base` stands for the whole base.
fn freed(old: Option<&Lock>, update: &Update) -> Result<Vec<String>> {
    let (Some(old), Update::Named(names)) = (old, update) else { return Ok(Vec::new()) };
    let known: Vec<String> = old
        .packages()
        .map(|package| pip::normalise(&package.name))
        .chain(["base", "tensorflow"].map(String::from))
        .collect();
    let names: Vec<String> = names.iter().map(|name| pip::normalise(name)).collect();
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        let guess = nearest(name, known.iter().map(String::as_str)).map(|guess| format!("did you mean `{guess}`?"));
        bail!(
            Failure::usage(format!("the lock has no package `{name}`"))
                .hint(guess.unwrap_or("--update alone updates all".into()))
        );
    }
    Ok(names)
}

fn choose(
    forge: &Forge,
    spec: &Spec,
    matrix: &Matrix,
    request: Request,
    wheels: Vec<Package>,
    old: Option<&Lock>,
    freed: &[String],
) -> Result<Lock> {
    let is_freed = |name: &str| freed.contains(&pip::normalise(name));
    let kept =
        |packages: &[Package]| -> Vec<Package> { packages.iter().filter(|it| !is_freed(&it.name)).cloned().collect() };
    let old_stack = old.map(|old| &old.stack).filter(|stack| !is_freed("tensorflow") && !is_freed(&stack.distribution));
    let solution = stack::choose(forge, spec, matrix, old_stack)?;
    solution.warnings.iter().chain(&stack::cuda_to_bring(spec, &solution.stack)).for_each(events::warn);
    let stack = &solution.stack;

    // A freed Debian package frees them all: the archive holds one version of each, and they go together.
    let old_base =
        old.filter(|old| !old.request.changes(&request).contains("base") && !is_freed("base")).map(|old| &old.base);
    let base = old_base
        .filter(|base| kept(&base.packages) == base.packages)
        .cloned()
        .map_or_else(|| base::pin(forge, spec), Ok)?;
    base::check(spec, &base, stack)?;

    let python_wanted = spec
        .stack
        .python
        .as_ref()
        .map(|line| &line.get_ref().0)
        .filter(|it| it.parts().len() > 2)
        .unwrap_or(&stack.python);
    let python = match old {
        Some(old)
            if old.base.glibc == base.glibc
                && kept(&old.python) == old.python
                && old.foundation(forge).python_version()?.agrees(python_wanted) =>
        {
            old.python.clone()
        }
        _ => conda::solve(
            forge,
            Subdir::Linux64,
            &[&python_spec(python_wanted)],
            &base.glibc,
            &old.map(|old| kept(&old.python)).unwrap_or_default(),
        )?,
    };
    let cuda = conda_cuda(forge, stack, &base, &old.map(|old| kept(&old.cuda)).unwrap_or_default())?;

    let chooser =
        Chooser { foundation: Foundation { forge, base: &base, python: &python }, spec, matrix, solution: &solution };
    // Another release goes back to the CUDA that it was built with.
    let same_release = old.is_some_and(|old| {
        old.stack.tensorflow == stack.tensorflow
            && !old.request.changes(&request).iter().any(|key| key.starts_with("stack.cud"))
    });
    let mut locked = old.map(|old| kept(&old.pip)).unwrap_or_default();
    locked.retain(|package| same_release || !package.name.starts_with("nvidia-"));
    let answer = chooser.choose(wheels, locked)?;
    Ok(Lock {
        format: FORMAT,
        aliases: answer.aliases,
        request,
        stack: chooser.settle(&answer.packages),
        base,
        python,
        cuda,
        pip: answer.packages,
    })
}

/// conda-forge has PyPy, and builds without the GIL, under the same name. Wheels are for neither.
fn python_spec(version: &crate::version::Dotted) -> String {
    let build = match (version.major(), version.minor()) {
        (3, minor @ 13..) => format!(" *_cp3{minor}"),
        (3, 6..) => " *_cpython".into(),
        _ => String::new(),
    };
    format!("python {version}.*{build}")
}

/// The two packages alone: the base has the C++ libraries that they depend on.
fn conda_cuda(forge: &Forge, stack: &Stack, base: &Base, locked: &[Package]) -> Result<Vec<Package>> {
    let Some(cuda) = stack.cuda.as_ref().filter(|cuda| cuda.from == CudaFrom::Conda) else { return Ok(Vec::new()) };
    let specs = [format!("cudatoolkit {}.*", cuda.version), format!("cudnn {}.*", cuda.cudnn)];
    let mut packages = conda::solve(forge, Subdir::Linux64, &[&specs[0], &specs[1]], &base.glibc, locked)?;
    packages.retain(|package| ["cudatoolkit", "cudnn"].contains(&package.name.as_str()));
    Ok(packages)
}

fn differences(old: &Lock, new: &Lock) -> Vec<String> {
    let lists = |lock: &Lock| [lock.base.packages.clone(), lock.python.clone(), lock.cuda.clone(), lock.pip.clone()];
    let mut lines = Vec::new();
    for (old, new) in lists(old).iter().zip(&lists(new)) {
        for package in new {
            match old.iter().find(|it| it.name == package.name) {
                None => lines.push(format!("  added {} {}", package.name, package.version)),
                Some(was) if was.version != package.version => {
                    lines.push(format!("  changed {} {} -> {}", package.name, was.version, package.version))
                }
                Some(_) => {}
            }
        }
        let gone = old.iter().filter(|was| new.iter().all(|it| it.name != was.name));
        lines.extend(gone.map(|was| format!("  removed {} {}", was.name, was.version)));
    }
    lines
}
