//! The trial of the job fails when the job dies of its environment or its code, and only then.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::support::services::Registry;
use crate::support::{CPU, Project, SMALL, fixture};

/// The stack on Python 3 whose gate is the quickest.
pub const QUICK: &str = "[stack]\ntensorflow = '1.4'\npython = '3.6'\ncuda = 'none'\n";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    ends: String,
    /// Whether the gate fails, though the job has no fault.
    fails: bool,
    says: String,
    lacks: Option<String>,
    command: Option<Vec<String>>,
    args: Vec<String>,
    spec: String,
    files: BTreeMap<String, String>,
}

impl Case {
    fn write(&self, project: &Project, stack: &str) {
        project.shell("rm -rf app; mkdir app").ok();
        for (name, text) in &self.files {
            project.write(format!("app/{name}"), text);
        }
        project
            .shell("find app -name '*.sh' -exec chmod +x {} +")
            .ok();
        let usual = vec!["python".to_owned(), "main.py".to_owned()];
        let command = self.command.as_ref().unwrap_or(&usual);
        let Self { args, spec, .. } = self;
        let app = format!("[app]\nsource = 'app'\ncommand = {command:?}\nargs = {args:?}\n");
        project.write("spec.toml", format!("{stack}{app}{spec}"));
    }
}

/// All are tried before this fails, so that one run shows all that are wrong.
fn cases_hold(stack: &str, file: &str) -> Project {
    let text = std::fs::read_to_string(fixture(file)).unwrap();
    let cases: BTreeMap<String, Case> = toml::from_str(&text).unwrap();
    let project = Project::real(stack);
    let mut wrong = Vec::new();
    for (name, case) in &cases {
        case.write(&project, stack);
        let built = project.run("build --json");
        let report = built.json();
        let checks = report["checks"].as_array().unwrap();
        let job = checks.iter().find(|check| check["id"] == "job");
        let ends = match built.checks("fail").contains(&"entry-point".into()) {
            true => Some("entry-point"),
            false => job.and_then(|job| job["reached"].as_str()),
        };
        let details = checks.iter().map(|check| check["detail"].as_str().unwrap());
        let said = Vec::from_iter(details).join("\n") + &built.stderr;
        let fails = case.fails || ["fault", "entry-point"].contains(&case.ends.as_str());
        let is_right = ends == Some(&case.ends)
            && built.code == if fails { 4 } else { 0 }
            && said.contains(&case.says)
            && case
                .lacks
                .as_ref()
                .is_none_or(|words| !said.contains(words));
        if !is_right {
            wrong.push(format!("{name}: {job:?}\n{}", built.stderr));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    project
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn each_kind_of_command_is_tried() {
    cases_hold(QUICK, "jobs/commands.toml");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_job_that_dies_fails_and_one_that_only_seems_certain_to_passes() {
    cases_hold(QUICK, "jobs/faults.toml");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_job_that_lacks_input_passes_and_cannot_change_what_it_is_given() {
    let project = cases_hold(QUICK, "jobs/needs.toml");
    assert_eq!(project.read("sample/train.csv"), "a");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn jobs_on_python_2() {
    cases_hold(SMALL, "jobs/python2.toml");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn current_code_trains_and_code_for_another_release_is_told_which() {
    cases_hold(CPU, "jobs/releases.toml");
}

#[test]
#[ignore = "needs the package registries, a runtime and docker-registry"]
fn a_forgotten_import_stops_the_push_unless_the_checks_are_off() {
    let app = "[app]\nsource = '.'\ncommand = ['python', 'train.py']\n";
    let project = Project::real(&format!("{QUICK}{app}"));
    project.write("train.py", "import os\nimport yaml\n");
    let registry = Registry::start(None);
    let pushed = project
        .run(&format!("build --json --push -t {}/a:1", registry.host))
        .exits(4);
    assert_eq!(pushed.checks("fail"), ["job", "app-imports"]);
    assert!(pushed.stdout.contains(r#""remedy":[{"add-pip":"pyyaml"}]"#));
    assert!(registry.is_empty());
    project.append("[smoke]\napp = false\n");
    project.run("build").ok().says("your job: none was tried");
}

#[test]
#[ignore = "needs the package registries and two runtimes"]
fn the_trial_runs_as_the_image_s_user_in_each_runtime_and_leaves_no_variable_in_the_image() {
    let lines = "[image]\nuser = '1000'\n[app]\nsource = '.'\ncommand = ['python', 'train.py']\n\
                 [smoke.job]\nenv = { TOKEN = 'hunter2' }\n";
    let project = Project::real(&format!("{QUICK}{lines}"));
    project.write(
        "train.py",
        "import os\nos.environ['TOKEN']\nopen('model.h5', 'w')\n",
    );
    for runtime in ["sandbox", "docker"] {
        let tested = project.run(&format!("smoke --runtime {runtime}"));
        tested.exits(4).says("train.py:3: PermissionError");
    }
    project
        .run("run -- grep -r hunter2 /opt/imgforge /app")
        .exits(1);
}
