//! The probe, which is the Python program that runs the checks inside an image, and the values
//! around it: its settings, the list of checks and the report.

mod candidate;
mod check_plan;
mod reading;
mod report;
mod settings;
mod trial;

use anyhow::Result;

pub use candidate::Candidate;
pub use check_plan::{APP_IMPORTS, CARD_REHEARSAL, CheckPlan, JOB, OF_THE_STACK, Stage, TRIAL};
pub use reading::read_reports;
pub use report::{Check, Devices, REPORT_TYPE, Reached, Report, Status, Verdict};
pub use settings::{Card, DEFAULT_TIMEOUT, FRAMEWORKS, LeftOut, ProbeSettings};
pub use trial::{Supplies, Trial};

use crate::layer::{FileTree, Node};
use crate::util::digest::Digest;
use crate::util::platform::Platform;
use crate::util::scripts::embed;

pub const SETTINGS: &str = "smoke.json";
/// These two are empty where the compiler that built imgforge makes no code for x86-64 Linux.
const DRIVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/driver.so"));
const CARD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/card.so"));

const FILES: [(&str, &str); 26] = embed!(
    "../../templates/probe/":
    "probe.py",
    "imgforge_watch/__init__.py",
    "imgforge_watch/deaths.py",
    "imgforge_watch/hooks.py",
    "imgforge_watch/start.py",
    "imgforge_watch/steps.py",
    "imgforge_watch/wants.py",
    "imgforge_probe/errors.py",
    "imgforge_probe/processes.py",
    "imgforge_probe/reads.py",
    "imgforge_probe/trial.py",
    "imgforge_probe/app_imports.py",
    "imgforge_probe/entry.py",
    "imgforge_probe/frameworks.py",
    "imgforge_probe/sources.py",
    "imgforge_probe/uses.py",
    "imgforge_probe/training.py",
    "imgforge_probe/__init__.py",
    "imgforge_probe/cards.py",
    "imgforge_probe/cpu.py",
    "imgforge_probe/cuda.py",
    "imgforge_probe/gpu.py",
    "imgforge_probe/parts.py",
    "imgforge_probe/serving.py",
    "imgforge_probe/supervisor.py",
    "imgforge_probe/worker.py"
);

/// The probe and its settings, in `folder`.
pub fn files(folder: &str, settings: &ProbeSettings) -> Result<FileTree> {
    let mut files = FileTree::default();
    for (name, text) in FILES {
        files.insert(&format!("{folder}/{name}"), Node::text(text))?;
    }
    let settings = serde_json::to_string_pretty(&settings.for_probe())? + "\n";
    files.insert(&format!("{folder}/{SETTINGS}"), Node::text(settings))?;
    Ok(files)
}

/// Whether this program has a stand-in that a platform's images can load.
pub fn has_stand_in(platform: Platform) -> bool {
    platform.is_amd64() && !DRIVER.is_empty()
}

/// The stand-in driver and the simulated card, in `folder`. They are never part of an image.
pub fn stand_in(folder: &str) -> Result<FileTree> {
    let mut files = FileTree::default();
    for name in ["libcuda.so.1", "libnvidia-ml.so.1"] {
        files.insert(&format!("{folder}/driver/{name}"), Node::program(DRIVER))?;
    }
    files.insert(&format!("{folder}/card.so"), Node::program(CARD))?;
    Ok(files)
}

/// A hash of the probe's source and of the stand-in.
pub fn fingerprint() -> Digest {
    Digest::of_json(&(FILES, Digest::of(CARD)))
}
