//! Where a layer is cut into spans. A node fetches and inflates a whole span to read any byte of
//! it, and fetches a checkpoint of 32 KiB for every span before it starts.

use std::ops::Range;

/// Inflated bytes. docs/lazy.md has what other sizes cost.
pub const SPAN_SIZE: u64 = 2 << 20;
/// The loader reads a library's tables, at its start, and its data, at its end. The middle of a
/// large one is code for many cards, most of which no job reads.
const NEAR_AN_END: u64 = 32 << 20;

/// A place from which a deflate stream can be inflated. A span reaches from one to the next.
pub struct Checkpoint {
    /// That of the first byte which is wholly in the span.
    pub packed_offset: u64,
    pub plain_offset: u64,
    /// This many high bits of the byte before it are in the span too.
    pub unused_bits: u8,
    /// The inflated bytes just before the span.
    pub window: Vec<u8>,
}

/// Whether a span that has `size` bytes at `offset`, within a large `file`, should end there.
pub fn is_due(size: u64, offset: u64, file: &Range<u64>) -> bool {
    let to_nearer_end = (offset - file.start).min(file.end - offset);
    match to_nearer_end {
        ..NEAR_AN_END => size >= SPAN_SIZE,
        _ => size >= 2 * SPAN_SIZE,
    }
}
