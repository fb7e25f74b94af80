//! The files that other tools' locks name: their hashes, and where the private ones are.

use std::sync::LazyLock;

use regex::Regex;
use toml::Value;

use super::{File, Reader, items, strings, text};
use crate::spec::{LockedFile, Origin};
use crate::util::digest::Digest;
use crate::util::names::normalise;

impl Reader<'_> {
    /// Takes the files of a package in uv.lock, poetry.lock or pylock.toml. Their paths start at
    /// `folder`, which starts at the lock's.
    pub(super) fn add_locked_files(&mut self, lock: &File, package: &Value, folder: &str) {
        let name = text(package, "name").unwrap_or_default();
        let entries = ["wheels", "sdist", "files"].map(|key| items(package.get(key)));
        for entry in entries.into_iter().flatten() {
            self.add_locked_file(lock, name, text(package, "version"), entry, folder);
        }
    }

    pub(super) fn add_locked_file(
        &mut self,
        lock: &File,
        package: &str,
        version: Option<&str>,
        entry: &Value,
        folder: &str,
    ) {
        let by_path = |path| Origin::Path(lock.beside.join(folder).join(path));
        let by_url = text(entry, "url").and_then(|url| Origin::parse(url).ok());
        let origin = text(entry, "path").map(by_path).or(by_url);
        let name = text(entry, "name")
            .or(text(entry, "file"))
            .map(String::from);
        let file = LockedFile {
            version: version.and_then(|version| version.parse().ok()),
            name: name.or(origin.as_ref().map(Origin::file_name)),
            sha256: sha256_of(entry),
            origin: origin.filter(|origin| !is_on_public_index(origin)),
            lock: lock.source.name.clone(),
        };
        self.locked_files_of(package).push(file);
    }

    /// Pipfile.lock has hashes alone.
    pub(super) fn add_locked_hashes(&mut self, lock: &File, package: &str, details: &Value) {
        let version = text(details, "version").map(|exact| exact.trim_start_matches('='));
        for hash in strings(details.get("hashes")) {
            self.locked_files_of(package).push(LockedFile {
                version: version.and_then(|version| version.parse().ok()),
                name: None,
                sha256: hash.parse().ok(),
                origin: None,
                lock: lock.source.name.clone(),
            });
        }
    }

    /// An archive is a requirement by its place already, so only its hash is left to keep.
    pub(super) fn add_archive_hash(&mut self, lock: &File, package: &str, archive: &Value) {
        self.locked_files_of(package).push(LockedFile {
            version: None,
            name: None,
            sha256: sha256_of(archive),
            origin: None,
            lock: lock.source.name.clone(),
        });
    }

    fn locked_files_of(&mut self, package: &str) -> &mut Vec<LockedFile> {
        self.pins
            .locked_files
            .entry(normalise(package))
            .or_default()
    }
}

fn sha256_of(entry: &Value) -> Option<Digest> {
    let in_table = || text(entry.get("hashes")?, "sha256");
    text(entry, "hash").or_else(in_table)?.parse().ok()
}

/// The public index and its mirrors keep each file under its BLAKE2 hash. Such a file is taken from
/// the index that this machine is set to.
fn is_on_public_index(origin: &Origin) -> bool {
    static PATH: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new("/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$").unwrap()
    });
    matches!(origin, Origin::Url(url) if PATH.is_match(url.path()))
}
