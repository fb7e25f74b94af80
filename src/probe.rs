//! The probe: the Python program that runs the smoke checks inside an image, and the settings that it reads.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::compat::Needs;
use crate::layer::{Contents, Node};
use crate::lock::Lock;
use crate::spec::{Level, Spec};

/// Where an image carries its own copy.
pub const FOLDER: &str = "/opt/imgforge";
pub const SETTINGS: &str = "smoke.json";

macro_rules! embed {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../templates/probe/", $name)))),*] };
}

const FILES: [(&str, &str); 7] = embed!(
    "probe.py",
    "imgforge_probe/__init__.py",
    "imgforge_probe/cpu.py",
    "imgforge_probe/cuda.py",
    "imgforge_probe/gpu.py",
    "imgforge_probe/supervisor.py",
    "imgforge_probe/worker.py"
);

/// Images that earlier releases built hold this, so keys are only ever added.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Settings {
    pub format: u32,
    pub level: Level,
    /// Nothing for a CPU image.
    pub cuda: Option<Needs>,
    pub gpus: Vec<String>,
    /// The distributions that the spec names.
    pub imports: Vec<String>,
    pub commands: Vec<String>,
    pub min_tflops: Option<f64>,
    /// Seconds for each check.
    pub timeout: Option<u32>,
}

impl Settings {
    pub fn of(spec: &Spec, lock: &Lock) -> Self {
        let named: Vec<String> =
            spec.pip.packages.iter().filter_map(|pin| Some(pin.get_ref().requirement()?.name.to_string())).collect();
        let imports = lock
            .pip
            .iter()
            .filter(|it| it.name != lock.stack.distribution && (it.path.is_some() || named.contains(&it.name)));
        Self {
            format: 1,
            level: spec.smoke.level,
            cuda: lock.stack.cuda.as_ref().map(|cuda| cuda.needs.clone()),
            gpus: spec.target.gpus.iter().map(|gpu| gpu.get_ref().trim().to_lowercase()).collect(),
            imports: imports.map(|package| package.name.clone()).collect(),
            commands: spec.smoke.commands.clone(),
            min_tflops: spec.smoke.min_tflops,
            timeout: spec.smoke.timeout.map(u32::from),
        }
    }
}

pub fn contents(folder: &str, settings: &Settings) -> Result<Contents> {
    let mut contents = Contents::default();
    FILES.iter().try_for_each(|(name, text)| contents.insert(&format!("{folder}/{name}"), Node::text(text)))?;
    contents.insert(&format!("{folder}/{SETTINGS}"), Node::text(serde_json::to_string_pretty(settings)? + "\n"))?;
    Ok(contents)
}
