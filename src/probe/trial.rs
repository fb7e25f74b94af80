//! What the trial of the user's job is told. Part of it is in the image, and part only in the spec.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::ProbeSettings;
use crate::oci::Image;
use crate::spec::{Expected, Spec, Volume};
use crate::util::image_paths::PROBE;

const DEFAULT_SECONDS: u32 = 60;
const DEFAULT_MEMORY: u64 = 4 << 30;

/// The keys of `[smoke.job]` that the image carries.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct JobSettings {
    pub command: Vec<String>,
    args: Option<Vec<String>>,
    seconds: Option<u32>,
    memory: Option<u64>,
    pub expect: Option<Expected>,
    /// Whether the spec has `Supplies`.
    pub has_supplies: bool,
}

/// The variables and mounts of `[smoke.job]`. They may be private, so no image has them.
#[derive(Clone, Default)]
pub struct Supplies {
    /// Each as `NAME=value`.
    pub env: Vec<String>,
    /// Each with its path on this machine.
    pub mounts: Vec<(PathBuf, Volume)>,
}

/// One run of the trial, as the probe takes it.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Trial {
    /// With the platform's launcher, if the image has one.
    command: Vec<String>,
    own_command: Vec<String>,
    own_args: Vec<String>,
    projects: Vec<String>,
    /// Those that the job must not keep to loopback.
    ports: Vec<u16>,
    pub seconds: u32,
    /// Bytes.
    pub memory: u64,
    /// Whether the job is given a simulated card.
    pub on_card: bool,
    /// The hash of a set of imports and names that this stack is known to have.
    pub found_names: Option<String>,
    /// Set to measure what the job reads outside these folders, which are mounts.
    pub reads_outside: Option<Vec<String>>,
    pub expect: Option<Expected>,
}

impl JobSettings {
    pub fn allow_more_time(&mut self, factor: u32) {
        let seconds = self.seconds.unwrap_or(DEFAULT_SECONDS);
        self.seconds = Some(seconds.saturating_mul(factor));
    }

    pub(super) fn of(spec: &Spec) -> Self {
        let job = &spec.smoke.job;
        Self {
            command: job.command.clone(),
            args: job.args.clone(),
            seconds: job.seconds.map(u32::from),
            memory: job.memory.as_ref().map(|size| size.0),
            expect: job.expect,
            has_supplies: !job.env.is_empty() || !job.mounts.is_empty(),
        }
    }
}

impl Supplies {
    pub fn of(spec: &Spec) -> Self {
        let job = &spec.smoke.job;
        let variables = job.env.iter();
        let mounts = job.mounts.iter().map(|line| line.get_ref());
        Self {
            env: variables
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
            mounts: mounts
                .map(|it| (spec.folder().join(&it.source), it.clone()))
                .collect(),
        }
    }
}

impl Trial {
    /// Nothing for an image that has no job. By default the command is the one that an engine
    /// would start.
    pub fn of(settings: &ProbeSettings, image: &Image) -> Option<Self> {
        let job = &settings.job;
        let mut trial = Self {
            own_command: job.command.clone(),
            own_args: job.args.clone().unwrap_or_default(),
            projects: settings.projects.clone(),
            ports: settings.ports.clone(),
            seconds: job.seconds.unwrap_or(DEFAULT_SECONDS),
            memory: job.memory.unwrap_or(DEFAULT_MEMORY),
            expect: job.expect,
            ..Self::default()
        };
        if !job.command.is_empty() {
            trial.command = [&job.command[..], &trial.own_args].concat();
            return Some(trial);
        }
        let app = settings.app.as_ref()?;
        let config = image.run_config();
        let entry_point = config.entrypoint.unwrap_or_default();
        let mut arguments = config.cmd.unwrap_or_default();
        let has_launcher = entry_point.iter().any(|word| word.starts_with(PROBE));
        if let Some(given) = &job.args {
            // SageMaker's `train` is for the launcher.
            arguments.retain(|word| has_launcher && word == "train" && !app.args.contains(word));
            arguments.extend(given.clone());
        }
        trial.command = [entry_point, arguments].concat();
        trial.own_command = app.command.clone();
        trial.own_args = job.args.clone().unwrap_or(app.args.clone());
        Some(trial)
    }

    /// As the spec gives it.
    pub fn shown_command(&self) -> impl Iterator<Item = &String> {
        self.own_command.iter().chain(&self.own_args)
    }
}
