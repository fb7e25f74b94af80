//! How much of an image its job reads in the trial.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::installation::Installation;
use super::{Checker, Findings};
use crate::probe::{Candidate, Trial};

pub struct Reads {
    /// What the job did meanwhile, as the `job` check says it.
    pub trial: String,
    pub bytes_by_file: BTreeMap<String, u64>,
}

impl Checker<'_> {
    /// Runs the trial. Gives nothing for an image that has no job.
    pub fn reads(&self, candidate: &Candidate) -> Result<Option<Reads>> {
        let image = &candidate.image;
        let settings = candidate.settings.clone().unwrap_or_default();
        if !settings.has_job() {
            return Ok(None);
        }
        let rootfs = self.images.rootfs(image)?;
        let installation = Installation::find(&rootfs, image).context("it has no TensorFlow")?;
        let mut findings = Findings {
            python: installation.python.clone(),
            settings,
            ..Findings::default()
        };
        let (runtime, support) = self
            .runtime(image, &findings)?
            .map_err(anyhow::Error::msg)?;
        if support.is_emulated {
            findings.note_emulation();
        }
        let mut trial = Trial::of(&findings.settings, image).context("it has no job")?;
        let supplies = candidate.supplies.clone().unwrap_or_default();
        let mounts = supplies.mounts.iter();
        trial.reads_outside = Some(mounts.map(|(_, volume)| volume.path.clone()).collect());
        let probe = findings.probe(image);
        let results = probe.try_job(runtime, trial, &installation.site, &supplies)?;
        let job = results.checks.first().context("the trial gave no result")?;
        let trial = job.detail.lines().next().unwrap_or_default().to_owned();
        let bytes_by_file = results.reads.with_context(|| trial.clone())?;
        Ok(Some(Reads {
            trial,
            bytes_by_file,
        }))
    }
}
