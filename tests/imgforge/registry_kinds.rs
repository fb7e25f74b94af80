//! The ways of particular registries, played by one in memory.

use serde_json::json;

use crate::support::Outcome;
use crate::support::made_up::project;
use crate::support::memory_registry::{Conduct, MemoryRegistry};
use crate::support::services::reply;

#[test]
fn as_on_ecr_the_tags_come_in_pages_that_only_a_link_leads_to() {
    let (mut project, registry) = (project(Vec::new()), MemoryRegistry::start());
    let repository = format!("{}/a", registry.host);
    project
        .run(&format!("build --push --tag {repository}:old"))
        .ok();
    registry.follow(|request| {
        let page = |tag: &str| json!({ "tags": [tag] }).to_string();
        let link = [(
            "Link",
            "</v2/a/tags/list?last=x%2Fy%3D&n=1000>; rel=\"next\"",
        )];
        match request.url.strip_prefix("/v2/a/tags/list?") {
            None => Conduct::Serve,
            Some("last=x%2Fy%3D&n=1000") => Conduct::Reply(reply(200, &[], page("old"))),
            Some(query) if query.contains("last=") => Conduct::Reply(reply(405, &[], "")),
            Some(_) => Conduct::Reply(reply(200, &link, page("gone"))),
        }
    });
    project.cache.set_file_name("empty");
    let built = project
        .run(&format!(
            "build --json --push --cache-from {repository} --tag {repository}:new"
        ))
        .ok();
    assert!(
        !built.made().contains(&"python".to_owned()),
        "{}",
        built.stderr
    );
    assert_eq!(
        registry.count(|request| request.url.contains("tags/list")),
        2
    );
}

#[test]
fn as_on_harbor_a_policy_against_pulls_does_not_stop_a_push() {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    registry.always(Conduct::Reply(reply(412, &[], "")), |request| {
        request.method != "PUT" && request.url.contains("/manifests/sha256:")
    });
    let digest = project
        .run(&format!("build --json --push --tag {}/a:1", registry.host))
        .ok()
        .digest();
    assert_eq!(registry.tags("a"), ["1"]);
    project
        .run(&format!("smoke {}/a@{digest}", registry.host))
        .exits(1)
        .says("a policy of the project");
}

#[test]
fn as_on_quay_a_staged_image_gets_a_tag_that_keeps_it() {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    let stage = format!("build --json --stage --tag {}/a:1", registry.host);
    project.run(&stage).ok();
    assert!(registry.tags("a").is_empty());

    let challenge = format!("Bearer realm=\"http://{}/v2/auth\"", registry.host);
    registry.follow(move |request| {
        if request.url.starts_with("/v2/auth") {
            Conduct::Reply(reply(200, &[], r#"{"token": "t"}"#))
        } else if request.headers.contains_key("authorization") {
            Conduct::Serve
        } else {
            Conduct::Reply(reply(401, &[("WWW-Authenticate", &challenge)], ""))
        }
    });
    let digest = project.run(&stage).ok().digest();
    assert_eq!(registry.tags("a"), [format!("staged-{}", &digest[7..19])]);
}

/// Pushes to a registry that takes the image, and answers so for any other manifest.
fn push_with_evidence_answered(status: u16) -> (Outcome, Vec<String>) {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    let digest = project.run("build --json").ok().digest();
    registry.always(Conduct::Reply(reply(status, &[], "")), move |request| {
        let is_by_digest = request.method == "PUT" && request.url.contains("/manifests/sha256:");
        is_by_digest && !request.url.ends_with(&digest)
    });
    let pushed = project.run(&format!("build --push --tag {}/a:1", registry.host));
    (pushed, registry.tags("a"))
}

#[test]
fn a_registry_that_takes_only_images_gets_the_image() {
    let (pushed, tags) = push_with_evidence_answered(400);
    pushed.ok().says("without its SBOM");
    assert_eq!(tags, ["1"]);
}

#[test]
fn no_tag_moves_when_the_evidence_is_lost_to_an_outage() {
    let (pushed, tags) = push_with_evidence_answered(502);
    pushed.exits(1).says("no tag has moved");
    assert!(tags.is_empty());
}

#[test]
fn a_repository_that_must_be_made_first_is_named() {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    registry.always(Conduct::Reply(reply(404, &[], "")), |request| {
        request.method == "POST"
    });
    project
        .run(&format!("build --push --tag {}/a:1", registry.host))
        .exits(1)
        .says("create the repository");
}

#[test]
fn podman_s_login_is_found_in_the_home_folder() {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    registry.demand_a_token(&["Bearer realm=\"REALM\""]);
    let push = || {
        let mut command = project.command(&format!("build --push --tag {}/a:1", registry.host));
        command.env("XDG_CONFIG_HOME", project.path("config"));
        Outcome::of(command.env("XDG_RUNTIME_DIR", project.path("run")))
    };
    push().exits(1);
    registry.log_in(&project);
    project
        .shell("mkdir -p config/containers; mv docker/config.json config/containers/auth.json")
        .ok();
    push().ok();
}
