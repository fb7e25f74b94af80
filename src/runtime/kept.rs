//! Keeps the files that a job wrote outside its mounts, which would go with its container.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use walkdir::WalkDir;

use super::RunRequest;
use crate::store::{Store, remove, set_mode};
use crate::util::error::Failure;
use crate::util::events;
use crate::util::image_paths::{DRIVER_FOLDER, DRIVER_PROGRAMS, INPUTS};
use crate::util::text::list_first;

/// What a runtime makes or mounts.
const RUNTIME_S: [&str; 11] = [
    "/dev",
    "/proc",
    "/sys",
    "/run",
    "/etc/ld.so.cache",
    "/sbin/docker-init",
    "/usr/sbin/docker-init",
    "/usr/lib/wsl",
    DRIVER_FOLDER,
    DRIVER_PROGRAMS,
    INPUTS,
];
/// What programs write by themselves, in any folder.
const LITTER: [&str; 7] = [
    "__pycache__",
    ".cache/pip",
    ".cache/matplotlib",
    ".nv/ComputeCache",
    ".keras/keras.json",
    ".bash_history",
    ".python_history",
];
const SHOWN: usize = 4;

impl RunRequest<'_> {
    /// Whether an absolute path in the container is worth keeping.
    pub(super) fn is_job_s(&self, path: &Path) -> bool {
        let mounts = self.mounts.iter().map(|mount| mount.inside.as_str());
        let is_litter = |place: &Path| LITTER.iter().any(|litter| place.ends_with(litter));
        let is_foreign = mounts.chain(RUNTIME_S).any(|place| path.starts_with(place));
        !is_foreign && !path.ancestors().any(is_litter)
    }

    /// Moves the job's files out of `written`, which mirrors the container's `/`.
    pub(super) fn keep_written(&self, store: &Store, written: &Path) -> Result<()> {
        let Some(folder) = &self.keep_in else {
            return Ok(());
        };
        let mut names = Vec::new();
        let mut has_file = false;
        open_folders(written)?;
        for entry in WalkDir::new(written).min_depth(1).sort_by_file_name() {
            let entry = entry?;
            let name = entry.path().strip_prefix(written)?;
            let kind = entry.file_type();
            if (kind.is_file() || kind.is_symlink()) && self.is_job_s(&Path::new("/").join(name)) {
                has_file |= kind.is_file();
                names.push(name.to_owned());
            }
        }
        if !has_file {
            return Ok(());
        }
        if let Err(error) = move_all(&names, written, folder) {
            let refuge = store.folder().join("runs");
            fs_err::create_dir_all(&refuge)?;
            let refuge = tempfile::tempdir_in(refuge.canonicalize()?)?.keep();
            fs_err::rename(written, &refuge)?;
            let message = format!("cannot keep all the job's files in {}", folder.display());
            let failure = Failure::failed(message);
            return Err(error)
                .context(failure.hint(format!("the rest is in {}", refuge.display())));
        }
        let paths = names.iter().map(|name| format!("/{}", name.display()));
        let (shown, folder) = (list_first(SHOWN, paths), folder.display());
        events::note(format!("the job wrote {shown}; see {folder}"));
        Ok(())
    }
}

/// The job may have closed a folder to us.
fn open_folders(folder: &Path) -> Result<()> {
    set_mode(folder, 0o700)?;
    for entry in fs_err::read_dir(folder)? {
        let entry = entry?;
        if entry.file_type()?.is_dir() {
            open_folders(&entry.path())?;
        }
    }
    Ok(())
}

fn move_all(names: &[PathBuf], from: &Path, to: &Path) -> Result<()> {
    for name in names {
        let (old, new) = (from.join(name), to.join(name));
        fs_err::create_dir_all(new.parent().unwrap_or(to))?;
        if let Ok(target) = old.read_link() {
            fs_err::os::unix::fs::symlink(target, new)?;
            continue;
        }
        let mode = std::os::unix::fs::MetadataExt::mode(&fs_err::metadata(&old)?);
        set_mode(&old, mode & 0o755 | 0o600)?;
        // The cache and the project may be on different disks.
        if std::fs::rename(&old, &new).is_err() {
            fs_err::copy(&old, &new)?;
            remove(&old)?;
        }
    }
    Ok(())
}
