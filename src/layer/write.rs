//! Writes `FileTree` as a layer. One pass gives the blob, both hashes and, if asked, the unpacked
//! tree.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use tar::{EntryType, Header};

use super::inflate::{Deflated, Inflater};
use super::node::At;
use super::packer::Packer;
use super::tree::{Tree, Unusual};
use super::{Data, FileTree, Layer, Node, Packing, access, unpack};
use crate::store::Store;
use crate::util::digest::{BUFFER, DiffId, Hashing};
use crate::util::events::Task;

/// The time of every file: 2 January 1980, since zip programs refuse files older than 1980 in any
/// time zone.
pub const MTIME: u64 = 315_619_200;
const BLOCK: usize = 512;
const ZEROS: [u8; 2 * BLOCK] = [0; 2 * BLOCK];

pub fn write_layer(
    store: &Store,
    contents: &FileTree,
    packing: Packing,
    unpacked: bool,
    task: &Task,
) -> Result<Layer> {
    let tree = if unpacked {
        Some(store.scratch()?)
    } else {
        None
    };
    let mut writer = Writer {
        packer: Packer::new(store, packing, contents.size())?,
        inflater: Inflater::new(),
        tar: Hashing::new(()),
        buffer: vec![0; BUFFER],
    };
    let hard_links = contents.hard_links();
    for (path, node) in contents.iter() {
        if let Some(first) = hard_links.get(path) {
            writer.header(&link_header(path, node, first)?)?;
            if let Some(tree) = &tree {
                fs_err::hard_link(tree.path().join(first), tree.path().join(path))?;
            }
            continue;
        }
        let file = match &tree {
            Some(tree) => create(tree.path(), path, node)?,
            None => None,
        };
        writer.header(&header(path, node)?)?;
        if let Some(data) = node.data() {
            writer
                .data(data, file.as_ref(), task)
                .with_context(|| format!("cannot add /{path}"))?;
            writer.plain(padding(data.size()))?;
        }
        // Bytecode before Python 3.7 is valid only while its source has the time that it records.
        if let Some(file) = file {
            file.set_modified(UNIX_EPOCH + Duration::from_secs(MTIME))?;
        }
    }
    writer.plain(&ZEROS)?;
    let (_, tar_digest, _) = writer.tar.finish();
    let diff_id = DiffId(tar_digest);
    let layer = writer.packer.finish(diff_id)?;
    if let Some(tree) = tree {
        let mut unusual = Unusual::default();
        for (path, node) in contents.iter() {
            if node.is_folder() || node.data().is_some() {
                unusual.note(path, node.access(path), node.is_folder());
            }
        }
        Tree::publish(store, &diff_id, tree, unusual)?;
    }
    Ok(layer)
}

/// Writes the tar stream alone.
pub fn write_tar(contents: &FileTree, out: impl Write) -> Result<()> {
    write_entries(contents, |_, _| true, out)
}

/// Writes a tar stream to unpack over an image's files. It leaves out each folder that has no
/// access of its own and is made for its files' sake, so one that is there stays as it is.
pub fn write_tar_to_add(contents: &FileTree, out: impl Write) -> Result<()> {
    let parents = contents
        .iter()
        .filter_map(|(path, _)| path.rsplit_once('/'));
    let parents: HashSet<&str> = parents.map(|(parent, _)| parent).collect();
    let is_implied =
        |path: &str, node: &Node| matches!(node, Node::Folder(None)) && parents.contains(path);
    write_entries(contents, |path, node| !is_implied(path, node), out)
}

fn write_entries(
    contents: &FileTree,
    keep: impl Fn(&str, &Node) -> bool,
    mut out: impl Write,
) -> Result<()> {
    let hard_links = contents.hard_links();
    for (path, node) in contents.iter().filter(|(path, node)| keep(path, node)) {
        if let Some(first) = hard_links.get(path) {
            out.write_all(&link_header(path, node, first)?)?;
            continue;
        }
        out.write_all(&header(path, node)?)?;
        if let Some(data) = node.data() {
            let copied = io::copy(&mut data.open()?, &mut out)?;
            ensure!(copied == data.size(), "/{path} changed while it was read");
            out.write_all(padding(data.size()))?;
        }
    }
    out.write_all(&ZEROS)?;
    Ok(out.flush()?)
}

/// Writes the files into a folder.
pub fn write_tree(contents: &FileTree, root: &Path) -> Result<()> {
    for (path, node) in contents.iter() {
        let file = create(root, path, node)?;
        if let Some(mut file) = file
            && let Some(data) = node.data()
        {
            io::copy(&mut data.open()?, &mut file)?;
            file.set_modified(UNIX_EPOCH + Duration::from_secs(MTIME))?;
        }
    }
    Ok(())
}

