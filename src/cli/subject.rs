//! The argument `SPEC|IMAGE`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

use super::Global;
use crate::assemble::assemble;
use crate::compat::Matrix;
use crate::error::Failure;
use crate::lock::{self, Update};
use crate::oci::{Image, Location};
use crate::plan::Plan;
use crate::sources::Forge;
use crate::spec::Spec;

#[derive(clap::Args)]
pub struct Subject {
    /// A spec, which is built first; or a registry reference, oci:DIR, oci-archive:FILE, docker-archive:FILE or
    /// docker-daemon:NAME
    #[arg(default_value = "spec.toml", value_name = "SPEC|IMAGE")]
    subject: String,
}

impl Subject {
    /// `outputs` are the paths that the command writes, which are no part of the app.
    pub fn image(&self, global: &Global, matrix: &Matrix, outputs: &[PathBuf]) -> Result<(Forge, Image)> {
        let path = Path::new(&self.subject);
        if path.extension().is_some_and(|it| it == "toml") || path.join("spec.toml").is_file() {
            let spec = Spec::load(path)?;
            let forge = global.forge(Some(&spec))?;
            let lock = lock::refresh(&forge, &spec, matrix, &Update::Needed)?;
            let image = assemble(&Plan::new(&forge, &spec, &lock, outputs)?, true)?.image;
            return Ok((forge, image));
        }
        if path.exists() {
            let failure = Failure::usage(format!("{} is neither a spec nor the name of an image", path.display()));
            bail!(failure.hint("put oci:, oci-archive: or docker-archive: before an image's path"));
        }
        let location: Location = self.subject.parse().map_err(|error| Failure::usage(format!("{error:#}")))?;
        let forge = global.forge(None)?;
        let image = forge.image(&location)?;
        Ok((forge, image))
    }
}
