//! A Python exception as the probe describes it, and the fault that it shows.

use std::path::Path;

use pep440_rs::Version;
use pep508_rs::PackageName;
use serde::Deserialize;

use super::wording::quote;
use super::{Severity, explain_text};
use crate::knowledge;
use crate::knowledge::KERAS_3;
use crate::remedy::{Edit, Fault, Line, Remedy};
use crate::util::image_paths::APP;
use crate::util::names::known;

/// Errors that a change in a package can cause in the user's own code.
const CAUSED_BY_VERSIONS: [&str; 4] = ["TypeError", "ValueError", "AttributeError", "ImportError"];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Exception {
    /// Its class, and then the classes above that.
    pub types: Vec<String>,
    pub message: String,
    /// The other exceptions of its chain, each as `Type: message`.
    pub related: Vec<String>,
    pub filename: Option<String>,
    /// The outermost first.
    pub frames: Vec<Frame>,
    /// The module that was not found, and the app's folder that has one of that name.
    pub absent: Option<String>,
    pub found_in: Option<String>,
    /// The dotted name that a module lacks.
    pub lost: Option<String>,
    /// The package of that module, or of a function that has refused its arguments.
    pub owner: Option<PackageName>,
    /// The package that the `imports` check was importing.
    pub imported: Option<PackageName>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Frame {
    pub file: String,
    pub line: u32,
    pub function: String,
    pub code: String,
    pub is_own: bool,
    pub package: Option<PackageName>,
}

impl Exception {
    pub fn is(&self, kinds: &[&str]) -> bool {
        self.types.iter().any(|own| kinds.contains(&own.as_str()))
    }

    /// As the last line of a traceback. Keras puts the cause at the end of a traceback of its own.
    pub fn summary(&self) -> String {
        let mut lines = self.message.lines().map(str::trim);
        let is_retold = ["in user code", "in converted code"]
            .iter()
            .any(|it| self.message.starts_with(it));
        let line = match is_retold {
            true => lines.rfind(|line| line.contains("Error: ")),
            false => lines.find(|line| line.contains(char::is_alphabetic)),
        };
        let kind = self.types.first().map_or("Error", String::as_str);
        match line {
            Some(line) => format!("{kind}: {}", quote(line)),
            None => kind.into(),
        }
    }

    /// The whole of every message in the chain.
    pub fn text(&self) -> String {
        let kind = self.types.first().map_or("Error", String::as_str);
        format!("{kind}: {}\n{}", self.message, self.related.join("\n"))
    }

    pub fn last_own_frame(&self) -> Option<&Frame> {
        self.frames.iter().rfind(|frame| frame.is_own)
    }

    /// `tensorflow` is the image's release.
    pub fn fault(&self, tensorflow: Option<&Version>) -> Fault {
        let own = self.frames.iter().filter(|frame| frame.is_own);
        let calls = own.map(|frame| Line {
            file: frame.file.clone(),
            number: frame.line,
        });
        let suspects = self.suspects();
        let is_own_name = self.lost.is_some() && self.owner.is_none() && suspects.is_empty();
        let mut fault = Fault {
            summary: self.summary(),
            calls: calls.collect(),
            absent: self.absent.clone().filter(|_| !self.is_own_module()),
            owner: self.owner.clone().map(plain_name),
            imported: self.imported.clone(),
            depends_on_versions: !suspects.is_empty()
                || self.is(&CAUSED_BY_VERSIONS) && self.absent.is_none() && !is_own_name,
            suspects,
            ..Fault::default()
        };
        if self.is_own_module() {
            self.mend_path(&mut fault);
            return fault;
        }
        fault.remedies = self.remedies_for_lost_name(tensorflow);
        if fault.remedies.is_empty() {
            take_findings(&mut fault, &self.text());
        }
        let mut edits = fault.remedies.iter().flat_map(|remedy| &remedy.0);
        fault.depends_on_versions &= !edits.any(|edit| matches!(edit, Edit::AddAptWith(_)));
        if let Some(folder) = self.denied_folder() {
            fault.remedies = vec![Edit::Writable(folder).into()];
        }
        if let Some(module) = self.absent.as_ref().filter(|_| fault.remedies.is_empty()) {
            let package = knowledge::package_of_module(module);
            fault.remedies = Vec::from_iter(package.map(|it| Edit::AddPip(it.to_string()).into()));
            fault.advice = Some(format!(
                "add the package that has `{module}` to [pip] packages"
            ));
        }
        fault
    }

    /// A package whose code fails as it is imported does not fit its neighbours, and so comes
    /// before the package that it has called.
    fn suspects(&self) -> Vec<PackageName> {
        let called = self.frames.iter().rev().take_while(|frame| !frame.is_own);
        let importing = called.clone().find(|frame| frame.function == "<module>");
        let mut suspects = Vec::new();
        for name in importing
            .into_iter()
            .chain(called)
            .flat_map(|it| &it.package)
        {
            let name = plain_name(name.clone());
            if !suspects.contains(&name) {
                suspects.push(name);
            }
        }
        suspects
    }

    /// The app's folder in which the job was not allowed to make something. No remedy opens a folder
    /// of the system.
    fn denied_folder(&self) -> Option<String> {
        let name = self
            .filename
            .as_ref()
            .filter(|_| self.is(&["PermissionError"]))?;
        let path = Path::new(APP).join(name.trim_start_matches("./"));
        let folder = path
            .parent()
            .filter(|it| it.starts_with(APP) && !name.contains(".."))?;
        Some(folder.display().to_string())
    }

    /// A well-known name deep in the app, such as `backends/keras`, is no top-level module.
    fn is_own_module(&self) -> bool {
        let (Some(module), Some(folder)) = (&self.absent, &self.found_in) else {
            return false;
        };
        let is_at_top = [APP.to_owned(), format!("{APP}/src")].contains(folder);
        is_at_top || knowledge::package_of_module(module).is_none()
    }

    fn mend_path(&self, fault: &mut Fault) {
        let (Some(module), Some(folder)) = (&self.absent, &self.found_in) else {
            return;
        };
        if module.contains('.') {
            fault.advice = Some(format!(
                "the app has no module `{module}`; build it in a step, or see that nothing excludes it"
            ));
        } else {
            fault.remedies.push(Edit::AddPath(folder.clone()).into());
        }
    }

    fn remedies_for_lost_name(&self, tensorflow: Option<&Version>) -> Vec<Remedy> {
        let (Some(name), Some(tensorflow)) = (&self.lost, tensorflow) else {
            return Vec::new();
        };
        // With TF_USE_LEGACY_KERAS set, TensorFlow has a `keras` only if tf-keras is installed.
        if name == "tensorflow.keras" && *tensorflow >= Version::new([2, 14]) {
            return vec![Remedy::legacy_keras()];
        }
        let mut removed = knowledge::removed_names().into_iter();
        let has_name = |names: &str| names.split(' ').any(|it| knowledge::is_under(name, it));
        if let Some((bound, _)) = removed.find(|(_, names)| has_name(names)) {
            return vec![Edit::AddPip(bound.to_string()).into()];
        }
        // The names in a package's own code are that package's to get right.
        if self
            .suspects()
            .iter()
            .any(|it| Some(it) != self.owner.as_ref() && !is_framework(it))
        {
            return Vec::new();
        }
        let range = knowledge::releases_with(name).find(|range| !range.contains(tensorflow));
        let last_of_keras_2 = Version::new([2, 15]);
        let is_keras_2 = *tensorflow >= Version::new(KERAS_3)
            && range.is_none_or(|range| range.contains(&last_of_keras_2));
        let mut remedies = Vec::from_iter(range.map(Remedy::tensorflow));
        if is_keras_2 && name.split('.').any(|part| part == "keras") {
            remedies = vec![Remedy::before_keras_3()];
            if name.starts_with("tensorflow.") {
                remedies.insert(0, Remedy::legacy_keras());
            }
        }
        remedies
    }
}

/// Each build of TensorFlow goes by one name.
fn plain_name(name: PackageName) -> PackageName {
    match knowledge::is_tensorflow(&name) {
        true => known("tensorflow"),
        false => name,
    }
}

pub fn is_framework(name: &PackageName) -> bool {
    knowledge::is_tensorflow(name) || ["keras", "tf-keras"].contains(&name.as_ref())
}

/// Gives a fault the remedies, or else the advice, of the messages that `text` has.
pub fn take_findings(fault: &mut Fault, text: &str) {
    let mut findings = explain_text(text);
    findings.retain(|finding| finding.severity == Severity::Error);
    // A general message says less than the packages in a traceback do.
    findings.retain(|it| !it.is_general || !it.remedies.is_empty() || !fault.depends_on_versions);
    findings.sort_by_key(|finding| finding.remedies.is_empty());
    if let Some(finding) = findings.into_iter().next() {
        fault.cause = Some(finding.cause).filter(|_| !finding.is_general);
        fault.advice = Some(finding.fix);
        fault.remedies = finding.remedies;
    }
}
