//! The simple repository API, in its JSON and HTML forms.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use pep440_rs::VersionSpecifiers;
use pep508_rs::PackageName;
use serde_json::Value;
use url::Url;

use super::direct::snapshot_again;
use super::offer::version_of;
use super::{links, uv};
use crate::lockfile::{PROJECT, Package};
use crate::net::{Expected, under, with_netrc};
use crate::packages::Sources;
use crate::util::digest::Digest;
use crate::util::error::{ErrorKind, kind_of};
use crate::util::urls::{self, without_credentials};
use crate::util::version::Dotted;

/// The page of grpcio, one of the largest, has 6 MB.
const MAX_PAGE: u64 = 64 << 20;

#[derive(Clone)]
pub struct IndexFile {
    pub name: String,
    pub url: Url,
    pub sha256: Option<Digest>,
    pub size: Option<u64>,
    pub requires_python: Option<String>,
    pub yanked: bool,
    pub uploaded: Option<jiff::Timestamp>,
}

impl IndexFile {
    pub(super) fn allows_python(&self, python: &Dotted) -> bool {
        let range = self.requires_python.as_deref();
        let range = range.and_then(|range| range.parse::<VersionSpecifiers>().ok());
        range.is_none_or(|range| range.contains(&python.late_patch()))
    }

    /// Downloads the file if the index does not give its hash and its size.
    pub fn package(&self, sources: &Sources, name: &str, version: &str) -> Result<Package> {
        let stored = |sha256: Digest| {
            let metadata = std::fs::metadata(sources.store().blob_path(&sha256)).ok()?;
            Some((sha256, metadata.len()))
        };
        let known = self.sha256.zip(self.size).or_else(|| stored(self.sha256?));
        let (sha256, size) = match known {
            Some(known) => known,
            None => sources.fetcher.download(
                &self.url,
                Expected {
                    digest: self.sha256.as_ref(),
                    size: self.size,
                },
            )?,
        };
        let path = links::path_of(sources, &self.url);
        let url = path.is_none().then(|| without_credentials(&self.url));
        Ok(Package {
            name: name.into(),
            version: version.into(),
            file: self.name.clone(),
            sha256,
            size,
            url,
            path,
            ..Package::default()
        })
    }
}

/// A locked wheel, sdist or project, in the store.
pub(super) fn fetch(sources: &Sources, package: &Package) -> Result<PathBuf> {
    let fetcher = &sources.fetcher;
    if package.file == PROJECT {
        return fetcher.obtain(package, || snapshot_again(sources, package));
    }
    let as_locked = || Ok(Vec::from_iter(package.url.clone()));
    let on_index = || {
        let listed = files(sources, &package.name.parse()?)?
            .into_iter()
            .filter(|file| file.name == package.file);
        Ok(listed.map(|file| file.url).collect())
    };
    // A machine that is set to another index than the lock's may not be able to reach the lock's at
    // all.
    let both = fetcher.mirrors.index.as_ref().zip(package.url.as_ref());
    if both.is_some_and(|(own, locked)| own.origin() != locked.origin()) {
        return fetcher.fetch(package, &[&on_index, &as_locked]);
    }
    fetcher.fetch(package, &[&as_locked, &on_index])
}

pub(super) fn main_index(sources: &Sources) -> Result<Url> {
    let given = sources.mirrors().index.clone();
    given.map_or_else(|| uv::default_index(sources), Ok)
}

/// The extra indexes, and then the main one.
pub(super) fn indexes(sources: &Sources) -> Result<Vec<Url>> {
    Ok([
        &sources.mirrors().extra_indexes[..],
        &[main_index(sources)?],
    ]
    .concat())
}

/// The extra indexes that keep a package to themselves: if one has it, no other is asked.
pub(super) fn strict_indexes(sources: &Sources) -> impl Iterator<Item = &Url> {
    let mirrors = sources.mirrors();
    mirrors
        .extra_indexes
        .iter()
        .filter(|url| !mirrors.limits.merged_indexes.contains(url))
}

/// The files that a package may be taken from.
pub fn files(sources: &Sources, name: &PackageName) -> Result<Vec<IndexFile>> {
    let limits = &sources.mirrors().limits;
    sources.listing(name.as_ref(), || {
        let mut files = links::linked(sources)?;
        files.retain(|file| links::package_of(file).as_ref() == Some(name));
        if let Some(locked) = limits.placed().get(name) {
            files = links::placed(sources, locked)?;
        } else if files.is_empty() || limits.no_index.is_none() {
            files.extend(ask_indexes(sources, name)?);
        }
        if limits.no_binary.contains(name) {
            files.retain(|file| !file.name.ends_with(".whl"));
        }
        Ok(files)
    })
}

fn ask_indexes(sources: &Sources, package: &PackageName) -> Result<Vec<IndexFile>> {
    let ask = |index: &Url| page(sources, under(index, &format!("{package}/"))?);
    let mut private = sources.mirrors().private.iter();
    if let Some(index) = private.find(|index| index.packages().any(|name| name == *package)) {
        return ask(index.url());
    }
    for index in strict_indexes(sources) {
        let files = ask(index)?;
        if !files.is_empty() {
            return Ok(files);
        }
    }
    let main = main_index(sources)?;
    if sources.mirrors().limits.merged_indexes.is_empty() {
        return ask(&main);
    }
    Ok(merge(
        ask_as_pip(sources, &main, package)?,
        on_merged_indexes(sources, package)?,
    ))
}

