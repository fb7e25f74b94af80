//! What a running process uses in the store. No other process removes that, and when it ends the
//! list goes into the journal that gives the order of use.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use jiff::Timestamp;

use super::{remove, set_mode};

/// In a process's folder: each item that it uses, on a line. It is locked while the process lives.
const LEASE: &str = "lease";
/// Lines of a time and an item. Times are text, since a CI system's restore gives files new ones.
const JOURNAL: &str = "uses";
/// Held alone while items are removed, and shared while a lease or the journal is written.
const TURN: &str = "turn";

pub(super) struct Lease {
    root: PathBuf,
    /// For this process's temporary files.
    pub folder: PathBuf,
    held: Mutex<Held>,
}

struct Held {
    file: File,
    turn: File,
    items: HashSet<String>,
}

impl Lease {
    pub fn take(root: &Path) -> Result<Self> {
        let turn = open(&root.join(TURN))?;
        turn.lock_shared()?;
        let folder = tempfile::tempdir_in(root.join("tmp"))?.keep();
        set_mode(&folder, 0o755)?;
        let file = open(&folder.join(LEASE))?;
        file.lock()?;
        turn.unlock()?;
        let items = HashSet::new();
        Ok(Self {
            root: root.to_owned(),
            folder,
            held: Mutex::new(Held { file, turn, items }),
        })
    }

    /// From now on the item stays, if it is there or once it is.
    pub fn hold(&self, item: &str) {
        let mut held = self.held.lock().unwrap();
        if held.items.insert(item.to_owned()) {
            // On a full disk the item is only less safe, and what fails next says why.
            let _ = held.turn.lock_shared();
            let _ = held.file.write_all(format!("{item}\n").as_bytes());
            let _ = held.turn.unlock();
        }
    }

    fn write_journal(&self) -> Result<()> {
        let held = self.held.lock().unwrap();
        let now = Timestamp::now();
        let lines: String = held.items.iter().map(|item| line(item, now)).collect();
        held.turn.lock_shared()?;
        open(&self.root.join(JOURNAL))?.write_all(lines.as_bytes())?;
        Ok(())
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Without the lines, its items only go sooner. A folder that stays is a dead process's.
        let _ = self.write_journal();
        let _ = self.held.lock().unwrap().turn.unlock();
        let _ = remove(&self.folder);
    }
}

/// While it lives, no process takes up an item.
pub(super) struct Turn {
    root: PathBuf,
    _lock: File,
}

/// What the folders in `tmp` show.
#[derive(Default)]
pub(super) struct Leases {
    pub in_use: HashSet<String>,
    /// What processes that were killed have left.
    pub leftovers: Vec<PathBuf>,
}

impl Turn {
    pub fn take(root: &Path) -> Result<Self> {
        let lock = open(&root.join(TURN))?;
        lock.lock()?;
        Ok(Self {
            root: root.to_owned(),
            _lock: lock,
        })
    }

    /// Those of every process but the one whose folder is `except`.
    pub fn leases(&self, except: Option<&Path>) -> Result<Leases> {
        let mut leases = Leases::default();
        for entry in fs_err::read_dir(self.root.join("tmp"))? {
            let folder = entry?.path();
            match File::open(folder.join(LEASE)) {
                _ if Some(&*folder) == except => {}
                Ok(file) if file.try_lock_shared().is_err() => {
                    let items = std::io::read_to_string(file)?;
                    leases.in_use.extend(items.lines().map(String::from));
                }
                _ => leases.leftovers.push(folder),
            }
        }
        Ok(leases)
    }

    /// When each item was last used.
    pub fn read_journal(&self) -> HashMap<String, Timestamp> {
        let bytes = std::fs::read(self.root.join(JOURNAL)).unwrap_or_default();
        let entry = |line: &str| {
            let (time, item) = line.split_once(' ')?;
            Some((item.to_owned(), time.parse().ok()?))
        };
        String::from_utf8_lossy(&bytes)
            .lines()
            .filter_map(entry)
            .collect()
    }

    pub fn replace_journal<'a>(
        &self,
        uses: impl Iterator<Item = (&'a str, Timestamp)>,
    ) -> Result<()> {
        let lines: String = uses.map(|(item, time)| line(item, time)).collect();
        Ok(fs_err::write(self.root.join(JOURNAL), lines)?)
    }
}

pub(super) fn journal_size(root: &Path) -> u64 {
    std::fs::metadata(root.join(JOURNAL)).map_or(0, |metadata| metadata.len())
}

fn line(item: &str, time: Timestamp) -> String {
    format!("{time} {item}\n")
}

pub(super) fn open(path: &Path) -> Result<File> {
    let mut options = fs_err::OpenOptions::new();
    Ok(options.create(true).append(true).open(path)?.into_file())
}
