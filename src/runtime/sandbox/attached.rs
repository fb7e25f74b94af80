//! A job that has this process's streams and signals.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::layer::{FileTree, Node, Rootfs};
use crate::runtime::RunRequest;
use crate::util::error::Failure;
use crate::util::image_paths::INPUTS;
use crate::util::interrupt::{self, Interrupt, Passing};

const STARTER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/start"));

/// Such a job stays in our process group, so what is typed reaches it without us.
pub fn shares_terminal(request: &RunRequest) -> bool {
    request.attached && std::io::stdin().is_terminal()
}

/// Has bubblewrap outlive each signal, and gives the words that go before the job's command.
pub fn prepare(
    command: &mut Command,
    request: &RunRequest,
    rootfs: &Rootfs,
    inputs: &mut FileTree,
) -> Result<Vec<String>> {
    let paths = program_paths(request);
    refuse_missing_program(request, rootfs, &paths)?;
    // SAFETY: the closure changes a set on its own stack, and makes one system call.
    unsafe {
        command.pre_exec(|| {
            let mut signals = std::mem::zeroed();
            for signal in interrupt::PASSED_ON {
                libc::sigaddset(&mut signals, signal);
            }
            libc::sigprocmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
            Ok(())
        })
    };
    if !shares_terminal(request) {
        // A signal to our whole group would otherwise reach the sandbox without us.
        command.process_group(0);
    }
    let starter = format!("{INPUTS}/start");
    inputs.insert(&starter, Node::program(STARTER))?;
    Ok([vec![starter], paths, vec![String::new()]].concat())
}

/// Until the result is dropped, this process's signals go to the job.
pub fn pass_signals(request: &RunRequest, bubblewrap: Pid) -> Passing {
    let shares_terminal = shares_terminal(request);
    interrupt::pass_on(move |Interrupt { signal, is_typed }| {
        // bubblewrap's child is the sandbox's init, and the job is the first child of that.
        let job = first_child(bubblewrap).and_then(first_child);
        // One that has ended meanwhile needs no signal.
        let _ = match job.zip(Signal::from_named_raw(signal)) {
            Some(_) if is_typed && shares_terminal => Ok(()),
            Some((job, signal)) => kill_process(job, signal),
            None => kill_process(bubblewrap, Signal::KILL),
        };
    })
}

fn first_child(parent: Pid) -> Option<Pid> {
    let children = std::fs::read_to_string(format!("/proc/{parent}/task/{parent}/children"));
    Pid::from_raw(children.ok()?.split(' ').next()?.parse().ok()?)
}

/// Where the command's program may be.
fn program_paths(request: &RunRequest) -> Vec<String> {
    let program = request.command.first().map_or("", String::as_str);
    let workdir = Path::new("/").join(request.workdir.as_deref().unwrap_or_default());
    let variables = request.variables();
    let folders: Vec<&str> = match program.contains('/') {
        true => vec![""],
        false => variables["PATH"].split(':').collect(),
    };
    let path = |folder: &&str| workdir.join(folder).join(program).display().to_string();
    folders.iter().map(path).collect()
}

/// Leaves the command to the sandbox where a mount may bring it.
fn refuse_missing_program(request: &RunRequest, rootfs: &Rootfs, paths: &[String]) -> Result<()> {
    let program = request.command.first().map_or("", String::as_str);
    let may_exist = |path: &String| {
        let mut mounts = request.mounts.iter();
        let is_mounted = mounts.any(|mount| Path::new(path).starts_with(&mount.inside));
        let is_driver_s = request.driver.is_some() && program.ends_with("nvidia-smi");
        is_mounted || is_driver_s || rootfs.file(path).is_some()
    };
    if !paths.iter().any(may_exist) {
        let failure = Failure::failed(format!("the image has no program `{program}`"));
        bail!(failure.hint(match program.ends_with(".py") {
            true => format!("run it with `python {program}`"),
            false => "add its package to the spec, or to this run with --with".into(),
        }));
    }
    Ok(())
}
