//! A process in the sandbox that waits in a system call, and the files that it names.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat};
use rustix::io::Errno;

use super::calls::Place;
use crate::layer::{Access, Label};

const MAX_PATH: usize = 4096;
/// Where a process finds its own descriptors by name.
const OWN_DESCRIPTORS: [&str; 3] = ["/proc/self/fd", "/proc/thread-self/fd", "/dev/fd"];

pub struct Caller {
    pub thread: u32,
    pub root: Handle,
    memory: File,
}

/// A file that is held without being opened.
pub struct Handle {
    descriptor: OwnedFd,
    stat: Stat,
}

impl Caller {
    pub fn new(thread: u32) -> io::Result<Self> {
        let mut options = File::options();
        let options = options.read(true).write(true);
        Ok(Self {
            thread,
            root: Handle::open(&format!("/proc/{thread}/root"))?,
            memory: options.open(format!("/proc/{thread}/mem"))?,
        })
    }

    pub fn text(&self, address: u64) -> io::Result<PathBuf> {
        if address == 0 {
            return Ok(PathBuf::new());
        }
        let mut bytes = [0; MAX_PATH];
        let read = self.memory.read_at(&mut bytes, address)?;
        let end = memchr::memchr(0, &bytes[..read]).ok_or(Errno::NAMETOOLONG)?;
        Ok(OsStr::from_bytes(&bytes[..end]).into())
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.memory.write_all_at(bytes, address)
    }

    pub fn file(&self, place: Place) -> io::Result<Handle> {
        self.resolve(place.from, &self.text(place.path)?, place.follows_link)
    }

    /// The folder that holds a place, and its name there.
    pub fn folder_and_name(&self, place: Place) -> io::Result<(Handle, PathBuf)> {
        let path = self.text(place.path)?;
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
        Ok((self.resolve(place.from, folder, true)?, name.into()))
    }

    /// Follows a path as the kernel would for the caller, and never out of its root.
    fn resolve(&self, from: i32, path: &Path, follows_link: bool) -> io::Result<Handle> {
        if let Some((descriptor, rest)) = through_descriptor(path) {
            let is_the_link = rest.as_os_str().is_empty() && !follows_link;
            return match is_the_link {
                true => Err(Errno::LOOP.into()),
                false => self.resolve(descriptor, rest, follows_link),
            };
        }
        if path.is_absolute() {
            return self.root.walk(path, follows_link, ResolveFlags::IN_ROOT);
        }
        let link = match from {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            descriptor => format!("/proc/{}/fd/{descriptor}", self.thread),
        };
        let start = Handle::open(&link)?;
        if path.as_os_str().is_empty() {
            return Ok(start);
        }
        match start.walk(path, follows_link, ResolveFlags::BENEATH) {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                let whole = std::fs::read_link(link)?.join(path);
                self.root.walk(&whole, follows_link, ResolveFlags::IN_ROOT)
            }
            found => found,
        }
    }
}

fn through_descriptor(path: &Path) -> Option<(i32, &Path)> {
    let mut folders = OWN_DESCRIPTORS.iter();
    let mut parts = folders.find_map(|it| path.strip_prefix(it).ok())?.iter();
    let descriptor = parts.next()?.to_str()?.parse().ok()?;
    Some((descriptor, parts.as_path()))
}

impl Handle {
    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        let stat = rustix::fs::fstat(&descriptor)?;
        Ok(Self { descriptor, stat })
    }

    fn open(path: &str) -> io::Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        Self::new(rustix::fs::open(path, flags, Mode::empty())?)
    }

    fn walk(&self, path: &Path, follows_link: bool, limit: ResolveFlags) -> io::Result<Self> {
        let mut flags = OFlags::PATH | OFlags::CLOEXEC;
        flags.set(OFlags::NOFOLLOW, !follows_link);
        loop {
            match rustix::fs::openat2(&self.descriptor, path, flags, Mode::empty(), limit) {
                // Something on this machine was renamed meanwhile.
                Err(Errno::AGAIN) => {}
                found => return Self::new(found?),
            }
        }
    }

    pub fn child(&self, name: &Path) -> io::Result<Self> {
        self.walk(name, false, ResolveFlags::BENEATH)
    }

    pub fn device(&self) -> u64 {
        self.stat.st_dev
    }

    pub fn is_folder(&self) -> bool {
        FileType::from_raw_mode(self.stat.st_mode).is_dir()
    }

    /// Only files and folders can have extended attributes.
    pub fn takes_label(&self) -> bool {
        self.is_folder() || FileType::from_raw_mode(self.stat.st_mode).is_file()
    }

    pub fn label(&self) -> io::Result<Label> {
        self.while_open(Label::read)
    }

    pub fn set_label(&self, label: Label) -> io::Result<()> {
        self.while_open(|path| label.write(path))
    }

    /// Fails for a file that we may not read. The kernel then refuses the caller by itself.
    pub fn access(&self) -> io::Result<Access> {
        let label = Label::read(&self.path())?;
        Ok(Access {
            mode: label.mode.unwrap_or(self.stat.st_mode & 0o7777),
            owner: label.owner,
        })
    }

    /// An attribute takes the permission to read or write its file, which we can give ourselves.
    fn while_open<T>(&self, work: impl Fn(&Path) -> io::Result<T>) -> io::Result<T> {
        let path = self.path();
        match work(&path) {
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                let mode = Mode::from_raw_mode(self.stat.st_mode);
                rustix::fs::chmod(&path, mode | Mode::RUSR | Mode::WUSR)?;
                let result = work(&path);
                rustix::fs::chmod(&path, mode)?;
                result
            }
            result => result,
        }
    }

    fn path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.descriptor.as_raw_fd()).into()
    }
}

impl AsFd for Handle {
    fn as_fd(&self) -> std::os::fd::BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}
