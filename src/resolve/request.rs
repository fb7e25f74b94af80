//! Works out what a spec asks of its lock.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Result, ensure};

use super::compiler::may_need_nvcc;
use crate::compat::Releases;
use crate::lockfile::{LockRequest, pin_of};
use crate::oci::Location;
use crate::packages::{Sources, pypi};
use crate::spec::{Origin, Pin, Spec};
use crate::util::digest::Digest;
use crate::util::error::Failure;
use crate::util::names::normalise;
use crate::util::text::list;
use crate::util::urls::without_credentials;

pub fn of(sources: &Sources, spec: &Spec) -> Result<LockRequest> {
    let Spec { stack, pins, .. } = spec;
    let mut request = LockRequest::default();
    request.add("stack.tensorflow", [stack.tensorflow.get_ref()]);
    request.add(
        "stack.python",
        stack.python.iter().map(|given| &given.get_ref().0),
    );
    request.add("stack.cuda", stack.cuda.iter().map(|given| given.get_ref()));
    request.add(
        "stack.cudnn",
        stack.cudnn.iter().map(|given| given.get_ref()),
    );
    request.add(
        "stack.cuda-from",
        stack.cuda_from.iter().map(|given| given.get_ref()),
    );
    request.add(
        "stack.allow",
        stack.allow.iter().map(|given| given.get_ref()),
    );
    request.add(
        "target.gpus",
        spec.target
            .gpus
            .iter()
            .map(|given| given.get_ref().trim().to_lowercase()),
    );
    request.add(
        "target.driver",
        spec.target.driver.iter().map(|given| given.get_ref()),
    );
    request.add("stack.as-of", stack.as_of.iter().map(|given| given.0));
    request.add("pip.packages", &pins.as_written);
    request.add("pip.overrides", pins.overrides.iter().map(|pin| &pin.value));
    request.add(
        "conda's versions",
        pins.preferred.iter().map(|pin| &pin.value),
    );
    request.add("conda's CUDA", pins.cuda.iter().map(|given| &given.value));
    request.add("build.tools", spec.build.tools.iter().map(|tool| &tool.0));
    request.add(
        "pip.constraints",
        pins.constraints.iter().map(|pin| &pin.value),
    );
    request.add(
        "pip hashes",
        (!pins.hashes.is_empty()).then(|| Digest::of_json(&pins.hashes)),
    );
    request.add("pip --no-index", pins.no_index.as_ref().map(|_| true));
    request.add("pip --no-binary", &pins.no_binary);
    request.add(LockRequest::SOURCES, [package_sources(spec)?]);
    request.add("local packages' requirements", local_requirements(spec));
    request.add("pip --pre", pins.prereleases.then_some(true));
    request.add(
        "pip.exclude-newer",
        spec.pip.exclude_newer.iter().map(|given| given.get_ref().0),
    );
    request.add("pip.build-with-tensorflow", &spec.pip.build_with_tensorflow);
    for index in &spec.pip.indexes {
        request.add(
            "pip.indexes",
            index
                .packages
                .iter()
                .map(|name| format!("{} from {}", normalise(name), index.name)),
        );
    }
    request.add(
        "conda.packages",
        spec.conda.packages.iter().map(|given| &given.0),
    );
    request.add(
        "apt.packages",
        spec.apt
            .packages
            .iter()
            .map(|given| given.get_ref().0.to_lowercase()),
    );
    for source in &spec.apt.sources {
        let (key, _) = Digest::of_file(&spec.existing(&source.key, source.key.get_ref())?)?;
        let components = list(source.components.iter().map(|given| &given.0));
        request.add(
            "apt.sources",
            [format!(
                "{} {} {components} {key}",
                without_credentials(&source.url.0),
                source.suite.0
            )],
        );
    }
    let compiled = spec
        .ops
        .iter()
        .map(|op| op.get_ref())
        .filter(|op| op.prebuilt.is_none());
    request.add(
        "ops",
        compiled.map(|op| if may_need_nvcc(op) { "cuda" } else { "c++" }),
    );
    request.add("local packages", local_packages(spec)?);
    let base = match spec.base.image.as_ref().map(|image| &image.get_ref().0) {
        None => "debian 12".to_owned(),
        Some(remote @ Location::Registry(_)) => remote.to_string(),
        // An image on this machine is like a wheel by path: the lock follows it.
        Some(local) => {
            let location = local.under(&sources.fetcher.mirrors.folder);
            let image = sources.images.read(&location)?;
            format!("{local} {}", pin_of(local, &image))
        }
    };
    request.add("base", [base]);
    Ok(request)
}

/// Each path that the spec installs from, with its hash.
fn local_packages(spec: &Spec) -> Result<Vec<String>> {
    let mut paths: Vec<_> = spec
        .pins
        .wanted
        .iter()
        .filter_map(|pin| match &pin.value {
            Pin::Direct {
                origin: Origin::Path(path),
                ..
            } => Some((path, pin.place.clone())),
            _ => None,
        })
        .collect();
    if let Releases::Wheel(path) = spec.stack.tensorflow.get_ref() {
        paths.push((path, spec.place(&spec.stack.tensorflow)));
    }
    let hashed = paths.into_iter().map(|(path, place)| {
        let full = spec.folder().join(path);
        ensure!(
            full.exists(),
            Failure::usage(format!("{} does not exist", full.display()))
                .at(place, "")
                .hint("paths are relative to the spec")
        );
        let hash = if full.is_dir() {
            pypi::project_key(&full)
        } else {
            Digest::of_file(&full)?.0
        };
        Ok(format!("{} {hash}", path.display()))
    });
    hashed.collect()
}

/// The files of requirements that the projects in folders read as they are built.
fn local_requirements(spec: &Spec) -> Vec<String> {
    let mut lines = Vec::new();
    for pin in &spec.pins.wanted {
        if let Pin::Direct {
            origin: Origin::Path(path),
            ..
        } = &pin.value
        {
            for (file, hash) in pypi::dependency_files(&spec.folder().join(path)) {
                lines.push(format!("{} {hash}", path.join(file).display()));
            }
        }
    }
    lines
}

/// A hash of what says which files a Python package may have. The spec's `index-url` is no part of
/// it, since that names a mirror.
fn package_sources(spec: &Spec) -> Result<Digest> {
    let pins = &spec.pins;
    let own = spec.pip.extra_index_urls.iter().map(|url| &url.0);
    let indexes = own.chain(&pins.extra_indexes).chain(&pins.index);
    let mut lines: Vec<String> = indexes.map(|url| without_credentials(url).into()).collect();
    for link in &pins.find_links {
        lines.push(link.to_string());
        if let Origin::Path(folder) = link {
            lines.extend(linked_files(&spec.folder().join(folder))?);
        }
    }
    for file in pins.locked_files.values().flatten() {
        lines.extend(file.sha256.map(|hash| hash.to_string()));
        lines.extend(file.origin.as_ref().map(Origin::to_string));
    }
    Ok(Digest::of_json(&lines))
}

/// The name and the hash of each wheel and sdist in a folder.
fn linked_files(folder: &Path) -> Result<BTreeSet<String>> {
    let mut lines = BTreeSet::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten() {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if [".whl", ".tar.gz", ".zip"]
            .iter()
            .any(|ending| name.ends_with(ending))
        {
            lines.insert(format!("{name} {}", Digest::of_file(&path)?.0));
        }
    }
    Ok(lines)
}
