//! The entries of a layer, as SOCI lists them. A node holds each to its tar header when the file is
//! first read, so they must say what Go's tar reader says.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use tar::EntryType;

const XATTR_PREFIX: &str = "SCHILY.xattr.";
const OPAQUE_FOLDER: &str = ".wh..wh..opq";

#[derive(Default)]
pub struct Toc {
    pub entries: Vec<TocEntry>,
    /// SOCI cannot mount a layer with a sparse file, for one. Such a layer is pulled whole.
    pub has_unreadable_entry: bool,
}

pub struct TocEntry {
    pub name: Vec<u8>,
    pub kind: &'static str,
    /// Where its bytes start in the tar stream.
    pub offset: u64,
    pub size: u64,
    pub link: Vec<u8>,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub modified: Timestamp,
    /// The major and minor number.
    pub device: [u32; 2],
    pub pax_records: BTreeMap<String, Vec<u8>>,
}

impl Toc {
    /// `start` is where the entry's archive starts in the layer.
    pub fn add(&mut self, mut entry: tar::Entry<impl Read>, start: u64) -> Result<()> {
        let kind = match entry.header().entry_type() {
            EntryType::Regular => "reg",
            EntryType::Directory => "dir",
            EntryType::Symlink => "symlink",
            EntryType::Link => "hardlink",
            EntryType::Char => "char",
            EntryType::Block => "block",
            EntryType::Fifo => "fifo",
            _ => {
                self.has_unreadable_entry = true;
                return Ok(());
            }
        };
        let mut pax_records = BTreeMap::new();
        for record in entry.pax_extensions()?.into_iter().flatten() {
            // The tar crate cannot read a value that has a line break.
            let Ok(record) = record else {
                self.has_unreadable_entry = true;
                return Ok(());
            };
            pax_records.insert(record.key()?.to_owned(), record.value_bytes().to_vec());
        }
        self.has_unreadable_entry |= pax_records.keys().any(|key| key.starts_with("GNU.sparse."));
        let header = entry.header();
        let modified = match pax_records.get("mtime") {
            Some(seconds) => format!("{}s", str::from_utf8(seconds)?).parse()?,
            None => SignedDuration::from_secs(header.mtime()?.try_into()?),
        };
        // Writers leave these blank for all but devices.
        let device = [header.device_major(), header.device_minor()];
        self.entries.push(TocEntry {
            name: entry.path_bytes().into(),
            kind,
            offset: start + entry.raw_file_position(),
            size: entry.size(),
            link: entry.link_name_bytes().unwrap_or_default().into(),
            mode: header.mode()?,
            uid: header.uid()?.try_into()?,
            gid: header.gid()?.try_into()?,
            modified: Timestamp::from_duration(modified)?,
            device: device.map(|number| number.ok().flatten().unwrap_or(0)),
            pax_records,
        });
        Ok(())
    }

    pub fn needs_xattrs(&self) -> bool {
        self.entries.iter().any(|entry| {
            let mut keys = entry.pax_records.keys();
            keys.any(|key| key.starts_with(XATTR_PREFIX))
                || entry.name.ends_with(OPAQUE_FOLDER.as_bytes())
        })
    }
}