/// The same layer in another packing.
pub fn recompress(store: &Store, layer: &Layer, packing: Packing) -> Result<Layer> {
    let mut packer = Packer::new(store, packing, layer.size)?;
    packer.copy(layer.tar(store)?)?;
    packer.finish(layer.diff_id)
}

struct Writer {
    packer: Packer,
    inflater: Inflater,
    tar: Hashing<()>,
    buffer: Vec<u8>,
}

impl Writer {
    fn header(&mut self, blocks: &[u8]) -> Result<()> {
        self.tar.update(blocks);
        self.packer.header(blocks)
    }

    fn plain(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.tar.update(bytes);
        self.packer.write_all(bytes)
    }

    fn data(&mut self, data: &Data, unpacked: Option<&File>, task: &Task) -> Result<()> {
        let Self {
            packer,
            inflater,
            tar,
            buffer,
        } = self;
        let mut seen = |bytes: &[u8]| {
            tar.update(bytes);
            task.advance(bytes.len() as u64);
            if let Some(mut file) = unpacked {
                file.write_all(bytes)?;
            }
            Ok(())
        };
        if let Data::Deflated {
            file,
            offset,
            compressed,
            size,
            crc,
        } = data
        {
            let stream = Deflated {
                bytes: At(file, *offset).take(*compressed),
                size: *size,
                crc: *crc,
            };
            return packer.deflated(inflater, stream, seen);
        }
        let mut from = data.open()?;
        let mut size = 0;
        let mut checksum = crc32fast::Hasher::new();
        while let read @ 1.. = from.read(buffer)? {
            packer.write_all(&buffer[..read])?;
            checksum.update(&buffer[..read]);
            seen(&buffer[..read])?;
            size += read as u64;
        }
        ensure!(
            size == data.size(),
            "it is shorter than the {} bytes that it had",
            data.size()
        );
        ensure!(
            data.crc().is_none_or(|crc| crc == checksum.finalize()),
            "its CRC is not the one that the archive claims"
        );
        Ok(())
    }
}

fn padding(size: u64) -> &'static [u8] {
    &ZEROS[..size.wrapping_neg() as usize % BLOCK]
}

fn blank_header(path: &str, node: &Node) -> Header {
    let access = node.access(path);
    let mut header = Header::new_gnu();
    header.set_mode(access.mode);
    header.set_uid(access.owner.uid.into());
    header.set_gid(access.owner.gid.into());
    header.set_mtime(MTIME);
    header.set_size(0);
    header
}

/// The entry of a hard link to `first`.
fn link_header(path: &str, node: &Node, first: &str) -> Result<Vec<u8>> {
    let mut header = blank_header(path, node);
    header.set_entry_type(EntryType::Link);
    let mut builder = tar::Builder::new(Vec::new());
    builder.append_link(&mut header, path, first)?;
    Ok(std::mem::take(builder.get_mut()))
}

/// The blocks that come before an entry's bytes: its header, after those for a long name or target.
fn header(path: &str, node: &Node) -> Result<Vec<u8>> {
    let mut header = blank_header(path, node);
    header.set_size(node.data().map_or(0, Data::size));
    header.set_entry_type(match node {
        Node::Folder(_) => EntryType::Directory,
        Node::Symlink(_) => EntryType::Symlink,
        Node::File { .. } | Node::Whiteout => EntryType::Regular,
    });
    let mut builder = tar::Builder::new(Vec::new());
    match node {
        Node::Symlink(target) => builder.append_link(&mut header, path, target)?,
        Node::Folder(_) => builder.append_data(&mut header, format!("{path}/"), io::empty())?,
        Node::File { .. } => builder.append_data(&mut header, path, io::empty())?,
        Node::Whiteout => {
            let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            builder.append_data(&mut header, format!("{folder}.wh.{name}"), io::empty())?;
        }
    }
    Ok(std::mem::take(builder.get_mut()))
}

/// Makes a node in an unpacked tree. A file comes back open, to be filled.
fn create(root: &Path, name: &str, node: &Node) -> Result<Option<File>> {
    let path = &root.join(name);
    match node {
        Node::Folder(_) => {
            fs_err::create_dir(path)?;
            access::apply(path, node.access(name), true)?;
        }
        Node::Symlink(target) => fs_err::os::unix::fs::symlink(target, path)?,
        Node::Whiteout => unpack::whiteout(path)?,
        Node::File { access, .. } => {
            let file = fs_err::File::create_new(path)?.into_file();
            access::apply(path, *access, false)?;
            return Ok(Some(file));
        }
    }
    Ok(None)
}
