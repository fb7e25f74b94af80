//! Finds the tools that build an sdist, by trying to build it.

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};

use super::sdist::{source, title, wheel_of};
use super::{Conflict, PipRequest, PipTask, Versions, sdist_log, sdist_needs, versions_of};
use crate::layer::FileTree;
use crate::lockfile::Package;
use crate::packages::{BuildEnv, compiler};
use crate::runtime::StepFailed;
use crate::util::error::cause_of;
use crate::util::names::{known, normalise};

/// An sdist was built by most people within this time of its upload.
const HEYDAY: SignedDuration = SignedDuration::from_hours(90 * 24);
/// The last pip that takes the malformed metadata of old packages. A pip of their own day may lack
/// the options that they are built with here.
const LENIENT_PIP: &str = "pip<24.1";

/// An sdist that is about to be locked.
pub(super) struct Sdist<'a> {
    pub package: Package,
    pub uploaded: Option<Timestamp>,
    /// The versions that it will be installed with.
    pub beside: &'a Versions,
}

/// Gives the package with the wheels that build it, and a compiler if it needs one. If nothing builds
/// it, it gets the tools that were tried first, and building it then shows the error.
pub(super) fn prepare(env: BuildEnv, request: &PipRequest, sdist: Sdist) -> Result<Package> {
    let source = source(env, &sdist.package)?;
    let unknown = format!("cannot choose what builds {}", title(&sdist.package));
    let try_with = |as_of| try_tools(env, request, &sdist, &source, as_of);
    let as_of = request.task.cutoffs.as_of;
    // Old tools may be too old for the sdist or the Python, and today's may be too strict for it.
    let other_day = match as_of {
        Some(_) => None,
        None => sdist
            .uploaded
            .and_then(|time| time.checked_add(HEYDAY).ok()),
    };
    let first = try_with(as_of);
    let is_worth_another = match &first {
        Ok((_, has_built)) => !has_built,
        Err(error) => cause_of::<Conflict>(error).is_some(),
    };
    if is_worth_another && other_day != as_of {
        match try_with(other_day) {
            Ok((package, has_built)) if has_built || first.is_err() => return Ok(package),
            Err(error) if cause_of::<Conflict>(&error).is_none() => return Err(error),
            _ => {}
        }
    }
    Ok(first.context(unknown)?.0)
}

/// Takes the tools that were current at `as_of`. Also says whether they built the package.
fn try_tools(
    env: BuildEnv,
    request: &PipRequest,
    sdist: &Sdist,
    source: &FileTree,
    as_of: Option<Timestamp>,
) -> Result<(Package, bool)> {
    let mut package = sdist.package.clone();
    let is_same = |other: &&Package| {
        other.name == package.name || other.path.is_some() && other.path == package.path
    };
    let old = request.locked.iter().find(is_same);
    let old = old.cloned().unwrap_or_default();
    let is_named = |name: &String| {
        normalise(name) == package.name || package.path.as_deref() == Some(name.as_ref())
    };
    let tensorflow = request.tensorflow_for_builds.as_ref();
    let tensorflow = tensorflow.filter(|it| it.sdists.iter().any(is_named));

    let empty = PipTask::new(request.task.target.clone());
    let mut task = tensorflow.map_or(empty, |it| it.task.clone());
    task.cutoffs.exclude_newer = request.task.cutoffs.exclude_newer;
    task.cutoffs.as_of = as_of;
    let tensorflow_names = task.requirements.iter().map(|it| it.name.clone());
    task.cutoffs.exempt_from_as_of = tensorflow_names.chain([known("pip")]).collect();
    task.requirements
        .splice(0..0, sdist_needs::requirements(source)?);
    task.constraints
        .extend(as_of.map(|_| LENIENT_PIP.parse()).transpose()?);
    // Code that is compiled against one NumPy may not import with an older.
    if let Some(numpy) = sdist.beside.get(&known("numpy")) {
        task.prefer(known("numpy"), numpy.clone());
    }
    // On another day, the point is to get other tools than the locked ones.
    let locked = match as_of == request.task.cutoffs.as_of {
        true => old.build,
        false => Vec::new(),
    };
    for (name, version) in versions_of(&locked) {
        task.prefer(name, version);
    }
    let mut tools = PipRequest {
        task,
        direct: Vec::from_iter(tensorflow.and_then(|it| it.wheel.clone())),
        locked,
        compiler: request.compiler.clone(),
        tensorflow_for_builds: None,
    };

    let mut wanted = request.compiler.clone();
    let mut may_need_compiler = sdist_needs::is_native(source);
    if let Some(wanted) = &mut wanted {
        let programs = sdist_needs::tools(source, &wanted.tools);
        wanted.tools.extend(programs);
        may_need_compiler |= !wanted.tools.is_empty();
    }
    let mut needs_compiler = tensorflow.is_some() || !old.compiler.is_empty();
    loop {
        package.build = super::resolve(env, &tools)?.packages;
        if let Some(wanted) = wanted.take_if(|_| needs_compiler) {
            let glibc = &env.base.glibc;
            package.compiler = compiler::choose(env.sources, &wanted, glibc, &old.compiler)?;
        }
        let Some(log) = failed_build(env, &package)? else {
            return Ok((package, true));
        };
        let fetched = sdist_log::unfetched(&log);
        if let Some(line) = fetched.filter(|line| !tools.task.requirements.contains(line)) {
            tools.task.requirements.push(line);
        } else if may_need_compiler && wanted.is_some() {
            // Many packages hold C that they can do without, so a compiler is tried second.
            needs_compiler = true;
        } else {
            return Ok((package, false));
        }
    }
}

/// The log, if the package's own build runs and fails. Any other fault says nothing of what it needs.
fn failed_build(env: BuildEnv, package: &Package) -> Result<Option<String>> {
    let Err(error) = wheel_of(env, package) else {
        return Ok(None);
    };
    match cause_of::<StepFailed>(&error) {
        Some(failed) => Ok(Some(failed.log.clone())),
        None => Err(error),
    }
}
