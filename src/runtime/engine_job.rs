//! What an engine does for a job that a user has started: signals, and the files that it wrote.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use bollard::models::ChangeType;
use bollard::query_parameters::{DownloadFromContainerOptions, KillContainerOptions};
use futures_util::TryStreamExt;

use super::Engine;
use super::engine::said;

const ADDED: ChangeType = ChangeType::_1;
const DELETED: ChangeType = ChangeType::_2;

impl Engine {
    pub(super) fn signal(&self, container: &str, signal: i32) {
        let name = match signal {
            libc::SIGINT => "SIGINT",
            libc::SIGHUP => "SIGHUP",
            libc::SIGQUIT => "SIGQUIT",
            libc::SIGUSR1 => "SIGUSR1",
            libc::SIGUSR2 => "SIGUSR2",
            libc::SIGKILL => "SIGKILL",
            _ => "SIGTERM",
        };
        let options = KillContainerOptions {
            signal: name.into(),
        };
        // A container that has ended meanwhile needs no signal.
        let _ = self
            .tokio
            .block_on(self.docker.kill_container(container, Some(options)));
    }

    /// Copies what a container has added or changed into `folder`, which stands for its `/`.
    pub(super) fn copy_written(
        &self,
        container: &str,
        is_wanted: impl Fn(&Path) -> bool,
        folder: &Path,
    ) -> Result<()> {
        let changes = self
            .tokio
            .block_on(self.docker.container_changes(container));
        let changes = changes.map_err(said)?.unwrap_or_default();
        let parents = changes.iter().filter_map(|it| Path::new(&it.path).parent());
        let parents: BTreeSet<&Path> = parents.collect();
        let added = changes.iter().filter(|it| it.kind == ADDED);
        let added: BTreeSet<&Path> = added.map(|it| Path::new(&it.path)).collect();
        for change in changes.iter().filter(|it| it.kind != DELETED) {
            let path = Path::new(&change.path);
            let parent = path.parent().unwrap_or(path);
            // A new folder comes whole, and an old one is listed with what has changed in it.
            let is_covered =
                added.contains(parent) || !added.contains(path) && parents.contains(path);
            if !is_covered && is_wanted(path) {
                let place = folder.join(parent.strip_prefix("/")?);
                self.copy_out(container, &change.path, added.contains(path), &place)
                    .with_context(|| format!("cannot copy {} from the container", change.path))?;
            }
        }
        Ok(())
    }

    /// A folder that is not new has had only its own mode or time changed.
    fn copy_out(&self, container: &str, path: &str, is_new: bool, folder: &Path) -> Result<()> {
        fs_err::create_dir_all(folder)?;
        let (mut reader, mut writer) = std::io::pipe()?;
        std::thread::scope(|scope| {
            let unpacking = scope.spawn(move || {
                for entry in tar::Archive::new(&mut reader).entries()? {
                    let mut entry = entry?;
                    if !entry.header().entry_type().is_dir() {
                        entry.unpack_in(folder)?;
                    } else if !is_new {
                        break;
                    }
                }
                anyhow::Ok(())
            });
            self.tokio.block_on(async move {
                let options = DownloadFromContainerOptions { path: path.into() };
                let mut chunks = self
                    .docker
                    .download_from_container(container, Some(options));
                // A write fails when the other thread has stopped, and its result says why.
                while let Some(chunk) = chunks.try_next().await.map_err(said)?
                    && writer.write_all(&chunk).is_ok()
                {}
                anyhow::Ok(())
            })?;
            unpacking.join().expect("unpacking does not panic")
        })
    }
}
