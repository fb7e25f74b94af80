//! The `card-rehearsal` check: judges what TensorFlow did on each simulated card.
//!
//! The simulation is ours, and may be wrong. So an error fails the image only where its words show
//! a cause that a real card would have too. Any other error leaves that part untried.

use lazy_regex::regex;
use serde::Deserialize;

use crate::doctor;
use crate::probe::{CARD_REHEARSAL, Check};
use crate::remedy::Fault;
use crate::util::text::list;

/// The probe's account.
#[derive(Deserialize)]
pub struct Rehearsal {
    outcomes: Vec<Outcome>,
}

/// One part of the rehearsal, on one card.
#[derive(Deserialize)]
struct Outcome {
    card: String,
    part: Part,
    ending: Ending,
    /// The error, the reason for skipping the part, or what it was done without.
    detail: String,
    /// What TensorFlow printed meanwhile.
    log: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize, derive_more::Display)]
#[serde(rename_all = "kebab-case")]
enum Part {
    #[display("a device")]
    Device,
    #[display("a matmul")]
    Matmul,
    #[display("TensorFlow's kernels")]
    Kernels,
    #[display("the ops' kernels")]
    Ops,
    #[display("XLA")]
    Xla,
    #[display("a `fit`")]
    Fit,
    #[display("two cards")]
    TwoCards,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Ending {
    Done,
    Skipped,
    Error,
}

impl Outcome {
    /// The line which shows that a real card would fail too.
    fn cause(&self) -> Option<&str> {
        let lacks_code = regex!(r"a kernel has code only for .*").find(&self.log);
        if self.ending != Ending::Error {
            // Much of TensorFlow ignores the status of a launch, and goes on with wrong numbers.
            let is_dropped = self.part != Part::Ops;
            return lacks_code
                .filter(|_| is_dropped)
                .map(|found| found.as_str());
        }
        let of_device = regex!(
            r"Ignoring visible gpu device.*minimum required Cuda capability.*|Cannot dlopen some GPU libraries"
        );
        let of_work = regex!(
            r"(?x)
            ptxas\ too\ old | ptxas\ exited\ with\ non-zero.* | ptxas\ fatal.* | Failed\ to\ launch\ ptxas
            | No\ PTX\ compilation\ provider\ is\ available | ptxas\ [\d.]+\ has\ a\ bug.*
            | PTX\ version\ \S+\ does\ not\ support\ target.* | libdevice\ not\ found.*
            | Cannot\ assign\ a\ device\ for\ operation.* | Loaded\ runtime\ CuDNN\ library.*"
        );
        // The same words in a warning mean that TensorFlow has found another way.
        let is_harmless = regex!(r"^(?:[IW]\d{4}|\S+ \S+: [IW]) ");
        let errors = self.log.lines().filter(|line| !is_harmless.is_match(line));
        let mut lines = self.detail.lines().chain(errors);
        let found = lacks_code.or(of_device.find(&self.log));
        let found = found.or_else(|| lines.find_map(|line| of_work.find(line)));
        found.map(|found| found.as_str())
    }

    fn fault(&self) -> Option<Fault> {
        let cause = self.cause()?;
        let mut fault = Fault {
            summary: format!(
                "{}: {} failed: {}",
                self.card,
                self.part,
                doctor::quote(cause)
            ),
            ..Fault::default()
        };
        doctor::take_findings(&mut fault, cause);
        Some(fault)
    }

    /// What XLA's compiler has warned of.
    fn warnings(&self) -> impl Iterator<Item = &str> {
        let line = regex!(
            r"(?m)^(?:[WE]\d{4}|\S+ \S+: [WE]) .*?(?:ptx|compil|gpu_backend)\w*\.cc:\d+\] (?:\*+ WARNING \*+ )?(.*)"
        );
        let found = line.captures_iter(&self.log);
        found.filter_map(|found| Some(found.get(1)?.as_str()))
    }
}

impl Rehearsal {
    /// Whether the simulation has failed in no part.
    pub fn is_whole(&self) -> bool {
        self.ended(Ending::Error).next().is_none()
    }

    fn ended(&self, ending: Ending) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(move |it| it.ending == ending)
    }

