//! A `[[run]]` step gives all that it changed, or fails.

use crate::support::made_up::{self, tar};
use crate::support::remade::{on_debian, unique_comment};
use crate::support::{Project, fixture, sha256};

fn add_step(project: &Project, command: &str) {
    let comment = unique_comment();
    project.append(&format!("[[run]]\ncommand = '{command} {comment}'\n"));
}

/// The error repeats the step's command, which therefore must not hold the word.
fn assert_fails_for_want_of_find(project: &Project) {
    let failed = project.run("build -o oci:out").exits(1);
    let word = regex::Regex::new(r"\bfind\b").unwrap();
    assert!(word.is_match(&failed.stderr), "{}", failed.stderr);
    assert!(!project.path("out/index.json").exists());
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_step_on_a_base_without_find_fails() {
    let whiteout = tar(&[("usr/bin/.wh.find", b"")]);
    let project = on_debian(made_up::project(Vec::new()), vec![whiteout]);
    add_step(&project, "echo made >/made");
    assert_fails_for_want_of_find(&project);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_step_that_removes_find_fails() {
    let project = on_debian(made_up::project(Vec::new()), Vec::new());
    add_step(&project, "echo made >/made; rm /usr/bin/fin?");
    assert_fails_for_want_of_find(&project);
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn a_step_that_becomes_another_user_is_sent_to_an_engine() {
    let project = on_debian(made_up::project(Vec::new()), Vec::new());
    add_step(
        &project,
        "useradd -m -u 1500 app; su app -c \"touch ~/own\"",
    );
    project
        .run("build --runtime sandbox")
        .exits(1)
        .says("add --runtime docker");
    project.run("build --runtime docker -o oci:out").ok();
    assert_eq!(project.files("out")["home/app/own"].1, 1500);
}

fn assert_32_bit_calls_work_in(runtime: &str) {
    let project = on_debian(made_up::project(Vec::new()), Vec::new());
    let source = fixture("calls32.c");
    let compile = format!(
        "cc -static -nostdlib -no-pie -fno-stack-protector -o calls32 '{}'",
        source.display()
    );
    project.shell(&compile).ok();
    project.append("[[files]]\nsource = 'calls32'\ndest = '/calls32'\n");
    add_step(
        &project,
        "printf 123456 >/file; /calls32; stat -c %u /file >/owner",
    );
    project
        .run(&format!("build --runtime {runtime} -o oci:out"))
        .ok();
    let files = project.files("out");
    assert_eq!(files["file"].2, sha256("123"), "ftruncate has not run");
    assert_eq!(files["owner"].2, sha256("7\n"), "chown32 has not run");
}

#[test]
#[ignore = "needs the package registries, the sandbox, and a kernel with 32-bit system calls"]
fn the_sandbox_tells_32_bit_calls_from_64_bit_ones() {
    assert_32_bit_calls_work_in("sandbox");
}

#[test]
#[ignore = "needs the package registries, Docker, and a kernel with 32-bit system calls"]
fn the_engine_tells_32_bit_calls_from_64_bit_ones() {
    assert_32_bit_calls_work_in("docker");
}
