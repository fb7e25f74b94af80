//! One line of requirements: a package of an index, or one by path or URL.

use std::fmt;
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Result, bail, ensure};
use pep440_rs::{Operator, Version};
use pep508_rs::{MarkerTree, PackageName, Requirement, VersionOrUrl};
use regex::Regex;
use serde::Deserialize;
use url::Url;

use crate::util::error::{Failure, for_serde};

#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Pin {
    Requirement(Box<Requirement>),
    /// A wheel, an sdist or a project that no index is asked for.
    Direct {
        name: Option<PackageName>,
        origin: Origin,
        extras: String,
        marker: MarkerTree,
    },
}

#[derive(Clone, Debug, PartialEq, derive_more::Display)]
pub enum Origin {
    #[display("{}", _0.display())]
    Path(PathBuf),
    #[display("{}", crate::util::urls::without_credentials(_0))]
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
    pub fn path(&self) -> Option<&PathBuf> {
        match self {
            Self::Direct {
                origin: Origin::Path(path),
                ..
            } => Some(path),
            _ => None,
        }
    }

    pub fn name(&self) -> Option<&PackageName> {
        match self {
            Self::Requirement(requirement) => Some(&requirement.name),
            Self::Direct { name, .. } => name.as_ref(),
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
            Failure::usage(format!("imgforge cannot fetch {scheme}: URLs"))
                .hint("use https:, git+https: or git+ssh:")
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
        Self::parse(&text).map_err(for_serde)
    }
}

impl From<Requirement> for Pin {
    fn from(requirement: Requirement) -> Self {
        Self::Requirement(Box::new(requirement))
    }
}

impl Pin {
    pub fn parse(text: &str) -> Result<Self> {
        let text = text.trim();
        let hint = "write \"pandas==2.2.3\", \"pandas\", a path such as \"./lib\", or a URL";
        ensure!(
            !text.contains(['\n', '\r']),
            Failure::usage("a requirement is one line").hint(hint)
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
                Ok(requirement) => Ok(requirement.into()),
                Err(error) => {
                    let cause = error.message.to_string().replace('\n', " ");
                    bail!(Failure::usage(format!("not a pip requirement: {cause}")).hint(hint))
                }
            };
        };
        let origin = Origin::parse(&found["place"])?;
        let marker = match found.name("marker").map(|marker| marker.as_str()) {
            Some(marker) => marker.parse().map_err(|_| {
                Failure::usage(format!("`{marker}` is not a marker"))
                    .hint("write one such as python_version < '3.12'")
            })?,
            None => MarkerTree::TRUE,
        };
        let extras = found.name("name_extras").or(found.name("place_extras"));
        Ok(Self::Direct {
            name: found
                .name("name")
                .map(|name| name.as_str().parse())
                .transpose()?,
            origin,
            extras: extras.map_or("", |extras| extras.as_str()).into(),
            marker,
        })
    }
}
