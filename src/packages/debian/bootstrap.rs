//! Makes the base: the packages are unpacked so that dpkg can run, and dpkg then installs them with
//! their scripts.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::pool;
use crate::layer::{FileTree, Node, decode_by_name};
use crate::lockfile::Package;
use crate::packages::Sources;
use crate::runtime::RunRequest;
use crate::util::image_paths::INPUTS;
use crate::util::{parallel, scripts};

/// These are links into `/usr`, though packages of Debian 12 still name the old paths.
const MERGED: [&str; 4] = ["bin", "sbin", "lib", "lib64"];

/// The library, and its locale C.UTF-8.
const C_LIBRARY: [&str; 2] = ["libc6", "libc-bin"];

pub fn bootstrap(sources: &Sources, packages: &[Package]) -> Result<FileTree> {
    let seed = unpacked(sources, packages)?;
    let request = RunRequest::build_step(&[], seed, &["/bin/sh", "-c", scripts::BOOTSTRAP]);
    let runtime = sources.runtime()?;
    // dpkg starts thousands of short programs, one after another. Without a core of its own, each
    // would wait for the threads that hash.
    let install = |_: &_| request.collect_with_access(runtime, sources.store());
    let scheduler = &sources.fetcher.scheduler;
    let mut base = scheduler
        .compute("run dpkg", None, install)
        .context("dpkg could not install the base")?;
    add_mount_points(&mut base)?;
    Ok(base)
}

/// The files that conda's Python needs of a base.
pub fn c_library(sources: &Sources, packages: &[Package]) -> Result<FileTree> {
    let mut own = packages.to_vec();
    own.retain(|package| C_LIBRARY.contains(&package.name.as_str()));
    let mut files = FileTree::default();
    let is_package = |path: &str| Path::new(path).starts_with(&INPUTS[1..]);
    files.merge(unpacked(sources, &own)?, |path| {
        (!is_package(path)).then(|| path.into())
    })?;
    add_mount_points(&mut files)?;
    Ok(files)
}

fn add_mount_points(files: &mut FileTree) -> Result<()> {
    for folder in ["dev", "proc", "sys", "tmp"] {
        files.insert(folder, Node::Folder(None))?;
    }
    Ok(())
}

/// The packages' files at their places, and the packages themselves for dpkg.
fn unpacked(sources: &Sources, packages: &[Package]) -> Result<FileTree> {
    let mut seed = pool::job_inputs(&sources.fetcher, packages)?;
    // Only amd64 has a `lib64`.
    let has = |folder: &&str| *folder != "lib64" || sources.platform().is_amd64();
    for folder in MERGED.into_iter().filter(has) {
        seed.insert(folder, Node::Symlink(format!("usr/{folder}")))?;
    }
    let unpacked = parallel::map(packages, sources.fetcher.scheduler.jobs, |package| {
        let path = sources.store().blob_path(&package.sha256);
        unpack(sources, &path).with_context(|| format!("cannot unpack {}", package.file))
    })?;
    for files in unpacked {
        seed.merge(files, |path| match path.split_once('/') {
            None if MERGED.contains(&path) => None,
            Some((top, _)) if MERGED.contains(&top) => Some(format!("usr/{path}")),
            _ => Some(path.to_owned()),
        })?;
    }
    Ok(seed)
}

fn unpack(sources: &Sources, path: &Path) -> Result<FileTree> {
    let mut archive = ar::Archive::new(fs_err::File::open(path)?);
    while let Some(entry) = archive.next_entry().transpose()? {
        let name = String::from_utf8_lossy(entry.header().identifier()).into_owned();
        if name.starts_with("data.tar") {
            let tar =
                decode_by_name(&name, entry)?.with_context(|| format!("cannot unpack {name}"))?;
            // The runtime mounts its own over these, and dpkg needs no manuals to run.
            let unneeded = [
                "dev",
                "proc",
                "sys",
                "usr/share/doc",
                "usr/share/man",
                "usr/share/locale",
            ];
            return FileTree::from_tar_with_access(sources.store(), tar, |path| {
                !unneeded
                    .iter()
                    .any(|folder| Path::new(path).starts_with(folder))
            });
        }
    }
    bail!("{} is not a Debian package", path.display())
}
