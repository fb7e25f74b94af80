//! `imgforge doctor`.

use std::io::BufReader;
use std::path::PathBuf;

use anyhow::{Result, ensure};

use super::flags::Global;
use crate::doctor::{self, Finding, Severity};
use crate::pipeline;
use crate::util::error::Failure;
use crate::util::text::redact;

#[derive(clap::Args)]
pub struct Doctor {
    /// A job's log, or - for standard input
    log: Option<PathBuf>,
    /// The job was given a GPU, though its log may not say so
    #[arg(long, requires = "log")]
    gpu: bool,
}

impl Doctor {
    pub fn run(&self, global: &Global) -> Result<()> {
        let findings = match &self.log {
            None => pipeline::check_machine(&global.session()?)?,
            Some(path) if path == "-" => doctor::explain(std::io::stdin().lock(), self.gpu)?,
            Some(path) => {
                ensure!(
                    !path.is_dir(),
                    Failure::usage(format!("{} is a folder", path.display())).hint("name one log")
                );
                let file =
                    fs_err::File::open(path).map_err(|error| Failure::usage(error.to_string()))?;
                doctor::explain(BufReader::new(file), self.gpu)?
            }
        };
        global.show(&serde_json::json!({ "findings": findings }), || {
            for finding in &findings {
                print(finding);
            }
        });
        let is_unusable = self.log.is_none()
            && findings
                .iter()
                .any(|finding| finding.severity == Severity::Error);
        ensure!(
            !is_unusable,
            "this machine has no runtime, so it cannot build an image"
        );
        Ok(())
    }
}

fn print(finding: &Finding) {
    let Finding {
        id,
        severity,
        cause,
        fix,
        line,
        ..
    } = finding;
    let label = if fix.is_empty() {
        "ok".to_owned()
    } else {
        severity.to_string()
    };
    let line = line
        .map(|line| format!(", line {line}"))
        .unwrap_or_default();
    say!("{label}: {} ({id}{line})", redact(cause));
    if *severity != Severity::Harmless {
        say!("  fix: {fix}");
    }
}
