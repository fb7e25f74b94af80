//! What a spec asks of pip.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, bail, ensure};
use pep440_rs::{Operator, Version, VersionSpecifiers};
use pep508_rs::{MarkerTree, Requirement, VersionOrUrl};
use regex::Regex;
use serde::Deserialize;
use url::Url;

use super::Index;
use super::values::CondaPackage;
use crate::compat::Given;
use crate::util::digest::Digest;
use crate::util::error::Place;
use crate::util::names::normalise;
use crate::util::text::list;
use crate::util::version::Dotted;

/// A note names no more packages than this.
const MAX_NAMED: usize = 12;

/// `[pip] packages`, and all that the files of requirements say.
#[derive(Clone, Default)]
pub struct Pins {
    pub wanted: Vec<Given<Pin>>,
    /// `wanted` before anything was left out, renamed or overridden.
    pub as_written: Vec<String>,
    pub constraints: Vec<Given<Requirement>>,
    pub overrides: Vec<Given<Requirement>>,
    /// The versions of a conda export, which give way where they cannot be had.
    pub preferred: Vec<Given<Requirement>>,
    /// The packages of `wanted` that a conda file lists, each with conda's name for it.
    pub from_conda: BTreeMap<String, String>,
    /// Programs that a conda file lists.
    pub conda: Vec<CondaPackage>,
    pub pythons: Vec<Given<VersionSpecifiers>>,
    pub cuda: Option<Given<Dotted>>,
    /// Indexes that the files give for single packages.
    pub indexes: Vec<Index>,
    /// The extras and groups that the files have, taken or not.
    pub extras: BTreeSet<String>,
    /// The commands that installing the project would give.
    pub scripts: Vec<String>,
    /// Whether a file computes some of its requirements, which were thus not read.
    pub is_partial: bool,
    /// What was not taken as it is written, by what was done with it.
    changes: BTreeMap<String, BTreeSet<String>>,
    /// A package, or a file, that is named here must have one of its hashes.
    pub hashes: BTreeMap<String, Vec<Digest>>,
    /// What the locks of other tools say of each package's files.
    pub locked_files: BTreeMap<String, Vec<LockedFile>>,
    pub index: Option<Url>,
    pub extra_indexes: Vec<Url>,
    /// Pages, and folders from the spec's.
    pub find_links: Vec<Origin>,
    /// The line that says `--no-index`.
    pub no_index: Option<Place>,
    /// The packages that must be built from their sdists.
    pub no_binary: BTreeSet<String>,
    pub prereleases: bool,
}

/// A wheel or an sdist in another tool's lock. Each tool leaves some of this out.
#[derive(Clone)]
pub struct LockedFile {
    pub version: Option<Version>,
    pub name: Option<String>,
    pub sha256: Option<Digest>,
    /// Set where the file is not the public index's.
    pub origin: Option<Origin>,
    /// The name of the lock.
    pub lock: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Pin {
    Requirement(Box<Requirement>),
    /// A wheel, an sdist or a project that no index is asked for.
    Direct {
        name: Option<String>,
        origin: Origin,
        extras: String,
        marker: MarkerTree,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Path(PathBuf),
    Url(Url),
}

/// The version of `NAME==VERSION`.
pub fn exact_version(requirement: &Requirement) -> Option<&Version> {
    let Some(VersionOrUrl::VersionSpecifier(range)) = &requirement.version_or_url else {
        return None;
    };
    let is_exact = |operator: &Operator| matches!(operator, Operator::Equal | Operator::ExactEqual);
    let exact = range.iter().find(|bound| is_exact(bound.operator()))?;
    Some(exact.version())
}

impl Pin {
    pub fn name(&self) -> Option<String> {
        match self {
            Self::Requirement(requirement) => Some(requirement.name.to_string()),
            Self::Direct { name, .. } => name.clone(),
        }
    }
}

impl Pins {
    pub fn note(&mut self, change: &str, name: &str) {
        let names = self.changes.entry(change.into()).or_default();
        names.insert(name.into());
    }

    /// A line for each kind of change, such as `left out, as parts of Python: os, sys`.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        self.changes.iter().map(|(change, names)| {
            let shown = list(names.iter().take(MAX_NAMED));
            match names.len().saturating_sub(MAX_NAMED) {
                0 => format!("{change}: {shown}"),
                more => format!("{change}: {shown} and {more} more"),
            }
        })
    }

    pub fn requirements(&self) -> impl Iterator<Item = Given<Requirement>> {
        self.wanted.iter().filter_map(|pin| match &pin.value {
            Pin::Requirement(requirement) => Some(Given {
                value: (**requirement).clone(),
                place: pin.place.clone(),
            }),
            Pin::Direct { .. } => None,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Path(path) => path.display().fmt(f),
            Self::Url(url) => crate::util::urls::without_credentials(url).fmt(f),
        }
    }
}

