//! SHA-256 digests. A layer has two, which must never be confused, so each has its own type.

use std::fmt;
use std::io::{self, Read, Write};
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use sha2::Digest as _;

/// The hash of bytes as they are stored and sent.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    SerializeDisplay,
    DeserializeFromStr,
    derive_more::Display,
)]
#[display("sha256:{}", self.hex())]
pub struct Digest([u8; 32]);

/// The hash of a layer's tar stream, before compression.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DiffId(pub Digest);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        Self(sha2::Sha256::digest(bytes).into())
    }

    /// A cache key for a value.
    pub fn of_json(value: &impl Serialize) -> Self {
        Self::of(serde_json::to_vec(value).expect("keys are plain data"))
    }

    /// The digest and the size of all that a reader gives.
    pub fn of_reader(mut from: impl Read) -> Result<(Self, u64)> {
        let mut hashing = Hashing::new(io::sink());
        copy(&mut from, &mut hashing)?;
        let (_, digest, size) = hashing.finish();
        Ok((digest, size))
    }

    pub fn of_file(path: &Path) -> Result<(Self, u64)> {
        Self::of_reader(fs_err::File::open(path)?)
    }

    pub fn hex(&self) -> String {
        hex::encode(self.0)
    }

    pub fn bytes(&self) -> &[u8; 32] {
        &self.0
    }
}

impl FromStr for Digest {
    type Err = anyhow::Error;

    /// Takes `sha256:HEX` or the bare hex.
    fn from_str(text: &str) -> Result<Self> {
        let mut bytes = [0; 32];
        let digits = text.strip_prefix("sha256:").unwrap_or(text);
        hex::decode_to_slice(digits, &mut bytes)
            .ok()
            .with_context(|| format!("`{text}` is not a sha256 of 64 hex digits"))?;
        Ok(Self(bytes))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Hashes and counts what passes through a reader or a writer.
///
/// Streams use `ring`, which is half as fast again as `sha2` on processors without SHA extensions.
pub struct Hashing<T> {
    inner: T,
    context: ring::digest::Context,
    size: u64,
}

impl<T> Hashing<T> {
    pub fn new(inner: T) -> Self {
        Self {
            inner,
            context: ring::digest::Context::new(&ring::digest::SHA256),
            size: 0,
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        self.context.update(bytes);
        self.size += bytes.len() as u64;
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn finish(self) -> (T, Digest, u64) {
        let hash = self.context.finish();
        let bytes = hash.as_ref().try_into().expect("SHA-256 has 32 bytes");
        (self.inner, Digest(bytes), self.size)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.inner.write(bytes)?;
        self.update(&bytes[..written]);
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

impl<R: Read> Read for Hashing<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.inner.read(buffer)?;
        self.update(&buffer[..read]);
        Ok(read)
    }
}

/// Large enough to make system calls rare, and small enough to stay in the processor's cache.
pub const BUFFER: usize = 256 << 10;

/// `io::copy`, with a buffer that suits gigabytes.
pub fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<u64> {
    io::copy(&mut io::BufReader::with_capacity(BUFFER, from), to)
}
