//! Pins the base and its apt packages.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};

use crate::lockfile::{Base, Input, Package, pin_of};
use crate::packages::{BuildEnv, Sources, debian};
use crate::spec::Spec;
use crate::util::elf;
use crate::util::error::Failure;
use crate::util::version::Dotted;

/// Keeps `old`, except for what has changed in the spec or what the user has asked to update.
pub fn choose(
    sources: &Sources,
    spec: &Spec,
    old: Option<&Base>,
    changes: &BTreeSet<Input>,
    is_freed: impl Fn(&str) -> bool,
) -> Result<Base> {
    // A freed Debian package frees them all: the archive holds one version of each, and they go
    // together.
    let old = old.filter(|old| {
        !changes.contains(&Input::Base)
            && !is_freed("base")
            && !old.packages.iter().any(|package| is_freed(&package.name))
    });
    let mut locked: Vec<Package> = old.map(|old| old.apt.clone()).unwrap_or_default();
    locked.retain(|package| !is_freed(&package.name));
    let has_new_apt = changes.contains(&Input::AptPackages) || changes.contains(&Input::AptSources);
    let mut base = match old {
        Some(old) if old.apt == locked && !has_new_apt => {
            return Ok(old.clone());
        }
        Some(old) => Base {
            apt: Vec::new(),
            ..old.clone()
        },
        None => pin(sources, spec)?,
    };
    if !spec.apt.packages.is_empty() || !spec.apt.if_available.is_empty() {
        base.apt = debian::choose(
            BuildEnv {
                sources,
                base: &base,
                python: &[],
            },
            spec,
            &locked,
        )?;
    }
    Ok(base)
}

fn pin(sources: &Sources, spec: &Spec) -> Result<Base> {
    let Some(line) = &spec.base.image else {
        let packages = debian::base_packages(&sources.fetcher)?;
        let libc = packages
            .iter()
            .find(|package| package.name == "libc6")
            .context("Debian's base has no libc6")?;
        return Ok(Base {
            debian: Some("12".into()),
            image: None,
            digest: None,
            glibc: Dotted::leading(&libc.version)?,
            layers: 1,
            packages,
            apt: Vec::new(),
        });
    };
    let location = &line.get_ref().0;
    let image = sources.images.read(&location.under(spec.folder()))?;
    let mut base = Base {
        debian: None,
        image: Some(location.to_string()),
        digest: Some(pin_of(location, &image)),
        glibc: Dotted::new(0, 0),
        layers: image.layers.len(),
        packages: Vec::new(),
        apt: Vec::new(),
    };
    let rootfs = BuildEnv {
        sources,
        base: &base,
        python: &[],
    }
    .base_files()?;
    let folders = [
        "/lib/x86_64-linux-gnu",
        "/lib64",
        "/usr/lib64",
        "/usr/lib",
        "/lib",
    ];
    let libc = folders
        .iter()
        .find_map(|folder| rootfs.file(&format!("{folder}/libc.so.6")));
    let Some(glibc) = libc.and_then(|libc| elf::glibc_version(libc.host()).ok()?) else {
        let is_musl = rootfs
            .list("/lib")
            .iter()
            .any(|name| name.starts_with("ld-musl"));
        let what = if is_musl {
            "is built on musl"
        } else {
            "has no glibc"
        };
        let failure = Failure::unsatisfiable(format!(
            "the base {location} {what}, and TensorFlow's wheels need glibc"
        ));
        bail!(
            failure
                .at(spec.place(line), "")
                .hint("use debian = \"12\", or an image of Debian, Ubuntu or Rocky Linux")
        );
    };
    base.glibc = glibc;
    Ok(base)
}
