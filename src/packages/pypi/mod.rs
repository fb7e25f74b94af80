//! Python packages: the index, the resolvers, sdists, and where a wheel's files go.

mod direct;
mod index;
mod inspect;
mod legacy;
mod links;
mod offer;
mod project_files;
mod relock;
mod sdist;
mod sdist_log;
mod sdist_needs;
mod stub;
mod tags;
mod uv;
mod uv_command;
mod wheel;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use anyhow::Result;
use jiff::Timestamp;

pub use direct::{direct, local};
pub use index::{IndexFile, files};
pub use inspect::{facts_at, facts_of, listing, requirements_of};
pub use links::is_linked;
pub use offer::{Market, Offer, first_upload, offer};
pub use project_files::{dependency_files, project_key};
pub use sdist::wheel_of;
pub use sdist_log::Unbuilt;
pub use stub::dist_info;
pub use tags::WheelName;
pub use uv::{Trial, trial};
pub use uv_command::Machine;
pub use wheel::{installed, installed_without};

use super::BuildEnv;
use crate::compat::Ceiling;
use crate::lockfile::Package;
use crate::util::names::normalise;
use crate::util::version::Dotted;

#[derive(Clone, Default)]
pub struct PipRequest {
    pub requirements: Vec<String>,
    /// Bounds on packages, if they are installed.
    pub constraints: Vec<String>,
    /// Like constraints, but each gives way where nothing else meets the request.
    pub ceilings: Vec<Ceiling>,
    /// Packages by path or URL, which are required too.
    pub local: Vec<Package>,
    /// Names and versions to keep where they fit.
    pub preferences: Vec<(String, String)>,
    /// An sdist that is chosen again keeps the build requirements that it has here.
    pub locked: Vec<Package>,
    /// Distributions that an empty stand-in meets, with their version.
    pub aliases: Vec<(String, String)>,
    /// In place of what packages declare.
    pub overrides: Vec<String>,
    pub exclude_newer: Option<Timestamp>,
    /// Like `exclude_newer`, but for the packages of `timeless`.
    pub as_of: Option<Timestamp>,
    pub timeless: BTreeSet<String>,
    /// Packages that have an earlier `as_of` of their own.
    pub earlier: BTreeMap<String, Timestamp>,
    /// Parts of the stack that neither day bounds.
    pub unbounded: BTreeSet<String>,
    /// Packages that are known to need an sdist, which saves the resolver a round for each.
    pub sdists: BTreeSet<String>,
    /// Takes the oldest version of each requirement.
    pub lowest: bool,
    pub no_dependencies: bool,
    /// Reads only what the resolver has kept of the index.
    pub offline: bool,
    pub prereleases: bool,
    /// The compiler for an sdist that needs one.
    pub compiler: Option<super::compiler::Wanted>,
    /// The sdists that import TensorFlow as they are built, and the request that gives it.
    pub with_tensorflow: Option<(Vec<String>, Box<PipRequest>)>,
}

impl PipRequest {
    /// The moment after which a package's files are passed over.
    fn last_upload(&self, name: &str) -> Option<Timestamp> {
        let as_of = self.earlier.get(name).copied().or(self.as_of);
        let as_of = as_of.filter(|_| !self.timeless.contains(name));
        let last = as_of.into_iter().chain(self.exclude_newer).min();
        last.filter(|_| !self.unbounded.contains(name))
    }

    fn with_aliases_held(&self) -> Self {
        let mut request = self.clone();
        for (name, version) in &self.aliases {
            let bound = format!("{name}=={}", stub::version(version));
            request.constraints.push(bound);
        }
        request
    }
}

/// The resolver's account of why the requirements cannot be met.
#[derive(Clone, Debug)]
pub struct Conflict(pub String);

impl Conflict {
    pub fn mentions(&self, name: &str) -> bool {
        let is_in_name = |letter: char| letter.is_ascii_alphanumeric() || "-_.".contains(letter);
        let mut words = self.0.split(|letter| !is_in_name(letter));
        words.any(|word| normalise(word.trim_end_matches('.')) == name)
    }
}

impl fmt::Display for Conflict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Conflict {}

/// uv knows no Python before 3.6, so pip resolves for those.
pub fn is_legacy(python: &Dotted) -> bool {
    *python < Dotted::new(3, 6)
}

#[derive(Default)]
pub struct PipResolution {
    /// Sorted by name.
    pub packages: Vec<Package>,
    /// The aliases that something depends on.
    pub aliases: Vec<String>,
}

/// Fails with a `Conflict` when the requirements cannot be met.
pub fn resolve(env: BuildEnv, request: &PipRequest) -> Result<PipResolution> {
    env.sources
        .fetcher
        .net
        .require("choosing Python packages")?;
    let request = request.with_aliases_held();
    let mut resolution = if is_legacy(&env.python_version()?) {
        legacy::resolve(env, &request)
    } else {
        uv::resolve(env, &request)
    }?;
    resolution.packages.sort_by(|a, b| a.name.cmp(&b.name));
    resolution.aliases.sort();
    Ok(resolution)
}
