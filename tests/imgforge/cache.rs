//! What the cache drops by itself.

use std::process::{Command, Stdio};
use std::time::Duration;

use crate::support::made_up::{project, wheel};
use crate::support::memory_registry::{Conduct, MemoryRegistry};
use crate::support::{Outcome, PROGRAM, Project, noise};

fn bytes(project: &Project) -> u64 {
    project.run("cache info --json").ok().json()["bytes"]
        .as_u64()
        .unwrap()
}

/// Builds an app of 3 MB that differs for each seed.
fn build(project: &Project, seed: u64, limit: &str) -> Outcome {
    project.write("app/data", noise(seed, 3_000_000));
    Outcome::of(
        project
            .command("build --json")
            .env("IMGFORGE_CACHE_SIZE", limit),
    )
}

#[test]
fn past_its_limit_the_cache_drops_what_was_used_least_lately_and_never_what_is_in_use() {
    let project = project(Vec::new());
    for seed in [1, 2, 1, 3] {
        build(&project, seed, "8MB").ok();
    }
    assert!((6_000_000..8_000_000).contains(&bytes(&project)));
    assert!(build(&project, 1, "8MB").ok().made().is_empty());
    assert_eq!(build(&project, 2, "1kB").ok().made(), ["app"]);
    assert!(build(&project, 2, "1kB").ok().made().is_empty());

    project.run("cache prune --max-size 1MB").ok();
    assert!(bytes(&project) < 1_000_000);
    build(&project, 2, "30")
        .exits(2)
        .says("IMGFORGE_CACHE_SIZE is `30`");
}

#[test]
fn it_keeps_to_its_limit_beside_a_build_that_still_runs_and_spares_that_build_s_layers() {
    let (project, registry) = (project(Vec::new()), MemoryRegistry::start());
    registry.always(Conduct::Swallow, |request| request.method == "PUT");
    project.write("app/data", noise(1, 3_000_000));
    let mut push = project.command(&format!("build --push -t {}/a:1", registry.host));
    let mut pushing = push.stderr(Stdio::null()).spawn().unwrap();
    while registry.count(|request| request.method == "PUT") == 0 {
        assert!(pushing.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    for seed in 2..7 {
        build(&project, seed, "8MB").ok();
    }
    let held = bytes(&project);
    let again = build(&project, 1, "8MB");
    pushing.kill().unwrap();
    pushing.wait().unwrap();
    assert!(held < 8_000_000, "{held}");
    assert!(again.ok().made().is_empty());
}

#[test]
fn its_order_of_use_survives_a_restore_that_gives_files_new_times() {
    let project = project(Vec::new());
    for seed in [1, 2, 3, 2, 1] {
        build(&project, seed, "1GB").ok();
    }
    let restore = "tar -C ../cache -cf saved.tar v1/blobs v1/records v1/uses; rm -rf ../cache/v1
        tar -C ../cache --touch -xf saved.tar";
    project.shell(restore).ok();
    build(&project, 4, "11MB").ok();
    for (seed, is_kept) in [(1, true), (2, true), (3, false)] {
        let made = build(&project, seed, "1GB").ok().made();
        assert_eq!(made.is_empty(), is_kept, "{seed}");
    }
}

#[test]
#[ignore = "needs user namespaces, to mount a small disk"]
fn it_gives_way_before_its_disk_is_full() {
    let project = project(Vec::new());
    let script =
        "mkdir small; mount -t tmpfs -o size=30m none small; export IMGFORGE_CACHE_DIR=small
        for turn in $(seq 20); do head -c 3000000 /dev/urandom >app/data; $0 build; done";
    let mut command = Command::new("unshare");
    command.args(["-rm", "sh", "-ec", script, PROGRAM]);
    Outcome::of(command.current_dir(project.path("")))
        .ok()
        .says("the disk is nearly full");
}

#[test]
fn a_large_wheel_goes_once_it_is_a_layer_and_stays_if_it_is_needed_again() {
    let project = project(vec![wheel(
        "large",
        "1",
        "",
        &[("large/a.stored", &vec![0; 16_000_000])],
    )]);
    let build = |flags: &str| {
        let mut command = project.command(&format!("build --json {flags}"));
        Outcome::of(command.env_remove("IMGFORGE_KEEP_DOWNLOADS")).ok()
    };
    project.run("build").ok();
    build("--offline");
    assert!(project.wheel("large").exists());

    build("");
    assert!(!project.wheel("large").exists());
    std::fs::rename(project.path("packages"), project.path("away")).unwrap();
    project
        .shell("mkdir packages; cp away/python* away/tensorflow* packages")
        .ok();
    project.write("app/main.py", "changed");
    assert_eq!(build("--locked --offline").made(), ["app"]);

    project.shell("cp away/* packages").ok();
    project.replace("[stack]", "[image]\ncompression = 'zstd'\n[stack]");
    build("");
    assert!(project.wheel("large").exists());
}
