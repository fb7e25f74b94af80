//! Files that no index lists: those of `--find-links`, and those that another tool's lock places.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pep508_rs::PackageName;
use url::Url;

use super::index::{IndexFile, file_at, page};
use super::tags::{WheelName, sdist_name};
use crate::packages::Sources;
use crate::project::{LockedFile, Origin};
use crate::util::error::Failure;

/// The package that a wheel or an sdist is of.
pub(super) fn package_of(file: &IndexFile) -> Option<PackageName> {
    let wheel = WheelName::parse(&file.name).map(|wheel| wheel.name);
    wheel
        .or_else(|| Some(sdist_name(&file.name)?.0))?
        .parse()
        .ok()
}

/// A path from the spec's folder is given as a `file:` URL.
pub(super) fn url_of(sources: &Sources, origin: &Origin) -> Result<Url> {
    let path = match origin {
        Origin::Url(url) => return Ok(url.clone()),
        Origin::Path(path) => sources.mirrors().folder.join(path),
    };
    let failure = Failure::usage(format!("{} does not exist", path.display()));
    ensure!(
        path.exists(),
        failure.hint("a file of requirements, or a lock, takes packages from there")
    );
    let full = std::path::absolute(path)?;
    // Parsing takes each `..` out, as the resolver will.
    let url = Url::from_file_path(full).ok().context("a path is no URL")?;
    Ok(url.as_str().parse()?)
}

/// The files of every `--find-links`.
pub(super) fn linked(sources: &Sources) -> Result<Vec<IndexFile>> {
    sources.listing("--find-links", || {
        let mut files = Vec::new();
        for link in &sources.mirrors().limits.find_links {
            let url = url_of(sources, link)?;
            let folder = url.to_file_path().ok();
            let Some(folder) = folder.filter(|path| link.url().is_none() && path.is_dir()) else {
                files.extend(page(sources, url)?);
                continue;
            };
            for entry in fs_err::read_dir(folder)? {
                files.extend(Url::from_file_path(entry?.path()).map(file_at));
            }
        }
        files.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    })
}

pub fn is_linked(sources: &Sources, file: &str) -> Result<bool> {
    Ok(linked(sources)?.iter().any(|linked| linked.name == file))
}

pub(super) fn placed(sources: &Sources, locked: &[LockedFile]) -> Result<Vec<IndexFile>> {
    let mut files = Vec::new();
    for file in locked {
        let Some(origin) = &file.origin else { continue };
        let found = file_at(url_of(sources, origin)?);
        files.push(IndexFile {
            name: file.name.clone().unwrap_or(found.name),
            sha256: file.sha256,
            ..found
        });
    }
    Ok(files)
}

/// The path from the spec's folder of a file that was found there. A lock holds it in place of the
/// URL, which is right on one machine only.
pub(super) fn path_of(sources: &Sources, url: &Url) -> Option<PathBuf> {
    let limits = &sources.mirrors().limits;
    let found = url.to_file_path().ok().filter(|_| url.scheme() == "file")?;
    let placed = limits.placed();
    let placed = placed
        .values()
        .flatten()
        .filter_map(|file| file.origin.as_ref());
    let name = Path::new(found.file_name()?);
    let real = found.canonicalize().ok()?;
    let paths = limits
        .find_links
        .iter()
        .chain(placed)
        .flat_map(|origin| match origin {
            Origin::Path(path) => vec![path.join(name), path.clone()],
            Origin::Url(_) => Vec::new(),
        });
    let folder = &sources.mirrors().folder;
    paths
        .into_iter()
        .find(|path| folder.join(path).canonicalize().is_ok_and(|it| it == real))
}
