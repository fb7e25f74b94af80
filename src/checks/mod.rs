//! The smoke test: static checks on an image's files, then the probe on the CPU, then on the GPU.

mod advice;
mod cards;
mod cpu_stage;
mod cudnn;
mod earlier;
mod elsewhere;
mod frameworks;
mod history;
mod inspect;
mod installation;
mod kubernetes;
mod left_out;
mod libraries;
mod loader;
mod reads;
mod running;
mod symbols;
mod trial;

use anyhow::Result;
use pep440_rs::Version;
use serde::{Deserialize, Serialize};

pub use advice::CompleteEdit;
pub use kubernetes::Cluster;
pub use reads::Reads;

use crate::compat::CompatTable;
use crate::images::ImageStore;
use crate::oci::Image;
use crate::probe::{
    self, Candidate, Check, CheckPlan, DEFAULT_TIMEOUT, ProbeSettings, Report, Stage,
};
use crate::runtime::{Driver, GpuRefused, Runtime, Runtimes, Support};
use crate::spec::Level;
use crate::util::debian::Debian;
use crate::util::error::{ErrorKind, cause_of, kind_of};
use crate::util::{events, image_paths};
use cpu_stage::CpuStage;
use history::History;
use installation::Installation;
use running::{Probe, Results};

/// An emulated program gets this many times as long for each check, and for the trial.
const EMULATED_PACE: u32 = 10;

pub struct Checker<'a> {
    pub images: &'a ImageStore,
    pub runtimes: &'a Runtimes,
    pub table: &'a CompatTable,
    pub complete_edit: CompleteEdit<'a>,
}

#[derive(Clone, Copy)]
pub struct CheckRequest {
    pub level: Level,
    /// Seconds for each check, in place of the image's own limit.
    pub timeout: Option<u32>,
    pub earlier_pass: EarlierPass,
}

/// What becomes of this machine's last result for the digest, if its static and cpu stages passed
/// under the same conditions.
#[derive(Clone, Copy, PartialEq)]
pub enum EarlierPass {
    Stands,
    IsRepeated,
}

/// What the stages that need no GPU have found.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Findings {
    python: String,
    tensorflow: Option<Version>,
    /// The release whose names of packages are nearest to those of the image's system.
    debian: Debian,
    /// With what the installed TensorFlow needs, which in an image of another's nothing else tells.
    settings: ProbeSettings,
    checks: Vec<Check>,
    warnings: Vec<String>,
    is_emulated: bool,
}

impl Findings {
    fn note_emulation(&mut self) {
        self.is_emulated = true;
        let seconds = self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT);
        self.settings.timeout = Some(seconds.saturating_mul(EMULATED_PACE));
        self.settings.job.allow_more_time(EMULATED_PACE);
    }

    fn probe<'a>(&'a self, image: &'a Image) -> Probe<'a> {
        Probe {
            image,
            python: &self.python,
            settings: &self.settings,
            tensorflow: self.tensorflow.as_ref(),
        }
    }
}

impl CheckRequest {
    /// As `build` and `push` test an image.
    pub fn at(level: Level) -> Self {
        Self {
            level,
            timeout: None,
            earlier_pass: EarlierPass::Stands,
        }
    }
}

/// Reads the settings that an image carries.
pub fn candidate(images: &ImageStore, image: Image) -> Result<Candidate> {
    let text = images.own_file(&image, &settings_path())?;
    let settings = text.map(|text| serde_json::from_str(&text)).transpose()?;
    Ok(Candidate {
        image,
        settings,
        supplies: None,
    })
}

fn settings_path() -> String {
    format!("{}/{}", image_paths::PROBE, probe::SETTINGS)
}

