//! The steps of the GitHub Action, run as a runner would, with a `sudo` that only takes notes.

use std::collections::BTreeMap;
use std::process::Command;

use yaml_serde::Value;

use crate::support::services::{Registry, Server};
use crate::support::{Outcome, PROGRAM, Project, made_up};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// `context` holds the value of each expression. The step that `uses` another Action is passed over.
fn run_steps(project: &Project, server: &str, context: &[(&str, &str)]) -> Outcome {
    let action: Value =
        yaml_serde::from_str(&std::fs::read_to_string(format!("{ROOT}/action.yml")).unwrap())
            .unwrap();
    let context = BTreeMap::from_iter(
        context
            .iter()
            .map(|(name, value)| (format!("${{{{ {name} }}}}"), value)),
    );
    let files = [
        "GITHUB_ENV",
        "GITHUB_PATH",
        "GITHUB_OUTPUT",
        "GITHUB_STEP_SUMMARY",
    ];
    files.iter().for_each(|name| project.write(name, ""));
    let mut last = None;
    for step in action["runs"]["steps"].as_sequence().unwrap() {
        let Some(script) = step["run"].as_str() else {
            continue;
        };
        let mut command = Command::new("bash");
        command
            .args(["-eo", "pipefail", "-c", script])
            .current_dir(project.path(""));
        command
            .envs(files.map(|name| (name, project.path(name))))
            .env_remove("IMGFORGE_CACHE_DIR");
        command.envs([("GITHUB_ACTION_PATH", ROOT), ("GITHUB_SERVER_URL", server)]);
        command.env("RUNNER_TEMP", project.path("temp"));
        let folders = project.read("GITHUB_PATH").replace('\n', ":");
        command.env(
            "PATH",
            format!("{folders}{}:/usr/bin:/bin", project.path("bin").display()),
        );
        command.envs(
            project
                .read("GITHUB_ENV")
                .lines()
                .map(|line| line.split_once('=').unwrap()),
        );
        for (name, expression) in step["env"].as_mapping().into_iter().flatten() {
            command.env(
                name.as_str().unwrap(),
                context[expression.as_str().unwrap()],
            );
        }
        let outcome = Outcome::of(&mut command);
        if outcome.code != 0 {
            return outcome;
        }
        last = Some(outcome);
    }
    last.unwrap()
}

#[test]
#[ignore = "needs curl, jq and docker-registry"]
fn the_action_installs_its_release_builds_and_writes_the_summary() {
    let (project, registry) = (made_up::project(Vec::new()), Registry::start(None));
    let release = "served/a/imgforge/releases/download/v0.1.0";
    project.write("bin/sudo", "#!/bin/sh\necho \"$@\" >>asked\n");
    let prepare = format!(
        "chmod +x bin/sudo; mkdir -p temp {release}; cp '{PROGRAM}' .
         tar --create imgforge | gzip --fast >{release}/imgforge-x86_64-linux.tar.gz; rm imgforge"
    );
    project.shell(&prepare).ok();
    let server = format!(
        "http://{}",
        Server::folder(project.path("served"), None).host
    );
    let run = |args: &str| {
        let context = [
            ("inputs.archive", ""),
            ("inputs.spec", "spec.toml"),
            ("inputs.args", args),
            ("inputs.mirror", "http://127.0.0.1:9/debian"),
            ("github.action_repository", "a/imgforge"),
            ("github.action_ref", "v0.1.0"),
        ];
        run_steps(&project, &server, &context)
    };

    run(&format!(
        "--push --tag {}/a:1\n--output 'oci:a $(b)'",
        registry.host
    ))
    .ok();
    assert_eq!(registry.tags("a"), ["1"]);
    assert!(project.path("a $(b)/index.json").exists());
    assert!(
        project
            .read("asked")
            .contains("apparmor_restrict_unprivileged_userns=0")
    );
    let variables = project.read("GITHUB_ENV");
    assert!(variables.contains("IMGFORGE_DEBIAN_MIRROR=http://127.0.0.1:9/debian\n"));
    assert!(project.read("GITHUB_STEP_SUMMARY").contains("untested"));
    assert!(
        project
            .read("GITHUB_OUTPUT")
            .contains(&format!("\nref={}/a@sha256:", registry.host))
    );
    assert!(
        project
            .path("temp/imgforge/cache/v1/blobs")
            .read_dir()
            .unwrap()
            .count()
            > 3
    );
    run("").ok();
    run("--smoke most").exits(2);
}

#[test]
#[ignore = "needs actionlint"]
fn actionlint_takes_the_release_workflow_and_knows_the_action_s_inputs() {
    let project = Project::new("");
    let workflow = "on: push\njobs:\n  a:\n    runs-on: ubuntu-24.04\n    steps:\n      - uses: ./\n        with: { args: --push }\n";
    project.write("use.yml", workflow);
    let prepare = format!(
        "git init --quiet; cp -r '{ROOT}'/{{.github,action.yml}} .; mv use.yml .github/workflows"
    );
    project.shell(&prepare).ok();
    project.shell("actionlint").ok();
    project
        .shell("sed -i s/args/argz/ .github/workflows/use.yml; actionlint")
        .exits(1)
        .says("argz");
}
