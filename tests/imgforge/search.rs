//! The search for a stack that the pins fit, days, overrides, and what is said when none fits.

use crate::support::made_up::{publish, wheel};
use crate::support::services::{Server, reply};
use crate::support::{CPU, OLD, Project};

fn with_requirements(stack: &str, lines: &str) -> Project {
    let project = Project::real(&format!(
        "{stack}[pip]\nrequirements = ['requirements.txt']\n"
    ));
    project.write("requirements.txt", lines);
    project
}

const LATEST: &str = "[stack]\ntensorflow = 'latest'\ncuda = 'none'\n";

#[test]
#[ignore = "needs the package registries"]
fn what_a_package_declares_holds_the_release_back_until_it_is_overridden() {
    let project = with_requirements(LATEST, "needs-old");
    publish(
        &project,
        wheel("needs-old", "1.0", "Requires-Dist: protobuf<4\n", &[]),
    );
    project.append(&format!(
        "extra-index-urls = ['file://{}']\n",
        project.path("index").display()
    ));
    project
        .run("lock")
        .ok()
        .says("needs-old (requirements.txt:1)");
    assert_eq!(project.locked_stack(), "2.19.1 3.12 cpu");
    project.append("overrides = ['protobuf==6.33.0']\n");
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.19.1 3.12 cpu");
    assert_eq!(project.locked()["protobuf"], "6.33.0");
}

#[test]
#[ignore = "needs the package registries"]
fn every_conflict_is_named_in_one_run_with_an_edit_that_works() {
    let lines = "tensorflow==2.11.1\ntensorboard==1.14.0\nsix==1.16.0\ntensorflow-estimator==1.14.0\nnumpy==1.16.4\n";
    let project = with_requirements(LATEST, lines);
    let said = project.run("lock").exits(3).stderr;
    let edit = "overrides = [\"numpy==1.21.2\", \"tensorboard==2.11.0\", \"tensorflow-estimator==2.11.0\"]";
    assert!(said.contains(edit), "{said}");
    assert!(
        said.contains("2 | tensorboard") && !said.contains("--no-"),
        "{said}"
    );
    project.append(edit);
    project.run("lock").ok();
}

#[test]
#[ignore = "needs the package registries"]
fn a_misspelt_name_is_called_one() {
    let failed = with_requirements(CPU, "six\npandsa==2.2.3\n")
        .run("lock")
        .exits(3);
    let failed = failed
        .says("requirements.txt:2")
        .says("did you mean `pandas`?");
    assert!(!failed.stderr.contains("loosen"), "{}", failed.stderr);
}

#[test]
#[ignore = "needs the package registries"]
fn an_index_that_refuses_is_no_conflict() {
    for status in [401, 403] {
        let index = Server::start(move |_| reply(status, &[], ""));
        let project = Project::real(&format!(
            "{CPU}[pip]\nextra-index-urls = ['http://{}']\n",
            index.host
        ));
        project
            .run("lock")
            .exits(1)
            .says(&status.to_string())
            .says("credentials");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_day_gives_its_stack_and_packages_and_gives_way_to_a_pin() {
    let stack = "[stack]\ntensorflow = 'latest'\nas-of = '2022-12-01'\n";
    let project = with_requirements(stack, "flask\ntqdm==4.66.1\n");
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.11.0 3.10 gpu");
    assert_eq!(project.locked()["flask"], "2.2.2");
    assert_eq!(project.locked()["tqdm"], "4.66.1");
    project.replace("2022-12-01", "2023-12-01");
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.15.0 3.11 gpu");
    assert_eq!(project.locked()["flask"], "3.0.0");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_exclude_newer_bounds_the_release_and_not_the_cuda_that_it_needs() {
    for (release, day, stack) in [
        ("1.15", "2020-04-01", "1.15.2 3.7 gpu"),
        ("latest", "2022-03-01", "2.8.0 3.10 gpu"),
        ("latest", "2026-03-20", "2.21.0 3.13 gpu"),
    ] {
        let project = Project::real(&format!(
            "[stack]\ntensorflow = '{release}'\n[pip]\nexclude-newer = '{day}'\n"
        ));
        project.run("lock").ok();
        assert_eq!(project.locked_stack(), stack);
    }
}

#[test]
#[ignore = "needs the package registries"]
fn a_lock_is_stale_when_the_project_asks_for_another_python_and_only_then() {
    let project = Project::real(
        "[stack]\ntensorflow = '2.20'\ncuda = 'none'\n[pip]\nrequirements = ['pyproject.toml']\n",
    );
    let ask = |range: &str| {
        project.write(
            "pyproject.toml",
            format!("[project]\ndependencies = []\nrequires-python = '{range}'"),
        )
    };
    ask("<3.13");
    project.run("lock").ok();
    ask(">=3.10");
    project.run("lock --check").ok();
    ask("<3.12");
    project.run("lock --check").exits(1);
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.20.0 3.11 cpu");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_build_gets_its_tools_and_a_failed_one_shows_its_cause_and_its_log() {
    let project = Project::real(&format!("{CPU}[pip]\npackages = ['./lib']\n"));
    let script = "import setuptools, subprocess\nprint('noise\\n' * 200)\nsubprocess.check_call(['m4', '--version'])\nsetuptools.setup(name='lib', version='1')\n";
    project.write("lib/setup.py", script);
    let said = project
        .run("lock")
        .exits(1)
        .says("No such file or directory: 'm4'")
        .stderr;
    assert!(!said.contains("noise"), "{said}");
    let log = said
        .split("the whole log is in ")
        .nth(1)
        .unwrap()
        .lines()
        .next()
        .unwrap();
    assert!(std::fs::read_to_string(log).unwrap().contains("noise"));
    project.append("[build]\ntools = ['m4']\n");
    project.run("lock").ok();
    assert_eq!(project.locked()["lib"], "1");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn what_setuptools_would_fetch_is_locked_for_the_build() {
    let project = Project::real(&format!("{OLD}[pip]\npackages = ['./lib']\n"));
    let script = "import setuptools\nsetuptools.setup(name='lib', version='1', setup_requires=['pycodestyle'])\n";
    project.write("lib/setup.py", script);
    project.run("lock").ok();
    assert!(project.read("spec.lock").contains("name = \"pycodestyle\""));
    assert!(!project.locked().contains_key("pycodestyle"));
}

#[test]
#[ignore = "needs the package registries"]
fn slow_a_loose_pin_is_not_met_by_an_ancient_version() {
    let project = with_requirements("[stack]\ntensorflow = 'latest'\n", "torch>=1.7");
    project.run("lock").ok();
    assert!(
        project.locked()["torch"].starts_with("2."),
        "{:?}",
        project.locked()
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn the_pin_of_a_project_by_path_guides_the_search() {
    let project = Project::real(&format!("{LATEST}[pip]\npackages = ['./lib']\n"));
    let script = "import setuptools\nsetuptools.setup(name='lib', version='1', install_requires=['tensorflow==2.15.0'])\n";
    project.write("lib/setup.py", script);
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.15.0 3.11 cpu");
}