impl fmt::Display for Pin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Requirement(requirement) => requirement.fmt(f),
            Self::Direct {
                origin,
                extras,
                marker,
                ..
            } => {
                write!(f, "{origin}{extras}")?;
                if let Some(marker) = marker.try_to_string() {
                    write!(f, "; {marker}")?;
                }
                Ok(())
            }
        }
    }
}

impl Origin {
    pub fn url(&self) -> Option<&Url> {
        match self {
            Self::Path(_) => None,
            Self::Url(url) => Some(url),
        }
    }

    pub fn file_name(&self) -> String {
        match self {
            Self::Path(path) => path.file_name().unwrap_or_default().display().to_string(),
            Self::Url(url) => crate::util::urls::file_name(url),
        }
    }

    pub(super) fn parse(text: &str) -> Result<Self> {
        let Ok(url) = Url::parse(text) else {
            return Ok(Self::Path(text.into()));
        };
        let scheme = url.scheme();
        if scheme == "file" {
            let path = text.trim_start_matches("file:").trim_start_matches("//");
            return Ok(Self::Path(path.into()));
        }
        ensure!(
            scheme.starts_with("http") || scheme.starts_with("git+"),
            "imgforge cannot fetch {scheme}: URLs\nuse https:, git+https: or git+ssh:"
        );
        Ok(Self::Url(url))
    }
}

/// `NAME[EXTRAS] @ PLACE[EXTRAS]; MARKER`, where only the place is required.
static DIRECT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = concat!(
        r"^(?:(?<name>[\w.-]+)\s*(?<name_extras>\[[\w.,\s-]*\])?\s*@\s*)?",
        r"(?<place>.+?)(?<place_extras>\[[\w.,\s-]*\])?",
        r"\s*(?:;\s*(?<marker>.+))?$",
    );
    Regex::new(pattern).unwrap()
});

impl TryFrom<String> for Pin {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim();
        let hint = "write \"pandas==2.2.3\", \"pandas\", a path such as \"./lib\", or a URL";
        ensure!(
            !text.contains(['\n', '\r']),
            "a requirement is one line\n{hint}"
        );
        let is_direct = |found: &regex::Captures| {
            let place = &found["place"];
            let is_archive = [".whl", ".tar.gz", ".zip"]
                .iter()
                .any(|ending| place.ends_with(ending));
            found.name("name").is_some()
                || place.starts_with('.')
                || place.contains('/')
                || is_archive
        };
        let Some(found) = DIRECT.captures(text).filter(is_direct) else {
            return match text.parse::<Requirement>() {
                Ok(requirement) => Ok(Self::Requirement(Box::new(requirement))),
                Err(error) => bail!(
                    "not a pip requirement: {}\n{hint}",
                    error.message.to_string().replace('\n', " ")
                ),
            };
        };
        let origin = Origin::parse(&found["place"])?;
        let marker = match found.name("marker").map(|marker| marker.as_str()) {
            Some(marker) => marker.parse().map_err(|_| {
                anyhow!("`{marker}` is not a marker\nwrite one such as python_version < '3.12'")
            })?,
            None => MarkerTree::TRUE,
        };
        let extras = found.name("name_extras").or(found.name("place_extras"));
        Ok(Self::Direct {
            name: found.name("name").map(|name| normalise(name.as_str())),
            origin,
            extras: extras.map_or("", |extras| extras.as_str()).into(),
            marker,
        })
    }
}