impl Checker<'_> {
    pub fn run(&self, candidate: &Candidate, request: CheckRequest) -> Result<Report> {
        events::stage(events::Stage::Test);
        let mut report = Report::untested(candidate.image.digest(), candidate.is_for_gpu(&[]));
        report.arch = Some(candidate.image.platform());
        if request.level == Level::None {
            return Ok(report);
        }
        let mut history = History::of(&self.images.store, report.digest);
        let findings = self.without_gpu(candidate, request, &mut history)?;
        let on_gpu = self.gpu_stage(candidate, &findings, request.level, &mut history)?;
        report.cuda |= findings.settings.cuda.is_some();
        report.timeout = request.timeout;
        report.emulated = findings.is_emulated;
        report.devices = on_gpu.devices;
        report.checks = [findings.checks, on_gpu.checks].concat();
        report.warnings = [findings.warnings, on_gpu.warnings].concat();
        if !report.checks.iter().any(Check::has_failed) {
            report.warnings.extend(history.gpu_warning());
        }
        report.conclude(&candidate.check_plan(std::slice::from_ref(&report)));
        Ok(report)
    }

    fn without_gpu(
        &self,
        candidate: &Candidate,
        request: CheckRequest,
        history: &mut History,
    ) -> Result<Findings> {
        let conditions = history::conditions(self.table, request, candidate);
        // Mounted files are no part of the image, and may have changed.
        let has_mounts = candidate
            .supplies
            .as_ref()
            .is_some_and(|it| !it.mounts.is_empty());
        if request.earlier_pass == EarlierPass::Stands
            && !has_mounts
            && let Some(passed) = history.passed_under(conditions)
        {
            return Ok(passed);
        }
        // A test that ends in an error, or is killed, must not leave an earlier pass standing.
        history.forget_pass()?;
        let findings = self.examine(candidate, request, Stage::Cpu)?;
        history.record(conditions, &findings)?;
        Ok(findings)
    }

    /// Runs the static stage, and the cpu stage too if that is `last`.
    fn examine(
        &self,
        candidate: &Candidate,
        request: CheckRequest,
        last: Stage,
    ) -> Result<Findings> {
        let image = &candidate.image;
        let rootfs = self.images.rootfs(image)?;
        let Some(installation) = Installation::find(&rootfs, image) else {
            let absent = Err("no Python in the image has TensorFlow in its site-packages".into());
            return Ok(Findings {
                checks: vec![Check::of("one-tensorflow", absent)],
                ..Findings::default()
            });
        };
        // An image that has lost its labels still has its files.
        let carried = rootfs
            .read(&settings_path())
            .map(|bytes| serde_json::from_slice(&bytes))
            .transpose()?;
        let mut findings = self.static_stage(&installation, carried, request)?;
        if last == Stage::Cpu {
            self.cpu_stage(
                candidate,
                &installation,
                request.earlier_pass,
                &mut findings,
            )?;
        }
        let warnings = advice::advise(&mut findings.checks, &self.complete_edit, findings.debian);
        findings.warnings.extend(warnings);
        Ok(findings)
    }

    fn static_stage(
        &self,
        installation: &Installation,
        carried: Option<ProbeSettings>,
        request: CheckRequest,
    ) -> Result<Findings> {
        let wants_cuda = match &carried {
            Some(settings) => Some(settings.cuda.is_some()),
            None => (request.level == Level::Gpu).then_some(true),
        };
        let mut settings = carried.unwrap_or_default();
        settings.timeout = request.timeout.or(settings.timeout);
        let inspect = |_: &_| inspect::inspect(installation, self.table, &settings, wants_cuda);
        let inspect::Inspection {
            mut checks,
            mut warnings,
            cuda,
            cards,
        } = events::task("smoke test, static stage", None, inspect)?;
        let promised = CheckPlan::new(&settings);
        settings.cuda = cuda;
        settings.cards = cards;
        for name in &settings.gpus {
            settings.capabilities.extend(
                self.table
                    .capability(name)
                    .map(|found| (name.clone(), found)),
            );
        }
        checks.extend(frameworks::inspect(
            installation,
            &mut settings,
            &mut warnings,
        ));
        // A later layer may have put another release in the place of the locked one.
        if settings.cuda.is_some() {
            let found = CheckPlan::new(&settings);
            for stage in [Stage::Static, Stage::Cpu, Stage::Gpu] {
                let dropped = promised
                    .required(stage)
                    .into_iter()
                    .filter(|id| !found.has(id));
                checks.extend(dropped.map(|id| {
                    Check::nothing_to_check(id, "the installed TensorFlow has no use for it")
                }));
            }
        }
        Ok(Findings {
            python: installation.python.clone(),
            // Debian 13 and Ubuntu 24.04 have put `t64` on the names of many libraries' packages.
            debian: match installation.rootfs.find("/usr/share/doc/libssl3t64") {
                Some(_) => Debian::Trixie,
                None => Debian::Bookworm,
            },
            tensorflow: installation
                .tensorflows()
                .first()
                .and_then(|it| it.version.parse().ok()),
            settings,
            checks,
            warnings,
            is_emulated: false,
        })
    }

    fn cpu_stage(
        &self,
        candidate: &Candidate,
        installation: &Installation,
        earlier_pass: EarlierPass,
        findings: &mut Findings,
    ) -> Result<()> {
        let mut results = match self.runtime(&candidate.image, findings)? {
            Ok((runtime, support)) => {
                if support.is_emulated {
                    findings.note_emulation();
                }
                let names = earlier::beside_the_job(installation.rootfs, &candidate.image);
                let stage = CpuStage {
                    probe: findings.probe(&candidate.image),
                    runtime,
                    store: &self.images.store,
                    site: &installation.site,
                    beside_the_job: &names,
                    supplies: candidate.supplies.as_ref(),
                    earlier_pass,
                };
                let ran = stage.run()?;
                findings.warnings.extend(ran.warnings);
                ran.checks
            }
            Err(why) => {
                findings
                    .warnings
                    .push(format!("the image has not been run: {why}"));
                not_run(&findings.settings, Stage::Cpu, &why)
            }
        };
        let mismatch = || {
            findings
                .settings
                .ops
                .iter()
                .find_map(|name| symbols::mismatch(installation, name))
        };
        if let Some(failed) = results
            .iter_mut()
            .find(|result| result.id == "ops" && result.has_failed())
            && let Some(cause) = mismatch()
        {
            *failed = Check::of("ops", Err(cause));
        }
        findings.checks.extend(results);
        Ok(())
    }

    fn gpu_stage(
        &self,
        candidate: &Candidate,
        findings: &Findings,
        level: Level,
        history: &mut History,
    ) -> Result<Results> {
        let why = match Driver::find() {
            _ if findings.settings.cuda.is_none() => "this is a CPU image".to_owned(),
            _ if level == Level::Cpu => "the level is cpu".to_owned(),
            None => "this machine has no GPU".to_owned(),
            Some(driver) => match self.run_on_gpu(&candidate.image, findings, &driver)? {
                Ok(results) => {
                    history.record_gpu(&results.checks)?;
                    return Ok(results);
                }
                Err(why) => why,
            },
        };
        let mut results = not_run(&findings.settings, Stage::Gpu, &why);
        if level == Level::Gpu {
            results.retain(|result| result.id != "device-created");
            results.push(Check::of(
                "device-created",
                Err(format!("the level is gpu, and {why}")),
            ));
        }
        Ok(Results {
            checks: results,
            ..Results::default()
        })
    }

    /// The inner error says why this machine cannot start the stage. Once started, it passes or
    /// fails.
    fn run_on_gpu(
        &self,
        image: &Image,
        findings: &Findings,
        driver: &Driver,
    ) -> Result<Result<Results, String>> {
        let runtime = match self.runtime(image, findings)? {
            Ok((runtime, _)) => runtime,
            Err(why) => return Ok(Err(why)),
        };
        self.images.pull_layers(&image.layers)?;
        match findings.probe(image).run(runtime, Some(driver), Vec::new()) {
            Ok(mut results) => {
                let warnings =
                    advice::advise(&mut results.checks, &self.complete_edit, findings.debian);
                results.warnings.extend(warnings);
                Ok(Ok(results))
            }
            Err(error) => match cause_of::<GpuRefused>(&error) {
                Some(refused) => Ok(Err(refused.to_string())),
                None => Err(error),
            },
        }
    }

    /// The inner error says why this machine cannot run the image.
    fn runtime(
        &self,
        image: &Image,
        findings: &Findings,
    ) -> Result<Result<(&dyn Runtime, Support), String>> {
        let platform = image.platform();
        if findings.settings.cuda.is_some() && !probe::has_stand_in(platform) {
            return Ok(Err(
                "only x86-64 Linux can run the checks of a CUDA image".into()
            ));
        }
        match self.runtimes.support(platform) {
            Ok(support) if support.lacks_avx => Ok(Err("this machine lacks AVX".into())),
            Ok(support) => Ok(Ok((self.runtimes.get(platform)?, support))),
            Err(error) if kind_of(&error) == ErrorKind::Other => Ok(Err(format!("{error:#}"))),
            Err(error) => Err(error),
        }
    }
}

fn not_run(settings: &ProbeSettings, stage: Stage, why: &str) -> Vec<Check> {
    let plan = CheckPlan::new(settings);
    plan.required(stage)
        .into_iter()
        .map(|id| Check::not_run(id, why))
        .collect()
}
