//! Measuring the store and removing what has not been used.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::lease::Turn;
use super::{AREAS, Scratch, Store};
use crate::util::events;

#[derive(Serialize)]
pub struct Usage {
    pub area: &'static str,
    pub items: usize,
    pub bytes: u64,
}

/// What is removed whole.
struct Item {
    /// Its path from the store's root.
    name: String,
    used: Timestamp,
    bytes: u64,
}

impl Store {
    pub fn usage(&self) -> Result<Vec<Usage>> {
        let measure = |area| {
            let items = self.items(area)?;
            Ok(Usage {
                area,
                items: items.len(),
                bytes: items.iter().map(|item| item.bytes).sum(),
            })
        };
        AREAS.into_iter().map(measure).collect()
    }

    /// Each is taken to have been used when it was made.
    fn items(&self, area: &str) -> Result<Vec<Item>> {
        let mut items = Vec::new();
        for entry in fs_err::read_dir(self.root.join(area))? {
            let entry = entry?;
            // Another process may have removed it since.
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            if entry.path() != self.lease.folder {
                items.push(Item {
                    name: format!("{area}/{}", entry.file_name().display()),
                    used: Timestamp::new(metadata.ctime(), metadata.ctime_nsec() as i32)?,
                    bytes: bytes_under(&entry.path()),
                });
            }
        }
        Ok(items)
    }

    /// Removes what was last used more than `unused` ago, and then what was used least lately until
    /// `limit` bytes are left. It waits until no other imgforge runs, and gives the bytes freed.
    pub fn prune(&self, unused: Duration, limit: u64) -> Result<u64> {
        self.lock.unlock()?;
        if self.lock.try_lock().is_err() {
            events::note("waiting for the other imgforge processes on this cache to end");
            self.lock.lock()?;
        }
        self.shrink(Timestamp::now() - unused, |total| {
            total.saturating_sub(limit)
        })
    }

    /// Removes what killed processes have left, and all that was last used before `expiry`. Then it
    /// removes the oldest items until as many bytes are gone as `excess` gives for the whole size.
    /// What a running process uses stays. Gives the bytes freed.
    pub(super) fn shrink(&self, expiry: Timestamp, excess: impl Fn(u64) -> u64) -> Result<u64> {
        let mut items = Vec::new();
        for area in AREAS.into_iter().filter(|area| *area != "tmp") {
            items.extend(self.items(area)?);
        }
        // The others wait while items are moved here, and not while they are deleted. No half of a
        // tree is ever in its place.
        let bin = Scratch(tempfile::tempdir_in(&self.lease.folder)?.keep());
        let turn = Turn::take(&self.root)?;
        let leases = turn.leases(None)?;
        let uses = turn.read_journal();
        items.retain(|item| self.root.join(&item.name).exists());
        for item in &mut items {
            item.used = uses.get(&item.name).copied().unwrap_or(item.used);
        }
        items.sort_by_key(|item| item.used);
        let excess = excess(items.iter().map(|item| item.bytes).sum());
        let mut doomed = leases.leftovers;
        let mut freed = 0;
        items.retain(|item| {
            let goes = freed < excess || item.used < expiry;
            let stays = !goes || leases.in_use.contains(&item.name);
            if !stays {
                doomed.push(self.root.join(&item.name));
                freed += item.bytes;
            }
            stays
        });
        for (index, path) in doomed.iter().enumerate() {
            match fs_err::rename(path, bin.path().join(index.to_string())) {
                Err(_) if !path.exists() => {}
                moved => moved?,
            }
        }
        // The disk may be full until the bin is emptied. The items then have the times of their files.
        let _ = turn.replace_journal(items.iter().map(|item| (item.name.as_str(), item.used)));
        drop(turn);
        Ok(bytes_under(bin.path()))
    }
}

/// A file with several names counts once.
fn bytes_under(path: &Path) -> u64 {
    let files = walkdir::WalkDir::new(path)
        .into_iter()
        .flatten()
        .filter(|entry| entry.file_type().is_file());
    files
        .filter_map(|entry| entry.path().symlink_metadata().ok())
        .map(|metadata| metadata.len() / metadata.nlink().max(1))
        .sum()
}
