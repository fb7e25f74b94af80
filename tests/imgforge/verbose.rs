//! `--verbose` shows each request, subprocess and cache decision, and no secret.

use crate::support::memory_registry::{LOGIN, MemoryRegistry, PASSWORD, TOKEN, UPLOAD_QUERY};
use crate::support::reports::{CPU_STAGE, cpu_log};
use crate::support::{Outcome, made_up, sha256};

#[track_caller]
fn assert_shows_each_request(outcome: &Outcome, server: &MemoryRegistry) {
    let log = server.log();
    assert!(!log.is_empty());
    for request in log {
        let path = request.url.split('?').next().unwrap();
        let url = format!("{}{path}", server.host);
        let is_its_line = |line: &str| line.contains(&request.method) && line.contains(&url);
        assert!(
            outcome.stderr.lines().any(is_its_line),
            "no {} {url} in\n{}",
            request.method,
            outcome.stderr
        );
    }
}

#[track_caller]
fn assert_hides(outcome: &Outcome, secrets: &[&str]) {
    for secret in secrets {
        assert!(
            !outcome.stderr.contains(secret),
            "`{secret}` in\n{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_push_shows_its_requests_without_password_token_or_query() {
    let project = made_up::project(Vec::new());
    let registry = MemoryRegistry::start();
    // A layer of this size is streamed, and a small one is not.
    project.write("app/large", crate::support::noise(1, 100_000).repeat(20));
    registry.demand_a_token(&[r#"Bearer realm="REALM",service="test""#]);
    registry.log_in(&project);
    let push = format!("build --verbose --json --push -t {}/a:1", registry.host);
    let pushed = project.run(&push).ok();
    assert_eq!(pushed.json()["pushed"], true);
    assert_shows_each_request(&pushed, &registry);
    assert_hides(
        &pushed,
        &[PASSWORD, LOGIN, TOKEN, UPLOAD_QUERY, "digest=", "scope="],
    );
}

#[test]
fn a_download_shows_its_request_without_password_or_query() {
    let project = made_up::project(Vec::new());
    let server = MemoryRegistry::start();
    let url = server
        .hold(b"data")
        .replace("://", &format!("://me:{PASSWORD}@"));
    let hash = sha256("data");
    project.append(&format!(
        "[[files]]\nurl = '{url}?signature=of-a-bucket'\nsha256 = '{hash}'\ndest = '/data'\n"
    ));
    let built = project.run("build --verbose").ok();
    assert_shows_each_request(&built, &server);
    assert_hides(&built, &[PASSWORD, LOGIN, "of-a-bucket"]);
}

#[test]
fn a_build_shows_its_misses_and_the_next_its_hits() {
    let project = made_up::project(Vec::new());
    let first = project.run("build --verbose").ok();
    assert!(first.stderr.contains("cache miss"), "{}", first.stderr);
    let second = project.run("--verbose build").ok();
    assert!(second.stderr.contains("cache hit"), "{}", second.stderr);
    assert_hides(&project.run("build").ok(), &["cache hit", "cache miss"]);
}

#[test]
fn a_subprocess_is_shown() {
    let project = made_up::project(Vec::new());
    project.replace("[smoke]\n", "[smoke]\napp = false\n");
    let registry = MemoryRegistry::start();
    let staged = project
        .run(&format!("build --stage --json -t {}/a:1", registry.host))
        .ok();
    project.write("pod.log", cpu_log(&staged.digest(), &CPU_STAGE));
    let smoke = format!("smoke {} --on kubernetes --verbose", staged.text("ref"));
    let said = project.run_with_fake_kubectl(&smoke).ok().stderr;
    let is_its_line = |line: &str| line.contains("run ") && line.contains("kubectl");
    assert!(said.lines().any(is_its_line), "{said}");
}

#[test]
fn it_has_no_short_form() {
    made_up::project(Vec::new()).run("build -v").exits(2);
}
