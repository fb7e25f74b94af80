//! `imgforge smoke`.

use std::path::PathBuf;

use anyhow::Result;

use super::Global;
use super::subject::Subject;
use crate::smoke::{Report, Status, Test};
use crate::spec::Level;

#[derive(clap::Args)]
pub struct Smoke {
    #[command(flatten)]
    subject: Subject,
    /// How much must pass, in place of the level that the image was built with
    #[arg(long, value_enum)]
    level: Option<Level>,
    /// Write the report to this file, as JSON
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// The time limit of each check [default: the image's, or 300]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u32).range(1..))]
    timeout: Option<u32>,
}

impl Smoke {
    pub fn run(&self, global: &Global) -> Result<()> {
        let matrix = global.matrix()?;
        let (forge, image) = self.subject.image(global, &matrix, self.report.as_slice())?;
        let test = Test { forge: &forge, matrix: &matrix, level: self.level, timeout: self.timeout, reuse: false };
        let (report, level) = test.run(&image)?;
        report.warnings.iter().for_each(crate::events::warn);
        global.show(&report, || {
            print_checks(&report);
            say!("{}\n{}", report.digest, report.verdict);
        })?;
        if let Some(path) = &self.report {
            fs_err::write(path, crate::error::redact(&serde_json::to_string_pretty(&report)?) + "\n")?;
        }
        report.gate(level, false)
    }
}

/// The whole of a failure is in the error that follows.
pub fn print_checks(report: &Report) {
    for check in &report.checks {
        let more = if check.status == Status::Fail && check.detail.contains('\n') { " ..." } else { "" };
        let detail = crate::error::redact(check.detail.lines().next().unwrap_or_default());
        say!("  {:7}  {:16}  {detail}{more}", check.status, check.id);
    }
    for gpu in &report.gpus {
        say!(
            "on {} (capability {}), driver {}",
            gpu.name,
            gpu.capability,
            report.driver.as_deref().unwrap_or("unknown")
        );
    }
}
