//! Inflates a zip's members, and holds each to what the archive claims of it.
//!
//! This uses zlib's C interface, since no other says where a deflate block ends.

use std::io::{self, Read};

use anyhow::{Result, bail, ensure};
use libz_rs_sys as zlib;

use crate::util::digest::BUFFER;

/// How far back a deflate stream may refer.
pub const WINDOW: usize = 32 << 10;
/// A stream with no header, and the largest window.
const RAW_DEFLATE: i32 = -15;
/// The parts of zlib's `data_type`.
const UNUSED_BITS: i32 = 63;
const IN_LAST_BLOCK: i32 = 64;
const AT_BLOCK_END: i32 = 128;

pub struct Inflater {
    stream: Stream,
    raw: Vec<u8>,
    plain: Vec<u8>,
}

/// A deflate stream, with what its archive claims of it.
pub struct Deflated<R> {
    pub bytes: io::Take<R>,
    pub size: u64,
    pub crc: u32,
}

/// Where a step must end. Stopping at each block is a little slower.
#[derive(Clone, Copy)]
pub enum Stops {
    Anywhere,
    AtEachBlock,
}

/// A part of a stream, and what it has inflated to.
pub struct Step<'a> {
    pub raw: &'a [u8],
    pub plain: &'a [u8],
    pub block_end: Option<BlockEnd>,
    stream: &'a Stream,
}

#[derive(Clone, Copy)]
pub struct BlockEnd {
    /// This many of the last byte's high bits come after the block.
    pub unused_bits: u8,
    pub is_last: bool,
}

impl Step<'_> {
    /// The last bytes that have been inflated, after zeros if there are too few.
    pub fn window(&self) -> Vec<u8> {
        let mut window = vec![0; WINDOW];
        let mut length = 0;
        // SAFETY: the stream is initialised, and zlib writes at most one window.
        unsafe { zlib::inflateGetDictionary(&*self.stream.0, window.as_mut_ptr(), &mut length) };
        window.rotate_left(length as usize);
        window
    }
}

impl Inflater {
    pub fn new() -> Self {
        Self {
            stream: Stream::new(),
            raw: vec![0; BUFFER],
            plain: vec![0; 2 * BUFFER],
        }
    }

    /// The stream must end exactly where its bytes do, with the size and CRC that are claimed, or
    /// else a layer that holds it would not be valid gzip.
    pub fn run(
        &mut self,
        mut from: Deflated<impl Read>,
        stops: Stops,
        mut on_step: impl FnMut(&Step) -> Result<()>,
    ) -> Result<()> {
        self.stream.reset();
        let size = from.size;
        let mut inflated = 0;
        let mut checksum = crc32fast::Hasher::new();
        let mut unread = 0..0;
        loop {
            if unread.is_empty() {
                unread = 0..from.bytes.read(&mut self.raw)?;
            }
            let input = &self.raw[unread.clone()];
            let progress = self.stream.inflate(input, &mut self.plain, stops)?;
            unread.start += progress.taken;
            inflated += progress.made as u64;
            ensure!(
                inflated <= size,
                "it is larger than the {size} bytes that the archive claims"
            );
            let plain = &self.plain[..progress.made];
            checksum.update(plain);
            on_step(&Step {
                raw: &input[..progress.taken],
                plain,
                block_end: progress.block_end,
                stream: &self.stream,
            })?;
            if progress.has_ended {
                break;
            }
        }
        ensure!(
            unread.is_empty() && from.bytes.limit() == 0,
            "bytes follow the end of its deflate stream"
        );
        ensure!(
            inflated == size,
            "it is smaller than the {size} bytes that the archive claims"
        );
        ensure!(
            checksum.finalize() == from.crc,
            "its CRC is not the one that the archive claims"
        );
        Ok(())
    }
}

/// zlib's state. It is boxed, since zlib does not allow it to move.
struct Stream(Box<zlib::z_stream>);

struct Progress {
    taken: usize,
    made: usize,
    block_end: Option<BlockEnd>,
    has_ended: bool,
}

impl Stream {
    fn new() -> Self {
        let mut stream = Box::<zlib::z_stream>::default();
        let size = size_of::<zlib::z_stream>() as i32;
        // SAFETY: the stream is new, and has the default allocator.
        let status =
            unsafe { zlib::inflateInit2_(&mut *stream, RAW_DEFLATE, zlib::zlibVersion(), size) };
        assert_eq!(status, zlib::Z_OK, "only a want of memory fails this");
        Self(stream)
    }

    fn reset(&mut self) {
        // SAFETY: the stream is initialised.
        unsafe { zlib::inflateReset(&mut *self.0) };
    }

    fn inflate(&mut self, input: &[u8], output: &mut [u8], stops: Stops) -> Result<Progress> {
        let stream = &mut *self.0;
        stream.next_in = input.as_ptr();
        stream.avail_in = input.len().try_into()?;
        stream.next_out = output.as_mut_ptr();
        stream.avail_out = output.len().try_into()?;
        let flush = match stops {
            Stops::Anywhere => zlib::Z_NO_FLUSH,
            Stops::AtEachBlock => zlib::Z_BLOCK,
        };
        // SAFETY: the stream is initialised, and both buffers outlive the call.
        let status = unsafe { zlib::inflate(stream, flush) };
        let state = stream.data_type;
        let is_at_block_end = state & AT_BLOCK_END != 0;
        let has_ended = match status {
            zlib::Z_OK => false,
            zlib::Z_STREAM_END => true,
            // The block's end was in bits that had been read already.
            zlib::Z_BUF_ERROR if is_at_block_end => false,
            zlib::Z_BUF_ERROR => bail!("its deflate stream is cut short"),
            _ => bail!("its deflate stream is damaged"),
        };
        let block_end = BlockEnd {
            unused_bits: (state & UNUSED_BITS) as u8,
            is_last: state & IN_LAST_BLOCK != 0,
        };
        Ok(Progress {
            taken: input.len() - stream.avail_in as usize,
            made: output.len() - stream.avail_out as usize,
            block_end: is_at_block_end.then_some(block_end),
            has_ended,
        })
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: the stream is initialised, and is not used again.
        unsafe { zlib::inflateEnd(&mut *self.0) };
    }
}
