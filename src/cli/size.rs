//! `imgforge size`.

use anyhow::Result;

use super::flags::{Global, SUBJECT_HELP};
use crate::pipeline::{self, Part, Subject};
use crate::util::text::size;

const ROWS: usize = 12;
const BAR: u64 = 36;

#[derive(clap::Args)]
pub struct Size {
    #[arg(default_value = "spec.toml", value_name = "SPEC|IMAGE", help = SUBJECT_HELP)]
    subject: Subject,
}

impl Size {
    pub fn run(&self, global: &Global) -> Result<()> {
        let sizes = pipeline::size(&global.session()?, &self.subject)?;
        global.show(&serde_json::json!(sizes), || {
            say!("{} to pull, by layer:", size(sizes.size));
            chart(&sizes.layers);
            say!("\nunpacked, by package:");
            chart(&sizes.packages);
            if let Some(read) = &sizes.read {
                let percent = 100 * read.size / read.of.max(1);
                say!("\n{}", read.trial);
                say!(
                    "it read {} of the {} unpacked ({percent}%), by layer:",
                    size(read.size),
                    size(read.of)
                );
                chart(&read.layers);
            }
            if !sizes.could_go.is_empty() {
                say!("\nwhat could go:");
            }
            for line in &sizes.could_go {
                say!("  {line}");
            }
            say!("\n`imgforge why NAME` says what brought a package in");
        });
        Ok(())
    }
}

/// `parts` has the largest first.
fn chart(parts: &[Part]) {
    let (shown, rest) = parts.split_at(parts.len().min(ROWS));
    let others = Part {
        name: format!("{} others", rest.len()),
        size: rest.iter().map(|part| part.size).sum(),
    };
    let rows = || {
        shown
            .iter()
            .chain([&others].into_iter().filter(|_| !rest.is_empty()))
    };
    let largest = rows().map(|part| part.size).max().unwrap_or(0).max(1);
    let width = rows().map(|part| part.name.len()).max().unwrap_or(0);
    for part in rows() {
        let bar = "█".repeat((part.size * BAR).div_ceil(largest) as usize);
        say!("  {:width$}  {:>8}  {bar}", part.name, size(part.size));
    }
}
