//! The lock: every file that goes into an image, by name and sha256. It is a public format.

mod base;
mod packages;
mod refresh;
mod request;
mod stack;

use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

pub use refresh::{Update, refresh};
pub use request::Request;
pub use stack::{cuda_to_bring, wants};

use crate::compat::Stack;
use crate::error::Failure;
use crate::sources::{Base, Forge, Foundation, Package};

const FORMAT: i64 = 1;
const HEADER: &str = "# Written by `imgforge lock`. Commit it; do not edit it.\n";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Lock {
    format: i64,
    /// Other distributions of TensorFlow that a package depends on. The chosen one stands in for them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    #[serde(default, skip_serializing_if = "Request::is_empty")]
    pub request: Request,
    pub stack: Stack,
    pub base: Base,
    /// Python's conda packages.
    pub python: Vec<Package>,
    /// CUDA's conda packages, where it has no wheels.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cuda: Vec<Package>,
    pub pip: Vec<Package>,
}

impl Lock {
    pub fn read(path: &Path) -> Result<Option<Self>> {
        path.exists().then(|| Self::parse(&fs_err::read_to_string(path)?, &path.display().to_string())).transpose()
    }

    pub fn parse(text: &str, name: &str) -> Result<Self> {
        let damaged = |error: toml::de::Error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            let failure = Failure::usage(format!("{name}:{line}: cannot read the lock: {}", error.message()));
            failure
                .hint("after a merge conflict, take either side and run `imgforge lock`; or delete it to choose afresh")
        };
        let format = text.parse::<toml::Table>().map_err(damaged)?.get("format").and_then(toml::Value::as_integer);
        if let Some(format) = format.filter(|format| *format > FORMAT) {
            bail!(
                Failure::usage(format!("{name} has format {format}, and this imgforge reads up to {FORMAT}"))
                    .hint("upgrade imgforge")
            );
        }
        Ok(toml::from_str(text).map_err(damaged)?)
    }

    fn text(&self) -> Result<String> {
        Ok(format!("{HEADER}{}", toml::to_string(self)?))
    }

    /// Replaces the file in one step, so that it is never half written.
    pub fn write(&self, path: &Path) -> Result<()> {
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        let file = tempfile::Builder::new().permissions(std::fs::Permissions::from_mode(0o666)).tempfile_in(folder)?;
        fs_err::write(file.path(), self.text()?)?;
        file.persist(path)?;
        Ok(())
    }

    /// The copy that the image carries. It says nothing of where files were found, so mirrors do not change a digest.
    pub fn embedded(&self) -> Result<String> {
        fn forget_places(packages: &mut [Package]) {
            for package in packages {
                (package.url, package.path) = (None, None);
                forget_places(&mut package.build);
            }
        }
        let mut copy = Self { request: Request::default(), ..self.clone() };
        copy.base.image = None;
        for packages in [&mut copy.base.packages, &mut copy.python, &mut copy.cuda, &mut copy.pip] {
            forget_places(packages);
        }
        copy.text()
    }

    pub fn foundation<'a>(&'a self, forge: &'a Forge) -> Foundation<'a> {
        Foundation { forge, base: &self.base, python: &self.python }
    }

    pub fn packages(&self) -> impl Iterator<Item = &Package> {
        self.base.packages.iter().chain(&self.python).chain(&self.cuda).chain(&self.pip)
    }
}
