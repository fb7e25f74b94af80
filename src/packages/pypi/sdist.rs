//! Builds an sdist in the runtime, on the image's Python, with locked build requirements and no
//! network.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::index::fetch;
use super::{
    Conflict, Cutoffs, PipRequest, PipTask, Versions, installed, sdist_log, sdist_needs,
    versions_of,
};
use crate::layer::{FileTree, Zip, decode_by_name};
use crate::lockfile::{PROJECT, Package};
use crate::packages::{BuildEnv, compiler};
use crate::plan::keys::BuiltWheel;
use crate::runtime::{RunRequest, StepFailed};
use crate::store::KeyInputs;
use crate::util::digest::Digest;
use crate::util::error::{Failure, cause_of};
use crate::util::events;
use crate::util::image_paths::INPUTS;
use crate::util::names::{known, normalise};
use crate::util::text::slug;

/// The name that a project's files give it, read before it is built.
pub(super) fn likely_name(env: BuildEnv, package: &Package) -> Result<Option<String>> {
    let pattern = regex::Regex::new(r#"(?im)(?:^|[\s(,])name\s*[=:]\s*["']?([\w.-]+)"#)
        .expect("the pattern is valid");
    let source = source(env, package)?;
    let name = |file| {
        let bytes = source.get(file)?.data()?.bytes().ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let found = pattern.captures(&text)?;
        Some(normalise(&found[1]))
    };
    Ok(["PKG-INFO", "pyproject.toml", "setup.cfg", "setup.py"]
        .into_iter()
        .find_map(name))
}

/// Adds to an sdist the wheels that build it, and a compiler if it cannot be built without one.
/// `beside` are the versions that it will be installed with.
pub(super) fn prepare(
    env: BuildEnv,
    request: &PipRequest,
    mut package: Package,
    beside: &Versions,
) -> Result<Package> {
    let source = source(env, &package)?;
    let unknown = format!("cannot choose what builds {}", title(&package));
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
    let mut needs_compiler = tensorflow.is_some() || !old.compiler.is_empty();

    let empty = PipTask::new(request.task.target.clone());
    let mut task = tensorflow.map_or(empty, |it| it.task.clone());
    let declared = sdist_needs::requirements(&source).context(unknown.clone())?;
    task.requirements.splice(0..0, declared);
    task.cutoffs = Cutoffs {
        earlier_as_of: Default::default(),
        exempt_from_all: Default::default(),
        ..request.task.cutoffs.clone()
    };
    task.preferred = versions_of(&old.build);
    // Code that is compiled against one NumPy may not import with an older.
    if let Some(numpy) = beside.get(&known("numpy")) {
        task.preferred.insert(known("numpy"), numpy.clone());
    }
    let mut tools = PipRequest {
        task,
        direct: Vec::from_iter(tensorflow.and_then(|it| it.wheel.clone())),
        locked: old.build,
        compiler: request.compiler.clone(),
        tensorflow_for_builds: None,
    };
    let mut wanted = request.compiler.clone();
    if let Some(wanted) = &mut wanted {
        wanted
            .tools
            .extend(sdist_needs::tools(&source, &wanted.tools));
    }
    let has_tools = wanted
        .as_ref()
        .is_some_and(|wanted| !wanted.tools.is_empty());
    let may_need_compiler = has_tools || sdist_needs::is_native(&source);
    loop {
        package.build = resolve_tools(env, tools.clone()).context(unknown.clone())?;
        if let Some(wanted) = wanted.take_if(|_| needs_compiler) {
            package.compiler =
                compiler::choose(env.sources, &wanted, &env.base.glibc, &old.compiler)?;
        }
        let Some(log) = failed_build(env, &package)? else {
            return Ok(package);
        };
        let fetched = sdist_log::unfetched(&log);
        if let Some(line) = fetched.filter(|line| !tools.task.requirements.contains(line)) {
            tools.task.requirements.push(line);
        } else if may_need_compiler && wanted.is_some() {
            // Many packages hold C that they can do without, so this comes second.
            needs_compiler = true;
        } else {
            return Ok(package);
        }
    }
}

/// An sdist that is later than `as_of` may need later tools.
fn resolve_tools(env: BuildEnv, mut tools: PipRequest) -> Result<Vec<Package>> {
    match super::resolve(env, &tools) {
        Err(error)
            if cause_of::<Conflict>(&error).is_some()
                && tools.task.cutoffs.as_of.take().is_some() =>
        {
            resolve_tools(env, tools)
        }
        resolution => Ok(resolution?.packages),
    }
}

/// The cause, if the package's own build runs and fails. Any other fault says nothing of what it
/// needs.
fn failed_build(env: BuildEnv, package: &Package) -> Result<Option<String>> {
    let Err(error) = wheel_of(env, package) else {
        return Ok(None);
    };
    match cause_of::<StepFailed>(&error) {
        Some(failed) => Ok(Some(failed.log.clone())),
        None => Err(error),
    }
}

/// A package's wheel in the store, and its file name. An sdist is built the first time.
pub fn wheel_of(env: BuildEnv, package: &Package) -> Result<(String, PathBuf)> {
    if package.file.ends_with(".whl") {
        return Ok((package.file.clone(), fetch(env.sources, package)?));
    }
    let store = env.sources.store();
    let key = BuiltWheel {
        base: env.base,
        python: env.python,
        sdist: package,
    }
    .key();
    env.sources
        .sdists
        .run(key.digest(), || match store.get(key) {
            Some((_, digest)) if store.has_sound_blob(&digest) => Ok(()),
            _ => store.put(key, &build(env, package)?),
        })?;
    let (file, digest) = store
        .get(key)
        .context("a new wheel is gone from the cache")?;
    Ok((file, store.blob_path(&digest)))
}

fn build(env: BuildEnv, package: &Package) -> Result<(String, Digest)> {
    let sources = env.sources;
    let mut inputs = installed(env, &package.build)?;
    inputs.merge(source(env, package)?, |path| {
        Some(format!("{INPUTS}/source/{path}"))
    })?;
    let script = format!(
        "python -m pip wheel --no-build-isolation --no-deps --no-index --no-cache-dir \
         --wheel-dir /tmp/built {INPUTS}/source >&2 && tar -C /tmp/built -c ."
    );
    let mut layers = env.layers()?;
    let runtime = sources.runtimes.get()?;
    layers.extend(compiler::layer(sources, &package.compiler)?);
    let mut request = RunRequest {
        log_lines: usize::MAX,
        ..RunRequest::build_step(&layers, inputs, &["/bin/sh", "-c", &script])
    };
    request.env.extend(compiler::variables());
    // Debug information would hold pip's temporary paths, and conda's Python names its own compiler
    // to link with.
    request.env.extend(
        [
            "CFLAGS=-O2 -g0 -fPIC",
            "CXXFLAGS=-O2 -g0 -fPIC",
            "LDFLAGS=-s",
            "LDSHARED=gcc -shared",
            "LDCXXSHARED=g++ -shared",
        ]
        .map(String::from),
    );
    let hint = "sdists are built with no network. Name the programs that it needs in build.tools \
                and its headers' packages in [apt], \
                and name it in build-with-tensorflow if its setup.py imports TensorFlow; \
                or take it from [conda], or pin a version that has a wheel";
    let failure = Failure::failed(format!("cannot build {}", title(package))).hint(hint);
    let log = format!("build-{}.log", slug(&package.name));
    let build = |_: &_| request.collect(runtime, sources.store());
    let built = events::task(&format!("build {}", title(package)), None, build)
        .map_err(|error| sdist_log::shorten(error, &sources.store().item("logs", &log)))
        .context(failure)?;
    let (file, data) = built
        .files()
        .next()
        .with_context(|| format!("building {} gave no wheel", package.file))?;
    let (digest, _) = sources.store().put_blob(data.open()?, None)?;
    Ok((file.to_owned(), digest))
}

fn title(package: &Package) -> String {
    let place = package
        .path
        .as_ref()
        .map(|path| path.display().to_string())
        .or(package.url.as_ref().map(url::Url::to_string));
    place
        .filter(|_| package.file == PROJECT)
        .unwrap_or(package.file.clone())
}

/// The sdist's files, less its one top folder.
fn source(env: BuildEnv, package: &Package) -> Result<FileTree> {
    let path = fetch(env.sources, package)?;
    let files = match decode_by_name(&package.file, fs_err::File::open(&path)?)? {
        Some(tar) => FileTree::from_tar(env.sources.store(), tar, |_| true),
        None => Zip::open(&path).and_then(|zip| zip.contents()),
    };
    let mut source = FileTree::default();
    source.merge(
        files.with_context(|| format!("cannot unpack {}", package.file))?,
        |path| Some(path.split_once('/')?.1.into()),
    )?;
    Ok(source)
}
