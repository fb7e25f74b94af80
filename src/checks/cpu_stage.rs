//! The cpu stage. Its three parts run side by side, each in a container of its own: the probe's own
//! checks, the trial of the job, and the rehearsal on simulated cards.

use anyhow::Result;
use lazy_regex::regex;

use super::EarlierPass;
use super::earlier::{Passed, RehearsalOf, StackOf, StackResults};
use super::running::{Probe, Results};
use crate::probe::{CARD_REHEARSAL, Check, JOB, ProbeSettings, Supplies, TRIAL, Trial};
use crate::remedy::Fault;
use crate::runtime::Runtime;
use crate::store::{CacheKey, KeyInputs, Store};
use crate::util::digest::Digest;

pub struct CpuStage<'a> {
    pub probe: Probe<'a>,
    pub runtime: &'a dyn Runtime,
    pub store: &'a Store,
    /// The image's folder of packages.
    pub site: &'a str,
    /// The names in its working folder.
    pub beside_the_job: &'a [String],
    pub supplies: Option<&'a Supplies>,
    pub earlier_pass: EarlierPass,
}

impl CpuStage<'_> {
    pub fn run(&self) -> Result<Results> {
        let supplies = &self.supplies.cloned().unwrap_or_default();
        let earlier = self.take_earlier_results(supplies)?;
        let (results, tried, rehearsed) = std::thread::scope(|scope| {
            let trying = scope.spawn(|| self.try_job(supplies, earlier.found_names));
            let rehearsing = scope.spawn(|| self.rehearse());
            (
                self.probe.run(self.runtime, None, earlier.passed),
                trying.join().expect("the trial does not panic"),
                rehearsing.join().expect("the rehearsal does not panic"),
            )
        });
        let (mut results, tried) = (results?, tried?);
        let lasting = StackResults {
            conditions: self.conditions(supplies),
            passed: results.lasting.clone(),
            found_names: tried.found_names.clone(),
        };
        self.store.put(self.stack_key(), &lasting)?;
        // The job could only repeat what these have said more plainly.
        let plainer = ["import", "entry-point"]
            .into_iter()
            .find(|id| results.has_failed(id));
        match plainer {
            Some(id) if tried.has_failed(JOB) => results
                .checks
                .extend(no_trial(&format!("`{id}` failed")).checks),
            _ => results.checks.extend(tried.checks),
        }
        results.warnings.extend(tried.warnings);
        if let Some(Passed { check, warnings }) = rehearsed? {
            let plainer = ["import", "cudnn-load", "gpu-rehearsal"]
                .into_iter()
                .find(|id| results.has_failed(id));
            match plainer {
                Some(id) => results
                    .checks
                    .push(Check::not_run(CARD_REHEARSAL, &format!("`{id}` failed"))),
                None => {
                    results.checks.push(check);
                    results.warnings.extend(warnings);
                }
            }
        }
        Ok(results)
    }

    fn stack_key(&self) -> CacheKey<StackResults> {
        StackOf {
            probe: &self.probe,
            beside_the_job: self.beside_the_job,
        }
        .key()
    }

    fn conditions(&self, supplies: &Supplies) -> Digest {
        let has_mounts = !supplies.mounts.is_empty();
        Digest::of_json(&(self.probe.settings.timeout, &supplies.env, has_mounts))
    }

    /// Those that still hold. They leave the store, so that a test which ends in an error, or is
    /// killed, leaves no pass standing.
    fn take_earlier_results(&self, supplies: &Supplies) -> Result<StackResults> {
        let key = self.stack_key();
        let mut earlier = self.store.get(key).unwrap_or_default();
        self.store.put(key, &StackResults::default())?;
        if self.earlier_pass == EarlierPass::IsRepeated
            || earlier.conditions != self.conditions(supplies)
        {
            return Ok(StackResults::default());
        }
        // These two are loaded after `imports`, in its process, and may need what it has registered.
        let ProbeSettings { model, ops, .. } = self.probe.settings;
        if model.is_some() || !ops.is_empty() {
            earlier.passed.retain(|it| it.check.id != "imports");
        }
        // A mount can bring modules, and may have changed.
        if !supplies.mounts.is_empty() {
            earlier.found_names = None;
        }
        Ok(earlier)
    }

    fn try_job(&self, supplies: &Supplies, found_names: Option<String>) -> Result<Results> {
        let Probe {
            settings, image, ..
        } = self.probe;
        let Some(mut trial) = Trial::of(settings, image) else {
            return Ok(Results::default());
        };
        if settings.job.has_supplies && settings.job.expect.is_some() && self.supplies.is_none() {
            return Ok(no_trial(
                "it needs the mounts and variables of the spec, so name the spec in place of the image",
            ));
        }
        trial.found_names = found_names;
        let try_as = |trial: &Trial| {
            self.probe
                .try_job(self.runtime, trial.clone(), self.site, supplies)
        };
        let mut on_cpu = try_as(&trial)?;
        let Some(card) = settings.cards.first().filter(|_| on_cpu.job_wants_gpu) else {
            return Ok(on_cpu);
        };
        trial.on_card = true;
        let mut on_card = try_as(&trial)?;
        let job = on_card.checks.iter_mut().find(|check| check.id == JOB);
        let Some(job) = job.filter(|_| !on_card.job_wants_gpu) else {
            return Ok(on_cpu);
        };
        job.detail = format!("on a simulated {}, {}", card.name, job.detail);
        if !job.has_failed() || job.faults.iter().any(owes_nothing_to_the_simulation) {
            return Ok(on_card);
        }
        let death = job.detail.lines().next().unwrap_or_default();
        on_cpu
            .warnings
            .push(format!("{death}; the simulation may be the cause"));
        Ok(on_cpu)
    }

    /// Nothing for a CPU image.
    fn rehearse(&self) -> Result<Option<Passed>> {
        let untried = |why: &str| Passed {
            check: Check::nothing_to_check(CARD_REHEARSAL, why),
            warnings: Vec::new(),
        };
        let settings = self.probe.settings;
        if settings.cuda.is_none() {
            return Ok(None);
        }
        if settings.cards.is_empty() {
            return Ok(Some(untried(
                "the stack is for none of the usual cards; name yours in target.gpus",
            )));
        }
        let key = RehearsalOf(&self.probe).key();
        if self.earlier_pass == EarlierPass::Stands
            && let Some(Some(earlier)) = self.store.get(key)
        {
            return Ok(Some(earlier));
        }
        self.store.put(key, &None)?;
        let rehearsal = match self.probe.rehearse(self.runtime)? {
            Ok(rehearsal) => rehearsal,
            Err(why) => {
                let why = format!("the simulated cards did not run: {why}");
                return Ok(Some(Passed {
                    warnings: vec![why.clone()],
                    ..untried(&why)
                }));
            }
        };
        let check = rehearsal.judge();
        let is_lasting = rehearsal.is_whole() && !check.has_failed();
        let rehearsed = Some(Passed {
            check,
            warnings: rehearsal.warnings(),
        });
        if is_lasting {
            self.store.put(key, &rehearsed)?;
        }
        Ok(rehearsed)
    }
}

/// A simulated card gives zeros for every result, and lacks most of NVIDIA's functions. Either can
/// kill a sound job. It cannot take a module or a name away.
fn owes_nothing_to_the_simulation(fault: &Fault) -> bool {
    let is_of_loading =
        regex!(r"^(Import|ModuleNotFound|Name|Syntax)Error\b").is_match(&fault.summary);
    let is_about_nvidia = regex!(r"\b(lib)?(cu|nv)").is_match(&fault.summary);
    fault.absent.is_some() || fault.owner.is_some() || is_of_loading && !is_about_nvidia
}

fn no_trial(why: &str) -> Results {
    Results {
        checks: TRIAL.map(|id| Check::not_run(id, why)).into(),
        ..Results::default()
    }
}
