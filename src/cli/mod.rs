//! The command line: flags, printing and exit codes, with one file for each command.

/// Writes a line of a command's result.
macro_rules! say {
    () => { $crate::cli::stdout::line(format_args!("")) };
    ($($words:tt)*) => { $crate::cli::stdout::line(format_args!($($words)*)) };
}

mod build;
mod cache;
mod ci;
mod compat;
mod diff;
mod doctor;
mod flags;
mod generate;
mod init;
mod job;
mod lock;
mod log;
mod matrix;
mod pod_template;
mod progress;
mod promote;
mod push;
mod render;
mod run;
mod sbom;
mod signals;
mod size;
mod smoke;
mod solve;
mod stdout;
mod summary;
mod upgrade;
mod verify;
mod why;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use crate::util::error::{Failure, describe, kind_of};
use crate::util::{events, interrupt};
use flags::Global;

const EXIT_CODES: &str = "Exit codes: 0 done; 1 failed; 2 bad spec or usage; \
    3 versions that cannot be met; 4 stopped by the smoke gate.";

#[derive(Parser)]
#[command(version, about, after_help = EXIT_CODES, max_term_width = 120)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Subcommand)]
enum Command {
    /// Write a spec, from the project's own dependency files and code
    Init(init::Init),
    /// Print the stack that a spec solves to, and why; needs no network
    Solve(solve::Solve),
    /// Print the compatibility table, or compare it with the published wheels
    Compat(compat::Compat),
    /// Write the lock, keeping the versions already locked
    Lock(lock::Lock),
    /// Write a Dockerfile and its context
    Render(render::Render),
    /// Lock, build, smoke-test and, if asked, push an image
    Build(build::Build),
    /// Move a spec to the newest TensorFlow on which its job still passes
    Upgrade(upgrade::Upgrade),
    /// Run an image here, and exit with its command's status
    Run(run::Run),
    /// Test any image, ours or not
    Smoke(smoke::Smoke),
    /// Test an image, and push it if it passes the gate
    Push(push::Push),
    /// Give a staged image its tags, on the strength of its smoke reports
    Promote(promote::Promote),
    /// List a spec's variants for a CI system
    Matrix(matrix::Matrix),
    /// Print the platform's job definition for the pushed image
    Job(job::Job),
    /// Build again without the cache, and name the first file that differs
    Verify(verify::Verify),
    /// Compare two locks or two images
    Diff(diff::Diff),
    /// Show where an image's bytes are, and what could go
    Size(size::Size),
    /// Say what brought a package in, and what holds its version
    Why(why::Why),
    /// List the packages of an image, as SPDX or CycloneDX
    Sbom(sbom::Sbom),
    /// Explain a TensorFlow log; with no argument, check this machine
    Doctor(doctor::Doctor),
    /// Show or shrink the cache
    #[command(subcommand)]
    Cache(cache::Cache),
    #[command(flatten)]
    Generate(generate::Generate),
}

pub fn main() -> ExitCode {
    #[cfg(target_env = "gnu")]
    give_back_large_buffers();
    let status = match Cli::try_parse() {
        Ok(cli) => run(cli).unwrap_or_else(fail),
        Err(answer) if answer.use_stderr() => match missing_dashes() {
            Some(failure) => fail(failure.into()),
            None => answer.exit(),
        },
        // This is how clap answers --help and --version.
        Err(answer) => {
            stdout::note(answer.print());
            0
        }
    };
    match stdout::finish() {
        Ok(()) => ExitCode::from(status),
        Err(error) => ExitCode::from(fail(error).max(status)),
    }
}

fn missing_dashes() -> Option<Failure> {
    let words = std::env::args_os().map(|word| word.into_string().ok());
    let words: Vec<String> = words.collect::<Option<_>>()?;
    let line = run::with_dashes(&words, |words| Cli::try_parse_from(words).is_ok())?;
    Some(Failure::usage("`run` takes the command after `--`").hint(format!("run `{line}`")))
}

/// Left alone, glibc raises this threshold, and each layer's thread then keeps the buffers that it
/// has freed: a third of a build's peak memory.
#[cfg(target_env = "gnu")]
fn give_back_large_buffers() {
    // SAFETY: it takes plain numbers, and no other thread has started.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10) };
}

fn run(Cli { command, global }: Cli) -> Result<u8> {
    events::listen(progress::listener(match (global.quiet, global.verbose) {
        (true, _) => progress::Detail::Quiet,
        (_, true) => progress::Detail::Verbose,
        _ => progress::Detail::Usual,
    }));
    if global.verbose {
        log::start();
    }
    interrupt::when_first_needed(signals::handle);
    signals::clean_up_on_panic();
    match command {
        Command::Run(run) => return run.run(&global),
        Command::Init(command) => command.run(&global)?,
        Command::Solve(command) => command.run(&global)?,
        Command::Compat(command) => command.run(&global)?,
        Command::Lock(command) => command.run(&global)?,
        Command::Render(command) => command.run(&global)?,
        Command::Build(command) => command.run(&global)?,
        Command::Upgrade(command) => command.run(&global)?,
        Command::Smoke(command) => command.run(&global)?,
        Command::Doctor(command) => command.run(&global)?,
        Command::Cache(command) => command.run(&global)?,
        Command::Push(command) => command.run(&global)?,
        Command::Promote(command) => command.run(&global)?,
        Command::Matrix(command) => command.run(&global)?,
        Command::Job(command) => command.run(&global)?,
        Command::Verify(command) => command.run(&global)?,
        Command::Diff(command) => command.run(&global)?,
        Command::Size(command) => command.run(&global)?,
        Command::Why(command) => command.run(&global)?,
        Command::Sbom(command) => command.run(&global)?,
        Command::Generate(command) => command.run(&global)?,
    }
    Ok(0)
}

fn fail(error: anyhow::Error) -> u8 {
    progress::complain(&describe(&error));
    kind_of(&error).exit_code()
}
