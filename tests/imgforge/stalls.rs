//! A server that goes silent is named and asked again, and one that is only slow is left to finish.

use std::time::Duration;

use crate::support::memory_registry::{Conduct, MemoryRegistry};
use crate::support::services::{Request, reply};
use crate::support::{Outcome, Project, made_up, noise, sha256};

const WARNING: &str = "nothing has moved";
/// In seconds.
const NETWORK_TIMEOUT: u64 = 3;
/// A program that has not ended by then is taken to hang.
const PATIENCE: Duration = Duration::from_secs(60);

fn run(project: &Project, line: &str) -> Outcome {
    let mut command = project.command(line);
    command.env("IMGFORGE_NETWORK_TIMEOUT", NETWORK_TIMEOUT.to_string());
    Outcome::within(PATIENCE, &mut command)
}

fn reads_a_manifest(request: &Request) -> bool {
    request.method == "GET" && request.url.contains("/manifests/")
}

fn reads_a_blob(request: &Request) -> bool {
    request.method == "GET" && request.url.contains("/blobs/")
}

fn uploads_a_blob(request: &Request) -> bool {
    request.method == "PUT" && request.url.contains("/blobs/")
}

fn uploads_a_large_blob(request: &Request) -> bool {
    uploads_a_blob(request) && request.headers["content-length"].parse::<u64>().unwrap() > 1_000_000
}

/// A registry with a made-up image, and a machine that has never seen it.
struct Pull {
    registry: MemoryRegistry,
    machine: Project,
    digest: String,
    /// A command that reads the image's manifest, its config and a layer.
    line: String,
}

impl Pull {
    fn new() -> Self {
        let registry = MemoryRegistry::start();
        let tag = format!("{}/a:1", registry.host);
        let push = format!("build --push --json -t {tag}");
        Self {
            digest: made_up::project(Vec::new()).run(&push).ok().digest(),
            machine: Project::new(""),
            line: format!("sbom {tag}"),
            registry,
        }
    }

    fn run(&self) -> Outcome {
        run(&self.machine, &self.line)
    }
}

#[test]
fn an_answer_that_never_comes_is_asked_for_again() {
    let pull = Pull::new();
    pull.registry.once(Conduct::Swallow, reads_a_manifest);
    pull.run().ok().says(WARNING);
}

#[test]
fn a_server_that_limits_the_rate_is_waited_for_beyond_the_usual_tries() {
    let pull = Pull::new();
    let mut refusals = std::iter::repeat_n(reply(429, &[("Retry-After", "1")], ""), 6);
    pull.registry
        .follow(move |_| refusals.next().map_or(Conduct::Serve, Conduct::Reply));
    pull.run().ok().says("limits the rate of requests");
}

#[test]
fn a_download_that_must_wait_too_long_names_the_way_to_a_mirror() {
    let registry = MemoryRegistry::start();
    let refusal = reply(429, &[("Retry-After", "3600")], "");
    registry.always(Conduct::Reply(refusal), |_| true);
    let wheel = made_up::wheel("w", "1", "", &[]);
    let project = made_up::project_on_index(wheel, &registry.host, None);
    run(&project, "build")
        .exits(1)
        .says("IMGFORGE_DEBIAN_MIRROR");
}

#[test]
fn a_manifest_that_stalls_is_asked_for_again() {
    let pull = Pull::new();
    pull.registry.once(Conduct::StallInBody, reads_a_manifest);
    pull.run().ok().says(WARNING);
}

#[test]
fn a_layer_that_stalls_is_asked_for_again() {
    let pull = Pull::new();
    // The first blob is the config.
    let mut blobs = 0;
    pull.registry.follow(move |request| {
        blobs += usize::from(reads_a_blob(request));
        match reads_a_blob(request) && blobs == 2 {
            true => Conduct::StallInBody,
            false => Conduct::Serve,
        }
    });
    pull.run().ok().says(WARNING);
}

#[test]
fn a_registry_that_never_answers_is_given_up() {
    let pull = Pull::new();
    pull.registry.always(Conduct::Swallow, reads_a_manifest);
    let mut command = pull.machine.command(&pull.line);
    command.env("IMGFORGE_NETWORK_TIMEOUT", "1");
    Outcome::within(PATIENCE, &mut command)
        .exits(1)
        .says(WARNING);
    assert!(pull.registry.count(reads_a_manifest) > 1);
}

