//! Builds an sdist in the runtime, on the image's Python, with locked build requirements and no network.

use std::path::PathBuf;

use anyhow::{Context, Result};

use super::{Question, install};
use crate::digest::Digest;
use crate::error::Failure;
use crate::events;
use crate::layer::{Contents, Node, Zip, decode_by_name};
use crate::runtime::{INPUTS, Job};
use crate::sources::{Foundation, Kind, PREFIX, Package};

/// For an sdist that names none. Many old ones import pkg_resources, which setuptools 82 drops.
const USUAL_REQUIREMENTS: [&str; 1] = ["setuptools<82"];

/// Adds to an sdist the wheels that build it.
pub(super) fn prepare(foundation: Foundation, question: &Question, mut package: Package) -> Result<Package> {
    let source = source(foundation, &package)?;
    let project =
        source.get("pyproject.toml").and_then(Node::data).map(|data| data.bytes()).transpose()?.unwrap_or_default();
    let project: toml::Table =
        toml::from_slice(&project).with_context(|| format!("cannot read the pyproject.toml of {}", package.file))?;
    let named =
        project.get("build-system").and_then(|system| system.get("requires")?.clone().try_into::<Vec<String>>().ok());
    let mut requirements = named.unwrap_or_else(|| USUAL_REQUIREMENTS.map(String::from).into());
    for requirement in &mut requirements {
        // Parsed, so that a package cannot hand the resolver options of its own.
        *requirement = requirement.parse::<pep508_rs::Requirement>()?.to_string();
    }
    requirements.extend(["pip", "wheel"].map(String::from));
    let locked = question
        .locked
        .iter()
        .find(|locked| locked.name == package.name)
        .map(|it| it.build.clone())
        .unwrap_or_default();
    let preferences = locked.iter().map(|it| (it.name.clone(), it.version.clone())).collect();
    let question =
        Question { requirements, preferences, locked, exclude_newer: question.exclude_newer, ..Question::default() };
    package.build = super::resolve(foundation, &question)
        .with_context(|| format!("cannot choose what builds {}", package.file))?
        .packages;
    Ok(package)
}

/// A package's wheel in the store, and its file name. An sdist is built the first time.
pub fn wheel_of(foundation: Foundation, package: &Package) -> Result<(String, PathBuf)> {
    let (forge, store) = (foundation.forge, &foundation.forge.store);
    if package.file.ends_with(".whl") {
        return Ok((package.file.clone(), forge.fetch(Kind::Pip, package)?));
    }
    let key = Digest::of_json(&("built wheel", foundation.base.key(), foundation.python_key(), package.identity()));
    let known = || store.record::<(String, Digest)>(&key);
    forge.once(&key, || match known() {
        Some((_, digest)) if store.has_sound_blob(&digest) => Ok(()),
        _ => store.put_record(&key, &build(foundation, package)?),
    })?;
    known().map(|(file, digest)| (file, store.blob_path(&digest))).context("a new wheel is gone from the cache")
}

fn build(foundation: Foundation, package: &Package) -> Result<(String, Digest)> {
    let forge = foundation.forge;
    let mut inputs = installed(foundation, &package.build)?;
    inputs.merge(source(foundation, package)?, |path| Some(format!("{INPUTS}/source/{path}")))?;
    let script = format!(
        "PATH={PREFIX}/bin:$PATH python -m pip wheel --no-build-isolation --no-deps --no-index --no-cache-dir \
         --wheel-dir /tmp/built {INPUTS}/source >&2 && tar -C /tmp/built -c ."
    );
    let (layers, runtime) = (foundation.layers()?, forge.runtime()?);
    let job = Job::step(&layers, inputs, &["/bin/sh", "-c", &script]);
    let built = events::task(&format!("build {}", package.file), None, |_| job.collect(runtime, &forge.store, |_| true)).map_err(|error| {
        let hint = "sdists are built with no compiler and no network: pin a version that has a wheel for this Python, or give your own wheel by its path";
        Failure::failed(format!("cannot build {}: {error:#}", package.file)).hint(hint)
    })?;
    let (file, data) = built.files().next().with_context(|| format!("building {} gave no wheel", package.file))?;
    Ok((file.to_owned(), forge.store.put_blob(data.open()?, None)?.0))
}

/// The files of wheels, installed.
pub(super) fn installed(foundation: Foundation, packages: &[Package]) -> Result<Contents> {
    let mut contents = Contents::default();
    packages.iter().try_for_each(|package| install(foundation, package, &mut contents))?;
    Ok(contents)
}

/// The sdist's files, less its one top folder.
fn source(foundation: Foundation, package: &Package) -> Result<Contents> {
    let path = foundation.forge.fetch(Kind::Pip, package)?;
    let files = match decode_by_name(&package.file, fs_err::File::open(&path)?)? {
        Some(tar) => Contents::from_tar(&foundation.forge.store, tar, |_| true),
        None => Zip::open(&path).and_then(|zip| zip.contents()),
    };
    let mut source = Contents::default();
    source.merge(files.with_context(|| format!("cannot unpack {}", package.file))?, |path| {
        Some(path.split_once('/')?.1.into())
    })?;
    Ok(source)
}
