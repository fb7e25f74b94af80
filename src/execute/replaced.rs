//! A base that imgforge built has Python packages where the new image has its own. Of a package
//! that both have, nothing of the base's may show through.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::Executor;
use crate::layer::Rootfs;
use crate::util::image_paths::{PYTHON, site_packages};
use crate::util::names::normalise;

impl Executor<'_> {
    /// The files and folders of the base to remove, by their absolute paths.
    pub(super) fn replaced_paths(&self) -> Result<BTreeSet<PathBuf>> {
        let base = self.env.base_files()?;
        let site = site_packages(&self.plan.lock.stack.python);
        let mut replaced = Vec::new();
        // With the folders above them.
        let mut staying: BTreeSet<PathBuf> = Path::new(&site).ancestors().map(Into::into).collect();
        for info in base
            .list(&site)
            .iter()
            .filter(|name| name.ends_with(".dist-info"))
        {
            let paths = installed_paths(&base, &site, info);
            if self.is_installed(&normalise(info.split('-').next().unwrap_or_default())) {
                replaced.extend(paths);
            } else {
                staying.extend(
                    paths
                        .iter()
                        .flat_map(|path| path.ancestors())
                        .map(Into::into),
                );
            }
        }
        if replaced.is_empty() {
            return Ok(BTreeSet::new());
        }
        let new = self.package_files()?;
        let is_stale =
            |path: &&Path| !staying.contains(*path) && new.find(&path.to_string_lossy()).is_none();
        let highest =
            |path: &PathBuf| Some(path.ancestors().take_while(is_stale).last()?.to_owned());
        Ok(replaced
            .iter()
            .filter(|path| path.starts_with(PYTHON))
            .filter_map(highest)
            .collect())
    }

    /// TensorFlow's builds have several names, and the same files.
    fn is_installed(&self, name: &str) -> bool {
        let is_tensorflow = ["tensorflow", "tensorflow-cpu", "tensorflow-gpu"].contains(&name);
        is_tensorflow
            || self
                .plan
                .lock
                .pip
                .iter()
                .any(|package| package.name == name)
    }

    /// The layers of Python and its packages, without the base.
    fn package_files(&self) -> Result<Rootfs> {
        let sources = self.env.sources;
        let mut layers = Vec::new();
        for (id, step) in self.plan.steps.iter().enumerate() {
            if step.has_packages() {
                layers.push(self.layer(id)?.layer);
            }
        }
        sources.images.pull_layers(&layers)?;
        Rootfs::of(sources.store(), &layers)
    }
}

/// What a distribution's RECORD lists, and the bytecode of that.
fn installed_paths(base: &Rootfs, site: &str, info: &str) -> Vec<PathBuf> {
    let record = base
        .read(&format!("{site}/{info}/RECORD"))
        .unwrap_or_default();
    let mut reader = csv::ReaderBuilder::new();
    let rows = reader
        .has_headers(false)
        .flexible(true)
        .from_reader(&record[..]);
    let mut paths = BTreeSet::from([Path::new(site).join(info).join("METADATA")]);
    for row in rows.into_records().flatten() {
        paths.insert(without_dots(&Path::new(site).join(&row[0])));
    }
    let folders: BTreeSet<&Path> = paths.iter().filter_map(|path| path.parent()).collect();
    let mut bytecode = Vec::new();
    for folder in folders {
        let cache = folder.join("__pycache__");
        for name in base.list(&cache.to_string_lossy()) {
            let module = name.split('.').next().unwrap_or_default();
            if paths.contains(&folder.join(format!("{module}.py"))) {
                bytecode.push(cache.join(name));
            }
        }
    }
    // Python 2 keeps it beside the source.
    let sources = paths
        .iter()
        .filter(|path| path.extension().is_some_and(|it| it == "py"));
    let beside = sources.map(|path| path.with_extension("pyc"));
    bytecode.extend(beside.filter(|path| base.find(&path.to_string_lossy()).is_some()));
    paths.into_iter().chain(bytecode).collect()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            other => plain.push(other),
        }
    }
    plain
}
