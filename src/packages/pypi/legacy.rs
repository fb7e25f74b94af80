//! Resolves for Python 2.7 and 3.5, with the last pip that runs on them, in the runtime.

use std::time::Duration;

use anyhow::{Context, Result, bail};

use super::index::{files, indexes};
use super::tags::sdist_name;
use super::{Conflict, PipRequest, PipResolution, WheelName, installed, sdist, stub};
use crate::layer::{FileTree, Node};
use crate::lockfile::Package;
use crate::net::with_netrc;
use crate::packages::BuildEnv;
use crate::runtime::{RunRequest, StepFailed, TimedOut};
use crate::util::error::{Failure, cause_of};
use crate::util::image_paths::{INPUTS, PYTHON};

const LOG_LINES: usize = 60;
/// This pip can search for hours. The limit leaves time to download TensorFlow.
const TIME_LIMIT: Duration = Duration::from_secs(15 * 60);
const TOOLS: [(&str, &str); 3] = [
    ("pip", "20.3.4"),
    ("setuptools", "44.1.1"),
    ("wheel", "0.37.1"),
];

pub fn resolve(env: BuildEnv, request: &PipRequest) -> Result<PipResolution> {
    let sources = env.sources;
    let limits = &sources.fetcher.mirrors.limits;
    let newer = [
        ("`exclude-newer`", request.exclude_newer.is_some()),
        (
            "[[pip.indexes]]",
            !sources.fetcher.mirrors.private.is_empty(),
        ),
        ("--find-links", !limits.links.is_empty()),
        ("--no-index", limits.no_index),
        ("a lock with private files", !limits.placed.is_empty()),
    ];
    if let Some((setting, _)) = newer.iter().find(|(_, used)| *used) {
        bail!(
            Failure::usage(format!("{setting} needs Python 3.6 or later"))
                .hint("pin the versions, or give wheels by path or URL")
        );
    }
    let downloaded = download_keeping_versions(env, request)?;
    let mut resolution = PipResolution::default();
    for (file, data) in downloaded.files() {
        let wheel = WheelName::parse(file).map(|wheel| (wheel.name, wheel.version));
        let (name, version) = wheel
            .or_else(|| sdist_name(file))
            .with_context(|| format!("pip chose `{file}`, which is no wheel or sdist"))?;
        if stub::real_version(&version).is_some() {
            resolution.aliases.push(name);
        } else if let Some(package) = request.local.iter().find(|package| package.name == name) {
            resolution.packages.push(package.clone());
        } else {
            let mut listed = listed(env, &name, file)?;
            let (sha256, size) = sources
                .store()
                .put_blob(data.open()?, listed.sha256.as_ref())?;
            listed.sha256 = Some(sha256);
            listed.size = Some(size);
            let package = listed.package(sources, &name, &version)?;
            let package = if file.ends_with(".whl") {
                package
            } else {
                sdist::prepare(env, request, package, &[])?
            };
            resolution.packages.push(package);
        }
    }
    Ok(resolution)
}

enum Download {
    Files(FileTree),
    Conflict(Conflict),
}

/// pip has no preferences, so the locked versions are constraints. A conflict frees those that it
/// names, and all of them only if it names none.
fn download_keeping_versions(env: BuildEnv, request: &PipRequest) -> Result<FileTree> {
    let mut kept = request.preferences.clone();
    loop {
        let mut constraints = request.constraints.clone();
        constraints.extend(
            kept.iter()
                .map(|(name, version)| format!("{name}=={version}")),
        );
        let conflict = match download(env, request, &constraints)? {
            Download::Files(files) => return Ok(files),
            Download::Conflict(conflict) if kept.is_empty() => {
                bail!(conflict)
            }
            Download::Conflict(conflict) => conflict,
        };
        let before = kept.len();
        kept.retain(|(name, _)| !conflict.mentions(name));
        if kept.len() == before {
            kept.clear();
        }
    }
}

fn listed(env: BuildEnv, name: &str, file: &str) -> Result<super::IndexFile> {
    let found = files(env.sources, name)?
        .into_iter()
        .find(|listed| listed.name == file);
    found.with_context(|| format!("the first index that has {name} does not list {file}"))
}

