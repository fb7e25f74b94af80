//! `signs.toml` as types: the releases of TensorFlow that have each name.

use std::sync::LazyLock;

use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;

static SIGNS: LazyLock<Signs> =
    LazyLock::new(|| toml::from_str(include_str!("signs.toml")).expect("signs.toml is valid"));

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signs {
    sign: Vec<Sign>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sign {
    pub tensorflow: VersionSpecifiers,
    /// With white space between them.
    #[serde(default)]
    pub names: String,
    #[serde(default)]
    pub alone: bool,
    pub unless: Option<Requirement>,
}

pub fn signs() -> &'static [Sign] {
    &SIGNS.sign
}

/// Each of `names`, and unless `alone` each of Keras's under `tensorflow` too.
pub fn spellings(names: &str, alone: bool) -> Vec<String> {
    let mut spellings = Vec::new();
    for name in names.split_whitespace() {
        spellings.push(name.to_owned());
        if name.starts_with("keras") && !alone {
            spellings.push(format!("tensorflow.{name}"));
        }
    }
    spellings
}

/// Whether a dotted name is `other`, or lies under it.
pub fn is_under(name: &str, other: &str) -> bool {
    name.strip_prefix(other)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

/// The ranges of releases that are known to have a dotted name.
pub fn releases_with(name: &str) -> impl Iterator<Item = &'static VersionSpecifiers> {
    let has_it = move |sign: &&Sign| {
        let all = spellings(&sign.names, sign.alone);
        all.iter().any(|other| is_under(name, other))
    };
    signs().iter().filter(has_it).map(|sign| &sign.tensorflow)
}
