//! The files of a layer before it is written. Times have no place here, and paths are checked and
//! sorted.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use tar::EntryType;

use super::node::utf8;
use super::{Access, Data, Node, Rootfs};
use crate::store::Store;
use crate::util::digest::{BUFFER, Digest, Hashing};

/// Limits on one archive. The largest real wheel has 25,000 files and 2 GB.
pub const MAX_ENTRIES: usize = 500_000;
pub const MAX_UNPACKED: u64 = 32 << 30;

/// Paths have no leading slash. Every path's folders are there too, and sort before it.
#[derive(Clone, Default)]
pub struct FileTree(BTreeMap<String, Node>);

impl FileTree {
    /// Adds a node, replacing any file that was there. `path` may be absolute.
    pub fn insert(&mut self, path: &str, node: Node) -> Result<()> {
        let path = clean_path(path.trim_start_matches('/'))?;
        if path.is_empty() {
            return Ok(());
        }
        ensure!(
            !path.split('/').any(|part| part.starts_with(".wh.")),
            "`{path}` would be taken for a whiteout"
        );
        for (end, _) in path.rmatch_indices('/') {
            let folder = &path[..end];
            match self.0.get(folder) {
                Some(Node::Folder(_)) => break,
                Some(_) => bail!("`{path}` lies below `{folder}`, which is not a folder"),
                None => self.0.insert(folder.to_owned(), Node::Folder(None)),
            };
        }
        match (self.0.get(&path), &node) {
            (Some(Node::Folder(_)), Node::Folder(None)) => {}
            (Some(Node::Folder(_)), Node::Symlink(_) | Node::File { .. } | Node::Whiteout) => {
                bail!("`{path}` is both a folder and a file")
            }
            _ => {
                self.0.insert(path, node);
            }
        }
        Ok(())
    }

    /// Gives each folder that has no access of its own the one that it has `below`.
    pub fn inherit_folders(&mut self, below: &Rootfs) -> Result<()> {
        for (path, node) in &mut self.0 {
            if matches!(node, Node::Folder(None))
                && let Some(old @ Node::Folder(_)) = below.node(path)?
            {
                *node = old;
            }
        }
        Ok(())
    }

    /// Changes the access of each file and folder that `is_meant`.
    pub fn change_access(
        &mut self,
        is_meant: impl Fn(&str, &Node) -> bool,
        change: impl Fn(Access, &Node) -> Access,
    ) {
        for (path, node) in &mut self.0 {
            if is_meant(path, node) {
                node.set_access(change(node.access(path), node));
            }
        }
    }

    /// With all given to root and readable by everyone. Programs and open folders stay what they
    /// are.
    pub fn with_plain_access(mut self) -> Self {
        for node in self.0.values_mut() {
            match node {
                Node::Folder(access) => {
                    let is_sticky = access.is_some_and(|access| access.mode & 0o1000 != 0);
                    *access = is_sticky.then_some(Access::OPEN);
                }
                Node::File { access, .. } => *access = Access::plain_file(access.mode),
                Node::Symlink(_) | Node::Whiteout => {}
            }
        }
        self
    }

    pub fn get(&self, path: &str) -> Option<&Node> {
        self.0.get(path.trim_start_matches('/'))
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Node)> {
        self.0.iter().map(|(path, node)| (path.as_str(), node))
    }

    pub fn files(&self) -> impl Iterator<Item = (&str, &Data)> {
        self.iter()
            .filter_map(|(path, node)| Some((path, node.data()?)))
    }

    /// Each path that was a hard link in its tar stream, with the first path of the same file. The
    /// links among a user's own files are left out, since they would differ between checkouts.
    pub(super) fn hard_links(&self) -> HashMap<&str, &str> {
        let mut firsts = HashMap::new();
        let mut links = HashMap::new();
        for (path, data) in self.files() {
            // An empty file shares its offset with the next.
            if let Data::Slice {
                file,
                offset,
                size: 1..,
                crc: None,
            } = data
            {
                let first = *firsts.entry((Arc::as_ptr(file), offset)).or_insert(path);
                if first != path {
                    links.insert(path, first);
                }
            }
        }
        links
    }

    pub fn size(&self) -> u64 {
        self.files().map(|(_, data)| data.size()).sum()
    }

    /// A key for the paths and bytes.
    pub fn fingerprint(&self) -> Result<Digest> {
        let mut hashing = Hashing::new(io::sink());
        super::write_tar(self, &mut hashing)?;
        let (_, digest, _) = hashing.finish();
        Ok(digest)
    }

