//! Writes a ztoc: a FlatBuffer in the schema `ztoc.fbs` of the SOCI snapshotter, version 0.9. Each
//! table's fields are numbered in the order of that schema.

use std::io::Read;

use anyhow::Result;
use flatbuffers::{
    FlatBufferBuilder, TableFinishedWIPOffset, WIPOffset, field_index_to_field_offset as field,
};

use super::spans::{Checkpoint, SPAN_SIZE};
use super::toc::{Toc, TocEntry};
use crate::layer::inflate::WINDOW;
use crate::layer::node::At;
use crate::store::{Blob, Store};
use crate::util::digest::Digest;

const VERSION: &str = "0.9";
/// It names no release, so that the same layer keeps the same ztoc.
const BUILD_TOOL: &str = "imgforge";
/// More than an entry or a checkpoint takes, with the longest usual path.
const ENTRY_BYTES: usize = 400;
const CHECKPOINT_BYTES: usize = WINDOW + 200;

type Table = WIPOffset<TableFinishedWIPOffset>;

/// Puts the ztoc of `layer` in the store.
pub fn write(
    store: &Store,
    layer: Blob,
    tar_size: u64,
    toc: &Toc,
    checkpoints: Vec<Checkpoint>,
) -> Result<Blob> {
    let capacity = toc.entries.len() * ENTRY_BYTES + checkpoints.len() * CHECKPOINT_BYTES;
    let builder = &mut FlatBufferBuilder::with_capacity(capacity);
    let digests = span_digests(store, layer, &checkpoints)?;
    let compression = compression_table(builder, &digests, checkpoints);
    let toc = toc_table(builder, toc);
    let version = builder.create_string(VERSION);
    let build_tool = builder.create_string(BUILD_TOOL);
    let table = builder.start_table();
    builder.push_slot_always(field(0), version);
    builder.push_slot_always(field(1), build_tool);
    builder.push_slot_always(field(2), layer.size);
    builder.push_slot_always(field(3), tar_size);
    builder.push_slot_always(field(4), toc);
    builder.push_slot_always(field(5), compression);
    let root = builder.end_table(table);
    builder.finish_minimal(root);
    let (digest, size) = store.put_blob(builder.finished_data(), None)?;
    Ok(Blob { digest, size })
}

/// Two spans that meet within a byte both have that byte.
fn span_digests(store: &Store, layer: Blob, checkpoints: &[Checkpoint]) -> Result<Vec<Digest>> {
    let file = fs_err::File::open(store.blob_path(&layer.digest))?.into_file();
    let mut digests = Vec::new();
    for (index, checkpoint) in checkpoints.iter().enumerate() {
        let start = checkpoint.packed_offset - u64::from(checkpoint.unused_bits > 0);
        let next = checkpoints.get(index + 1);
        let end = next.map_or(layer.size, |next| next.packed_offset);
        let (digest, _) = Digest::of_reader(At(&file, start).take(end - start))?;
        digests.push(digest);
    }
    Ok(digests)
}

/// The field for the algorithm is left at its default, which is gzip.
fn compression_table(
    builder: &mut FlatBufferBuilder,
    digests: &[Digest],
    checkpoints: Vec<Checkpoint>,
) -> Table {
    let count = checkpoints.len() as i32;
    let mut packed = Vec::with_capacity(checkpoints.len() * CHECKPOINT_BYTES);
    packed.extend(count.to_le_bytes());
    packed.extend(SPAN_SIZE.to_le_bytes());
    for checkpoint in checkpoints {
        packed.extend(checkpoint.packed_offset.to_le_bytes());
        packed.extend(checkpoint.plain_offset.to_le_bytes());
        packed.push(checkpoint.unused_bits);
        packed.extend(checkpoint.window);
    }
    let packed = builder.create_vector(&packed);
    let digests = Vec::from_iter(
        digests
            .iter()
            .map(|it| builder.create_string(&it.to_string())),
    );
    let digests = builder.create_vector(&digests);
    let table = builder.start_table();
    builder.push_slot_always(field(1), count - 1);
    builder.push_slot_always(field(2), digests);
    builder.push_slot_always(field(3), packed);
    builder.end_table(table)
}

fn toc_table(builder: &mut FlatBufferBuilder, toc: &Toc) -> Table {
    let entries = Vec::from_iter(toc.entries.iter().map(|entry| entry_table(builder, entry)));
    let entries = builder.create_vector(&entries);
    let table = builder.start_table();
    builder.push_slot_always(field(0), entries);
    builder.end_table(table)
}

/// The fields for the names of the user and the group are left out, since no node reads them.
fn entry_table(builder: &mut FlatBufferBuilder, entry: &TocEntry) -> Table {
    let mut records = Vec::new();
    for (key, value) in &entry.pax_records {
        let key = builder.create_string(key);
        let value = builder.create_byte_string(value);
        let table = builder.start_table();
        builder.push_slot_always(field(0), key);
        builder.push_slot_always(field(1), value);
        records.push(builder.end_table(table));
    }
    let records = builder.create_vector(&records);
    let name = builder.create_byte_string(&entry.name);
    let kind = builder.create_shared_string(entry.kind);
    let link = builder.create_byte_string(&entry.link);
    let modified = builder.create_shared_string(&entry.modified.to_string());
    let [major, minor] = entry.device;
    let table = builder.start_table();
    builder.push_slot_always(field(0), name);
    builder.push_slot_always(field(1), kind);
    builder.push_slot_always(field(2), entry.offset);
    builder.push_slot(field(3), entry.size, 0);
    builder.push_slot_always(field(4), link);
    builder.push_slot(field(5), u64::from(entry.mode), 0);
    builder.push_slot(field(6), entry.uid, 0);
    builder.push_slot(field(7), entry.gid, 0);
    builder.push_slot_always(field(10), modified);
    builder.push_slot(field(11), u64::from(major), 0);
    builder.push_slot(field(12), u64::from(minor), 0);
    builder.push_slot_always(field(13), records);
    builder.end_table(table)
}
