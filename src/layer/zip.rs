//! Zip files, on disk or on a server. Their directory is checked once, before any member is
//! trusted.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use rawzip::{CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipLocator};

use super::file_tree::{MAX_ENTRIES, MAX_UNPACKED};
use super::{Access, Data, FileTree, Node, clean_path};
use crate::util::digest::copy;

/// A file that we hold in memory, such as METADATA or RECORD, may be this large.
const MAX_TEXT: u64 = 64 << 20;

pub struct Zip<R = OnDisk> {
    archive: ZipArchive<R>,
    /// Files and links; folders are left out.
    pub members: Vec<Member>,
}

pub struct Member {
    pub name: String,
    pub size: u64,
    pub crc: u32,
    access: Access,
    symlink: bool,
    deflated: bool,
    wayfinder: ZipArchiveEntryWayfinder,
}

pub struct OnDisk(Arc<File>);

impl ReaderAt for OnDisk {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<usize> {
        FileExt::read_at(&*self.0, buffer, offset)
    }
}

impl<R: ReaderAt> Zip<R> {
    pub fn new(reader: R, size: u64) -> Result<Self> {
        let mut buffer = vec![0; 4 * rawzip::RECOMMENDED_BUFFER_SIZE];
        let located = ZipLocator::new().locate_in_reader(reader, &mut buffer, size);
        let archive = located
            .map_err(|(_, error)| error)
            .context("it is not a zip file")?;
        let mut members = Vec::new();
        let mut names = HashSet::new();
        let mut unpacked = 0u64;
        let mut packed = 0u64;
        let mut entries = archive.entries(&mut buffer);
        while let Some(entry) = entries.next_entry()? {
            let raw_name = entry.file_path();
            let name = str::from_utf8(raw_name.as_ref()).context("a name in it is not UTF-8")?;
            let name = clean_path(name)?;
            if entry.is_dir() {
                continue;
            }
            unpacked = unpacked.saturating_add(entry.uncompressed_size_hint());
            packed = packed.saturating_add(entry.compressed_size_hint());
            ensure!(
                members.len() < MAX_ENTRIES,
                "it has more than {MAX_ENTRIES} entries"
            );
            ensure!(
                unpacked <= MAX_UNPACKED,
                "it unpacks to more than {} GiB",
                MAX_UNPACKED >> 30
            );
            ensure!(
                packed <= size,
                "its members overlap, or claim more bytes than it has"
            );
            ensure!(names.insert(name.clone()), "it holds `{name}` twice");
            let deflated = match entry.compression_method() {
                CompressionMethod::DEFLATE => true,
                CompressionMethod::STORE => false,
                other => bail!("`{name}` is compressed with {other}; only deflate can be read"),
            };
            members.push(Member {
                name,
                size: entry.uncompressed_size_hint(),
                crc: entry.crc32(),
                access: match (entry.external_attributes() >> 16) & 0o111 {
                    0 => Access::FILE,
                    _ => Access::PROGRAM,
                },
                symlink: entry.mode().is_symlink(),
                deflated,
                wayfinder: entry.wayfinder(),
            });
        }
        Ok(Self { archive, members })
    }

    pub fn find(&self, wanted: impl Fn(&str) -> bool) -> Option<&Member> {
        self.members.iter().find(|member| wanted(&member.name))
    }

    pub fn copy(&self, member: &Member, to: &mut impl Write) -> Result<()> {
        let entry = self.archive.get_entry(member.wayfinder)?;
        let plain: Box<dyn Read> = if member.deflated {
            Box::new(flate2::read::DeflateDecoder::new(entry.reader()))
        } else {
            Box::new(entry.reader())
        };
        let mut verified = entry.verifying_reader(plain.take(member.size));
        copy(&mut verified, to).with_context(|| format!("cannot read `{}`", member.name))?;
        Ok(())
    }

    pub fn text(&self, member: &Member) -> Result<String> {
        ensure!(
            member.size <= MAX_TEXT,
            "`{}` is larger than {} MiB",
            member.name,
            MAX_TEXT >> 20
        );
        let mut bytes = Vec::new();
        self.copy(member, &mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

impl Zip {
    pub fn open(path: &Path) -> Result<Self> {
        let file = fs_err::File::open(path)?;
        let size = file.metadata()?.len();
        Self::new(OnDisk(Arc::new(file.into_file())), size)
    }

    /// A member as a regular file, as pip would unpack it, still pointing into the zip.
    pub fn node(&self, member: &Member) -> Result<Node> {
        let entry = self.archive.get_entry(member.wayfinder)?;
        let (offset, end) = entry.compressed_data_range();
        let compressed = end - offset;
        let file = self.archive.get_ref().0.clone();
        let Member { size, crc, .. } = *member;
        let data = if member.deflated && compressed > 0 {
            Data::Deflated {
                file,
                offset,
                compressed,
                size,
                crc,
            }
        } else if compressed == size {
            Data::Slice {
                file,
                offset,
                size,
                crc: Some(crc),
            }
        } else {
            bail!(
                "`{}` is stored in {compressed} bytes but claims {size}",
                member.name
            );
        };
        Ok(Node::File {
            access: member.access,
            data,
        })
    }

    /// Everything in the zip, as unzip would unpack it.
    pub fn contents(&self) -> Result<FileTree> {
        let mut contents = FileTree::default();
        for member in &self.members {
            let node = if member.symlink {
                Node::Symlink(self.text(member)?)
            } else {
                self.node(member)?
            };
            contents.insert(&member.name, node)?;
        }
        Ok(contents)
    }
}
