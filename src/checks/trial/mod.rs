//! The trial of the user's job: the probe's account of it, and the result of the `job` check.

mod needs;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use lazy_regex::regex;
use pep440_rs::Version;
use serde::Deserialize;

use crate::doctor::{self, Exception};
use crate::probe::{Check, JOB, Reached, Trial};
use crate::remedy::{Edit, Fault, Remedy};
use crate::spec::Expected;
use crate::util::text::{shell_word, size, tail};
use needs::Need;

/// Lines of the job's output that are shown when no exception explains its end.
const SHOWN_LINES: usize = 6;

#[derive(Deserialize)]
pub struct Account {
    #[serde(flatten)]
    ending: Ending,
    /// What the job looked for and did not find, in order.
    wants: Vec<Want>,
    /// The end of its output.
    log: String,
    /// Set if the command's own code is meant to be mounted.
    mounted: Option<String>,
    /// The bytes that it has read of each file, where those were measured.
    pub reads: Option<BTreeMap<String, u64>>,
}

#[derive(Deserialize)]
#[serde(tag = "ending", rename_all = "lowercase")]
enum Ending {
    Step {
        how: String,
        place: String,
    },
    Listening {
        port: u16,
    },
    /// It listens on one of `image.ports`, for its own container alone.
    Loopback {
        port: u16,
    },
    Exit {
        status: i32,
        error: Option<Box<Exception>>,
    },
    Time,
    Memory,
    Unstarted {
        why: String,
    },
}

#[derive(Deserialize)]
struct Want {
    kind: WantKind,
    name: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum WantKind {
    /// The job has asked whether it exists.
    Path,
    /// A folder or a pattern that gave no files.
    Listing,
    /// A file whose reader gives None for one that is absent.
    Content,
    Variable,
    /// An option that has no value.
    Argument,
    Network,
    Library,
}

/// Each text says what the command did, as the rest of a sentence.
enum Outcome {
    Reached(Reached, String),
    Wants(Need),
    Failed(String, Box<Fault>),
}

impl Account {
    /// `tensorflow` is the image's release.
    pub fn judge(&self, trial: &Trial, tensorflow: Option<&Version>) -> Check {
        let shown = |word: &String| match word.contains(char::is_whitespace) {
            true => shell_word(word),
            false => word.clone(),
        };
        let command = Vec::from_iter(trial.shown_command().map(shown)).join(" ");
        let (reached, what) = match self.outcome(trial, tensorflow) {
            Outcome::Reached(reached, what) => (reached, what),
            Outcome::Wants(need) => (Reached::Input, need.to_string()),
            Outcome::Failed(what, fault) => {
                let check = Check::failed(JOB, format!("`{command}` {what}"), vec![*fault]);
                return check.having_reached(Reached::Fault);
            }
        };
        let detail = format!("`{command}` {what}");
        let expected = trial.expect.map(|expected| match expected {
            Expected::Step => Reached::Step,
            Expected::Exit => Reached::Exit,
            Expected::Listening => Reached::Listening,
        });
        let check = match expected.filter(|expected| *expected != reached) {
            Some(expected) => {
                let detail = format!("{detail}\n[smoke.job] has expect = \"{expected}\"");
                Check::of(JOB, Err(detail))
            }
            None => Check::of(JOB, Ok(detail)),
        };
        check.having_reached(reached)
    }

    pub fn wants_gpu(&self, trial: &Trial, tensorflow: Option<&Version>) -> bool {
        matches!(self.outcome(trial, tensorflow), Outcome::Wants(Need::Gpu))
    }

    fn outcome(&self, trial: &Trial, tensorflow: Option<&Version>) -> Outcome {
        if let Some(need) = needs::of_account(self) {
            return Outcome::Wants(need);
        }
        let unfinished = |how: String| {
            Outcome::Reached(Reached::Running, format!("{how}, before any training step"))
        };
        match &self.ending {
            Ending::Step { how, place } => {
                let place = Some(format!(" at {place}")).filter(|_| !place.is_empty());
                let place = place.unwrap_or_default();
                Outcome::Reached(
                    Reached::Step,
                    format!("took a training step, in {how}{place}"),
                )
            }
            Ending::Listening { port } => {
                Outcome::Reached(Reached::Listening, format!("listens on port {port}"))
            }
            Ending::Loopback { port } => {
                let summary = format!(
                    "listens on port {port} only on loopback, where no request from outside reaches it"
                );
                let fault = Fault {
                    summary: summary.clone(),
                    advice: Some(
                        "have the server listen on 0.0.0.0, or take the port out of image.ports"
                            .into(),
                    ),
                    ..Fault::default()
                };
                Outcome::Failed(summary, fault.into())
            }
            Ending::Time => unfinished(format!("was still running after {} s", trial.seconds)),
            Ending::Memory => {
                unfinished(format!("was stopped for using over {}", size(trial.memory)))
            }
            Ending::Unstarted { why } => {
                let fault = Fault {
                    summary: why.clone(),
                    ..Fault::default()
                };
                Outcome::Failed(format!("cannot be started: {why}"), fault.into())
            }
            Ending::Exit {
                error: Some(error), ..
            } => {
                let fault = self.fault_of(error, tensorflow);
                match needs::of_exception(error, &fault, &self.wants) {
                    Some(need) => Outcome::Wants(need),
                    None => Outcome::Failed(died_of(error, &fault), fault.into()),
                }
            }
            Ending::Exit { status: 0, .. } if !self.has_lost_a_script() => {
                Outcome::Reached(Reached::Exit, "ran to its end, and exited with 0".into())
            }
            Ending::Exit { status, .. } => match needs::of_log(*status, &self.log, &self.wants) {
                Some(need) => Outcome::Wants(need),
                None => self.failed_exit(*status),
            },
        }
    }

