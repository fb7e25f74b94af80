//! What a test can take over from the last one after an edit of the app. A result is kept under a
//! key of all that it depends on, and only while it is a pass and the latest word.

use serde::{Deserialize, Serialize};

use super::running::Probe;
use crate::layer::Rootfs;
use crate::oci::{HISTORY_PREFIX, Image};
use crate::probe::{self, Check, ProbeSettings};
use crate::store::key_inputs;
use crate::util::digest::Digest;
use crate::util::image_paths::APP;

/// The layers that change with the app or its command, and not with what a check of the stack reads.
const OF_THE_APP: [&str; 2] = ["app", "lock and probe"];
/// The layer of the user's installed projects. One can add to the start of any Python, so only the
/// rehearsal, which is about NVIDIA's libraries, leaves it out.
const PROJECTS: &str = "projects";

/// A check that has passed, with its warnings.
#[derive(Clone, Serialize, Deserialize)]
pub struct Passed {
    pub check: Check,
    pub warnings: Vec<String>,
}

/// The last rehearsal of all but an image's app. It has no value unless that passed in every part.
pub struct RehearsalOf<'a>(pub &'a Probe<'a>);

key_inputs!(RehearsalOf<'_> => Option<Passed>, version 1, |it| {
    let Probe { image, settings, .. } = it.0;
    let config = image.run_config();
    let layers = layers_without(image, &[&OF_THE_APP[..], &[PROJECTS]].concat());
    (env!("CARGO_PKG_VERSION"), probe::fingerprint(), layers, config.env, config.user, &settings.cards)
});

/// What the last test has shown of an image's stack, without any of the app's code taking part.
#[derive(Default, Serialize, Deserialize)]
pub struct StackResults {
    /// The hash of the time limit and the trial's variables. They are not in the key, so that a
    /// failure under any of them replaces a pass.
    pub conditions: Digest,
    pub passed: Vec<Passed>,
    /// A hash of the imports and names that the job's code uses, if the image has them all.
    pub found_names: Option<String>,
}

pub struct StackOf<'a> {
    pub probe: &'a Probe<'a>,
    /// The names in the working folder. A new one could hide an installed module.
    pub beside_the_job: &'a [String],
}

key_inputs!(StackOf<'_> => StackResults, version 1, |it| {
    let Probe { image, settings, .. } = it.probe;
    let config = image.run_config();
    let start = (config.env, config.user, config.working_dir, it.beside_the_job);
    let layers = layers_without(image, &OF_THE_APP);
    (env!("CARGO_PKG_VERSION"), probe::fingerprint(), layers, start, of_the_stack(settings))
});

fn of_the_stack(settings: &ProbeSettings) -> ProbeSettings {
    ProbeSettings {
        app: None,
        job: Default::default(),
        commands: Vec::new(),
        http: Vec::new(),
        health_check: Vec::new(),
        ports: Vec::new(),
        checks: None,
        timeout: None,
        ..settings.clone()
    }
}

/// What Python could import from the working folder, by name alone.
pub fn beside_the_job(rootfs: &Rootfs, image: &Image) -> Vec<String> {
    let folder = image.run_config().working_dir.unwrap_or_default();
    let mut names = Vec::new();
    for name in rootfs.list(&format!("/{folder}")) {
        let below = rootfs.list(&format!("/{folder}/{name}"));
        let starts = below.iter().filter(|it| it.starts_with("__init__."));
        names.extend(starts.map(|start| format!("{name}/{start}")));
        names.push(name);
    }
    names
}

/// A relative entry of a search path starts in the working folder.
fn leads_to_app(variable: &str) -> bool {
    let (name, value) = variable.split_once('=').unwrap_or_default();
    let is_search_path = ["PYTHONPATH", "LD_LIBRARY_PATH"].contains(&name);
    let has_relative_entry = value.split(':').any(|entry| !entry.starts_with('/'));
    value.contains(APP) || is_search_path && has_relative_entry
}

fn layers_without(image: &Image, names: &[&str]) -> Vec<Digest> {
    let config = image.config_json();
    let history = config["history"].as_array().into_iter().flatten();
    let mut history = history.filter(|entry| entry["empty_layer"] != true);
    // With a variable such as PYTHONPATH, the app's code can take part in anything.
    let variables = image.run_config().env.unwrap_or_default();
    let is_apart = !variables.iter().any(|variable| leads_to_app(variable));
    let mut layers = Vec::new();
    for layer in &image.layers {
        let made_by = history
            .next()
            .and_then(|entry| entry["created_by"].as_str());
        let name = made_by.and_then(|text| text.strip_prefix(HISTORY_PREFIX));
        if !is_apart || name.is_none_or(|name| !names.contains(&name)) {
            layers.push(layer.digest);
        }
    }
    layers
}
