//! Keeps the cache small. A run ends by dropping the downloads that it has made into layers, and
//! then what was used least lately, until the cache is under its limit. It does that sooner when the
//! disk runs short.

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::key::key_inputs;
use anyhow::Result;
use bytesize::ByteSize;
use jiff::Timestamp;

use super::lease::{Turn, journal_size};
use super::{KeyInputs, Store, remove};
use crate::util::digest::Digest;
use crate::util::error::Failure;
use crate::util::text::size;
use crate::util::{events, parallel};

const DEFAULT_LIMIT: ByteSize = ByteSize::gb(50);
/// Measuring a full cache takes a second. A run that adds less than this part of the limit measures
/// only when none has for an hour.
const NOTABLE_PART: u64 = 500;
const MEASURE_EVERY: Duration = Duration::from_hours(1);
/// A journal of more bytes is made short again.
const LONG_JOURNAL: u64 = 16 << 20;
/// The cache gives way so that this much of its disk stays free, or this part of a small one.
const RESERVE: ByteSize = ByteSize::gb(5);
const RESERVED_PART: u64 = 10;
/// How long a cache that had nothing to give is left alone.
const REST: Duration = Duration::from_secs(60);

/// What this process has done to the cache.
#[derive(Default)]
pub(super) struct Changes {
    added: AtomicU64,
    spent: Mutex<Vec<Digest>>,
    /// When it last failed to make room.
    gave_up: Mutex<Option<Instant>>,
}

impl Changes {
    pub fn note_added(&self, bytes: u64) {
        self.added.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// That a download has been dropped before.
struct Dropped(Digest);

key_inputs!(Dropped => bool, version 1, |it| it.0);

fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .filter(|value| !value.trim().is_empty())
}

/// In bytes.
pub fn size_limit() -> Result<u64> {
    let Some(text) = variable("IMGFORGE_CACHE_SIZE") else {
        return Ok(DEFAULT_LIMIT.as_u64());
    };
    parse_size(&text)
        .map_err(|why| Failure::usage(format!("IMGFORGE_CACHE_SIZE is `{text}`: {why}")).into())
}

/// A bare number is refused, since 30 bytes would empty the cache.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    match text.parse::<ByteSize>() {
        Ok(size) if text.ends_with(char::is_alphabetic) => Ok(size.as_u64()),
        _ => Err("write a size with its unit, such as 30GB"),
    }
}

impl Store {
    /// Says that a download's files are now in a layer. One that had to be fetched a second time
    /// has other uses, and stays.
    pub fn mark_spent(&self, download: Digest) {
        let is_kept = variable("IMGFORGE_KEEP_DOWNLOADS").is_some_and(|value| value != "0");
        if !is_kept
            && self.blob_path(&download).exists()
            && self.get(Dropped(download).key()).is_none()
        {
            self.changes.spent.lock().unwrap().push(download);
        }
    }

    /// What this process or another is using stays, even past the limit.
    pub fn tidy(&self, limit: u64) -> Result<()> {
        self.drop_spent()?;
        let added = self.changes.added.load(Ordering::Relaxed);
        let stamp = self.root.join("measured");
        let measured = std::fs::metadata(&stamp).and_then(|metadata| metadata.modified());
        let is_recent =
            measured.is_ok_and(|time| time.elapsed().unwrap_or_default() < MEASURE_EVERY);
        let has_grown = added > limit / NOTABLE_PART || added > 0 && !is_recent;
        if has_grown || journal_size(&self.root) > LONG_JOURNAL {
            self.shrink(Timestamp::MIN, |total| total.saturating_sub(limit))?;
            fs_err::write(stamp, "")?;
        }
        Ok(())
    }

    fn drop_spent(&self) -> Result<()> {
        let spent = std::mem::take(&mut *self.changes.spent.lock().unwrap());
        if spent.is_empty() {
            return Ok(());
        }
        let turn = Turn::take(&self.root)?;
        let in_use = turn.leases(Some(&self.lease.folder))?.in_use;
        let item = |download: &Digest| format!("blobs/{}", download.hex());
        let mut dropped = spent;
        dropped.retain(|download| !in_use.contains(&item(download)));
        // The kernel takes a third of a second to free each gigabyte.
        parallel::map(&dropped, parallel::cores(), |download| {
            remove(&self.root.join(item(download)))
        })?;
        drop(turn);
        for download in dropped {
            self.put(Dropped(download).key(), &true)?;
        }
        Ok(())
    }

    /// Where the disk is nearly full, removes old items. The write that follows has its own error
    /// if that was not enough.
    pub(super) fn make_room(&self) {
        let mut gave_up = self.changes.gave_up.lock().unwrap();
        let Ok(disk) = rustix::fs::statvfs(&self.root) else {
            return;
        };
        let free = disk.f_bavail * disk.f_frsize;
        let reserve = RESERVE
            .as_u64()
            .min(disk.f_blocks * disk.f_frsize / RESERVED_PART);
        if free >= reserve || gave_up.is_some_and(|time| time.elapsed() < REST) {
            return;
        }
        let freed = self
            .shrink(Timestamp::MIN, |_| 2 * reserve - free)
            .unwrap_or(0);
        if freed > 0 {
            events::note(format!(
                "the disk is nearly full, so the cache gave up {}",
                size(freed)
            ));
        }
        *gave_up = (free + freed < reserve).then(Instant::now);
    }
}