/// A package's files on the extra indexes that a file of requirements names.
pub(super) fn on_merged_indexes(
    sources: &Sources,
    package: &PackageName,
) -> Result<Vec<IndexFile>> {
    sources.listing(&format!("{package} on extra indexes"), || {
        let mut files = Vec::new();
        for index in &sources.mirrors().limits.merged_indexes {
            files.extend(ask_as_pip(sources, index, package)?);
        }
        Ok(files)
    })
}

/// Some indexes, such as PyTorch's, answer 403 for a package that they lack. If a login was sent,
/// though, a 403 may mean that it was refused, and a public package must not stand in.
fn ask_as_pip(sources: &Sources, index: &Url, package: &PackageName) -> Result<Vec<IndexFile>> {
    let has_login = without_credentials(index) != with_netrc(index.clone());
    match page(sources, under(index, &format!("{package}/"))?) {
        Err(error) if kind_of(&error) == ErrorKind::Declined && !has_login => Ok(Vec::new()),
        answer => answer,
    }
}

/// An extra index may give no upload dates. Its `2.1.0+cu118` then takes the date of `2.1.0`.
fn merge(mut files: Vec<IndexFile>, extra: Vec<IndexFile>) -> Vec<IndexFile> {
    let dated = files
        .iter()
        .rev()
        .filter_map(|it| Some((version_of(it)?, it.uploaded?)));
    let dates: BTreeMap<_, _> = dated.collect();
    for mut file in extra {
        let date = || dates.get(&version_of(&file)?.without_local()).copied();
        file.uploaded = file.uploaded.or_else(date);
        if files.iter().all(|other| other.name != file.name) {
            files.push(file);
        }
    }
    files
}

pub(super) fn page(sources: &Sources, url: Url) -> Result<Vec<IndexFile>> {
    if url.scheme() == "file"
        && let Ok(path) = url.to_file_path()
    {
        let file = if path.is_file() {
            path
        } else {
            path.join("index.html")
        };
        return from_html(&url, &std::fs::read_to_string(file).unwrap_or_default());
    }
    let accept = "application/vnd.pypi.simple.v1+json, \
                  application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1";
    let Some(page) = sources.fetcher.net.document(&url, accept, MAX_PAGE)? else {
        return Ok(Vec::new());
    };
    let files = if page.is_json {
        from_json(&page.url, &page.text)
    } else {
        from_html(&page.url, &page.text)
    };
    files.with_context(|| {
        format!(
            "{} is not a page of a package index",
            without_credentials(&url)
        )
    })
}

pub(super) fn file_at(mut url: Url) -> IndexFile {
    let sha256 = url
        .fragment()
        .and_then(|fragment| fragment.strip_prefix("sha256=")?.parse().ok());
    url.set_fragment(None);
    IndexFile {
        name: urls::file_name(&url),
        url,
        sha256,
        size: None,
        requires_python: None,
        yanked: false,
        uploaded: None,
    }
}

fn from_json(base: &Url, text: &str) -> Result<Vec<IndexFile>> {
    let file = |file: &Value| {
        Ok(IndexFile {
            name: file_name(file["filename"].as_str().context("a file has no name")?)?,
            sha256: file["hashes"]["sha256"]
                .as_str()
                .map(str::parse)
                .transpose()?,
            size: file["size"].as_u64(),
            requires_python: file["requires-python"].as_str().map(str::to_owned),
            yanked: file["yanked"] == true || file["yanked"].is_string(),
            uploaded: file["upload-time"]
                .as_str()
                .and_then(|time| time.parse().ok()),
            ..file_at(base.join(file["url"].as_str().context("a file has no URL")?)?)
        })
    };
    let page: Value = serde_json::from_str(text)?;
    check_version(page["meta"]["api-version"].as_str())?;
    page["files"]
        .as_array()
        .context("it lists no files")?
        .iter()
        .map(file)
        .collect()
}

fn from_html(base: &Url, text: &str) -> Result<Vec<IndexFile>> {
    let page = tl::parse(text, tl::ParserOptions::default())?;
    let tags = |name: &'static str| {
        let all = page.nodes().iter().filter_map(tl::Node::as_tag);
        all.filter(move |tag| tag.name().as_bytes().eq_ignore_ascii_case(name.as_bytes()))
    };
    let version = tags("meta")
        .find(|tag| attribute(tag, "name").is_some_and(|name| name == "pypi:repository-version"));
    check_version(version.and_then(|tag| attribute(tag, "content")).as_deref())?;
    let base = tags("base")
        .find_map(|tag| base.join(&attribute(tag, "href")?).ok())
        .unwrap_or(base.clone());
    let file = |link| {
        let requires_python = attribute(link, "data-requires-python");
        let yanked = attribute(link, "data-yanked").is_some();
        Some(IndexFile {
            requires_python,
            yanked,
            uploaded: attribute(link, "data-upload-time").and_then(|time| time.parse().ok()),
            ..file_at(base.join(&attribute(link, "href")?).ok()?)
        })
    };
    Ok(tags("a").filter_map(file).collect())
}

fn attribute(tag: &tl::HTMLTag, name: &str) -> Option<String> {
    let (_, value) = tag
        .attributes()
        .iter()
        .find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(html_escape::decode_html_entities(&value.unwrap_or_default()).into_owned())
}

/// A later major may mean anything, so the API has its clients stop.
fn check_version(version: Option<&str>) -> Result<()> {
    let version = version.unwrap_or("1.0");
    ensure!(
        version.split('.').next() == Some("1"),
        "it has version {version} of the simple API, and imgforge reads version 1"
    );
    Ok(())
}

/// The name that an index gives a file, whatever its URL ends in.
pub(super) fn file_name(given: &str) -> Result<String> {
    ensure!(!given.contains('/'), "`{given}` is not the name of a file");
    Ok(given.into())
}
