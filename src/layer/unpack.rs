//! Unpacks any layer into a tree that overlayfs can mount without privileges.

use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tar::EntryType;

use super::file_tree::{MAX_ENTRIES, MAX_UNPACKED, clean_path};
use super::tree::{Tree, Unusual};
use super::{Access, Layer, access};
use crate::store::{Store, set_mode};
use crate::util::digest::{Hashing, copy};
use crate::util::error::Damaged;
use crate::util::events;
use crate::util::text::size;

/// How an overlay mounted in a user namespace marks a folder that hides those below it.
pub(super) const OPAQUE: &str = "user.overlay.opaque";

impl Layer {
    /// The layer's tree in the store, unpacked on first use.
    pub fn tree(&self, store: &Store) -> Result<Tree> {
        if let Some(tree) = Tree::find(store, &self.diff_id) {
            return Ok(tree);
        }
        let title = format!("unpack {} ({})", &self.digest.hex()[..12], size(self.size));
        events::task(&title, None, |_| {
            let scratch = store.scratch()?;
            let mut stream = Hashing::new(self.tar(store)?);
            let mut unusual = Unusual::default();
            let unpacked = unpack(&mut stream, scratch.path(), &mut unusual)
                .and_then(|()| Ok(copy(&mut stream, &mut io::sink())?));
            if unpacked.is_err() {
                ensure!(store.has_sound_blob(&self.digest), Damaged(self.digest));
            }
            unpacked?;
            let found = stream.finish().1;
            ensure!(
                found == self.diff_id.0,
                "its diff ID is {found}, but its image says {}",
                self.diff_id.0
            );
            Tree::publish(store, &self.diff_id, scratch, unusual)
        })
        .with_context(|| format!("cannot unpack layer {}", self.digest))
    }
}

fn unpack(from: impl io::Read, root: &Path, unusual: &mut Unusual) -> Result<()> {
    let mut total = 0u64;
    for (count, entry) in tar::Archive::new(from).entries()?.enumerate() {
        let mut entry = entry?;
        total = total.saturating_add(entry.size());
        ensure!(
            count < MAX_ENTRIES,
            "it has more than {MAX_ENTRIES} entries"
        );
        ensure!(
            total <= MAX_UNPACKED,
            "it unpacks to more than {} GiB",
            MAX_UNPACKED >> 30
        );
        // Some builders write absolute names, which every engine takes as relative to the root.
        let name = clean_path(entry.path()?.to_string_lossy().trim_start_matches('/'))?;
        let (folder, file) = name.rsplit_once('/').unwrap_or(("", &name));
        let folder = make_folders(root, folder)?;
        let kind = entry.header().entry_type();
        if file == ".wh..wh..opq" {
            make_opaque(&folder)?;
        } else if let Some(hidden) = file.strip_prefix(".wh.") {
            ensure!(
                !matches!(hidden, "" | "." | ".."),
                "`{name}` is not a whiteout of anything"
            );
            // It hides what lies in the layers below, and nothing of its own layer.
            match folder.join(hidden).symlink_metadata() {
                Err(_) => whiteout(&folder.join(hidden))?,
                Ok(own) if own.is_dir() => make_opaque(&folder.join(hidden))?,
                Ok(_) => {}
            }
        } else if kind.is_dir() {
            let folder = make_folders(root, &name)?;
            // No engine takes the access of `/` from a layer.
            if !name.is_empty() {
                let access = Access::in_tar(entry.header())?;
                access::apply(&folder, access, true)?;
                unusual.note(&name, access, true);
            }
        } else if !matches!(
            kind,
            EntryType::Char | EntryType::Block | EntryType::Fifo | EntryType::XGlobalHeader
        ) {
            take_whiteout(&folder.join(file))?;
            entry.unpack_in(root)?;
            if kind.is_hard_link() {
                let target = entry.link_name()?.context("a link has no target")?;
                let target = clean_path(target.to_string_lossy().trim_start_matches('/'))?;
                if let Some(access) = unusual.0.get(&target) {
                    unusual.note(&name, *access, false);
                }
            } else if !kind.is_symlink() {
                let access = Access::in_tar(entry.header())?;
                let path = entry.path()?;
                let path = root.join(path.strip_prefix("/").unwrap_or(&path));
                access::apply(&path, access, false)?;
                unusual.note(&name, access, false);
            }
        }
    }
    Ok(())
}

/// Makes each folder of `path`, never following a link.
fn make_folders(root: &Path, path: &str) -> Result<PathBuf> {
    let mut folder = root.to_owned();
    for part in path.split('/').filter(|part| !part.is_empty()) {
        folder.push(part);
        let found = folder.symlink_metadata();
        if found.as_ref().is_ok_and(|metadata| metadata.is_dir()) {
            continue;
        }
        let was_hidden = take_whiteout(&folder)?;
        ensure!(
            was_hidden || found.is_err(),
            "`{path}` passes through `{part}`, which is not a folder"
        );
        fs_err::create_dir(&folder)?;
        set_mode(&folder, 0o755)?;
        if was_hidden {
            make_opaque(&folder)?;
        }
    }
    Ok(folder)
}

fn make_opaque(folder: &Path) -> Result<()> {
    xattr::set(folder, OPAQUE, b"y").context("the cache's file system has no user attributes")
}

/// Removes the whiteout at `path`, and says whether there was one.
fn take_whiteout(path: &Path) -> Result<bool> {
    let is_there = path
        .symlink_metadata()
        .is_ok_and(|metadata| metadata.file_type().is_char_device());
    if is_there {
        fs_err::remove_file(path)?;
    }
    Ok(is_there)
}

/// Overlayfs's whiteout is the character device 0:0, which anyone may make since Linux 5.8.
pub(super) fn whiteout(path: &Path) -> Result<()> {
    let name = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: `name` is a valid C string for the length of the call.
    let made = unsafe { libc::mknod(name.as_ptr(), libc::S_IFCHR, 0) } == 0;
    ensure!(
        made,
        "cannot make the whiteout {}: {}",
        path.display(),
        io::Error::last_os_error()
    );
    Ok(())
}
