//! `signs.toml` as types, and the signs that a project shows.

use std::sync::LazyLock;

use pep440_rs::VersionSpecifiers;
use pep508_rs::Requirement;
use serde::Deserialize;

use crate::compat::clash;
use crate::project::Pins;
use crate::project::code::{Code, Module};

static SIGNS: LazyLock<Signs> =
    LazyLock::new(|| toml::from_str(include_str!("signs.toml")).expect("signs.toml is valid"));

/// A text of several names has them apart by white space.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Signs {
    #[serde(rename = "sign")]
    signs: Vec<Sign>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Sign {
    tensorflow: VersionSpecifiers,
    #[serde(default)]
    names: String,
    #[serde(default)]
    alone: bool,
    unless: Option<Requirement>,
}

/// One sign in one file.
pub struct Sighting {
    pub file: String,
    pub what: String,
    pub tensorflow: VersionSpecifiers,
}

pub fn sightings(code: &Code, pins: &Pins) -> Vec<Sighting> {
    let mut found = Vec::new();
    for sign in &SIGNS.signs {
        let mut add = |file: String, what: String| {
            let tensorflow = sign.tensorflow.clone();
            found.push(Sighting {
                file,
                what,
                tensorflow,
            });
        };
        for file in &code.files {
            if let Some(name) = used(file, &sign.names, sign.alone) {
                add(file.path.clone(), name);
            }
        }
        for pin in pins.requirements().chain(pins.conda.preferred.clone()) {
            if sign
                .unless
                .as_ref()
                .is_some_and(|bound| clash(&pin.value, bound))
            {
                add(pin.place.to_string(), pin.value.to_string());
            }
        }
    }
    found
}

/// The first of `names` that a file uses, as it does. Unless `alone`, tf.keras counts as Keras.
pub fn used(file: &Module, names: &str, alone: bool) -> Option<String> {
    let mut spellings = Vec::new();
    for name in names.split_whitespace() {
        spellings.push(name.to_owned());
        if name.starts_with("keras") && !alone {
            spellings.push(format!("tensorflow.{name}"));
        }
    }
    spellings.into_iter().find(|name| {
        let under = format!("{name}.");
        let next = file.names.range(under.clone()..).next();
        file.names.contains(name) || next.is_some_and(|next| next.starts_with(&under))
    })
}
