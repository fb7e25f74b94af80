//! A build step whose changes to the file system become a layer. They are found inside the step, so
//! that both runtimes give the same.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};

use super::{RunRequest, Runtime};
use crate::layer::{Data, FileTree, Node, Rootfs};
use crate::store::Store;
use crate::util::image_paths::INPUTS;
use crate::util::scripts;

/// The caches of package managers and those that record times, and what should differ between
/// machines.
const LITTER: [&str; 12] = [
    "var/cache/ldconfig",
    "var/cache/fontconfig",
    "var/cache/man",
    "etc/machine-id",
    "var/lib/dbus/machine-id",
    "etc/.pwd.lock",
    "root/.cache/pip",
    "root/.cache/uv",
    "root/.cache/pypoetry",
    "root/.cache/pipenv",
    "root/.conda/pkgs",
    "root/.npm",
];
const LOGS: &str = "var/log";

impl RunRequest<'_> {
    pub fn changes(mut self, runtime: &dyn Runtime, store: &Store) -> Result<FileTree> {
        self.command.splice(
            ..0,
            ["/bin/sh", "-c", scripts::CHANGES, "sh"].map(String::from),
        );
        let below = Rootfs::of(store, self.layers)?;
        // Litter is read too, since a file that stays may be a hard link to one in a cache.
        let mut changed = without_litter(&self.collect_with_access(runtime, store)?)?;
        add_whiteouts(&mut changed)?;
        // Runtimes differ in whether a file that was only opened for writing seems changed.
        let mut contents = FileTree::default();
        for (path, node) in changed.iter() {
            let is_input = Path::new(path).starts_with(&INPUTS[1..]);
            if !is_input && !is_same(node, below.node(path)?.as_ref())? {
                contents.insert(path, node.clone())?;
            }
        }
        contents.inherit_folders(&below)?;
        Ok(contents)
    }
}

/// Logs hold times. Root's go, since root can make them again, and any other stays empty.
fn without_litter(all: &FileTree) -> Result<FileTree> {
    let mut kept = FileTree::default();
    for (path, node) in all.iter() {
        let is_in = |folder: &&str| Path::new(path).starts_with(folder);
        let is_backup = path.starts_with("var/") && path.ends_with("-old");
        if is_backup || LITTER.iter().any(is_in) {
            continue;
        }
        match node {
            Node::File { access, data } if is_in(&LOGS) && data.size() > 0 => {
                if access.owner.uid != 0 {
                    let (access, data) = (*access, Data::Bytes([].into()));
                    kept.insert(path, Node::File { access, data })?;
                }
            }
            _ => kept.insert(path, node.clone())?,
        }
    }
    Ok(kept)
}

fn add_whiteouts(changed: &mut FileTree) -> Result<()> {
    let removed = changed
        .get(&format!("{INPUTS}/changes/removed"))
        .and_then(Node::data)
        .context("it gave no list of changes")?;
    let removed = String::from_utf8(removed.bytes()?)?;
    let removed: BTreeSet<&Path> = removed.split_terminator('\0').map(Path::new).collect();
    for path in &removed {
        // What lay in a folder goes with it.
        let parent = path.parent().unwrap_or(path);
        let now = changed.get(&parent.to_string_lossy());
        if !removed.contains(parent) && now.is_none_or(Node::is_folder) {
            changed.insert(&path.to_string_lossy(), Node::Whiteout)?;
        }
    }
    Ok(())
}

fn is_same(node: &Node, below: Option<&Node>) -> Result<bool> {
    Ok(match (node, below) {
        (Node::Folder(access), Some(Node::Folder(was))) => access.is_none() || access == was,
        (Node::Symlink(target), Some(Node::Symlink(was))) => target == was,
        (
            Node::File { access, data },
            Some(Node::File {
                access: was,
                data: old,
            }),
        ) => access == was && data.size() == old.size() && data.digest()? == old.digest()?,
        _ => false,
    })
}
