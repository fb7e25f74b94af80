//! What lies at one path of a layer. A file's bytes stay where they are until the layer is written.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};

use super::Access;
use crate::util::digest::Digest;

#[derive(Clone)]
pub enum Node {
    /// One with no access of its own is there to hold what is in it, and should keep the access
    /// that it has in the layers below.
    Folder(Option<Access>),
    /// A link is always root's, since its owner grants nothing.
    Symlink(String),
    File {
        access: Access,
        data: Data,
    },
    /// Removes the path from the layers below.
    Whiteout,
}

#[derive(Clone)]
pub enum Data {
    Bytes(Arc<[u8]>),
    /// A file of the user's has the time at which it was last written, so that an edit during the
    /// build shows.
    Host {
        path: PathBuf,
        size: u64,
        modified: Option<SystemTime>,
    },
    Slice {
        file: Arc<File>,
        offset: u64,
        size: u64,
        crc: Option<u32>,
    },
    /// A deflate stream in a zip file, which goes into the layer as it is.
    Deflated {
        file: Arc<File>,
        offset: u64,
        compressed: u64,
        size: u64,
        crc: u32,
    },
}

impl Data {
    pub fn size(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Host { size, .. } | Self::Slice { size, .. } | Self::Deflated { size, .. } => {
                *size
            }
        }
    }

    /// The CRC-32 that the file's archive claims for it.
    pub fn crc(&self) -> Option<u32> {
        match self {
            Self::Slice { crc, .. } => *crc,
            Self::Deflated { crc, .. } => Some(*crc),
            _ => None,
        }
    }

    pub fn open(&self) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::Bytes(bytes) => Box::new(&bytes[..]),
            Self::Host { path, size, .. } => Box::new(fs_err::File::open(path)?.take(*size)),
            Self::Slice {
                file, offset, size, ..
            } => Box::new(At(file, *offset).take(*size)),
            Self::Deflated {
                file,
                offset,
                compressed,
                size,
                ..
            } => {
                let stream = At(file, *offset).take(*compressed);
                Box::new(flate2::read::DeflateDecoder::new(stream).take(*size))
            }
        })
    }

    pub fn digest(&self) -> Result<Digest> {
        let (digest, _) = Digest::of_reader(self.open()?)?;
        Ok(digest)
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open()?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

/// Reads a shared file from an offset of its own.
pub(super) struct At<'a>(pub &'a File, pub u64);

impl Read for At<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.0.read_at(buffer, self.1)?;
        self.1 += read as u64;
        Ok(read)
    }
}

impl Node {
    pub fn text(bytes: impl AsRef<[u8]>) -> Self {
        Self::File {
            access: Access::FILE,
            data: Data::Bytes(bytes.as_ref().into()),
        }
    }

    pub fn program(bytes: impl AsRef<[u8]>) -> Self {
        Self::File {
            access: Access::PROGRAM,
            data: Data::Bytes(bytes.as_ref().into()),
        }
    }

    /// What is at `path` on this machine, less its owner and umask. Sockets and devices give
    /// nothing.
    pub fn from_host(path: &Path) -> Result<Option<Self>> {
        let metadata = fs_err::symlink_metadata(path)?;
        Ok(Some(match metadata.file_type() {
            kind if kind.is_dir() => Self::Folder(None),
            kind if kind.is_symlink() => Self::Symlink(utf8(&fs_err::read_link(path)?)?.to_owned()),
            kind if kind.is_file() => Self::File {
                access: Access::plain_file(metadata.permissions().mode()),
                data: Data::Host {
                    path: path.to_owned(),
                    size: metadata.len(),
                    modified: metadata.modified().ok(),
                },
            },
            _ => return Ok(None),
        }))
    }

    pub fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_))
    }

    /// As it is written at `path`, which has no leading slash.
    pub fn access(&self, path: &str) -> Access {
        match self {
            Self::Folder(Some(access)) | Self::File { access, .. } => *access,
            Self::Folder(None) if ["tmp", "var/tmp"].contains(&path) => Access::OPEN,
            Self::Folder(None) => Access::FOLDER,
            Self::Symlink(_) => Access::LINK,
            Self::Whiteout => Access::FILE,
        }
    }

    /// Does nothing to a link or a whiteout.
    pub fn set_access(&mut self, new: Access) {
        match self {
            Self::Folder(access) => *access = Some(new),
            Self::File { access, .. } => *access = new,
            Self::Symlink(_) | Self::Whiteout => {}
        }
    }

    pub fn data(&self) -> Option<&Data> {
        match self {
            Self::File { data, .. } => Some(data),
            _ => None,
        }
    }
}

pub(super) fn utf8(path: &Path) -> Result<&str> {
    path.to_str()
        .with_context(|| format!("the name `{}` is not UTF-8", path.display()))
}
