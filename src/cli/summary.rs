//! What `build` says of each image, and of a whole matrix.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::flags::Global;
use super::{progress, smoke, stdout};
use crate::oci::Reference;
use crate::pipeline::{Applied, BuildRequest, Delivery, Outcome};
use crate::probe::Verdict;
use crate::spec::Spec;
use crate::util::error::{Failure, describe, kind_of};
use crate::util::events;
use crate::util::text::{list, size};

pub const HEADS: [&str; 5] = ["variant", "result", "size", "digest", "tags"];

pub struct Summary<'a> {
    pub global: &'a Global,
    /// The spec, if the command builds only one image.
    pub only: Option<&'a Spec>,
    pub request: &'a BuildRequest,
    /// What `--fix` has done to each spec, if it was given.
    pub edits: BTreeMap<PathBuf, Vec<Applied>>,
}

impl Summary<'_> {
    pub fn show(&self, outcome: &Outcome) {
        for warning in outcome
            .tested
            .iter()
            .flat_map(|(_, report)| &report.warnings)
        {
            events::warn(warning);
        }
        self.global
            .show(&self.json(outcome), || self.print(outcome));
        if self.only.is_none()
            && let Some(error) = outcome.error()
        {
            progress::complain(&describe(error));
        }
    }

    fn json(&self, outcome: &Outcome) -> Value {
        // The report's own keys are here too, so that `promote` can read this line.
        let mut line = match &outcome.tested {
            Some((_, report)) => json!(report),
            None => json!({ "digest": null, "verdict": "untested", "checks": [] }),
        };
        let built = outcome.tested.as_ref().map(|(built, _)| built);
        let published = &outcome.published;
        let is_delivered = published.place.is_some() && outcome.error().is_none();
        line["name"] = json!(outcome.name());
        line["arch"] = json!(outcome.platform);
        if let Some(index) = outcome.index {
            line["index"] = json!(index);
        }
        line["ref"] = json!(published.place.as_ref().map(Reference::to_string));
        line["tags"] = published.moved.iter().map(Reference::to_string).collect();
        line["size"] = json!(built.map(|built| built.image.size()));
        line["layers"] = json!(built.map_or(&[][..], |built| &built.layers));
        line["pushed"] = json!(is_delivered && self.pushes());
        line["staged"] = json!(is_delivered && !self.pushes());
        line["downloaded_bytes"] = json!(outcome.downloaded_bytes);
        line["uploaded_bytes"] = json!(outcome.uploaded_bytes);
        line["error"] = json!(outcome.error().map(|error| format!("{error:#}")));
        if let Some(edits) = self.edits.get(&outcome.spec) {
            line["edits"] = json!(edits);
        }
        line
    }

    fn pushes(&self) -> bool {
        self.request.delivery == Delivery::Push
    }

    fn print(&self, outcome: &Outcome) {
        let Some((built, report)) = &outcome.tested else {
            return;
        };
        smoke::print_checks(report);
        let count = built.layers.len();
        let made = built.layers.iter().filter(|layer| !layer.cached).count();
        let bytes = size(built.image.size());
        say!(
            "{}: {bytes} in {count} layers, {made} of them new",
            outcome.name()
        );
        say!("{}", built.image.digest());
        if !self.pushes()
            && let Some(place) = &outcome.published.place
        {
            say!("staged {place}");
        }
        let done = if self.pushes() { "pushed" } else { "staged" };
        for tag in &outcome.published.moved {
            say!("{done} {tag}");
        }
        smoke::print_job(report);
        match self.next_step(outcome, report.verdict) {
            Some(step) => say!("{}: {step}", report.verdict),
            None => say!("{}", report.verdict),
        }
    }

    /// An error has its own hint.
    fn next_step(&self, outcome: &Outcome, verdict: Verdict) -> Option<String> {
        let spec = self.only?;
        let path = spec.path.display();
        if outcome.error().is_some() {
            let checks = outcome.tested.iter().flat_map(|(_, report)| &report.checks);
            let mut faults = checks.flat_map(|check| &check.faults);
            let may_mend = faults.any(|it| !it.remedies.is_empty() || it.depends_on_versions);
            let is_new = may_mend && self.edits.is_empty();
            return is_new.then(|| format!("`imgforge build --fix {path}` tries to mend the spec"));
        }
        let request = self.request;
        Some(match (&request.delivery, &outcome.published.place) {
            (Delivery::Push, Some(_)) if spec.target.platform.is_some() => {
                format!("`imgforge job {path}` prints the job that runs it")
            }
            (Delivery::Push, Some(place)) => format!("run {place}"),
            (_, Some(place)) => format!(
                "test it with `imgforge smoke {place} --report FILE`, then `imgforge promote` it"
            ),
            _ if verdict == Verdict::Untested => format!("`imgforge smoke {path}` tests it"),
            _ if request.outputs.is_empty() && !request.load => {
                format!("try it with `imgforge run {path}`, or add --load, --output or --push")
            }
            _ => "add --push to publish it".into(),
        })
    }

    /// A matrix exits as its first failed variant would.
    pub fn finish(&self, outcomes: Vec<Outcome>) -> Result<()> {
        let is_matrix = self.only.is_none();
        if is_matrix && !self.global.json {
            say!();
            stdout::columns(HEADS, outcomes.iter().map(row));
        }
        if !self.global.json {
            let mut indexes = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.index));
            indexes.dedup();
            for index in indexes {
                say!("index {index}");
            }
        }
        let failed = outcomes.iter().filter(|outcome| outcome.error().is_some());
        let names = list(failed.map(Outcome::name));
        match outcomes.into_iter().find_map(|outcome| outcome.error) {
            Some(error) if is_matrix => bail!(Failure::new(
                kind_of(&error),
                format!("these variants failed: {names}")
            )),
            Some(error) => Err(error),
            None => Ok(()),
        }
    }
}

pub fn print_edits(spec: &Spec, edits: &[Applied]) {
    if !edits.is_empty() {
        say!("edited {}:", spec.path.display());
    }
    for Applied { remedy, why } in edits {
        say!("  {remedy}\n    for {why}");
    }
}

/// The cells under `HEADS`.
pub fn row(outcome: &Outcome) -> [String; 5] {
    let result = match outcome.error() {
        Some(_) => "failed".to_owned(),
        None => outcome.verdict().to_string(),
    };
    let bytes = outcome
        .tested
        .as_ref()
        .map(|(built, _)| size(built.image.size()));
    [
        outcome.name().to_owned(),
        result,
        bytes.unwrap_or_default(),
        outcome.digest().unwrap_or_default(),
        list(&outcome.published.moved),
    ]
}
