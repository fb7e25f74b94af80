//! `imgforge upgrade`.

use anyhow::{Result, bail};
use serde_json::json;

use super::flags::{Global, SpecPath};
use super::summary::print_edits;
use crate::pipeline;
use crate::util::error::Failure;
use crate::util::version::{Dotted, minor_of};

#[derive(clap::Args)]
pub struct Upgrade {
    #[command(flatten)]
    spec: SpecPath,
    /// Go no further than this minor, and exit with 4 if the job does not get there
    #[arg(long, value_name = "VERSION")]
    to: Option<Dotted>,
}

impl Upgrade {
    pub fn run(&self, global: &Global) -> Result<()> {
        let spec = self.spec.load()?;
        let done = pipeline::upgrade(&global.session()?, &spec, self.to.as_ref())?;
        let (from, to) = (&done.from, &done.to);
        let held_back = done.held_back.as_ref();
        let summary = json!({
            "from": from,
            "to": to,
            "edits": done.applied,
            "held_back": held_back.map(|(minor, why)| json!({ "tensorflow": minor, "why": why })),
        });
        global.show(&summary, || {
            print_edits(&spec, &done.applied);
            match from == to {
                true => say!("TensorFlow stays at {from}"),
                false => say!("TensorFlow goes from {from} to {to}"),
            }
            if let Some((minor, why)) = held_back {
                say!("{minor} is held back by {why}");
            }
        });
        if let Some(wanted) = self
            .to
            .as_ref()
            .filter(|it| it.major_minor() != minor_of(to))
        {
            let failure = Failure::gate(format!("the job does not pass on TensorFlow {wanted}"));
            bail!(failure.hint("change the code that holds it back, and upgrade again"));
        }
        Ok(())
    }
}
