//! The names of Python packages, and requirements on them.

use pep440_rs::{Version, VersionSpecifier, VersionSpecifiers};
use pep508_rs::{PackageName, Requirement, VersionOrUrl};

/// A name as Python's indexes compare it, for text that need not be a valid `PackageName`.
pub fn normalise(name: &str) -> String {
    let lower = name.to_lowercase();
    let words: Vec<&str> = lower
        .split(['-', '_', '.'])
        .filter(|word| !word.is_empty())
        .collect();
    words.join("-")
}

/// A name that is written in imgforge's own code or tables.
pub fn known(name: &str) -> PackageName {
    name.parse().expect("it is a package's name")
}

/// `NAME` with any version.
pub fn any_version(name: PackageName) -> Requirement {
    Requirement {
        name,
        extras: Vec::new(),
        version_or_url: None,
        marker: Default::default(),
        origin: None,
    }
}

/// `NAME` within a range. An empty range allows any version.
pub fn within(name: PackageName, range: impl Into<VersionSpecifiers>) -> Requirement {
    let range = Some(range.into()).filter(|range| !range.is_empty());
    Requirement {
        version_or_url: range.map(VersionOrUrl::VersionSpecifier),
        ..any_version(name)
    }
}

/// `NAME==VERSION`.
pub fn exactly(name: PackageName, version: Version) -> Requirement {
    within(name, VersionSpecifier::equals_version(version))
}

/// The text of an override that removes a package, since its marker never holds.
pub fn removal(name: impl std::fmt::Display) -> String {
    format!("{name}; sys_platform == 'none'")
}
