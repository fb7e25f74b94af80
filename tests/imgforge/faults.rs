//! Kills, a full disk, a damaged cache and neighbours. After each, the next build gives the right
//! digest.

use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::running::with_default_signals;
use crate::support::{OLD, Outcome, PROGRAM, Project, SMALL, made_up, noise};

/// Writing the image out reads every blob.
const BUILD: &str = "build --json -o oci-archive:out.tar";

fn project() -> (Project, String) {
    let wheels = (0..4).map(|seed| {
        made_up::wheel(
            &format!("w{seed}"),
            "1",
            "",
            &[(&format!("w{seed}.py"), &noise(seed, 300_000))],
        )
    });
    let project = made_up::project(wheels.collect());
    let digest = project.run(BUILD).ok().digest();
    (project, digest)
}

fn files(folder: PathBuf) -> Vec<PathBuf> {
    walkdir::WalkDir::new(folder)
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
        .map(|it| it.path().to_owned())
        .collect()
}

fn start(project: &Project, line: &str) -> std::process::Child {
    with_default_signals(&mut project.command(line))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

#[test]
fn a_build_that_is_killed_at_any_moment_spoils_nothing() {
    let (project, digest) = project();
    project.run("cache prune --all").ok();
    let begun = Instant::now();
    project.run(BUILD).ok();
    let whole = begun.elapsed();
    for moment in noise(1, 12) {
        project.run("cache prune --all").ok();
        let mut build = start(&project, BUILD);
        std::thread::sleep(whole * moment.into() / 256);
        build.kill().unwrap();
        build.wait().unwrap();
        assert_eq!(project.run(BUILD).ok().digest(), digest);
    }
}

#[test]
fn ctrl_c_while_an_archive_is_written_leaves_no_file() {
    let (project, _) = project();
    project.write("app/data", noise(1, 1_000_000).repeat(60));
    project.run("build").ok();
    std::fs::create_dir(project.path("images")).unwrap();
    let mut build = start(&project, "build -o docker-archive:images/image.tar");
    let written = || files(project.path("images"));
    let has_begun = |file: &PathBuf| file.metadata().is_ok_and(|it| it.len() > 0);
    while !written().iter().any(has_begun) {
        assert!(build.try_wait().unwrap().is_none());
    }
    kill_process(Pid::from_child(&build), Signal::INT).unwrap();
    build.wait().unwrap();
    // On a fast disk the archive may be whole by then.
    let leftovers = written()
        .into_iter()
        .filter(|file| !file.ends_with("image.tar"));
    assert_eq!(leftovers.count(), 0);
}

#[test]
fn each_kind_of_file_in_the_cache_may_be_cut_changed_or_lost() {
    let (project, digest) = project();
    let archive = std::fs::read(project.path("out.tar")).unwrap();
    let flip = |path: &PathBuf| {
        std::fs::write(
            path,
            std::fs::read(path)
                .unwrap()
                .iter()
                .map(|byte| !byte)
                .collect::<Vec<_>>(),
        )
        .unwrap()
    };
    // As a failing disk does it: the size and the time stay.
    let rot = |path: &PathBuf| {
        let time = path.metadata().unwrap().modified().unwrap();
        flip(path);
        std::fs::File::open(path)
            .unwrap()
            .set_modified(time)
            .unwrap();
    };
    let harms: [&dyn Fn(&PathBuf); 4] = [
        &|path| std::fs::write(path, "").unwrap(),
        &flip,
        &rot,
        &|path| std::fs::remove_file(path).unwrap(),
    ];
    for area in ["blobs", "records", "trees"] {
        for harm in harms {
            files(project.cache.join("v1").join(area))
                .iter()
                .for_each(harm);
            project.write("app/main.py", "print('hello')\n");
            assert_eq!(project.run(BUILD).ok().digest(), digest, "{area}");
            assert!(
                std::fs::read(project.path("out.tar")).unwrap() == archive,
                "{area}"
            );
        }
    }
}

#[test]
#[ignore = "needs the package registries, the sandbox, and root or a second group"]
fn slow_a_cache_that_has_changed_hands_still_runs() {
    let project = Project::new(SMALL);
    let run = "run --runtime sandbox -- touch /etc/new";
    project.run(run).ok();
    let other = "$({ id -G | xargs -n1; echo 12345; } | grep -vxm1 $(id -g))";
    project
        .shell(&format!("chgrp -hR {other} ../cache/v1/trees"))
        .ok();
    project.run(run).ok();
}

#[test]
fn four_builds_and_a_prune_share_one_cache() {
    let (project, digest) = project();
    for _ in 0..3 {
        std::thread::scope(|scope| {
            scope.spawn(|| project.run("cache prune --all").ok());
            (0..4).for_each(|_| {
                _ = scope.spawn(|| assert_eq!(project.run(BUILD).ok().digest(), digest))
            });
        });
    }
}

#[test]
#[ignore = "needs user namespaces, to mount a small disk"]
fn a_full_disk_is_named_and_spoils_nothing() {
    let (project, digest) = project();
    let script = format!(
        "mkdir small; mount -t tmpfs -o size=1500k none small; export IMGFORGE_CACHE_DIR=small
        if $0 {BUILD} >/dev/null; then exit 9; fi; mount -o remount,size=50m small; $0 {BUILD}"
    );
    let outcome = Outcome::of(
        Command::new("unshare")
            .args(["-rm", "sh", "-ec", &script, PROGRAM])
            .current_dir(project.path("")),
    );
    assert_eq!(outcome.ok().says("hint: free some space").digest(), digest);
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn a_signal_leaves_no_container_mount_or_process() {
    let project = Project::real(OLD);
    project.run("lock").ok();
    let (lock, mark) = (
        project.read("spec.lock"),
        format!("sleep 600.{}", std::process::id()),
    );
    project.append(&format!("[[run]]\ncommand = '{mark}'\n"));
    let is_running = || project.shell(&format!("pgrep -xf '{mark}'")).code == 0;
    let until = |wanted: bool| {
        assert!((0..3000).any(|_| is_running() == wanted || {
            std::thread::sleep(Duration::from_millis(100));
            false
        }))
    };
    let leftovers = || {
        project.shell("docker ps -aq --filter label=imgforge.job; docker images -q imgforge-job; grep imgforge /proc/mounts || true").ok().stdout
    };
    let before = leftovers();
    for (runtime, signal) in [
        ("sandbox", Signal::INT),
        ("sandbox", Signal::KILL),
        ("docker", Signal::INT),
        ("docker", Signal::KILL),
    ] {
        let mut build = start(&project, &format!("build --runtime {runtime}"));
        until(true);
        kill_process(Pid::from_child(&build), signal).unwrap();
        assert!(!build.wait().unwrap().success());
        if (runtime, signal) == ("docker", Signal::KILL) {
            // A killed process cannot tidy up, so the next one does.
            Project::real(OLD).run("run --runtime docker -- true").ok();
        }
        until(false);
        assert_eq!(
            (leftovers(), project.read("spec.lock")),
            (before.clone(), lock.clone())
        );
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_damaged_tools_and_indexes_are_fetched_again_and_a_killed_lock_is_whole() {
    let project = Project::new(OLD);
    project.run("lock").ok();
    let lock = project.read("spec.lock");
    for area in ["tools", "indexes"] {
        files(project.cache.join("v1").join(area))
            .iter()
            .for_each(|path| std::fs::write(path, "damaged").unwrap());
        project.run("lock --update").ok();
    }
    for moment in noise(2, 6) {
        std::fs::remove_file(project.path("spec.lock")).ok();
        let mut locking = start(&project, "lock");
        std::thread::sleep(Duration::from_millis(u64::from(moment) * 30));
        locking.kill().unwrap();
        locking.wait().unwrap();
        assert!(!project.path("spec.lock").exists() || project.read("spec.lock") == lock);
    }
}
