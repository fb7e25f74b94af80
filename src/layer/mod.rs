//! Layers: the files that go into one, the writer that gives them the same bytes every time, and
//! unpacking.

mod access;
mod accounts;
mod file_tree;
pub mod folder;
mod gzip;
mod inflate;
mod key;
mod lazy;
mod node;
mod packer;
mod rootfs;
mod tree;
mod unpack;
mod write;
mod zip;

use std::io::{BufReader, Read};

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[cfg(target_os = "linux")]
pub use access::Label;
pub use access::{Access, Owner};
#[cfg(target_os = "linux")]
pub use accounts::Account;
pub use file_tree::{FileTree, clean_path};
pub use key::{LayerKey, stored_key};
pub use lazy::{SPAN_SIZE, Ztoc};
pub use node::{Data, Node};
pub use packer::Packing;
pub use rootfs::Rootfs;
pub use write::{MTIME, recompress, write_layer, write_tar, write_tar_to_add, write_tree};
pub use zip::{Member, Zip};

use crate::store::{Blob, Store};
use crate::util::digest::{BUFFER, DiffId, Digest};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    pub digest: Digest,
    pub diff_id: DiffId,
    pub size: u64,
    pub compression: Compression,
    /// Only a layer that can be read lazily has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ztoc: Option<Ztoc>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    pub fn decode<'a>(self, from: impl Read + 'a) -> Result<Box<dyn Read + 'a>> {
        let from = BufReader::with_capacity(BUFFER, from);
        Ok(match self {
            Self::None => Box::new(from),
            Self::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
            Self::Zstd => Box::new(zstd::Decoder::with_buffer(from)?),
        })
    }
}

impl Layer {
    pub fn blob(&self) -> Blob {
        Blob {
            digest: self.digest,
            size: self.size,
        }
    }

    /// Its own blob, and its ztoc's.
    pub fn blobs(&self) -> impl Iterator<Item = Blob> + use<> {
        std::iter::once(self.blob()).chain(self.ztoc.map(|ztoc| ztoc.blob))
    }

    /// The layer as an image of that packing lists it, if its blob will do there.
    pub fn as_packed(&self, packing: Packing) -> Option<Self> {
        let ztoc = self.ztoc.filter(|_| packing == Packing::Lazy);
        let lacks_ztoc = ztoc.is_none() && packing.for_size(self.size) == Packing::Lazy;
        (self.compression == packing.compression() && !lacks_ztoc).then(|| Self {
            ztoc,
            ..self.clone()
        })
    }

    /// The layer's tar stream.
    pub fn tar(&self, store: &Store) -> Result<Box<dyn Read>> {
        self.compression.decode(store.read_blob(&self.digest)?)
    }
}

/// Opens a tar stream by the ending of its file's name.
pub fn decode_by_name<'a>(name: &str, from: impl Read + 'a) -> Result<Option<Box<dyn Read + 'a>>> {
    let ends = |endings: &[&str]| {
        endings
            .iter()
            .any(|ending| name.to_lowercase().ends_with(ending))
    };
    Ok(Some(match () {
        () if ends(&[".tar"]) => Compression::None.decode(from)?,
        () if ends(&[".gz", ".tgz"]) => Compression::Gzip.decode(from)?,
        () if ends(&[".zst"]) => Compression::Zstd.decode(from)?,
        () if ends(&[".xz", ".txz"]) => Box::new(liblzma::read::XzDecoder::new_multi_decoder(from)),
        () if ends(&[".bz2", ".tbz2"]) => Box::new(bzip2::read::MultiBzDecoder::new(from)),
        () => return Ok(None),
    }))
}
