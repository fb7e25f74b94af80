//! Whole messages, with the exit code and both streams, so that someone reads each change to one.
//! `INSTA_UPDATE=always cargo test` writes the snapshots again.

use insta_cmd::assert_cmd_snapshot;

use crate::support::{Project, made_up};

fn snapshot(name: &str, project: &Project, line: &str) {
    let mut settings = insta::Settings::clone_current();
    settings.set_omit_expression(true);
    settings.add_filter(r"\[ *\d+\.\ds\]", "[TIME]");
    settings.add_filter(r"(?m)^.*still at work.*\n", "");
    settings.add_filter("sha256:[0-9a-f]{64}", "sha256:DIGEST");
    settings.add_filter(r"\d+(\.\d+)? kB", "N kB");
    // The command's own variables hold temporary paths, which would go into the snapshot.
    let mut command = std::process::Command::new("sh");
    let script = format!("IMGFORGE_CACHE_DIR=../cache IMGFORGE_DRIVER_DIR=none imgforge {line}");
    let program = std::path::Path::new(crate::support::PROGRAM);
    project.write("../bin/.keep", "");
    std::os::unix::fs::symlink(program, project.path("../bin/imgforge")).ok();
    command.args(["-c", &format!("PATH=../bin:$PATH {script}")]);
    settings.bind(|| assert_cmd_snapshot!(name, command.current_dir(project.path(""))));
}

#[test]
fn solve_explains_a_stack() {
    snapshot(
        "solve",
        &Project::new("[stack]\ntensorflow = '2.10'\n"),
        "solve",
    );
}

#[test]
fn the_table_s_refusals() {
    for (name, lines) in [
        ("wrong_cuda", "tensorflow = '2.10'\ncuda = '12.3'"),
        ("wrong_python", "tensorflow = '2.4'\npython = '3.12'"),
        (
            "card_without_code",
            "tensorflow = '2.20'\n[target]\ngpus = ['K80']",
        ),
        (
            "broken_rule",
            "tensorflow = '2.14'\n[pip]\npackages = ['numpy>=2']",
        ),
        (
            "old_cudnn_pin",
            "tensorflow = '2.18'\n[pip]\npackages = ['nvidia-cudnn-cu12==9.1.0.70']",
        ),
    ] {
        snapshot(name, &Project::new(&format!("[stack]\n{lines}\n")), "solve");
    }
}

#[test]
fn faults_in_a_spec() {
    for (name, text) in [
        (
            "misspelt_key",
            "[stack]\ntensorflow = '2.20'\npyhton = '3.11'\n",
        ),
        ("no_tensorflow", "[stack]\npython = '3.11'\n"),
        (
            "bad_pin",
            "[stack]\ntensorflow = '2.20'\n[pip]\npackages = ['pandas=2']\n",
        ),
        (
            "bad_url",
            "[stack]\ntensorflow = '2.20'\n[pip]\nindex-url = 'example.com'\n",
        ),
    ] {
        snapshot(name, &Project::new(text), "solve");
    }
}

#[test]
fn faults_in_a_file_of_requirements() {
    for (name, text) in [
        ("unknown_option", "--frobnicate\n"),
        (
            "unset_variable",
            "-i https://${IMGFORGE_UNSET}@example.com\n",
        ),
        ("missing_path", "pandas\nmine @ file:///home/me/mine\n"),
        ("missing_include", "-r base.txt\n"),
    ] {
        let project = Project::new(
            "[stack]\ntensorflow = '2.20'\n[pip]\nrequirements = ['requirements.txt']\n",
        );
        project.write("requirements.txt", text);
        snapshot(name, &project, "solve");
    }
}

#[test]
fn init_accounts_for_an_old_freeze() {
    let project = Project::new("");
    std::fs::remove_file(project.path("spec.toml")).unwrap();
    project.write(
        "requirements.txt",
        "tensorflow-gpu==1.15.0\nsklearn\npywin32==227\nopencv-python\n",
    );
    project.write(
        "train.py",
        "import tensorflow as tf, yaml, mystery\ntf.contrib.slim\n",
    );
    snapshot("init", &project, "init && cat spec.toml");
}

#[test]
fn doctor_explains_a_log() {
    let project = Project::new("");
    project.write("job.log", "ModuleNotFoundError: No module named 'cv2'\n");
    snapshot("doctor", &project, "doctor job.log");
}

#[test]
fn a_build_s_log_has_a_line_for_each_stage() {
    let project = made_up::project(Vec::new());
    snapshot("build", &project, "build -o oci:out");
    project.replace("[pip]", "[pip]\npackages = ['pandas']");
    snapshot("stale_lock", &project, "build --locked");
}
