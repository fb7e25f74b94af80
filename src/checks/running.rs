//! The cpu and gpu stages: runs the probe in the image and reads its results.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, ensure};
use pep440_rs::Version;
use serde::Deserialize;

use super::cards::Rehearsal;
use super::earlier::Passed;
use super::trial::{Account, Lookups, missing_program};
use crate::doctor::{self, Exception};
use crate::layer::{Access, FileTree, Node};
use crate::oci::Image;
use crate::probe::{
    self, APP_IMPORTS, CARD_REHEARSAL, Check, CheckPlan, DEFAULT_TIMEOUT, Devices, JOB,
    OF_THE_STACK, ProbeSettings, Stage, Supplies, TRIAL, Trial,
};
use crate::remedy::Fault;
use crate::runtime::{Driver, Mount, RunRequest, Runtime, TimedOut};
use crate::util::error::Failure;
use crate::util::events;
use crate::util::image_paths::INPUTS;
use crate::util::text::tail;

/// Starts each line of the probe's results.
const MARK: &str = "@@imgforge ";
/// The probe may run this many checks beyond those that must give a result.
const EXTRA_CHECKS: u32 = 2;
const STARTING: Duration = Duration::from_secs(20);
/// The probe gives 90 s to each of a card's seven parts.
const FOR_EACH_CARD: Duration = Duration::from_secs(7 * 90);
/// A line for a .pth file, which Python runs as it starts. It does nothing in the probe itself.
const START_WATCH: &str = "import os, sys; 'IMGFORGE_TRIAL' in os.environ and \
    (sys.path.insert(0, '/.imgforge'), __import__('imgforge_watch.start'), sys.path.pop(0))\n";

pub struct Probe<'a> {
    pub image: &'a Image,
    pub python: &'a str,
    pub settings: &'a ProbeSettings,
    pub tensorflow: Option<&'a Version>,
}

/// What a stage has found.
#[derive(Default)]
pub struct Results {
    pub checks: Vec<Check>,
    pub devices: Devices,
    pub warnings: Vec<String>,
    /// Whether the job has stopped for want of a GPU.
    pub job_wants_gpu: bool,
    pub rehearsal: Option<Rehearsal>,
    /// Those of `checks` that an edit of the app cannot change.
    pub lasting: Vec<Passed>,
    pub found_names: Option<String>,
    /// The bytes that the job has read of each file, if the trial was asked for them.
    pub reads: Option<BTreeMap<String, u64>>,
}

impl Results {
    pub fn has_failed(&self, id: &str) -> bool {
        self.checks
            .iter()
            .any(|check| check.id == id && check.has_failed())
    }
}

#[derive(Deserialize)]
struct Line {
    #[serde(flatten)]
    subject: Subject,
    #[serde(default)]
    warnings: Vec<String>,
    /// Only a failure has one.
    #[serde(default)]
    log: String,
    /// The exceptions behind a failure.
    #[serde(default)]
    errors: Vec<Exception>,
    /// Whether a module of the user's had been loaded when the check ended.
    #[serde(default)]
    has_own_code: bool,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Subject {
    Check(Check),
    Job { detail: Account },
    Lookups { detail: Lookups },
    Devices { detail: Devices },
    Rehearsal { detail: Rehearsal },
}

impl Probe<'_> {
    /// Runs the gpu stage if there is a driver, and the cpu stage otherwise. A check that gives no
    /// result has failed. Those that have `passed` are not run again.
    pub fn run(
        &self,
        runtime: &dyn Runtime,
        driver: Option<&Driver>,
        passed: Vec<Passed>,
    ) -> Result<Results> {
        let (stage, name) = if driver.is_some() {
            (Stage::Gpu, "gpu")
        } else {
            (Stage::Cpu, "cpu")
        };
        let plan = CheckPlan::new(self.settings);
        let mut required = plan.required(stage);
        required.retain(|id| !TRIAL.contains(id) && *id != CARD_REHEARSAL);
        required.retain(|id| passed.iter().all(|it| it.check.id != *id));
        let mut limit = self.time_for_each() * (required.len() as u32 + EXTRA_CHECKS) + STARTING;
        if stage == Stage::Gpu
            && let Some(seconds) = self.settings.ptx_timeout()
        {
            limit += Duration::from_secs(seconds.into());
        }
        let mut request = RunRequest {
            driver,
            timeout: Some(limit),
            ..self.request(name)?
        };
        let skipped = passed.iter().map(|it| format!("--skip={}", it.check.id));
        request.command.extend(skipped);
        let mut results = self.collect(runtime, &request, &format!("{name} stage"), required)?;
        for earlier in passed {
            results.checks.push(earlier.check.clone());
            results.warnings.extend(earlier.warnings.clone());
            results.lasting.push(earlier);
        }
        results
            .checks
            .retain(|check| check.applies || !plan.is_optional(&check.id));
        Ok(results)
    }

