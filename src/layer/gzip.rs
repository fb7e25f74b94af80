//! A gzip file of many members. Deflate streams that exist already become members as they are;
//! everything else is compressed in pieces of a fixed size, so that the bytes do not depend on how
//! they were written.

use std::io::{self, Read, Write};

use anyhow::Result;
use flate2::{Compress, Compression, FlushCompress};

use super::inflate::{Deflated, Inflater, Stops};

/// Deflate, no name, no time, unknown system.
pub const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 255];
const PIECE: usize = 1 << 20;
/// Several times as fast as the usual level 6, for layers that are some hundredths larger.
const LEVEL: u32 = 2;

/// Bytes that wait to be compressed together.
pub struct Piece {
    plain: Vec<u8>,
    compress: Compress,
}

impl Piece {
    pub fn new() -> Self {
        Self {
            plain: Vec::new(),
            compress: Compress::new(Compression::new(LEVEL), false),
        }
    }

    pub fn plain(&self) -> &[u8] {
        &self.plain
    }

    pub fn is_full(&self) -> bool {
        self.plain.len() == PIECE
    }

    /// Says how many of the bytes it has room for.
    pub fn fill(&mut self, bytes: &[u8]) -> usize {
        let taken = bytes.len().min(PIECE - self.plain.len());
        self.plain.extend_from_slice(&bytes[..taken]);
        taken
    }

    /// Empties the piece into a deflate stream that refers to no earlier one.
    pub fn deflate(&mut self, ending: FlushCompress) -> io::Result<Vec<u8>> {
        let mut packed = Vec::with_capacity(self.plain.len() + self.plain.len() / 4 + 128);
        self.compress.reset();
        self.compress
            .compress_vec(&self.plain, &mut packed, ending)?;
        assert!(
            packed.len() < packed.capacity(),
            "deflate grows its input by less than a quarter"
        );
        self.plain.clear();
        Ok(packed)
    }
}

pub struct Members<W> {
    out: W,
    piece: Piece,
}

impl<W: Write> Members<W> {
    pub fn new(out: W) -> Self {
        Self {
            out,
            piece: Piece::new(),
        }
    }

    fn end_member(&mut self) -> io::Result<()> {
        let plain = self.piece.plain();
        if plain.is_empty() {
            return Ok(());
        }
        let trailer = trailer(crc32fast::hash(plain), plain.len() as u64);
        self.out.write_all(&HEADER)?;
        self.out
            .write_all(&self.piece.deflate(FlushCompress::Finish)?)?;
        self.out.write_all(&trailer)
    }

    /// Makes one member of a deflate stream, and hands what it inflates to `on_plain`.
    pub fn splice(
        &mut self,
        inflater: &mut Inflater,
        stream: Deflated<impl Read>,
        mut on_plain: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.end_member()?;
        let trailer = trailer(stream.crc, stream.size);
        self.out.write_all(&HEADER)?;
        inflater.run(stream, Stops::Anywhere, |step| {
            self.out.write_all(step.raw)?;
            on_plain(step.plain)
        })?;
        Ok(self.out.write_all(&trailer)?)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.end_member()?;
        Ok(self.out)
    }
}

impl<W: Write> Write for Members<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.piece.fill(bytes);
        if self.piece.is_full() {
            self.end_member()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// gzip keeps the size modulo 2^32.
pub fn trailer(crc: u32, size: u64) -> [u8; 8] {
    (u64::from(crc) | size << 32).to_le_bytes()
}
