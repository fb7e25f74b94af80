//! Decides how little of the index a relock must read. Most of a resolution is spent on fetching
//! pages, and a package that keeps its locked version needs no fresh one.

use std::collections::BTreeMap;

use pep440_rs::Version;
use pep508_rs::{Requirement, VersionOrUrl};

use super::PipRequest;
use crate::packages::Sources;

/// Offline, uv passes over an index whose page it lacks, so there must be only one.
pub(super) fn can_use_kept_pages(sources: &Sources, request: &PipRequest) -> bool {
    let mirrors = &sources.fetcher.mirrors;
    !request.locked.is_empty()
        && mirrors.limits.is_empty()
        && mirrors.extra_indexes.is_empty()
        && mirrors.private.is_empty()
}

/// The request for only those requirements that the lock does not meet.
pub(super) fn unmet(request: &PipRequest) -> PipRequest {
    let mut unmet = request.clone();
    unmet.requirements.retain(|line| !is_met(request, line));
    unmet.locked.clear();
    unmet
}

/// Whether fresh pages could have led to nothing else: each chosen version is the locked one, or
/// the one in `fresh`, or does not come from an index.
pub(super) fn is_settled(
    request: &PipRequest,
    fresh: &BTreeMap<String, Version>,
    (name, version): &(String, Version),
) -> bool {
    locked_version(request, name).as_ref() == Some(version)
        || fresh.get(name) == Some(version)
        || request.aliases.iter().any(|(alias, _)| alias == name)
        || request.local.iter().any(|package| package.name == *name)
}

fn is_met(request: &PipRequest, line: &str) -> bool {
    let Ok(requirement) = line.parse::<Requirement>() else {
        return false;
    };
    let Some(version) = locked_version(request, requirement.name.as_ref()) else {
        return false;
    };
    match requirement.version_or_url {
        None => true,
        Some(VersionOrUrl::VersionSpecifier(bounds)) => bounds.contains(&version),
        Some(VersionOrUrl::Url(_)) => false,
    }
}

fn locked_version(request: &PipRequest, name: &str) -> Option<Version> {
    let package = request.locked.iter().find(|package| package.name == name)?;
    package.version.parse().ok()
}
