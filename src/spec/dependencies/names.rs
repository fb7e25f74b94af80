//! `names.toml` as types.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde::Deserialize;

use crate::util::names::normalise;

pub(super) static NAMES: LazyLock<Names> =
    LazyLock::new(|| toml::from_str(include_str!("names.toml")).expect("names.toml is valid"));

/// A text of several names has them apart by white space.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub(super) struct Names {
    tensorflow: String,
    other_tensorflows: String,
    conda_programs: String,
    conda_libraries: String,
    standard_modules: String,
    backports: String,
    well_known: String,
    left_out: BTreeMap<String, String>,
    pub modules: BTreeMap<String, String>,
    pub conda_names: BTreeMap<String, String>,
}

/// A `*` at either end of a name stands for anything.
fn has(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|pattern| {
        match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
            (Some(end), _) => name.ends_with(end),
            (_, Some(start)) => name.starts_with(start),
            _ => name == pattern,
        }
    })
}

pub fn is_standard_module(name: &str) -> bool {
    name.starts_with('_') || has(&NAMES.standard_modules, &name.to_lowercase())
}

/// Modules whose package has another name. The probe's advice comes from the same file.
static PACKAGES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let text = include_str!("../../../templates/probe/modules.json");
    serde_json::from_str(text).expect("modules.json is valid")
});

/// The package that gives a module, if it is a well-known one. Any other name on the index may be
/// a stranger's.
pub fn package_of_module(module: &str) -> Option<String> {
    let top = module.split('.').next()?;
    let mut renamed = PACKAGES.iter();
    let renamed = renamed.rfind(|(name, _)| format!("{module}.").starts_with(&format!("{name}.")));
    let own = Some(normalise(top)).filter(|name| has(&NAMES.well_known, name));
    renamed.map(|(_, package)| package.clone()).or(own)
}

/// Whether a line of `pip freeze` that names a path of another machine stands for a package of the
/// public index. conda records the folder in which it built one, and Poetry that of its cache.
/// Any other such package may be private, and its name on the index a stranger's.
pub(super) fn is_frozen_public_package(name: &str, path: &Path) -> bool {
    static BUILD_FOLDER: LazyLock<Regex> = LazyLock::new(|| {
        let folders =
            r"\d{10}/work\b|/work$|conda-?bld|feedstock_root|/croot/|/pypoetry/.*artifacts/";
        Regex::new(&format!("{folders}|^/AppleInternal/|^/System/")).unwrap()
    });
    let is_known = has(&NAMES.well_known, name)
        || PACKAGES.values().any(|package| package == name)
        || NAMES.family(name) == "tensorflow"
        || NAMES.reason_to_leave_out(name).is_some();
    path.is_absolute() && (is_known || BUILD_FOLDER.is_match(&path.to_string_lossy()))
}

pub fn nearest_known_package(name: &str) -> Option<&'static str> {
    const MAX_SLIPS: usize = 2;
    let renamed = PACKAGES.values().map(String::as_str);
    let known = NAMES
        .well_known
        .split_whitespace()
        .chain(renamed)
        .chain(["tensorflow"]);
    let slips = |other: &&str| strsim::damerau_levenshtein(name, other);
    known
        .min_by_key(slips)
        .filter(|other| slips(other) <= MAX_SLIPS)
}

impl Names {
    /// `tensorflow` for each of its builds, and any other name as it is.
    pub fn family(&self, name: &str) -> String {
        match has(&self.tensorflow, name) || self.is_other_tensorflow(name) {
            true => "tensorflow".into(),
            false => name.into(),
        }
    }

    pub fn is_other_tensorflow(&self, name: &str) -> bool {
        has(&self.other_tensorflows, name)
    }

    pub fn is_conda_program(&self, name: &str) -> bool {
        has(&self.conda_programs, name)
    }

    pub fn is_conda_library(&self, name: &str) -> bool {
        let is_native = has(&self.conda_libraries, name) || self.is_conda_program(name);
        is_native && !self.conda_names.contains_key(name)
    }

    /// Whether a name is that of a part of Python, and of no package that old Pythons need.
    pub fn is_part_of_python(&self, name: &str) -> bool {
        is_standard_module(name) && !has(&self.backports, name)
    }

    pub fn reason_to_leave_out(&self, name: &str) -> Option<&str> {
        let (reason, _) = self.left_out.iter().find(|(_, names)| has(names, name))?;
        Some(reason)
    }
}
