//! The keys that `init` can write, and their text.

use std::collections::BTreeSet;

use jiff::civil::Date;
use toml::Value;

use crate::compat::Given;
use crate::project::Pin;
use crate::util::version::Dotted;

/// A longer array gets a line for each item.
const WIDTH: usize = 100;

#[derive(Clone, Default)]
pub struct Outline {
    /// Nothing leaves the release to the files.
    pub tensorflow: Option<String>,
    pub python: Option<Dotted>,
    pub is_cpu: bool,
    pub as_of: Option<Date>,
    pub allow: Vec<String>,
    pub requirements: Vec<String>,
    pub extras: Vec<String>,
    pub packages: Vec<Given<Pin>>,
    /// A release in place of one that the files pin and the index lacks.
    pub tensorflow_override: Option<pep440_rs::Version>,
    pub apt: BTreeSet<String>,
    /// Packages of another system, which Debian may lack.
    pub apt_if_available: BTreeSet<String>,
    pub ops: Vec<Op>,
    pub python_path: Option<String>,
    pub command: Vec<String>,
    /// What the trial runs in place of `command`.
    pub trial: Vec<String>,
}

#[derive(Clone)]
pub struct Op {
    pub name: String,
    pub sources: Vec<String>,
    pub dest: String,
}

impl Outline {
    pub fn overrides(&self) -> Option<String> {
        Some(format!(
            "tensorflow=={}",
            self.tensorflow_override.as_ref()?
        ))
    }

    pub fn text(&self) -> String {
        let mut lines = vec![
            "[image]".to_owned(),
            r#"# tags = ["registry.example.com/ml/trainer:tf{{tensorflow}}"]"#.into(),
            r#"compression = "zstd"  # SageMaker, and Docker before 23, pull only "gzip""#.into(),
            "slim = true".into(),
        ];
        if let Some(path) = &self.python_path {
            lines.push(format!(
                "env = {{ PYTHONPATH = {} }}",
                Value::from(path.as_str())
            ));
        }
        lines.push("\n[stack]".into());
        lines.push(match &self.tensorflow {
            Some(range) => string("tensorflow", range),
            None => r#"tensorflow = "latest"  # the newest that the project's pins allow"#.into(),
        });
        lines.extend(self.python.iter().map(|python| string("python", python)));
        lines.extend(self.as_of.iter().map(|day| string("as-of", day)));
        let mark = if self.is_cpu { "" } else { "# " };
        lines.push(format!("{mark}cuda = \"none\"  # makes a CPU image"));
        lines.extend(array("allow", &self.allow));
        lines.extend([
            "\n[target]".into(),
            r#"# gpus = ["T4", "A100"]  # refuses a stack that these cards cannot run"#.into(),
            r#"# platform = "vertex"  # or "sagemaker", "kubernetes", "slurm", "generic"; stops a job that cannot use its GPU"#.into(),
            "\n[pip]".into(),
        ]);
        lines.extend(array("requirements", &self.requirements));
        lines.extend(array("extras", &self.extras));
        lines.extend(array(
            "packages",
            self.packages.iter().map(|pin| &pin.value),
        ));
        lines.extend(array("overrides", self.overrides()));
        if !self.apt.is_empty() || !self.apt_if_available.is_empty() {
            lines.push("\n[apt]".into());
            lines.extend(array("packages", &self.apt));
            lines.extend(array(
                "if-available",
                self.apt_if_available.difference(&self.apt),
            ));
        }
        for op in &self.ops {
            lines.extend(["\n[[ops]]".into(), string("name", &op.name)]);
            lines.extend(array("sources", &op.sources));
            lines.push(string("dest", &op.dest));
        }
        lines.extend(["\n[app]".into(), string("source", ".")]);
        let example = r#"# command = ["python", "train.py"]"#;
        lines.push(array("command", &self.command).unwrap_or(example.into()));
        if let Some(command) = array("command", &self.trial) {
            lines.extend(["\n[smoke.job]".into(), command]);
        }
        lines.join("\n") + "\n"
    }
}

fn string(key: &str, value: impl ToString) -> String {
    format!("{key} = {}", Value::from(value.to_string()))
}

/// Nothing for an empty one.
fn array<T: ToString>(key: &str, items: impl IntoIterator<Item = T>) -> Option<String> {
    let quoted = |item: T| Value::from(item.to_string()).to_string();
    let items: Vec<String> = items.into_iter().map(quoted).collect();
    let line = format!("{key} = [{}]", items.join(", "));
    match line.len() {
        _ if items.is_empty() => None,
        ..WIDTH => Some(line),
        _ => Some(format!("{key} = [\n    {},\n]", items.join(",\n    "))),
    }
}