    /// Fails if a file has been written since it was listed, since a key made before that no longer
    /// fits it.
    pub fn check_unchanged(&self) -> Result<()> {
        for (_, data) in self.files() {
            if let Data::Host {
                path,
                modified: Some(modified),
                ..
            } = data
            {
                ensure!(
                    fs_err::metadata(path)?.modified()? == *modified,
                    "{} changed during the build; run again",
                    path.display()
                );
            }
        }
        Ok(())
    }

    /// Adds what `other` holds, each path where `place` puts it, or not at all.
    pub fn merge(&mut self, other: Self, place: impl Fn(&str) -> Option<String>) -> Result<()> {
        for (path, node) in other.0 {
            if let Some(path) = place(&path) {
                self.insert(&path, node)?;
            }
        }
        Ok(())
    }

    /// Lists a folder of this machine. `keep` gets each relative name and its whole path, and can
    /// pass over a folder.
    pub fn from_folder(root: &Path, keep: impl Fn(&str, &Path) -> bool) -> Result<Self> {
        let mut contents = Self::default();
        let mut entries = walkdir::WalkDir::new(root).min_depth(1).into_iter();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = utf8(entry.path().strip_prefix(root)?)?;
            if keep(name, entry.path()) {
                ensure!(
                    contents.0.len() < MAX_ENTRIES,
                    "{} has more than {MAX_ENTRIES} files",
                    root.display()
                );
                if let Some(node) = Node::from_host(entry.path())? {
                    contents.insert(name, node)?;
                }
            } else if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
        }
        Ok(contents)
    }

    /// Reads an archive whose owners and modes mean nothing in an image. `keep` can pass over a
    /// path.
    pub fn from_tar(store: &Store, from: impl Read, keep: impl Fn(&str) -> bool) -> Result<Self> {
        Ok(Self::from_tar_with_access(store, from, keep)?.with_plain_access())
    }

    /// Reads a tar stream as it is, keeping its files' bytes in one temporary file.
    pub fn from_tar_with_access(
        store: &Store,
        from: impl Read,
        keep: impl Fn(&str) -> bool,
    ) -> Result<Self> {
        let file = Arc::new(store.nameless_file()?);
        let mut spool = BufWriter::with_capacity(BUFFER, &*file);
        let mut contents = Self::default();
        let mut offset = 0;
        for (count, entry) in tar::Archive::new(from).entries()?.enumerate() {
            let mut entry = entry?;
            ensure!(
                count < MAX_ENTRIES,
                "it has more than {MAX_ENTRIES} entries"
            );
            let path = clean_path(utf8(&entry.path()?)?)?;
            if !keep(&path) {
                continue;
            }
            let link = || -> Result<String> {
                let target = entry.link_name()?.context("a link has no target")?;
                Ok(utf8(&target)?.to_owned())
            };
            let node = match entry.header().entry_type() {
                EntryType::Directory => Node::Folder(Some(Access::in_tar(entry.header())?)),
                EntryType::Symlink => Node::Symlink(link()?),
                EntryType::Link => {
                    let target = clean_path(&link()?)?;
                    match contents.get(&target) {
                        Some(file @ Node::File { .. }) => file.clone(),
                        _ => bail!("`{path}` is a hard link to a file that is not in it"),
                    }
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    let size = entry.size();
                    let access = Access::in_tar(entry.header())?;
                    ensure!(
                        size <= MAX_UNPACKED - offset,
                        "it unpacks to more than {} GiB",
                        MAX_UNPACKED >> 30
                    );
                    let copied = io::copy(&mut entry, &mut spool)?;
                    ensure!(copied == size, "`{path}` is cut short");
                    let data = Data::Slice {
                        file: file.clone(),
                        offset,
                        size,
                        crc: None,
                    };
                    offset += size;
                    Node::File { access, data }
                }
                _ => continue,
            };
            contents.insert(&path, node)?;
        }
        spool.flush()?;
        Ok(contents)
    }
}

/// A path from an archive, without `.` and empty parts. One that could lead outside is refused.
pub fn clean_path(path: &str) -> Result<String> {
    let parts: Vec<&str> = path
        .split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect();
    let inside = !path.starts_with('/') && !parts.contains(&"..") && !path.contains('\0');
    ensure!(
        inside,
        "the path `{}` leads outside its folder",
        path.escape_debug()
    );
    Ok(parts.join("/"))
}