    /// Plays TensorFlow's first work on each simulated card. The inner error says why the
    /// simulation has given no account.
    pub fn rehearse(&self, runtime: &dyn Runtime) -> Result<Result<Rehearsal, String>> {
        let mut request = self.request("cpu")?;
        request.command.push("--rehearse".into());
        let rehearsing = FOR_EACH_CARD * self.settings.cards.len() as u32;
        request.timeout = Some(self.time_for_each() + rehearsing + STARTING);
        let results = self.collect(runtime, &request, "simulated cards", vec![CARD_REHEARSAL])?;
        let why = results
            .checks
            .first()
            .and_then(|check| check.detail.lines().next());
        let why = why.unwrap_or_default().to_owned();
        Ok(results.rehearsal.ok_or(why))
    }

    /// Runs the checks of `TRIAL`. `site` is the image's folder of packages.
    pub fn try_job(
        &self,
        runtime: &dyn Runtime,
        trial: Trial,
        site: &str,
        supplies: &Supplies,
    ) -> Result<Results> {
        let each = self.time_for_each() + Duration::from_secs(trial.seconds.into());
        let settings = ProbeSettings {
            trial: Some(trial),
            ..self.settings.clone()
        };
        let probe = Probe {
            settings: &settings,
            ..*self
        };
        let mut request = probe.request("cpu")?;
        request.command.push("--trial".into());
        request.timeout = Some(each * TRIAL.len() as u32 + STARTING);
        request.inputs.insert(
            &format!("{site}/imgforge_watch.pth"),
            Node::text(START_WATCH),
        )?;
        supply(&mut request, supplies)?;
        probe.collect(runtime, &request, "trial of the job", TRIAL.into())
    }

    fn time_for_each(&self) -> Duration {
        Duration::from_secs(self.settings.timeout.unwrap_or(DEFAULT_TIMEOUT).into())
    }

    fn collect(
        &self,
        runtime: &dyn Runtime,
        request: &RunRequest,
        title: &str,
        required: Vec<&str>,
    ) -> Result<Results> {
        let mut out = Vec::new();
        let mut log = Vec::new();
        let ran = events::task(&format!("smoke test, {title}"), None, |_| {
            runtime.run(request, &mut out, &mut log)
        });
        let ending = match ran {
            Ok(status) => format!("{} ended with status {status}", self.python),
            Err(error) if error.is::<TimedOut>() => format!(
                "the {title} hung, and was stopped after {} s",
                request.timeout.unwrap_or_default().as_secs()
            ),
            Err(error) => return Err(error),
        };
        let mut results = self.read_results(&String::from_utf8_lossy(&out));
        let lost: Vec<&str> = required
            .into_iter()
            .filter(|id| results.checks.iter().all(|result| result.id != *id))
            .collect();
        if let Some((first, rest)) = lost.split_first() {
            let said = tail(&String::from_utf8_lossy(&log), 8);
            results
                .checks
                .push(Check::of(first, Err(format!("{ending}: {said}"))));
            results.checks.extend(
                rest.iter()
                    .map(|id| Check::not_run(id, &format!("`{first}` failed"))),
            );
        }
        Ok(results)
    }

