//! The signs of its age that a project shows.

use pep440_rs::VersionSpecifiers;

use crate::compat::clash;
use crate::knowledge::{signs, spellings};
use crate::project::Pins;
use crate::project::code::{Code, Module};

/// One sign in one file.
pub struct Sighting {
    pub file: String,
    pub what: String,
    pub tensorflow: VersionSpecifiers,
}

pub fn sightings(code: &Code, pins: &Pins) -> Vec<Sighting> {
    let mut found = Vec::new();
    for sign in signs() {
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
                add(file.path.clone(), in_words(&name));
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
    spellings(names, alone).into_iter().find(|name| {
        let under = format!("{name}.");
        let next = file.names.range(under.clone()..).next();
        file.names.contains(name) || next.is_some_and(|next| next.starts_with(&under))
    })
}

/// A name as `signs.toml` has it, for a message.
fn in_words(name: &str) -> String {
    match name.split_once('.') {
        Some(("keyword", keyword)) => format!("Keras's old argument `{keyword}`"),
        Some(("method", method)) => format!("a call of `{method}`"),
        _ => name.into(),
    }
}
