//! Compresses a layer's tar stream into a blob. The bytes depend on the stream alone.

use std::io::{self, Read, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use zstd::stream::raw::CParameter;

use super::gzip::Members;
use super::inflate::{Deflated, Inflater, Stops};
use super::lazy::{LazyWriter, SMALLEST_LAZY_LAYER};
use super::{Compression, Layer};
use crate::store::{BlobWriter, Store};
use crate::util::digest::{DiffId, copy};

const ZSTD_LEVEL: i32 = 3;
/// 128 MiB, the largest window that libzstd decodes without being told to. Go's decoder, in
/// containerd, Docker, Podman, CRI-O and Apptainer, takes more. CUDA's libraries repeat themselves
/// over such distances.
const LARGEST_WINDOW_LOG: u32 = 27;
const SMALLEST_WINDOW_LOG: u32 = 20;
/// A smaller file is compressed again, in one piece with its neighbours. Decoders pay for each
/// stream, and such files shrink more together.
const SMALLEST_SPLICE: u64 = 32 << 10;

/// The ways in which imgforge writes a layer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Packing {
    #[default]
    Gzip,
    Zstd,
    /// gzip with a ztoc. A spec asks for it with `image.lazy`, and not by this name.
    #[serde(skip_deserializing)]
    Lazy,
}

impl Packing {
    pub fn compression(self) -> Compression {
        match self {
            Self::Gzip | Self::Lazy => Compression::Gzip,
            Self::Zstd => Compression::Zstd,
        }
    }

    /// A lazy image has its small layers in plain gzip.
    pub(super) fn for_size(self, size: u64) -> Self {
        match self {
            Self::Lazy if size < SMALLEST_LAZY_LAYER => Self::Gzip,
            _ => self,
        }
    }
}

pub(super) enum Packer {
    Gzip(Members<BlobWriter>),
    Zstd(zstd::Encoder<'static, BlobWriter>),
    Lazy(Box<LazyWriter>),
}

impl Packer {
    /// `size` is about that of the stream.
    pub fn new(store: &Store, packing: Packing, size: u64) -> Result<Self> {
        Ok(match packing.for_size(size) {
            Packing::Gzip => Self::Gzip(Members::new(store.blob_writer()?)),
            Packing::Zstd => Self::Zstd(zstd_encoder(store.blob_writer()?, size)?),
            Packing::Lazy => Self::Lazy(LazyWriter::new(store)?.into()),
        })
    }

    /// Writes the blocks that come before an entry's bytes.
    pub fn header(&mut self, header: &[u8]) -> Result<()> {
        if let Self::Lazy(lazy) = self {
            lazy.list(header)?;
        }
        Ok(self.write_all(header)?)
    }

    /// Writes what a deflate stream holds, and hands that to `on_plain` too. gzip takes a large
    /// stream as it is.
    pub fn deflated(
        &mut self,
        inflater: &mut Inflater,
        stream: Deflated<impl Read>,
        mut on_plain: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let is_large = stream.size >= SMALLEST_SPLICE;
        match self {
            Self::Gzip(members) if is_large => members.splice(inflater, stream, on_plain),
            Self::Lazy(lazy) if is_large => lazy.splice(inflater, stream, on_plain),
            _ => inflater.run(stream, Stops::Anywhere, |step| {
                self.write_all(step.plain)?;
                on_plain(step.plain)
            }),
        }
    }

    /// Writes a whole tar stream.
    pub fn copy(&mut self, mut tar: impl Read) -> Result<()> {
        if let Self::Lazy(lazy) = self {
            return lazy.copy(tar);
        }
        copy(&mut tar, self)?;
        Ok(())
    }

    pub fn finish(self, diff_id: DiffId) -> Result<Layer> {
        let (blob, compression) = match self {
            Self::Gzip(members) => (members.finish()?, Compression::Gzip),
            Self::Zstd(encoder) => (encoder.finish()?, Compression::Zstd),
            Self::Lazy(lazy) => return lazy.finish(diff_id),
        };
        let (digest, size) = blob.complete(None)?;
        Ok(Layer {
            digest,
            diff_id,
            size,
            compression,
            ztoc: None,
        })
    }
}

/// A decoder takes as much memory as the window, so a small layer gets a small one.
fn zstd_encoder(blob: BlobWriter, size: u64) -> Result<zstd::Encoder<'static, BlobWriter>> {
    let window_log = size.next_power_of_two().ilog2();
    let mut encoder = zstd::Encoder::new(blob, ZSTD_LEVEL)?;
    encoder.window_log(window_log.clamp(SMALLEST_WINDOW_LOG, LARGEST_WINDOW_LOG))?;
    encoder.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    Ok(encoder)
}

impl Write for Packer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Gzip(members) => members.write(bytes),
            Self::Zstd(encoder) => encoder.write(bytes),
            Self::Lazy(lazy) => lazy.write(bytes),
        }
    }

    /// Flushing would end a block, and so change the bytes.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
