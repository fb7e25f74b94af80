//! Layers that a node can read without pulling them whole. Each is gzip of one member, with a
//! *ztoc*: the table in which the SOCI snapshotter finds each file, and the places from which it
//! can inflate.

mod joined;
mod spans;
mod toc;
mod ztoc;

use std::io::{self, Read, Write};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::inflate::{Deflated, Inflater};
use super::{Compression, Layer};
use crate::store::{Blob, BlobWriter, Store};
use crate::util::digest::DiffId;
use joined::Joined;
pub use spans::SPAN_SIZE;
use toc::Toc;

/// A node unpacks a smaller layer sooner than it mounts and reads it.
pub const SMALLEST_LAZY_LAYER: u64 = 4 << 20;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ztoc {
    #[serde(flatten)]
    pub blob: Blob,
    /// Whether the layer has extended attributes or opaque folders. A node that is told it has
    /// neither does not ask for them at each lookup.
    pub xattrs: bool,
}

/// Writes a layer's blob and its ztoc.
pub(super) struct LazyWriter {
    store: Store,
    gzip: Joined<BlobWriter>,
    toc: Toc,
}

impl LazyWriter {
    pub fn new(store: &Store) -> Result<Self> {
        Ok(Self {
            store: store.clone(),
            gzip: Joined::new(store.blob_writer()?)?,
            toc: Toc::default(),
        })
    }

    /// Lists the entry whose header blocks are written next.
    pub fn list(&mut self, header: &[u8]) -> Result<()> {
        let offset = self.gzip.tar_size();
        let mut archive = tar::Archive::new(header);
        if let Some(entry) = archive.entries()?.next() {
            self.toc.add(entry?, offset)?;
        }
        Ok(())
    }

    /// Writes and lists a whole tar stream.
    pub fn copy(&mut self, tar: impl Read) -> Result<()> {
        let mut archive = tar::Archive::new(Copying {
            from: tar,
            to: &mut self.gzip,
        });
        for entry in archive.entries()? {
            self.toc.add(entry?, 0)?;
        }
        io::copy(&mut archive.into_inner(), &mut io::sink())?;
        Ok(())
    }

    pub fn splice(
        &mut self,
        inflater: &mut Inflater,
        stream: Deflated<impl Read>,
        on_plain: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.gzip.splice(inflater, stream, on_plain)
    }

    pub fn finish(self, diff_id: DiffId) -> Result<Layer> {
        let tar_size = self.gzip.tar_size();
        let (blob, checkpoints) = self.gzip.finish()?;
        let (digest, size) = blob.complete(None)?;
        let mut ztoc = None;
        if !self.toc.has_unreadable_entry {
            let blob = Blob { digest, size };
            let written = ztoc::write(&self.store, blob, tar_size, &self.toc, checkpoints)?;
            ztoc = Some(Ztoc {
                blob: written,
                xattrs: self.toc.needs_xattrs(),
            });
        }
        Ok(Layer {
            digest,
            diff_id,
            size,
            compression: Compression::Gzip,
            ztoc,
        })
    }
}

impl Write for LazyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.gzip.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes all that is read through it.
struct Copying<R, W> {
    from: R,
    to: W,
}

impl<R: Read, W: Write> Read for Copying<R, W> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.from.read(buffer)?;
        self.to.write_all(&buffer[..read])?;
        Ok(read)
    }
}
