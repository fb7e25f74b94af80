//! A gzip file of one member, joined from deflate streams without compressing them again.
//!
//! A deflate stream is a row of blocks. The first bit of each says whether it is the last, and a
//! block may end within a byte. So a stream can be followed by another once that bit is cleared,
//! and an empty stored block has brought it to the end of a byte.

use std::io::{self, Read, Write};

use anyhow::{Result, ensure};
use crc32fast::Hasher;
use flate2::FlushCompress;

use super::spans::{self, Checkpoint};
use crate::layer::gzip::{HEADER, Piece, trailer};
use crate::layer::inflate::{BlockEnd, Deflated, Inflater, Stops, WINDOW};

/// A stored block has a header of three bits, then zeros to the end of the byte, and then these:
/// its length, and the complement of that.
const EMPTY_STORED_BLOCK: [u8; 4] = [0, 0, 0xff, 0xff];
const STORED_HEADER_BITS: u8 = 3;
/// An empty block with fixed codes, which is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

pub struct Joined<W> {
    out: W,
    piece: Piece,
    /// How much has been written to `out`, and what that inflates to.
    packed_size: u64,
    plain_size: u64,
    crc: Hasher,
    checkpoints: Vec<Checkpoint>,
}

impl<W: Write> Joined<W> {
    pub fn new(mut out: W) -> io::Result<Self> {
        out.write_all(&HEADER)?;
        Ok(Self {
            out,
            piece: Piece::new(),
            packed_size: HEADER.len() as u64,
            plain_size: 0,
            crc: Hasher::new(),
            checkpoints: Vec::new(),
        })
    }

    /// All that has been written or spliced so far.
    pub fn tar_size(&self) -> u64 {
        self.plain_size + self.piece.plain().len() as u64
    }

    /// Adds a deflate stream as it is, and hands what it inflates to `on_plain`.
    pub fn splice(
        &mut self,
        inflater: &mut Inflater,
        stream: Deflated<impl Read>,
        mut on_plain: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.end_piece()?;
        self.start_stream();
        self.crc
            .combine(&Hasher::new_with_initial_len(stream.crc, stream.size));
        let file = self.plain_size..self.plain_size + stream.size;
        let mut block = OpenBlock::default();
        inflater.run(stream, Stops::AtEachBlock, |step| {
            on_plain(step.plain)?;
            self.plain_size += step.plain.len() as u64;
            block.extend(step.raw);
            if let Some(end) = step.block_end {
                block.end(end)?;
            }
            // The block may yet end in the last byte.
            let settled = block.bytes.len().saturating_sub(1);
            self.emit(&block.bytes[..settled])?;
            block.bytes.drain(..settled);
            let Some(end) = step.block_end.filter(|end| !end.is_last) else {
                return Ok(());
            };
            if spans::is_due(self.span_so_far(), self.plain_size, &file) {
                self.checkpoints.push(Checkpoint {
                    packed_offset: self.packed_size + block.bytes.len() as u64,
                    plain_offset: self.plain_size,
                    unused_bits: end.unused_bits,
                    window: step.window(),
                });
            }
            Ok(())
        })?;
        Ok(self.emit(&block.bytes)?)
    }

    pub fn finish(mut self) -> io::Result<(W, Vec<Checkpoint>)> {
        self.end_piece()?;
        self.out.write_all(&LAST_BLOCK)?;
        self.out
            .write_all(&trailer(self.crc.finalize(), self.plain_size))?;
        Ok((self.out, self.checkpoints))
    }

    fn end_piece(&mut self) -> io::Result<()> {
        if self.piece.plain().is_empty() {
            return Ok(());
        }
        self.start_stream();
        self.crc.update(self.piece.plain());
        self.plain_size += self.piece.plain().len() as u64;
        // This flush ends with an empty stored block.
        let packed = self.piece.deflate(FlushCompress::Sync)?;
        self.emit(&packed)
    }

    /// A new stream refers to nothing before it, so a checkpoint there needs no true window.
    fn start_stream(&mut self) {
        if self.checkpoints.is_empty() || self.span_so_far() >= spans::SPAN_SIZE {
            self.checkpoints.push(Checkpoint {
                packed_offset: self.packed_size,
                plain_offset: self.plain_size,
                unused_bits: 0,
                window: vec![0; WINDOW],
            });
        }
    }

    fn span_so_far(&self) -> u64 {
        let last = self.checkpoints.last();
        self.plain_size - last.map_or(0, |last| last.plain_offset)
    }

    fn emit(&mut self, packed: &[u8]) -> io::Result<()> {
        self.packed_size += packed.len() as u64;
        self.out.write_all(packed)
    }
}

