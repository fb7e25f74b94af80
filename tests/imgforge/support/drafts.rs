//! A project that `init` has written a spec for.

use serde_json::Value;

use super::{Outcome, Project};

pub type Files<'a> = &'a [(&'a str, &'a str)];

pub struct Drafted {
    pub project: Project,
    pub said: Outcome,
    pub spec: toml::Table,
}

pub fn project(files: Files) -> Project {
    let project = Project::new("");
    std::fs::remove_file(project.path("spec.toml")).unwrap();
    for (name, text) in files {
        project.write(name, text);
    }
    project
}

pub fn init(project: Project) -> Drafted {
    let said = project.run("init").ok();
    assert!(!project.path("ran").exists());
    let spec = project.read("spec.toml").parse().unwrap();
    Drafted {
        project,
        said,
        spec,
    }
}

pub fn drafted(files: Files) -> Drafted {
    init(project(files))
}

impl Drafted {
    pub fn solved(&self) -> Value {
        self.project.run("solve --json").ok().json()
    }

    /// As `TENSORFLOW PYTHON CUDA`.
    pub fn stack(&self) -> String {
        let solved = self.solved();
        let part = |key: &str| solved[key].as_str().unwrap_or("cpu").to_owned();
        ["tensorflow", "python", "cuda"].map(part).join(" ")
    }

    pub fn list(&self, table: &str, key: &str) -> Vec<&str> {
        let items = self
            .spec
            .get(table)
            .and_then(|table| table.get(key)?.as_array());
        items
            .into_iter()
            .flatten()
            .map(|item| item.as_str().unwrap())
            .collect()
    }

    pub fn as_of(&self) -> Option<&str> {
        self.spec["stack"].get("as-of")?.as_str()
    }
}