#[test]
fn by_default_silence_is_named_within_half_a_minute() {
    let pull = Pull::new();
    pull.registry.always(Conduct::Swallow, reads_a_manifest);
    let mut command = pull.machine.command(&pull.line);
    command.env_remove("IMGFORGE_NETWORK_TIMEOUT");
    Outcome::until(Duration::from_secs(30), &mut command, |said| {
        said.contains(WARNING)
    })
    .says(WARNING);
    assert_eq!(pull.registry.count(reads_a_manifest), 1);
}

#[test]
fn a_manifest_that_is_garbled_once_is_asked_for_again() {
    let pull = Pull::new();
    pull.registry.once(Conduct::Garble, reads_a_manifest);
    let smoke = format!("smoke {}/a:1 --level none --json", pull.registry.host);
    assert_eq!(pull.machine.run(&smoke).ok().digest(), pull.digest);
}

#[test]
fn a_manifest_that_is_always_garbled_is_refused() {
    let pull = Pull::new();
    pull.registry.always(Conduct::Garble, reads_a_manifest);
    let smoke = format!("smoke {}/a:1 --level none --json", pull.registry.host);
    pull.machine.run(&smoke).exits(1);
    assert!(pull.registry.count(reads_a_manifest) > 1);
}

fn project_that_downloads_from(server: &MemoryRegistry) -> Project {
    let project = made_up::project(Vec::new());
    let bytes = noise(1, 10_000);
    let url = server.hold(&bytes);
    let hash = sha256(&bytes);
    project.append(&format!(
        "[[files]]\nurl = '{url}'\nsha256 = '{hash}'\ndest = '/data'\n"
    ));
    project
}

#[test]
fn a_download_that_stalls_is_asked_for_again() {
    let server = MemoryRegistry::start();
    server.once(Conduct::StallInBody, reads_a_blob);
    run(&project_that_downloads_from(&server), "build")
        .ok()
        .says(WARNING);
}

#[test]
fn a_download_that_keeps_moving_may_take_longer_than_the_timeout() {
    let server = MemoryRegistry::start();
    let pause = Duration::from_secs(NETWORK_TIMEOUT) / 6;
    server.always(Conduct::Trickle(pause), reads_a_blob);
    run(&project_that_downloads_from(&server), "build").ok();
    assert_eq!(server.count(reads_a_blob), 1);
}

/// Pushes an image that has one layer of this size, which no compression shrinks.
fn push(registry: &MemoryRegistry, megabytes: usize) -> Outcome {
    let project = made_up::project(Vec::new());
    project.write("large", noise(1, 100_000).repeat(10 * megabytes));
    project.append("[[files]]\nsource = 'large'\ndest = '/large'\n");
    project.run("build").ok();
    run(&project, &format!("build --push -t {}/a:1", registry.host))
}

#[test]
fn a_small_upload_that_gets_no_answer_is_sent_again() {
    let registry = MemoryRegistry::start();
    registry.once(Conduct::Swallow, uploads_a_blob);
    push(&registry, 0).ok().says(WARNING);
    assert_eq!(registry.tags("a"), ["1"]);
}

#[test]
fn a_large_upload_that_gets_no_answer_is_sent_again() {
    let registry = MemoryRegistry::start();
    registry.once(Conduct::Swallow, uploads_a_large_blob);
    push(&registry, 2).ok().says(WARNING);
    assert_eq!(registry.tags("a"), ["1"]);
}

#[test]
fn an_upload_that_stalls_midway_is_sent_again() {
    let registry = MemoryRegistry::start();
    registry.once(Conduct::Ignore, uploads_a_large_blob);
    // More than the kernel's buffers hold.
    push(&registry, 30).ok().says(WARNING);
    assert_eq!(registry.tags("a"), ["1"]);
}

#[test]
fn a_registry_gets_time_to_finish_a_large_blob() {
    let registry = MemoryRegistry::start();
    // For 60 MB it has six seconds more than the timeout.
    let finishing = Duration::from_secs(NETWORK_TIMEOUT + 2);
    registry.always(Conduct::Delay(finishing), uploads_a_large_blob);
    push(&registry, 60).ok();
    assert_eq!(registry.count(uploads_a_large_blob), 1);
}
