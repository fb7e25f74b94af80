//! `run` loses nothing of a job: it passes signals on, and keeps what the job wrote.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::running::with_default_signals;
use crate::support::{PROGRAM, Project};

const RUNTIMES: [&str; 2] = ["sandbox", "docker"];

/// The text of each kept copy of a file.
fn kept(project: &Project, path: &str) -> Vec<String> {
    let runs = std::fs::read_dir(project.path(".imgforge/runs")).into_iter();
    let copies = runs.flatten().map(|run| run.unwrap().path().join(path));
    copies.flat_map(std::fs::read_to_string).collect()
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn a_job_gets_the_signal_and_the_time_to_save() {
    let job = "import signal, sys, time
def save(number, frame):
    time.sleep(1)
    open('/app/checkpoint', 'w').write(str(number))
    sys.exit(7)
signal.signal(signal.SIGINT, save)
signal.signal(signal.SIGTERM, save)
print('ready')
time.sleep(60)";
    for runtime in RUNTIMES {
        for signal in [Signal::INT, Signal::TERM] {
            let project = Project::small("[app]\nsource = 'app'\n");
            project.write("app/job.py", job);
            let mut command = project.command(&format!("run --runtime {runtime} -- python job.py"));
            command.stdin(Stdio::null()).stdout(Stdio::piped());
            let mut run = with_default_signals(&mut command).spawn().unwrap();
            let mut lines = BufReader::new(run.stdout.take().unwrap()).lines();
            assert_eq!(lines.next().unwrap().unwrap(), "ready");
            kill_process(Pid::from_child(&run), signal).unwrap();
            assert_eq!(run.wait().unwrap().code(), Some(7), "{runtime}");
            assert_eq!(
                kept(&project, "app/checkpoint"),
                [signal.as_raw().to_string()]
            );
        }
    }
}

#[test]
#[ignore = "needs the package registries, the sandbox, Docker and Python 3"]
fn ctrl_c_at_python_s_prompt_stays_there() {
    let typist = r#"
import os, pty, signal, sys
signal.alarm(200)
child, terminal = pty.fork()
if not child:
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
for awaited, typed in [(b"ready", b"\x03"), (b"KeyboardInterrupt", b"exit(6 * 7)\n")]:
    seen = b""
    while awaited not in seen:
        seen += os.read(terminal, 1000)
    os.system("sleep 1")
    os.write(terminal, typed)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
"#;
    let project = Project::small("");
    project.write("typist.py", typist);
    let cache = project.cache.display();
    for runtime in RUNTIMES {
        let line = format!(
            "IMGFORGE_CACHE_DIR='{cache}' python3 typist.py '{PROGRAM}' run --runtime {runtime} -- \
             python -ic 'print(\"rea\" + \"dy\")'"
        );
        project.shell(&line).exits(42);
    }
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn what_a_job_wrote_is_kept_out_of_git_and_of_the_next_image() {
    for runtime in RUNTIMES {
        let project = Project::small("[app]\nsource = '.'\n");
        let digest = || project.run("build --smoke none --json").ok().digest();
        let before = digest();
        let job = "sh -c 'mkdir out; echo weights >out/model.h5; exit 3'";
        project
            .run(&format!("run --runtime {runtime} --rm -- {job}"))
            .exits(3);
        assert!(!project.path(".imgforge").exists());

        let ran = project.run(&format!("run --runtime {runtime} -- {job}"));
        ran.exits(3)
            .says("the job wrote /app/out/model.h5; see .imgforge/runs/");
        assert_eq!(kept(&project, "app/out/model.h5"), ["weights\n"]);
        assert_eq!(digest(), before);
        let untracked = project.shell("git init -q; git status --short").ok().stdout;
        assert!(!untracked.contains(".imgforge"), "{untracked}");
    }
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn a_mount_s_options_mean_what_they_mean_to_docker() {
    for runtime in RUNTIMES {
        let project = Project::small("");
        let run = |mount: &str| {
            project.run(&format!(
                "run --runtime {runtime} -v {mount} -- touch /data/new"
            ))
        };
        run("./data:/data:z").ok();
        run("./data:/data:ro,Z").exits(1).says("Read-only");
        assert!(project.path("data/new").exists());
        assert!(!project.path(".imgforge").exists());
        run("./data:/data:fast")
            .exits(2)
            .says("not an option of a mount");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_model_saved_at_the_top_is_kept_as_a_file() {
    let project = Project::small("");
    project
        .run("run -- sh -c 'echo weights >/model.keras'")
        .ok();
    assert_eq!(kept(&project, "model.keras"), ["weights\n"]);
}
