//! Locks what people really have, as pip would have: old packages, sdists and extra indexes.

use crate::support::Project;
use crate::support::made_up::{publish, wheel};
use crate::support::own_index::{release, requiring};
use crate::support::services::{Server, reply};

/// `stack` has lines for `[stack]`.
fn with_packages(stack: &str, packages: &[&str]) -> Project {
    Project::real(&format!(
        "[stack]\n{stack}\n[pip]\npackages = {packages:?}\n"
    ))
}

fn as_of(tensorflow: &str, day: &str, packages: &[&str]) -> Project {
    let stack = format!("tensorflow = '{tensorflow}'\nas-of = '{day}'\ncuda = 'none'");
    with_packages(&stack, packages)
}

/// Serves the folder `extra/index` as PyTorch's index would: with no dates, and with 403 for what
/// it lacks. Gives the line that names it.
fn extra_index(project: &Project, wheels: &[(&str, &str, &str)]) -> String {
    let index = Project::new("");
    for (name, version, needs) in wheels {
        publish(&index, wheel(name, version, needs, &[]));
    }
    let root = project.path("extra");
    std::fs::rename(index.path("index"), &root).unwrap();
    let server = Server::start(move |request| {
        let mut path = root.join(request.url.trim_start_matches('/').replace("%2B", "+"));
        if path.is_dir() {
            path.push("index.html");
        }
        match std::fs::read(path) {
            Ok(bytes) => reply(200, &[("Content-Type", "text/html")], bytes),
            Err(_) => reply(403, &[], ""),
        }
    });
    format!("--extra-index-url http://{}\n", server.host)
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_dependency_with_only_an_sdist_is_no_reason_to_go_years_back() {
    let project = as_of("2.4.1", "2021-02-23", &["jupyterlab"]);
    project.run("lock").ok();
    let locked = project.locked();
    assert!(locked["jupyterlab"].starts_with("3.0."), "{locked:?}");
    assert!(locked["nbconvert"].starts_with("6.0."), "{locked:?}");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_dependency_whose_only_wheel_is_for_python_2_is_no_reason_to_go_back() {
    let project = as_of("2.1", "2020-04-19", &["wandb"]);
    project.run("lock").ok();
    assert_eq!(project.locked()["wandb"], "0.8.32");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn metadata_that_today_s_tools_refuse_is_read_as_pip_read_it_then() {
    let project = as_of("2.4.2", "2021-12-14", &["gym"]);
    project.run("lock").ok();
    assert_eq!(project.locked()["gym"], "0.21.0");
    assert!(project.locked().contains_key("cloudpickle"));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn with_no_date_an_old_sdist_gets_the_tools_of_its_own_day() {
    let stack = "tensorflow = '2.13'\npython = '3.8'\ncuda = 'none'";
    let project = with_packages(stack, &["gym==0.21.0"]);
    project.run("lock").ok();
    assert_eq!(project.locked()["gym"], "0.21.0");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_new_stack_gets_new_build_tools() {
    let project = as_of("1.11", "2018-10-31", &[]);
    project.run("lock").ok();
    project.replace("'1.11'\nas-of = '2018-10-31'", "'2.15'");
    project.run("lock").ok();
    assert_eq!(project.locked_stack(), "2.15.1 3.11 cpu");
}

#[test]
#[ignore = "needs the package registries"]
fn any_index_of_a_requirements_file_may_have_a_package_or_answer_403() {
    let project = requiring("requirements.txt", "");
    let needs = "Requires-Dist: certifi\nRequires-Dist: inner\nRequires-Dist: public\n";
    let wheels = [
        ("torch", "2.0+cpu", needs),
        ("certifi", "2022.1", ""),
        ("inner", "1", ""),
    ];
    let line = extra_index(&project, &wheels);
    release(&project, "certifi", "2025.1");
    release(&project, "public", "1");
    for pin in ["certifi==2025.1", ""] {
        project.write("requirements.txt", format!("{line}torch==2.0+cpu\n{pin}"));
        project.run("lock --update").ok();
        let locked =
            ["torch", "certifi", "inner", "public"].map(|name| project.locked()[name].clone());
        assert_eq!(locked, ["2.0+cpu", "2025.1", "1", "1"]);
    }
}

#[test]
#[ignore = "needs the package registries"]
fn the_main_index_may_be_the_one_that_answers_403() {
    let project = requiring("requirements.txt", "");
    let main = extra_index(&project, &[("torch", "2.0+cpu", "Requires-Dist: public\n")]);
    release(&project, "public", "1");
    project.replace("index-url", "# index-url");
    let public = Server::folder(project.path("index"), None).host;
    let main = main.replace("--extra-", "--");
    project.write(
        "requirements.txt",
        format!("{main}--extra-index-url http://{public}\ntorch"),
    );
    project.run("lock").ok();
    assert_eq!(project.locked()["public"], "1");
}

#[test]
#[ignore = "needs the package registries"]
fn a_403_for_a_login_lets_no_public_package_stand_in() {
    let project = requiring("requirements.txt", "");
    let line = extra_index(&project, &[("other", "1", "")]).replace("//", "//me:expired@");
    release(&project, "private", "9");
    project.write("requirements.txt", line + "private");
    project.run("lock").exits(1).says("403");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn an_extra_index_without_dates_locks_under_as_of_and_an_update_names_the_date() {
    let project = as_of("2.15", "2024-01-15", &[]);
    project.append("requirements = ['requirements.txt']\n");
    let line = extra_index(
        &project,
        &[("imgforge-private", "1", ""), ("idna", "3.10+ours", "")],
    );
    project.write("requirements.txt", line + "imgforge-private");
    project.run("lock").ok();
    assert_eq!(project.locked()["imgforge-private"], "1");
    assert_eq!(project.locked()["idna"], "3.6");
    project
        .run("lock --update urllib3")
        .ok()
        .says("held back urllib3 at 2.1.0")
        .says("as-of is 2024-01-15");
}

#[test]
#[ignore = "needs the package registries"]
fn conda_s_name_for_pip_s_graphviz_is_understood() {
    let export = "dependencies:\n- ca-certificates=2022\n- pip:\n  - python-graphviz==0.20.1\n";
    for (file, text) in [
        ("packages.txt", "python-graphviz=0.20.1=pypi_0\n"),
        ("environment.yml", export),
    ] {
        let project = requiring(file, text);
        release(&project, "graphviz", "0.20.1");
        release(&project, "graphviz", "0.21");
        project.run("lock").ok();
        assert_eq!(project.locked()["graphviz"], "0.20.1");
    }
}

#[test]
#[ignore = "needs the package registries"]
fn a_build_of_torch_for_another_cuda_is_explained() {
    let project = with_packages("tensorflow = '2.20.0'", &[]);
    project.append("requirements = ['requirements.txt']\n");
    project.write("requirements.txt", "torch==2.11.0+cu128\n");
    project
        .run("lock")
        .exits(3)
        .says("torch: the index's build is for CUDA 13")
        .says("/whl/cu128");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_on_python_2_loose_packages_lock_and_a_new_op_resolves_none_again() {
    let stack = "tensorflow = '1.12'\npython = '2.7'\ncuda = 'none'";
    let project = with_packages(stack, &["scipy", "matplotlib", "pillow", "tqdm"]);
    project
        .run("lock --verbose")
        .ok()
        .says("resolve Python packages");
    project.write("op.cc", "");
    project.append("[[ops]]\nname = 'op'\nsources = ['op.cc']\n");
    let again = project.run("lock --verbose").ok().says("wrote spec.lock");
    assert!(!again.stderr.contains("resolve Python packages"));
}
