//! Runs the program in unusual surroundings.

use std::io::{Read, Seek};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use super::{Outcome, Project};

impl Project {
    /// Runs where there is no runtime: the chosen one is an engine whose socket does not exist.
    pub fn run_without_runtime(&self, line: &str) -> Outcome {
        let mut command = self.command(line);
        command.env("IMGFORGE_RUNTIME", "docker");
        command.env(
            "DOCKER_HOST",
            format!("unix://{}", self.path("no-engine").display()),
        );
        Outcome::of(&mut command)
    }

    /// Runs with a `kubectl` that writes the Job to `job.json`, and says that its pod has ended
    /// with the log `pod.log`.
    pub fn run_with_fake_kubectl(&self, line: &str) -> Outcome {
        let script = r#"#!/bin/sh
            case " $* " in
            *" create "*) cat >job.json ;;
            *" get "*) echo '{"items": [{"metadata": {"name": "pod"}, "status": {"phase": "Succeeded"}}]}' ;;
            *" logs "*) cat pod.log ;;
            esac"#;
        // Another process writes it: a file that a thread of this one has had open may be too busy
        // to run.
        self.write("kubectl.txt", script);
        self.shell("mkdir -p bin; cp kubectl.txt bin/kubectl").ok();
        std::fs::set_permissions(self.path("bin/kubectl"), PermissionsExt::from_mode(0o755))
            .unwrap();
        let path = format!("{}:/usr/bin:/bin", self.path("bin").display());
        Outcome::of(self.command(line).env("PATH", path))
    }
}

impl Outcome {
    /// Kills a program that has not ended within `limit`, which gives the code -1.
    pub fn within(limit: Duration, command: &mut Command) -> Self {
        Self::until(limit, command, |_| false)
    }

    /// Kills it also as soon as `is_enough` holds for its stderr so far.
    pub fn until(limit: Duration, command: &mut Command, is_enough: impl Fn(&str) -> bool) -> Self {
        let mut stdout = tempfile::tempfile().unwrap();
        let stderr = tempfile::NamedTempFile::new().unwrap();
        let said = || String::from_utf8_lossy(&std::fs::read(stderr.path()).unwrap()).into_owned();
        command.stdout(stdout.try_clone().unwrap());
        command.stderr(stderr.reopen().unwrap());
        let mut child = command.spawn().unwrap();
        let start = Instant::now();
        while child.try_wait().unwrap().is_none() {
            if start.elapsed() > limit || is_enough(&said()) {
                child.kill().unwrap();
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        let mut printed = String::new();
        stdout.rewind().unwrap();
        stdout.read_to_string(&mut printed).unwrap();
        Self {
            code: child.wait().unwrap().code().unwrap_or(-1),
            stdout: printed,
            stderr: said(),
        }
    }
}

/// A test that a script starts in the background would hand on a SIGINT that is ignored.
pub fn with_default_signals(command: &mut Command) -> &mut Command {
    // SAFETY: the closure makes one system call.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        })
    }
}
