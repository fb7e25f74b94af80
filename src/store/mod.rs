//! The cache: blobs by digest, small records by key, and unpacked trees. Everything is published by
//! rename, so a reader sees a whole thing or none.

mod blob;
mod key;
mod lease;
mod prune;
mod tidy;
mod tree;

use std::collections::HashSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use blob::{Blob, BlobWriter};
pub(crate) use key::key_inputs;
pub use key::{CacheKey, KeyInputs};
pub use tidy::{parse_size, size_limit};

use crate::util::digest::Digest;
use crate::util::error::Failure;
use lease::Lease;

/// The cache's format version is its folder's name, so releases with different formats can share a
/// cache.
const FORMAT: &str = "v1";
const AREAS: [&str; 7] = [
    "blobs", "records", "trees", "tools", "indexes", "logs", "tmp",
];

#[derive(Clone)]
pub struct Store {
    root: PathBuf,
    /// Shared by every running imgforge; `prune` takes it alone.
    lock: Arc<std::fs::File>,
    lease: Arc<Lease>,
    /// The trees that this process has made or checked.
    sound: Arc<Mutex<HashSet<PathBuf>>>,
    changes: Arc<tidy::Changes>,
}

impl Store {
    pub fn open() -> Result<Self> {
        let folder = match std::env::var_os("IMGFORGE_CACHE_DIR").filter(|value| !value.is_empty())
        {
            Some(folder) => PathBuf::from(folder),
            None => dirs::cache_dir()
                .context("there is no home folder; set IMGFORGE_CACHE_DIR")?
                .join("imgforge"),
        };
        Self::at(&folder).map_err(|error| {
            let failure = Failure::failed(format!("cannot open the cache: {error:#}"));
            failure
                .hint("set IMGFORGE_CACHE_DIR to a folder that you can write to")
                .into()
        })
    }

    pub fn at(folder: &Path) -> Result<Self> {
        for area in AREAS {
            fs_err::create_dir_all(folder.join(FORMAT).join(area))?;
        }
        // Backup programs, and our own app layer, pass over a folder with this tag.
        let tag = folder.join(FORMAT).join("CACHEDIR.TAG");
        if !tag.exists() {
            fs_err::write(tag, "Signature: 8a477f597d28d172789f06886806bc55\n")?;
        }
        let root = fs_err::canonicalize(folder.join(FORMAT))?;
        let lock = lease::open(&root.join("lock"))?;
        lock.lock_shared()?;
        Ok(Self {
            lease: Lease::take(&root)?.into(),
            root,
            lock: lock.into(),
            sound: Arc::default(),
            changes: Arc::default(),
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder that holds the caches of every format.
    pub fn folder(&self) -> PathBuf {
        self.root.join("..")
    }

    /// The path of a file or folder that is kept or removed whole. While this store is open, no
    /// process removes it.
    pub fn item(&self, area: &str, name: &str) -> PathBuf {
        debug_assert!(AREAS.contains(&area));
        let item = format!("{area}/{name}");
        self.lease.hold(&item);
        self.root.join(item)
    }

    /// A record that cannot be read is a miss: what it stood for is made again.
    pub fn get<T: DeserializeOwned>(&self, key: CacheKey<T>) -> Option<T> {
        let value = self.read_record(key);
        let outcome = if value.is_some() { "hit" } else { "miss" };
        tracing::debug!(
            "cache {outcome}: {} {}",
            std::any::type_name::<T>(),
            key.digest()
        );
        value
    }

    fn read_record<T: DeserializeOwned>(&self, key: CacheKey<T>) -> Option<T> {
        let path = self.record_path(key);
        let text = std::fs::read_to_string(&path).ok()?;
        let (checksum, json) = text.split_once('\n')?;
        if checksum != Digest::of(json).hex() {
            return None;
        }
        serde_json::from_str(json).ok()
    }

    fn record_path<T>(&self, key: CacheKey<T>) -> PathBuf {
        self.item("records", &key.digest().hex())
    }

    pub fn put<T: Serialize>(&self, key: CacheKey<T>, value: &T) -> Result<()> {
        let json = serde_json::to_string(value)?;
        let file = self.temporary_file()?;
        fs_err::write(file.path(), format!("{}\n{json}", Digest::of(&json).hex()))?;
        file.persist(self.record_path(key))?;
        Ok(())
    }

    /// The record for `key`, made by `make` when there is none.
    pub fn remember<T: Serialize + DeserializeOwned>(
        &self,
        key: CacheKey<T>,
        make: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        if let Some(value) = self.get(key) {
            return Ok(value);
        }
        let value = make()?;
        self.put(key, &value)?;
        Ok(value)
    }

    pub fn temporary_file(&self) -> Result<tempfile::NamedTempFile> {
        let readable = std::fs::Permissions::from_mode(0o644);
        Ok(tempfile::Builder::new()
            .permissions(readable)
            .tempfile_in(&self.lease.folder)?)
    }

    /// It goes when it is closed.
    pub fn nameless_file(&self) -> Result<std::fs::File> {
        self.make_room();
        Ok(tempfile::tempfile_in(&self.lease.folder)?)
    }

    pub fn scratch(&self) -> Result<Scratch> {
        self.make_room();
        let path = tempfile::tempdir_in(&self.lease.folder)?.keep();
        set_mode(&path, 0o755)?;
        Ok(Scratch(path))
    }
}

/// A folder in the store that is removed when dropped, unless it has been published.
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // What is left behind is in `tmp`, which is emptied in the end.
        let _ = remove(&self.0);
    }
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs_err::set_permissions(
        path,
        std::fs::Permissions::from_mode(mode),
    )?)
}

/// Removes a file or a tree, even one with closed folders, such as overlayfs leaves in its work
/// folder.
pub fn remove(path: &Path) -> Result<()> {
    match std::fs::symlink_metadata(path) {
        Err(_) => Ok(()),
        Ok(metadata) if !metadata.is_dir() => Ok(fs_err::remove_file(path)?),
        Ok(_) if std::fs::remove_dir_all(path).is_ok() => Ok(()),
        Ok(_) => {
            set_mode(path, 0o700)?;
            for entry in fs_err::read_dir(path)? {
                remove(&entry?.path())?;
            }
            Ok(fs_err::remove_dir(path)?)
        }
    }
}
