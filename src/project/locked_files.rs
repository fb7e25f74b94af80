//! The files that other tools' locks name: their hashes, and where the private ones are.

use lazy_regex::regex;
use toml::Value;

use super::reader::{File, Reader};
use super::tables::{items, strings, text};
use super::{LockedFile, Origin};
use crate::util::digest::Digest;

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
            origin: origin.filter(|origin| !is_on_public_index(origin)),
            ..LockedFile::in_lock(lock, sha256_of(entry))
        };
        self.keep_locked_file(package, file);
    }

    /// Pipfile.lock has hashes alone.
    pub(super) fn add_locked_hashes(&mut self, lock: &File, package: &str, details: &Value) {
        let version = text(details, "version").map(|exact| exact.trim_start_matches('='));
        for hash in strings(details.get("hashes")) {
            let mut file = LockedFile::in_lock(lock, hash.parse().ok());
            file.version = version.and_then(|version| version.parse().ok());
            self.keep_locked_file(package, file);
        }
    }

    /// An archive is a requirement by its place already, so only its hash is left to keep.
    pub(super) fn add_archive_hash(&mut self, lock: &File, package: &str, archive: &Value) {
        self.keep_locked_file(package, LockedFile::in_lock(lock, sha256_of(archive)));
    }

    /// A name that is not valid is refused where the package is required.
    fn keep_locked_file(&mut self, package: &str, file: LockedFile) {
        if let Ok(name) = package.parse() {
            let files = self.pins.sources.locked_files.entry(name).or_default();
            files.push(file);
        }
    }
}

impl LockedFile {
    fn in_lock(lock: &File, sha256: Option<Digest>) -> Self {
        Self {
            sha256,
            lock: lock.source.name.clone(),
            ..Self::default()
        }
    }
}

fn sha256_of(entry: &Value) -> Option<Digest> {
    let in_table = || text(entry.get("hashes")?, "sha256");
    text(entry, "hash").or_else(in_table)?.parse().ok()
}

/// The public index and its mirrors keep each file under its BLAKE2 hash. Such a file is taken from
/// the index that this machine is set to.
fn is_on_public_index(origin: &Origin) -> bool {
    let path_pattern = regex!("/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+$");
    matches!(origin, Origin::Url(url) if path_pattern.is_match(url.path()))
}
