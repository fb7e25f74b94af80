//! What imgforge knows of packages by their names, from `packages.toml`. `init`, the readers of a
//! project's files, `doctor` and the gate all take their facts from here.

mod signs;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pep440_rs::{Version, VersionSpecifier};
use pep508_rs::{PackageName, Requirement};
use serde::Deserialize;

pub use signs::{is_under, releases_with, signs, spellings};

use crate::util::names::within;

/// The first TensorFlow whose `tf.keras` is Keras 3.
pub const KERAS_3: [u64; 2] = [2, 16];

static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    toml::from_str(include_str!("packages.toml")).expect("packages.toml is valid")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Known {
    tensorflow: Names,
    other_tensorflows: Names,
    conda_programs: Names,
    conda_libraries: Names,
    standard_modules: Names,
    backports: Names,
    well_known: Names,
    /// By the reason.
    left_out: BTreeMap<String, Names>,
    packages: BTreeMap<PackageName, Facts>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct Facts {
    modules: Names,
    listed_as: Names,
    conda: Names,
    exported_as: Names,
    builds: Option<String>,
    debian: Names,
    removed: BTreeMap<Version, Names>,
}

/// Names with white space between them.
#[derive(Default, Deserialize)]
struct Names(String);

impl Names {
    fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.split_whitespace()
    }

    fn has(&self, name: &str) -> bool {
        self.iter().any(
            |pattern| match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
                (Some(end), _) => name.ends_with(end),
                (_, Some(start)) => name.starts_with(start),
                _ => name == pattern,
            },
        )
    }
}

fn package_where(test: impl Fn(&Facts) -> bool) -> Option<&'static PackageName> {
    let (name, _) = KNOWN.packages.iter().find(|(_, facts)| test(facts))?;
    Some(name)
}

/// Any of its builds, for any system.
pub fn is_tensorflow(name: &PackageName) -> bool {
    KNOWN.tensorflow.has(name.as_ref()) || is_other_tensorflow(name)
}

/// A build for another system, a nightly build, or one of conda's parts of TensorFlow.
pub fn is_other_tensorflow(name: &PackageName) -> bool {
    KNOWN.other_tensorflows.has(name.as_ref())
}

/// Whether two names mean one package. TensorFlow's builds all count as one.
pub fn are_same(one: &PackageName, other: &PackageName) -> bool {
    one == other || is_tensorflow(one) && is_tensorflow(other)
}

pub fn is_standard_module(name: &str) -> bool {
    name.starts_with('_') || KNOWN.standard_modules.has(&name.to_lowercase())
}

/// Whether a name in a file of requirements is a standard module, and not a backport of one.
pub fn is_part_of_python(name: &PackageName) -> bool {
    is_standard_module(name.as_ref()) && !KNOWN.backports.has(name.as_ref())
}

pub fn reason_to_leave_out(name: &PackageName) -> Option<&'static str> {
    let (reason, _) = KNOWN
        .left_out
        .iter()
        .find(|(_, names)| names.has(name.as_ref()))?;
    Some(reason)
}

/// The package that people mean when they list this module's name, as with `sklearn`.
pub fn package_listed_as(name: &PackageName) -> Option<&'static PackageName> {
    package_where(|facts| facts.listed_as.has(name.as_ref()))
}

pub fn package_exported_as(name: &PackageName) -> Option<&'static PackageName> {
    package_where(|facts| facts.exported_as.has(name.as_ref()))
}

/// The index that has a version such as torch's `2.11.0+cu128`.
pub fn index_of_build(name: &PackageName, version: &Version) -> Option<String> {
    let version = version.to_string();
    let (_, build) = version.split_once('+')?;
    Some(
        KNOWN
            .packages
            .get(name)?
            .builds
            .as_ref()?
            .replace("{build}", build),
    )
}

pub fn package_of_conda(name: &str) -> Option<&'static PackageName> {
    package_where(|facts| facts.conda.has(name))
}

pub fn is_conda_program(name: &str) -> bool {
    KNOWN.conda_programs.has(name)
}

pub fn is_conda_library(name: &str) -> bool {
    (KNOWN.conda_libraries.has(name) || is_conda_program(name)) && package_of_conda(name).is_none()
}

/// Each module whose package has another name, with that package.
fn renamed_modules() -> BTreeMap<&'static str, &'static PackageName> {
    let packages = KNOWN.packages.iter();
    packages
        .flat_map(|(name, facts)| facts.modules.iter().map(move |it| (it, name)))
        .collect()
}

/// The package that gives a module, if it is a well-known one. Any other name on the index may
/// belong to a stranger.
pub fn package_of_module(module: &str) -> Option<PackageName> {
    let mut parents = std::iter::successors(Some(module), |name| Some(name.rsplit_once('.')?.0));
    let renamed = parents.find_map(|name| package_where(|facts| facts.modules.has(name)));
    let own: Option<PackageName> = module.split('.').next()?.parse().ok();
    renamed
        .cloned()
        .or(own.filter(|name| KNOWN.well_known.has(name.as_ref())))
}

fn public_packages() -> impl Iterator<Item = &'static str> {
    let renamed = renamed_modules().into_values().map(AsRef::as_ref);
    KNOWN.well_known.iter().chain(renamed).chain(["tensorflow"])
}

/// Whether the public index is known to have the package that people mean by this name.
pub fn is_public(name: &PackageName) -> bool {
    is_tensorflow(name) || public_packages().any(|public| public == name.as_ref())
}

/// A well-known package that `name` may be a misspelling of.
pub fn nearest_package(name: &str) -> Option<&'static str> {
    const MAX_TYPOS: usize = 2;
    let typos = |other: &&str| strsim::damerau_levenshtein(name, other);
    public_packages()
        .min_by_key(typos)
        .filter(|other| typos(other) <= MAX_TYPOS)
}

pub fn debian_packages(name: &PackageName) -> impl Iterator<Item = &'static str> {
    KNOWN
        .packages
        .get(name)
        .into_iter()
        .flat_map(|facts| facts.debian.iter())
}

/// Names that packages have removed, each set with the requirement that keeps it.
pub fn removed_names() -> Vec<(Requirement, &'static str)> {
    let mut all = Vec::new();
    for (package, facts) in &KNOWN.packages {
        for (version, names) in &facts.removed {
            let before = VersionSpecifier::less_than_version(version.clone());
            all.push((within(package.clone(), before), names.0.as_str()));
        }
    }
    all
}