    pub fn judge(&self) -> Check {
        // A card's later parts fail for the same cause as its first.
        let first_fault = |card: &String| {
            let mut outcomes = self.outcomes.iter().filter(|it| it.card == *card);
            outcomes.find_map(Outcome::fault)
        };
        let all_cards = distinct(self.outcomes.iter().map(|it| &it.card));
        let faults = Vec::from_iter(all_cards.into_iter().filter_map(first_fault));
        if !faults.is_empty() {
            let lines = Vec::from_iter(faults.iter().map(|fault| fault.summary.as_str()));
            return Check::failed(CARD_REHEARSAL, lines.join("\n"), faults);
        }

        let mut lines = Vec::new();
        let cards = distinct(self.ended(Ending::Done).map(|it| it.card.as_str()));
        let is_done_on_all =
            |outcome: &&Outcome| self.ended(Ending::Error).all(|it| it.part != outcome.part);
        let done = self.ended(Ending::Done).filter(is_done_on_all);
        let parts = distinct(done.map(|it| format!("{} {}", it.part, it.detail).trim().to_owned()));
        if !parts.is_empty() {
            lines.push(format!("on a simulated {}: {}", list(&cards), list(parts)));
        }
        for reason in distinct(self.ended(Ending::Skipped).map(|it| &it.detail)) {
            let skipped = self
                .ended(Ending::Skipped)
                .filter(|it| it.detail == *reason);
            let parts = distinct(skipped.map(|it| it.part));
            lines.push(format!("not tried, since {reason}: {}", list(parts)));
        }
        for outcome in self.ended(Ending::Error) {
            let Outcome { card, part, .. } = outcome;
            let error = doctor::quote(outcome.detail.trim().lines().next().unwrap_or_default());
            lines.push(format!("{card}: {part} could not be simulated: {error}"));
        }
        match cards.is_empty() {
            true => Check::nothing_to_check(CARD_REHEARSAL, &lines.join("; ")),
            false => Check::of(CARD_REHEARSAL, Ok(lines.join("; "))),
        }
    }

    /// Each of XLA's warnings once, with the cards that it was given for. And one for what is untested.
    pub fn warnings(&self) -> Vec<String> {
        // A release that does not rely on XLA is given no ptxas, and says so to no purpose.
        let uses_xla = self.ended(Ending::Skipped).all(|it| it.part != Part::Xla);
        let sound = || self.ended(Ending::Done).filter(|_| uses_xla);
        let warning = |text: &str| {
            let warned = sound().filter(|it| it.warnings().any(|own| own == text));
            let cards = list(distinct(warned.map(|it| &it.card)));
            let mut warning = format!("on a simulated {cards}, XLA warns: {}", doctor::quote(text));
            if text.contains("ptxas") {
                warning += "; unless the spec pins nvidia-cuda-nvcc, `imgforge lock --update` takes the newest ptxas that fits";
            }
            warning
        };
        let texts = distinct(sound().flat_map(Outcome::warnings));
        let mut warnings = Vec::from_iter(texts.into_iter().map(warning));
        if !self.is_whole() && !self.judge().has_failed() {
            warnings.push(format!(
                "a part of `{CARD_REHEARSAL}` could not be simulated, and is untested"
            ));
        }
        warnings
    }
}

/// In the order in which they first come.
fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::probe::Status;

    fn outcome(part: &str, ending: &str, detail: &str) -> Value {
        json!({ "card": "T4", "part": part, "ending": ending, "detail": detail, "log": "" })
    }

    fn judged(outcomes: &[Value]) -> Check {
        let rehearsal: Rehearsal = serde_json::from_value(json!({ "outcomes": outcomes })).unwrap();
        rehearsal.judge()
    }

    #[test]
    fn an_error_with_no_known_cause_leaves_its_part_untried() {
        let check = judged(&[
            outcome("device", "done", ""),
            outcome("xla", "skipped", "it has none"),
            outcome("fit", "error", "Python died of signal 11"),
        ]);
        assert_eq!(check.status, Status::Pass);
        assert_eq!(
            check.detail,
            "on a simulated T4: a device; not tried, since it has none: XLA; \
             T4: a `fit` could not be simulated: Python died of signal 11"
        );
    }

    #[test]
    fn a_simulation_that_does_nothing_is_no_pass_and_no_failure() {
        let check = judged(&[outcome("device", "error", "it hung")]);
        assert_eq!((check.status, check.applies), (Status::NotRun, false));
    }

    #[test]
    fn a_warning_is_not_the_cause_of_a_later_crash() {
        let mut crash = outcome("fit", "error", "Python died of signal 11");
        crash["log"] = "2020-01-01 10:00:00: W gpu.cc:3] Failed to launch ptxas".into();
        assert!(!judged(&[crash.clone()]).has_failed());
        crash["log"] = "LLVM ERROR: PTX version 8.5 does not support target 'sm_100a'".into();
        assert!(judged(&[crash]).has_failed());
    }

    #[test]
    fn a_card_is_reported_once_with_its_first_fault() {
        let error = |part| outcome(part, "error", "/bin/ptxas ptxas too old. Falling back");
        let check = judged(&[error("xla"), error("fit")]);
        assert_eq!(check.status, Status::Fail);
        assert_eq!(check.detail, "T4: XLA failed: ptxas too old");
    }
}
