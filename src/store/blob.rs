//! Blobs. One exists only through `BlobWriter::complete`, and is checked again as it is read.

use std::io::{self, BufWriter, Read, Write};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::Store;
use crate::util::digest::{BUFFER, Digest, Hashing, copy};
use crate::util::error::Damaged;

/// How many bytes of a blob are written between looks at the disk.
const LOOK_EVERY: u64 = 1 << 20;

/// A blob as a manifest names it, whether or not the store has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Blob {
    pub digest: Digest,
    pub size: u64,
}

/// The time of every blob. One with another has been written to, or copied, since its hash was
/// checked.
fn sealed() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_000_000_000)
}

impl Store {
    pub fn blob_path(&self, digest: &Digest) -> PathBuf {
        self.item("blobs", &digest.hex())
    }

    pub fn has_blob(&self, digest: &Digest, size: u64) -> bool {
        let path = self.blob_path(digest);
        let Ok(metadata) = std::fs::metadata(&path) else {
            return false;
        };
        if metadata.len() == size && metadata.modified().is_ok_and(|time| time == sealed()) {
            return true;
        }
        let is_sound = self.has_sound_blob(digest) && metadata.len() == size;
        if let Ok(file) = std::fs::File::open(path) {
            let _ = file.set_modified(sealed());
        }
        is_sound
    }

    pub fn has_all(&self, blobs: impl IntoIterator<Item = Blob>) -> bool {
        let mut blobs = blobs.into_iter();
        blobs.all(|blob| self.has_blob(&blob.digest, blob.size))
    }

    /// Whether the blob is there with the right bytes. A damaged one is removed.
    pub fn has_sound_blob(&self, digest: &Digest) -> bool {
        self.read_blob(digest)
            .is_ok_and(|mut blob| copy(&mut blob, &mut io::sink()).is_ok())
    }

    pub fn blob_writer(&self) -> Result<BlobWriter> {
        let file = BufWriter::with_capacity(BUFFER, self.temporary_file()?);
        Ok(BlobWriter {
            out: Hashing::new(file),
            store: self.clone(),
        })
    }

    pub fn put_blob(
        &self,
        mut from: impl Read,
        expected: Option<&Digest>,
    ) -> Result<(Digest, u64)> {
        let mut writer = self.blob_writer()?;
        copy(&mut from, &mut writer)?;
        writer.complete(expected)
    }

    pub fn read_blob(&self, digest: &Digest) -> Result<BlobReader> {
        let path = self.blob_path(digest);
        let file = fs_err::File::open(&path)?;
        let size = file.metadata()?.len();
        Ok(BlobReader {
            reading: Some(Hashing::new(file)),
            digest: *digest,
            size,
            path,
        })
    }

    pub fn blob_bytes(&self, digest: &Digest) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.read_blob(digest)?.read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

pub struct BlobWriter {
    out: Hashing<BufWriter<tempfile::NamedTempFile>>,
    store: Store,
}

impl BlobWriter {
    pub fn written(&self) -> u64 {
        self.out.size()
    }

    pub fn complete(self, expected: Option<&Digest>) -> Result<(Digest, u64)> {
        let (file, digest, size) = self.out.finish();
        if let Some(expected) = expected {
            ensure!(
                digest == *expected,
                "expected {expected}, but the {size} bytes that came have {digest}"
            );
        }
        let file = file.into_inner().map_err(|error| error.into_error())?;
        file.as_file().set_modified(sealed())?;
        file.persist(self.store.blob_path(&digest))?;
        self.store.changes.note_added(size);
        Ok((digest, size))
    }
}

impl Write for BlobWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let before = self.written();
        if before == 0 || before / LOOK_EVERY != (before + bytes.len() as u64) / LOOK_EVERY {
            self.store.make_room();
        }
        self.out.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// Gives an error in place of the last bytes when the hash is wrong, and removes the blob.
pub struct BlobReader {
    reading: Option<Hashing<fs_err::File>>,
    digest: Digest,
    size: u64,
    path: PathBuf,
}

impl Read for BlobReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(reading) = &mut self.reading else {
            return Ok(0);
        };
        let read = reading.read(buffer)?;
        if let Some(done) = self.reading.take_if(|reading| reading.size() >= self.size)
            && done.finish().1 != self.digest
        {
            let _ = std::fs::remove_file(&self.path);
            return Err(io::Error::new(
                io::ErrorKind::InvalidData,
                Damaged(self.digest),
            ));
        }
        Ok(read)
    }
}
