//! Who owns a file of an image, and its mode.

use std::io;
use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Access {
    pub mode: u32,
    pub owner: Owner,
}

impl Access {
    pub const FILE: Self = Self::of_root(0o644);
    pub const PROGRAM: Self = Self::of_root(0o755);
    pub const FOLDER: Self = Self::of_root(0o755);
    pub const LINK: Self = Self::of_root(0o777);
    /// A folder that everyone may write to, as /tmp is.
    pub const OPEN: Self = Self::of_root(0o1777);

    const fn of_root(mode: u32) -> Self {
        Self {
            mode,
            owner: Owner::ROOT,
        }
    }

    /// For a file whose owner and mode owe more to the machine that it came from than to intent.
    pub fn plain_file(mode: u32) -> Self {
        match mode & 0o100 {
            0 => Self::FILE,
            _ => Self::PROGRAM,
        }
    }

    pub(super) fn in_tar(header: &tar::Header) -> Result<Self> {
        // Some writers leave root's fields empty.
        let owner = Owner {
            uid: header.uid().unwrap_or(0).try_into()?,
            gid: header.gid().unwrap_or(0).try_into()?,
        };
        let mode = header.mode()? & 0o7777;
        Ok(Self { mode, owner })
    }

    /// The mode in an unpacked tree. We must be able to fill, read and remove all of it, and
    /// nothing there may run as us.
    pub fn mode_on_disk(self, is_folder: bool) -> u32 {
        match is_folder {
            true => self.mode & 0o3777 | 0o700,
            false => self.mode & 0o777 | 0o600,
        }
    }
}

/// What a file on disk cannot say of itself without root, kept in an extended attribute. The
/// sandbox reads it. A file without one is root's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Label {
    pub owner: Owner,
    /// Set where the mode on disk is not the true one.
    pub mode: Option<u32>,
}

#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
impl Label {
    pub const NAME: &str = "user.imgforge";

    pub fn read(path: &Path) -> io::Result<Self> {
        match xattr::get_deref(path, Self::NAME)? {
            Some(text) => Ok(serde_json::from_slice(&text)?),
            None => Ok(Self::default()),
        }
    }

    pub fn write(self, path: &Path) -> io::Result<()> {
        xattr::set_deref(path, Self::NAME, &serde_json::to_vec(&self)?)
    }
}

/// Gives a file or folder of an unpacked tree its mode, and its label if it needs one.
pub(super) fn apply(path: &Path, access: Access, is_folder: bool) -> Result<()> {
    let on_disk = access.mode_on_disk(is_folder);
    crate::store::set_mode(path, on_disk)?;
    let label = Label {
        owner: access.owner,
        mode: (access.mode != on_disk).then_some(access.mode),
    };
    if label == Label::default() {
        return Ok(());
    }
    match label.write(path) {
        // The sandbox cannot run on such a file system, so nothing would read the label.
        Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
        written => Ok(written?),
    }
}