impl<W: Write> Write for Joined<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let taken = self.piece.fill(bytes);
        if self.piece.is_full() {
            self.end_piece()?;
        }
        Ok(taken)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The bytes of a spliced stream that have not been written yet.
#[derive(Default)]
struct OpenBlock {
    bytes: Vec<u8>,
    /// False while the block's first bit is in a byte that has not come yet.
    has_header: bool,
}

impl OpenBlock {
    fn extend(&mut self, raw: &[u8]) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(raw);
        if !self.has_header && !raw.is_empty() {
            self.bytes[start] &= !1;
            self.has_header = true;
        }
    }

    /// Bits fill a byte from its low end.
    fn end(&mut self, end: BlockEnd) -> Result<()> {
        let BlockEnd {
            unused_bits,
            is_last,
        } = end;
        ensure!(unused_bits < 8, "zlib has read past the end of a block");
        self.has_header = unused_bits > 0;
        let Some(last) = self.bytes.last_mut().filter(|_| unused_bits > 0) else {
            return Ok(());
        };
        if !is_last {
            *last &= !(1 << (8 - unused_bits));
            return Ok(());
        }
        *last &= 0xff >> unused_bits;
        if unused_bits < STORED_HEADER_BITS {
            self.bytes.push(0);
        }
        self.bytes.extend(EMPTY_STORED_BLOCK);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use flate2::write::DeflateEncoder;
    use libz_rs_sys as zlib;
    use proptest::prelude::*;

    use super::*;

    /// Words from a small stock, so that blocks refer to each other.
    fn text(seed: u64, size: usize) -> Vec<u8> {
        let mut state = seed;
        let mut text = Vec::new();
        while text.len() < size {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            text.extend(format!("{:x} ", (state >> 53) * 40503).bytes());
        }
        text.truncate(size);
        text
    }

    fn deflated(plain: &[u8], level: u32) -> Vec<u8> {
        let mut encoder = DeflateEncoder::new(Vec::new(), flate2::Compression::new(level));
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    /// As the snapshotter reads a span.
    fn inflate_from(gzip: &[u8], at: &Checkpoint, size: usize) -> Vec<u8> {
        let (before, input) = gzip.split_at(at.packed_offset as usize);
        let bits = i32::from(at.unused_bits);
        let value = i32::from(before[before.len() - 1]) >> (8 - bits);
        let mut plain = vec![0; size];
        let mut stream = zlib::z_stream::default();
        let stream_size = size_of::<zlib::z_stream>() as i32;
        // SAFETY: the stream and the buffers stay where they are until it has ended.
        unsafe {
            zlib::inflateInit2_(&mut stream, -15, zlib::zlibVersion(), stream_size);
            zlib::inflatePrime(&mut stream, bits, value);
            zlib::inflateSetDictionary(&mut stream, at.window.as_ptr(), WINDOW as u32);
            (stream.next_in, stream.avail_in) = (input.as_ptr(), input.len() as u32);
            (stream.next_out, stream.avail_out) = (plain.as_mut_ptr(), size as u32);
            zlib::inflate(&mut stream, zlib::Z_NO_FLUSH);
            zlib::inflateEnd(&mut stream);
        }
        plain
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 12,
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn joined_streams_are_one_member_that_inflates_from_each_checkpoint(
            parts in prop::collection::vec(
                (any::<u64>(), prop_oneof![0..40usize, 0..3_000_000usize], prop::option::of(0..7u32)),
                1..7,
            ),
        ) {
            let mut joined = Joined::new(Vec::new()).unwrap();
            let mut inflater = Inflater::new();
            let mut whole = Vec::<u8>::new();
            for (seed, size, level) in parts {
                let plain = text(seed, size);
                whole.extend(&plain);
                let Some(level) = level else {
                    joined.write_all(&plain).unwrap();
                    continue;
                };
                let packed = deflated(&plain, level);
                let stream = Deflated {
                    bytes: packed.take(packed.len() as u64),
                    size: size as u64,
                    crc: crc32fast::hash(&plain),
                };
                joined.splice(&mut inflater, stream, |_| Ok(())).unwrap();
            }
            let (gzip, checkpoints) = joined.finish().unwrap();

            let mut first_member = flate2::bufread::GzDecoder::new(&gzip[..]);
            let mut inflated = Vec::new();
            first_member.read_to_end(&mut inflated).unwrap();
            prop_assert!(inflated == whole && first_member.into_inner().is_empty());
            for checkpoint in &checkpoints {
                let rest = &whole[checkpoint.plain_offset as usize..];
                prop_assert!(inflate_from(&gzip, checkpoint, rest.len()) == rest);
            }
        }
    }
}