    /// A shell script goes on after a line has failed, and may end with 0.
    fn has_lost_a_script(&self) -> bool {
        regex!(r"python[\d.]*: (can't open file|No module named)").is_match(&self.log)
    }

    fn fault_of(&self, error: &Exception, tensorflow: Option<&Version>) -> Fault {
        let mut fault = error.fault(tensorflow);
        let is_of_loading = error.is(&["OSError", "ImportError", "RuntimeError"]);
        let library = self.wants.last().filter(|it| it.kind == WantKind::Library);
        let file = match library {
            _ if needs::lacks_program(error) => error.filename.as_ref(),
            Some(library) if is_of_loading && error.absent.is_none() => Some(&library.name),
            _ => None,
        };
        if let Some(file) = file.filter(|file| fault.remedies.is_empty() && !file.contains('/')) {
            fault.remedies.push(Edit::AddAptWith(file.clone()).into());
        }
        fault
    }

    fn failed_exit(&self, status: i32) -> Outcome {
        let last_lines = tail(&self.log.replace('\r', "\\r"), SHOWN_LINES);
        let last_line = last_lines.lines().last().unwrap_or_default();
        let mut fault = Fault {
            summary: doctor::quote(last_line),
            ..Fault::default()
        };
        doctor::take_findings(&mut fault, &self.log);
        if regex!(r"(?m)\\r'|\r'|\r: ").is_match(&self.log) {
            fault.remedies.clear();
            fault.advice = Some("a script has Windows line ends; save it with LF".into());
        } else if let Some(remedy) = missing_program(&self.log) {
            fault.remedies = vec![remedy];
        }
        let how = match status {
            ..0 => format!("died of signal {}", -status),
            0 => "exited with 0 after a line of it had failed".into(),
            _ => format!("exited with {status}"),
        };
        let shown = Vec::from_iter(last_lines.lines().map(doctor::quote));
        Outcome::Failed(format!("{how}\n{}", shown.join("\n")), fault.into())
    }
}

/// The remedy for the last program that a shell has not found.
pub fn missing_program(log: &str) -> Option<Remedy> {
    let no_program = regex!(r"(?m): ([\w.+-]+): (?:command )?not found$");
    let found = no_program.captures_iter(log).last()?;
    Some(Edit::AddAptWith(found[1].into()).into())
}

fn died_of(error: &Exception, fault: &Fault) -> String {
    let mut text = match fault.calls.last() {
        Some(line) => format!("died at {line}: {}", fault.summary),
        None => format!("died: {}", fault.summary),
    };
    let own = error.last_own_frame();
    let innermost = error.frames.last().filter(|frame| !frame.is_own);
    for frame in own
        .into_iter()
        .chain(innermost)
        .filter(|it| !it.code.is_empty())
    {
        text += &format!(
            "\n  {}:{}: {}",
            frame.file,
            frame.line,
            doctor::quote(&frame.code)
        );
    }
    text
}

/// The probe's account of `app-imports`.
#[derive(Deserialize)]
pub struct Lookups {
    count: usize,
    missing: Vec<Exception>,
    /// A hash of all that was looked up, if each was found.
    pub found_names: Option<String>,
}

impl Lookups {
    /// A missing name fails only where the job has died of it. Any other is a fault that is not
    /// fatal, since its line may never run.
    pub fn judge(&self, id: &str, job: Option<&Fault>, tensorflow: Option<&Version>) -> Check {
        let mut faults = Vec::from_iter(self.missing.iter().map(|it| it.fault(tensorflow)));
        // This machine has no driver, and the job's will.
        faults.retain(|fault| !needs::is_about_gpu_or_display(&fault.summary));
        let death = job.and_then(|job| job.calls.last());
        let is_fatal = |fault: &mut Fault| death.is_some() && fault.calls.last() == death;
        let fatal = faults.extract_if(.., is_fatal).next();
        let count = self.count;
        let mut check = match (fatal, faults.len()) {
            (Some(fault), _) => Check::of(id, Err(fault.headline())),
            (None, 0) => Check::of(
                id,
                Ok(format!(
                    "the image has all {count} imports and names that the job's code uses"
                )),
            ),
            (None, lacking) => Check::of(
                id,
                Ok(format!(
                    "the image lacks {lacking} of the names in code that has not run; each has a warning"
                )),
            ),
        };
        for fault in &mut faults {
            fault.check = id.into();
        }
        check.faults = faults;
        check
    }
}
