//! Unpacked trees. Each is published with a seal over its files' names, sizes and times, so that a
//! file that has been written to or removed shows without being read.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::key::key_inputs;
use anyhow::Result;

use super::{KeyInputs, Scratch, Store};

/// An attribute of a tree's top folder. A copy that has lost it has lost its files' attributes too.
const MARK: &str = "user.imgforge.tree";

impl Store {
    /// Whether the tree is there as it was published. A damaged one is removed.
    pub fn has_tree(&self, path: &Path) -> bool {
        if self.sound.lock().unwrap().contains(path) {
            return true;
        }
        if !path.is_dir() {
            return false;
        }
        if self.get(TreeSeal { path }.key()) == Some(seal(path)) {
            self.sound.lock().unwrap().insert(path.to_owned());
            return true;
        }
        if let Ok(doomed) = self.scratch() {
            let _ = std::fs::rename(path, doomed.path().join("item"));
        }
        false
    }

    /// Another process may have published the same tree meanwhile, which is as good.
    pub fn publish_tree(&self, scratch: Scratch, path: &Path) -> Result<()> {
        if !self.has_tree(path) {
            // A file system without attributes has none to lose.
            let _ = xattr::set(scratch.path(), MARK, b"y");
            self.put(TreeSeal { path }.key(), &seal(scratch.path()))?;
            if let Err(error) = fs_err::rename(scratch.path(), path)
                && !path.is_dir()
            {
                return Err(error.into());
            }
            self.sound.lock().unwrap().insert(path.to_owned());
        }
        Ok(())
    }
}

/// The seal of the tree at a path.
struct TreeSeal<'a> {
    path: &'a Path,
}

key_inputs!(TreeSeal<'_> => u64, version 1, |it| {
    it.path.file_name().map(|name| name.to_string_lossy())
});

/// A sum, so that the order in which folders list their files does not matter. The sandbox maps one
/// user and one group and cannot write in a folder of another's, so a tree that is no longer ours
/// breaks its seal too.
fn seal(root: &Path) -> u64 {
    let us = (
        rustix::process::geteuid().as_raw(),
        rustix::process::getegid().as_raw(),
    );
    let one = |entry: walkdir::DirEntry| {
        let stat = if entry.file_type().is_file() {
            entry.path().symlink_metadata().ok()
        } else {
            None
        };
        let numbers = stat.map_or([0; 4], |stat| {
            [
                stat.size(),
                stat.mtime() as u64,
                stat.mtime_nsec() as u64,
                ((stat.uid(), stat.gid()) == us).into(),
            ]
        });
        let name = entry
            .path()
            .strip_prefix(root)
            .unwrap_or(root)
            .as_os_str()
            .as_encoded_bytes();
        u64::from(crc32fast::hash(
            &[name, numbers.map(u64::to_le_bytes).as_flattened()].concat(),
        ))
    };
    let entries = walkdir::WalkDir::new(root).min_depth(1).into_iter();
    let is_marked = xattr::get(root, MARK).is_ok_and(|mark| mark.is_some());
    entries.flatten().map(one).sum::<u64>() + u64::from(is_marked)
}