fn tools(env: BuildEnv) -> Result<Vec<Package>> {
    let tool = |(name, version)| {
        listed(env, name, &format!("{name}-{version}-py2.py3-none-any.whl"))?.package(
            env.sources,
            name,
            version,
        )
    };
    TOOLS.into_iter().map(tool).collect()
}

fn download(env: BuildEnv, request: &PipRequest, constraints: &[String]) -> Result<Download> {
    let sources = env.sources;
    let mut inputs = installed(env, &tools(env)?)?;
    let mut add = |path: &str, node| inputs.insert(&format!("{INPUTS}/{path}"), node);
    let mut requirements = request.requirements.clone();
    for package in &request.local {
        let (file, path) = sdist::wheel_of(env, package)?;
        add(
            &file,
            Node::from_host(&path)?.context("a wheel is not a file")?,
        )?;
        requirements.push(format!("./{file}"));
    }
    add("links", Node::Folder(None))?;
    for (name, version) in &request.aliases {
        let (file, bytes) = stub::wheel(name, version, None)?;
        add(&format!("links/{file}"), Node::text(bytes))?;
    }
    add("requirements.in", Node::text(requirements.join("\n")))?;
    add("constraints.in", Node::text(constraints.join("\n")))?;

    let script = format!(
        "cd {INPUTS} && {PYTHON}/bin/python -m pip download --progress-bar off --prefer-binary \
         --use-feature=2020-resolver --no-input \
         --no-cache-dir --disable-pip-version-check --no-python-version-warning --find-links links \
         -r requirements.in -c constraints.in --dest /tmp/chosen >&2 && tar -C /tmp/chosen -c ."
    );
    let layers = env.layers()?;
    let mut run = RunRequest::build_step(&layers, inputs, &["/bin/sh", "-c", &script])
        .online(sources.store())?;
    let mut indexes: Vec<_> = indexes(sources)?.into_iter().map(with_netrc).collect();
    let plain = indexes
        .iter()
        .filter(|url| url.scheme() == "http")
        .filter_map(|url| url.host_str());
    run.env.push(format!(
        "PIP_TRUSTED_HOST={}",
        plain.collect::<Vec<_>>().join(" ")
    ));
    let no_binary = Vec::from_iter(sources.fetcher.mirrors.limits.no_binary.clone());
    run.env
        .push(format!("PIP_NO_BINARY={}", no_binary.join(",")));
    if request.prereleases {
        run.env.push("PIP_PRE=1".into());
    }
    if let Some(main) = indexes.pop() {
        run.env.push(format!("PIP_INDEX_URL={main}"));
    }
    run.env.push(format!(
        "PIP_EXTRA_INDEX_URL={}",
        indexes
            .iter()
            .map(url::Url::as_str)
            .collect::<Vec<_>>()
            .join(" ")
    ));

    run.log_lines = LOG_LINES;
    run.timeout = Some(TIME_LIMIT);
    let error = match run.collect(sources.runtimes.get()?, sources.store()) {
        Ok(files) => return Ok(Download::Files(files)),
        Err(error) if cause_of::<TimedOut>(&error).is_some() => {
            let minutes = TIME_LIMIT.as_secs() / 60;
            let failure = Failure::failed(format!("pip found no answer in {minutes} minutes"));
            bail!(failure.hint("pin more of the versions, or use python = \"3.6\""))
        }
        Err(error) => error,
    };
    match error
        .downcast_ref::<StepFailed>()
        .and_then(|failed| conflict_in(&failed.log))
    {
        Some(conflict) => Ok(Download::Conflict(Conflict(conflict.to_owned()))),
        None => Err(error.context("pip failed")),
    }
}

/// pip's account of a conflict. It words an index that it cannot read as one too, after saying so.
fn conflict_in(log: &str) -> Option<&str> {
    let says_any = |phrases: [&str; 2]| phrases.iter().any(|phrase| log.contains(phrase));
    let is_conflict = says_any(["ResolutionImpossible", "No matching distribution"])
        && !says_any(["Retrying", "Could not fetch URL"]);
    is_conflict.then(|| &log[log.find("ERROR:").unwrap_or(0)..])
}
