//! The programs that imgforge runs on this machine. They come from conda-forge into the cache on
//! first use.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use rattler_conda_types::Subdir;

use super::conda;
use crate::fetch::Fetcher;
use crate::layer::write_tree;
use crate::store::{KeyInputs, key_inputs};
use crate::util::once::OnceMap;
use crate::util::version::Dotted;

/// uv asks a Python about itself even when it resolves for another.
const RESOLVER: [&str; 2] = ["uv ==0.12.21", "python 3.12.*"];
const SANDBOX: [&str; 1] = ["bubblewrap ==0.11.1"];
/// Their versions are part of a SIF's bytes.
const SQUASHFS: [&str; 2] = ["squashfs-tools ==4.7.5", "libzlib 1.3.*"];
/// The oldest glibc that this machine may have.
const HOST_GLIBC: (u32, u32) = (2, 28);

/// Installed programs, as their folder.
struct Installed<'a> {
    specs: &'a [&'a str],
    subdir: Subdir,
}

key_inputs!(Installed<'_> => PathBuf, version 1, |it| (it.specs, it.subdir.to_string()));

pub struct Tools {
    fetcher: Arc<Fetcher>,
    installing: OnceMap,
}

impl Tools {
    pub fn new(fetcher: Arc<Fetcher>) -> Self {
        Self {
            fetcher,
            installing: OnceMap::default(),
        }
    }

    pub fn bubblewrap(&self) -> Result<PathBuf> {
        Ok(self.install(&SANDBOX)?.join("bin/bwrap"))
    }

    pub fn mksquashfs(&self) -> Result<PathBuf> {
        Ok(self.install(&SQUASHFS)?.join("bin/mksquashfs"))
    }

    /// The folder that holds `uv` and `python`.
    pub(super) fn resolver(&self) -> Result<PathBuf> {
        Ok(self.install(&RESOLVER)?.join("bin"))
    }

    fn install(&self, specs: &[&str]) -> Result<PathBuf> {
        let subdir = Subdir::current().context("conda-forge has no programs for this machine")?;
        let key = Installed { specs, subdir }.key().digest();
        let store = &self.fetcher.store;
        let folder = store.item("tools", &key.hex()[..16]);
        self.installing
            .run(key, || {
                if store.has_tree(&folder) {
                    return Ok(());
                }
                let glibc = Dotted::new(HOST_GLIBC.0, HOST_GLIBC.1);
                let packages = conda::solve(&self.fetcher, subdir, specs, &glibc, &[])?;
                // These programs find their libraries from their own path, so the prefix in them is
                // never read.
                let contents = conda::contents(&self.fetcher, &packages, None, |path| {
                    !path.starts_with("share/") && !path.starts_with("include/")
                })?;
                let scratch = store.scratch()?;
                write_tree(&contents, scratch.path())?;
                store.publish_tree(scratch, &folder)?;
                for package in &packages {
                    store.mark_spent(package.sha256);
                }
                Ok(())
            })
            .with_context(|| format!("cannot install {}", specs[0]))?;
        Ok(folder)
    }
}
