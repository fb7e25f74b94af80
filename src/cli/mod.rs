//! The command line: one file for each command. Nothing else in the program prints.

/// Writes a line of a command's result. A reader that has gone, as `head` does, is no error.
macro_rules! say {
    ($($words:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($words)*);
    }};
}

mod build;
mod cache;
mod compat;
mod doctor;
mod init;
mod lock;
mod output;
mod progress;
mod render;
mod run;
mod smoke;
mod solve;
mod subject;

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser, Subcommand};

use crate::compat::Matrix;
use crate::runtime::Choice;
use crate::sources::{Forge, Machine};
use crate::spec::Spec;

const EXIT_CODES: &str =
    "Exit codes: 0 done; 1 failed; 2 bad spec or usage; 3 versions that cannot be met; 4 stopped by the smoke gate.";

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
    /// Write a spec, starting from the project's requirements.txt, pyproject.toml or setup.py
    Init(init::Init),
    /// Print the stack that a spec solves to, and why; needs no network
    Solve(solve::Solve),
    /// Print the compatibility matrix, or compare it with the published wheels
    Compat(compat::Compat),
    /// Write the lock, keeping the versions already locked
    Lock(lock::Lock),
    /// Write a Dockerfile and its context
    Render(render::Render),
    /// Lock, build, smoke-test and, if asked, push an image
    Build(build::Build),
    /// Run an image here, and exit with its command's status
    Run(run::Run),
    /// Test any image, ours or not
    Smoke(smoke::Smoke),
    /// Explain a TensorFlow log; with no argument, check this machine
    Doctor(doctor::Doctor),
    /// Show or shrink the cache
    #[command(subcommand)]
    Cache(cache::Cache),
}

#[derive(Args)]
#[command(next_help_heading = "Options of every command")]
struct Global {
    /// Print the result as one line of JSON
    #[arg(long, global = true)]
    json: bool,
    /// Print no progress
    #[arg(long, short, global = true)]
    quiet: bool,
    /// Use this compatibility matrix in place of the built-in one
    #[arg(long, global = true, value_name = "FILE")]
    compat: Option<PathBuf>,
    /// Use no network: all must be in the cache
    #[arg(long, global = true)]
    offline: bool,
    /// What runs build steps and tests
    #[arg(long, global = true, value_enum, default_value_t, env = "IMGFORGE_RUNTIME")]
    runtime: Choice,
    /// Let this registry speak plain HTTP
    #[arg(long, global = true, value_name = "HOST")]
    insecure_registry: Vec<String>,
    /// How many layers to make at once [default: the number of cores]
    #[arg(long, short, global = true, value_name = "N", env = "IMGFORGE_JOBS")]
    jobs: Option<NonZeroUsize>,
}

#[derive(Args)]
struct SpecPath {
    /// The spec, or a folder that holds spec.toml
    #[arg(default_value = "spec.toml", value_name = "SPEC")]
    path: PathBuf,
}

impl SpecPath {
    fn load(&self) -> Result<Spec> {
        Spec::load(&self.path)
    }
}

impl Global {
    fn matrix(&self) -> Result<Matrix> {
        Matrix::load(self.compat.as_deref())
    }

    fn forge(&self, spec: Option<&Spec>) -> Result<Forge> {
        let jobs = self.jobs.map_or_else(crate::parallel::cores, usize::from);
        let insecure = self.insecure_registry.clone();
        Forge::open(Machine { offline: self.offline, runtime: self.runtime, insecure, jobs }, spec)
    }

    /// Prints `value` under `--json`, and calls `for_people` otherwise.
    fn show(&self, value: &impl serde::Serialize, for_people: impl FnOnce()) -> Result<()> {
        match self.json {
            true => say!("{}", crate::error::redact(&serde_json::to_string(value)?)),
            false => for_people(),
        }
        Ok(())
    }
}

/// Parses `NAME=VALUE`.
fn assignment(text: &str) -> Result<(String, String), String> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

pub fn main() -> ExitCode {
    let Cli { command, global } = Cli::parse();
    crate::events::listen(progress::listener(global.quiet));
    let done = match command {
        Command::Run(run) => return run.run(&global).unwrap_or_else(fail),
        Command::Init(init) => init.run(&global),
        Command::Solve(solve) => solve.run(&global),
        Command::Compat(compat) => compat.run(&global),
        Command::Lock(lock) => lock.run(&global),
        Command::Render(render) => render.run(&global),
        Command::Build(build) => build.run(&global),
        Command::Smoke(smoke) => smoke.run(&global),
        Command::Doctor(doctor) => doctor.run(&global),
        Command::Cache(cache) => cache.run(&global),
    };
    done.map_or_else(fail, |()| ExitCode::SUCCESS)
}

fn fail(error: anyhow::Error) -> ExitCode {
    let (text, exit) = crate::error::describe(&error);
    progress::complain(&text);
    ExitCode::from(exit as u8)
}
