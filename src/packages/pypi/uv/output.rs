//! Reads what uv writes: its lock, or its reasons for having none. No other code reads uv's prose.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use lazy_regex::regex;
use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{PackageName, Requirement};
use serde::Deserialize;
use url::Url;

use crate::packages::pypi::index::{file_at, file_name};
use crate::packages::pypi::{Conflict, IndexFile, stub};
use crate::util::error::Failure;
use crate::util::names::within;

/// With this filter for its log, uv says which packages it has looked at.
pub(super) const LOG_FILTER: &str = "uv_resolver::resolver=debug";

pub(super) struct Run {
    pub outcome: Outcome,
    /// Every package that uv has looked for.
    pub considered: BTreeSet<PackageName>,
    /// The requirements whose best version it could not use, as when that has no wheel.
    pub passed_over: Vec<Requirement>,
}

pub(super) enum Outcome {
    Solved(Vec<Entry>),
    Unsolved {
        conflict: Conflict,
        /// The packages whose sdists might have helped.
        lacking_wheels: Vec<PackageName>,
    },
}

pub(super) struct Entry {
    pub name: PackageName,
    /// For a stub, the version that it stands for.
    pub version: Version,
    pub is_stub: bool,
    pub wheels: Vec<IndexFile>,
}

#[derive(Deserialize)]
struct Pylock {
    #[serde(default)]
    packages: Vec<PylockPackage>,
}

#[derive(Deserialize)]
struct PylockPackage {
    name: PackageName,
    version: Option<String>,
    #[serde(default)]
    wheels: Vec<PylockFile>,
    /// A wheel that a dependency names by its URL.
    archive: Option<PylockFile>,
}

#[derive(Deserialize)]
struct PylockFile {
    name: Option<String>,
    url: Option<Url>,
    path: Option<PathBuf>,
    size: Option<u64>,
    #[serde(default)]
    hashes: BTreeMap<String, String>,
}

/// `pylock` is what uv has written, if it found a solution.
pub(super) fn read(pylock: Option<&str>, stderr: &str) -> Result<Run> {
    let (log, said): (Vec<&str>, Vec<&str>) =
        stderr.lines().partition(|it| it.starts_with("DEBUG "));
    let search = regex!(r"^DEBUG Searching for a compatible version of ([\w.-]+).* \((.*)\)$");
    let mut considered = BTreeSet::new();
    let mut passed_over = Vec::new();
    for (index, line) in log.iter().enumerate() {
        let Some((_, [name, range])) = search.captures(line).map(|found| found.extract()) else {
            continue;
        };
        let Ok(name) = name.parse::<PackageName>() else {
            continue;
        };
        // A version that uv can use is selected in the next line.
        let is_selected = log
            .get(index + 1)
            .is_some_and(|it| it.starts_with("DEBUG Selecting"));
        if !is_selected && !passed_over.iter().any(|it: &Requirement| it.name == name) {
            // A range such as `*` or `<1 | >1` has no form in pip, and is taken for any version.
            let range: VersionSpecifiers = range.parse().unwrap_or(VersionSpecifiers::empty());
            passed_over.push(within(name.clone(), range));
        }
        considered.insert(name);
    }
    let outcome = match pylock {
        Some(pylock) => solved(pylock)?,
        None => unsolved(&said.join("\n"))?,
    };
    Ok(Run {
        outcome,
        considered,
        passed_over,
    })
}

fn solved(pylock: &str) -> Result<Outcome> {
    let entry = |package: PylockPackage| {
        let written = package.version.unwrap_or("0".into());
        let real = stub::real_version(&written);
        let files = package.wheels.into_iter().chain(package.archive);
        Ok(Entry {
            name: package.name,
            version: real.unwrap_or(&written).parse()?,
            is_stub: real.is_some(),
            wheels: files.filter_map(index_file).collect(),
        })
    };
    let entries = toml::from_str::<Pylock>(pylock)?.packages.into_iter();
    Ok(Outcome::Solved(entries.map(entry).collect::<Result<_>>()?))
}

fn index_file(file: PylockFile) -> Option<IndexFile> {
    let found = file_at(file.url.or_else(|| Url::from_file_path(file.path?).ok())?);
    Some(IndexFile {
        name: file
            .name
            .as_deref()
            .map_or(Ok(found.name), file_name)
            .ok()?,
        sha256: file.hashes.get("sha256").and_then(|hash| hash.parse().ok()),
        size: file.size,
        ..found
    })
}

/// An error is any failure but a conflict.
fn unsolved(stderr: &str) -> Result<Outcome> {
    let no_wheel = regex!(r"Wheels are required for `([^`]+)`");
    let said = stderr.replace(['×', '╰', '─', '▶', '│', '├'], "");
    let lines = said
        .lines()
        .map(|line| line.trim().trim_start_matches("error: "));
    // uv goes on past an index that refuses it, and then says that there is no such package.
    let is_refusal =
        |line: &&str| line.contains("401 Unauthorized") || line.contains("403 Forbidden");
    if let Some(line) = lines.clone().find(is_refusal) {
        let line = line.trim_start_matches("hint: ");
        let failure = Failure::failed(format!("cannot log in to a package index: {line}"));
        bail!(failure.hint("put that host's credentials in ~/.netrc"));
    }
    // uv's hints and warnings name options that imgforge lacks.
    let asides = ["hint:", "help:", "warning:", "No solution found"];
    let lines =
        lines.filter(|line| !line.is_empty() && !asides.iter().any(|it| line.starts_with(it)));
    let lines: Vec<&str> = lines
        .map(|line| line.trim_start_matches("cause: "))
        .collect();
    let text = lines.join("\n").replace(stub::MARK, "");
    ensure!(said.contains("No solution found"), "uv failed: {text}");
    let reasons = text
        .split(", we can conclude that your")
        .next()
        .unwrap_or_default();
    let lacking = no_wheel.captures_iter(&said);
    Ok(Outcome::Unsolved {
        conflict: Conflict::from_prose(reasons.into()),
        lacking_wheels: lacking.filter_map(|found| found[1].parse().ok()).collect(),
    })
}