    /// Our own probe is given, since the image may have none, or an older one.
    fn request(&self, stage: &str) -> Result<RunRequest<'_>> {
        let mut inputs = probe::files(INPUTS, self.settings)?;
        let program = format!("{INPUTS}/probe.py");
        let mut command = [self.python, &program, "--json", "--stage", stage]
            .map(String::from)
            .to_vec();
        if stage == "cpu" {
            command.push(format!("--stand-in={INPUTS}"));
            inputs.merge(probe::stand_in(INPUTS)?, |path| Some(path.into()))?;
        }
        Ok(RunRequest {
            inputs,
            command,
            ..RunRequest::in_image(self.image)
        })
    }

    fn read_results(&self, output: &str) -> Results {
        let mut results = Results::default();
        let lines = output.lines().filter_map(|line| line.strip_prefix(MARK));
        for line in lines.filter_map(|line| serde_json::from_str::<Line>(line).ok()) {
            results.warnings.extend(line.warnings.clone());
            let check = match (line.subject, &self.settings.trial) {
                (Subject::Check(check), _) => self.with_faults(check, &line.errors, &line.log),
                (Subject::Job { detail }, Some(trial)) => {
                    results.reads = detail.reads.clone();
                    results.job_wants_gpu = detail.wants_gpu(trial, self.tensorflow);
                    detail.judge(trial, self.tensorflow)
                }
                (Subject::Lookups { detail }, Some(_)) => {
                    results.found_names = detail.found_names.clone().filter(|_| !line.has_own_code);
                    let job = results.checks.iter().find(|check| check.id == JOB);
                    let death = job.and_then(|job| job.faults.first());
                    detail.judge(APP_IMPORTS, death, self.tensorflow)
                }
                (Subject::Devices { detail }, _) => {
                    results.devices = detail;
                    continue;
                }
                (Subject::Rehearsal { detail }, _) => {
                    results.rehearsal = Some(detail);
                    continue;
                }
                (_, None) => continue,
            };
            if check.is_settled() && OF_THE_STACK.contains(&&*check.id) && !line.has_own_code {
                results.lasting.push(Passed {
                    check: check.clone(),
                    warnings: line.warnings,
                });
            }
            results.checks.push(check);
        }
        results
    }

    /// A failure's faults come from its exceptions, or else from what `doctor` makes of its log.
    fn with_faults(&self, check: Check, errors: &[Exception], log: &str) -> Check {
        if !check.has_failed() || check.id == "entry-point" {
            return check;
        }
        let mut faults = Vec::from_iter(errors.iter().map(|error| error.fault(self.tensorflow)));
        if faults.is_empty() {
            faults = check.all_faults();
        }
        let is_unexplained =
            |fault: &&mut Fault| fault.remedies.is_empty() && fault.advice.is_none();
        // The log of `imports` is that of several packages.
        for fault in faults
            .iter_mut()
            .filter(is_unexplained)
            .filter(|it| it.imported.is_none())
        {
            doctor::take_findings(fault, &format!("{}\n{log}", check.detail));
            if fault.remedies.is_empty() {
                fault.remedies.extend(missing_program(&check.detail));
            }
        }
        Check::failed(&check.id, check.detail, faults)
    }
}

/// A mount that the job may write to is a copy, so that this machine's files stay as they are.
fn supply(request: &mut RunRequest, supplies: &Supplies) -> Result<()> {
    request.env.extend(supplies.env.clone());
    for (host, volume) in &supplies.mounts {
        let missing = Failure::usage(format!(
            "[smoke.job] mounts {}, which does not exist",
            volume.source
        ));
        ensure!(
            host.exists(),
            missing
                .hint("paths are relative to the spec; for a build in CI, commit that sample too")
        );
        let host = fs_err::canonicalize(host)?;
        if volume.read_only {
            request.mounts.push(Mount {
                host,
                inside: volume.path.clone(),
                read_only: true,
            });
            continue;
        }
        let inside = volume.path.trim_matches('/');
        let mut copy = FileTree::default();
        if let Some(top) = Node::from_host(&host)? {
            copy.insert(inside, top)?;
        }
        if host.is_dir() {
            let files = FileTree::from_folder(&host, |_, _| true)?;
            copy.merge(files, |name| Some(format!("{inside}/{name}")))?;
        }
        let open_to_all = |access: Access, _: &Node| Access {
            mode: access.mode | 0o666,
            ..access
        };
        copy.change_access(|path, _| path.starts_with(inside), open_to_all);
        request.inputs.merge(copy, |path| Some(path.into()))?;
    }
    Ok(())
}
