//! Owners and permissions in a sandbox that has one uid.
//!
//! To the kernel, the job owns every file. So each file's true owner is kept in its label, and the
//! calls that set, show or depend on an owner are answered here. This gives a job what it will meet
//! in an engine. It is no barrier against one that means harm: the namespaces are.

use std::io;
use std::mem::offset_of;
use std::os::fd::{AsFd, AsRawFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use rustix::fs::AtFlags;
use rustix::io::Errno;

use super::caller::{Caller, Handle};
use super::calls::{Call, Place, Topic};
use crate::layer::{Access, Account, Data, FileTree, Label, Node, Owner, Rootfs};

const READ: u32 = 4;
const WRITE: u32 = 2;
const RUN: u32 = 1;
/// A file that has not come in this time was never made.
const PATIENCE: Duration = Duration::from_secs(10);

pub enum Answer {
    /// The kernel carries the call out.
    GoOn,
    Done,
    Refused(Errno),
}

pub struct Owners<'a> {
    user: &'a Account,
    /// That of the image's files. Mounts and /dev have others, and are left to the kernel.
    device: u64,
    expected: Vec<Expected>,
}

/// A file that a call is about to make. It gets its label before the next call is answered.
struct Expected {
    thread: u32,
    since: Instant,
    folder: Handle,
    name: PathBuf,
    owner: Owner,
}

/// Answering takes some microseconds, so a job is heard only where it must be.
pub fn topics(user: &Account, makes_layer: bool) -> Vec<Topic> {
    match (user.owner.uid, makes_layer) {
        (0, false) => vec![Topic::Owning],
        (0, true) => vec![Topic::Owning, Topic::Making, Topic::Looking],
        _ => vec![Topic::Owning, Topic::Making, Topic::Changing],
    }
}

/// The three bits of a mode that hold for the user.
fn rights(user: &Account, access: Access) -> u32 {
    let shift = match access.owner {
        Owner { uid, .. } if uid == user.owner.uid => 6,
        Owner { gid, .. } if user.groups.contains(&gid) => 3,
        _ => 0,
    };
    access.mode >> shift & 7
}

/// Lays a stand-in over each file and folder that the user may not read or run, and gives the mode
/// that each must have on disk, the deepest first. The kernel then refuses them at no cost.
pub fn cover_closed_files(
    user: &Account,
    rootfs: &Rootfs,
    inputs: &mut FileTree,
) -> Result<Vec<(String, u32)>> {
    let mut modes = Vec::new();
    if user.owner.uid == 0 {
        return Ok(modes);
    }
    for (path, access) in rootfs.unusual_paths() {
        let rights = rights(user, access);
        // A path that passes through a link is hidden by a later layer.
        let is_visible = || rootfs.find(path).is_some_and(|it| it.path[1..] == *path);
        if rights & (READ | RUN) == READ | RUN || !is_visible() {
            continue;
        }
        let Some(mut node) = rootfs.node(path)?.filter(|it| it.access(path) == access) else {
            continue;
        };
        let on_disk = access.mode_on_disk(node.is_folder());
        if (on_disk >> 6 ^ rights) & (READ | RUN) == 0 {
            continue;
        }
        if let Node::File { data, .. } = &mut node
            && rights == 0
        {
            *data = Data::Bytes([].into());
        }
        inputs.insert(path, node)?;
        modes.push((path.to_owned(), on_disk & !0o700 | rights << 6));
    }
    modes.sort();
    modes.dedup();
    modes.reverse();
    Ok(modes)
}

impl<'a> Owners<'a> {
    pub fn new(user: &'a Account, device: u64) -> Self {
        Self {
            user,
            device,
            expected: Vec::new(),
        }
    }

    /// On an error the kernel carries the call out, and gives its own.
    pub fn answer(&mut self, caller: &Caller, call: Call) -> io::Result<Answer> {
        // bubblewrap is still at work.
        if caller.root.device() != self.device {
            return Ok(Answer::GoOn);
        }
        self.label_new_files(caller.thread);
        match call {
            Call::Stat { file, answer } => self.stat(caller, file, answer),
            Call::Statx { file, mask, answer } => self.statx(caller, file, mask, answer),
            Call::Chown { file, uid, gid } => self.chown(&caller.file(file)?, uid, gid),
            Call::Chmod(file) => self.chmod(&caller.file(file)?),
            Call::SetTimes { file, to_now } => self.set_times(&caller.file(file)?, to_now),
            // A program that copies a file's attributes must not copy its owner.
            Call::SetAttribute { name } if caller.text(name)? == Path::new(Label::NAME) => {
                Ok(Answer::Done)
            }
            Call::SetAttribute { .. } => Ok(Answer::GoOn),
            Call::AskToWrite(file) => self.write(&caller.file(file)?),
            Call::OpenToWrite {
                file,
                creates,
                must_be_new,
            } => match caller.file(file) {
                Ok(_) if must_be_new => Ok(Answer::GoOn),
                Ok(file) => self.write(&file),
                Err(_) if creates => self.create(caller, file),
                Err(error) => Err(error),
            },
            Call::Create(file) => self.create(caller, file),
            Call::Remove(_) | Call::Rename { .. } if self.is_root() => Ok(Answer::GoOn),
            Call::Remove(file) => self.remove(caller, file),
            Call::Rename { from, to } => self.rename(caller, from, to),
        }
    }

    fn is_root(&self) -> bool {
        self.user.owner.uid == 0
    }

    fn has_owner(&self, file: &Handle) -> bool {
        file.device() == self.device && file.takes_label()
    }

    fn is_own(&self, file: &Handle) -> io::Result<bool> {
        let is_free = self.is_root() || !self.has_owner(file);
        Ok(is_free || file.label()?.owner.uid == self.user.owner.uid)
    }

    fn may_write(&self, file: &Handle) -> io::Result<bool> {
        let is_free = self.is_root() || !self.has_owner(file);
        Ok(is_free || rights(self.user, file.access()?) & WRITE != 0)
    }

    fn write(&self, file: &Handle) -> io::Result<Answer> {
        Ok(allow_if(self.may_write(file)?, Errno::ACCESS))
    }

    fn create(&mut self, caller: &Caller, place: Place) -> io::Result<Answer> {
        let (folder, name) = caller.folder_and_name(place)?;
        if !self.has_owner(&folder) || folder.child(&name).is_ok() {
            return Ok(Answer::GoOn);
        }
        if !self.may_write(&folder)? {
            return Ok(Answer::Refused(Errno::ACCESS));
        }
        let mut owner = self.user.owner;
        let around = folder.access()?;
        if around.mode & libc::S_ISGID != 0 {
            owner.gid = around.owner.gid;
        }
        if owner != Owner::ROOT {
            self.expected.push(Expected {
                thread: caller.thread,
                since: Instant::now(),
                folder,
                name,
                owner,
            });
        }
        Ok(Answer::GoOn)
    }

    /// `thread` is in a new call, so its last one is over.
    fn label_new_files(&mut self, thread: u32) {
        self.expected.retain(|expected| {
            let Ok(file) = expected.folder.child(&expected.name) else {
                return expected.thread != thread && expected.since.elapsed() < PATIENCE;
            };
            if file.takes_label() && file.label().is_ok_and(|it| it == Label::default()) {
                let owner = expected.owner;
                // It may be gone again.
                let _ = file.set_label(Label { owner, mode: None });
            }
            false
        });
    }

    fn remove(&self, caller: &Caller, place: Place) -> io::Result<Answer> {
        let (folder, name) = caller.folder_and_name(place)?;
        let file = folder.child(&name)?;
        if !self.may_write(&folder)? {
            return Ok(Answer::Refused(Errno::ACCESS));
        }
        let is_sticky = self.has_owner(&folder) && folder.access()?.mode & libc::S_ISVTX != 0;
        let is_allowed = !is_sticky || self.is_own(&file)? || self.is_own(&folder)?;
        Ok(allow_if(is_allowed, Errno::PERM))
    }

    fn rename(&self, caller: &Caller, from: Place, to: Place) -> io::Result<Answer> {
        if let refusal @ Answer::Refused(_) = self.remove(caller, from)? {
            return Ok(refusal);
        }
        let (folder, name) = caller.folder_and_name(to)?;
        match folder.child(&name) {
            Ok(_) => self.remove(caller, to),
            Err(_) => self.write(&folder),
        }
    }

    fn set_times(&self, file: &Handle, to_now: bool) -> io::Result<Answer> {
        match self.is_own(file)? {
            true => Ok(Answer::GoOn),
            false if to_now => self.write(file),
            false => Ok(Answer::Refused(Errno::PERM)),
        }
    }

    fn chmod(&self, file: &Handle) -> io::Result<Answer> {
        if !self.has_owner(file) {
            return Ok(Answer::GoOn);
        }
        if !self.is_own(file)? {
            return Ok(Answer::Refused(Errno::PERM));
        }
        let mut label = file.label()?;
        // From now on the mode on disk is the true one.
        if label.mode.take().is_some() {
            file.set_label(label)?;
        }
        Ok(Answer::GoOn)
    }

    fn chown(&self, file: &Handle, uid: Option<u32>, gid: Option<u32>) -> io::Result<Answer> {
        if !self.has_owner(file) {
            return Ok(if self.is_root() {
                Answer::Done
            } else {
                Answer::GoOn
            });
        }
        let old = file.label()?;
        let owner = Owner {
            uid: uid.unwrap_or(old.owner.uid),
            gid: gid.unwrap_or(old.owner.gid),
        };
        let is_own_group = owner.gid == old.owner.gid || self.user.groups.contains(&owner.gid);
        let stays_own = self.is_own(file)? && owner.uid == old.owner.uid && is_own_group;
        if !self.is_root() && !stays_own {
            return Ok(Answer::Refused(Errno::PERM));
        }
        let mode = match file.is_folder() {
            true => old.mode,
            false => old.mode.map(without_set_ids),
        };
        let new = Label { owner, mode };
        if new != old {
            file.set_label(new)?;
        }
        // This has the other effects of a chown: on the time of the change, and on setuid.
        rustix::fs::chownat(file, "", None, None, AtFlags::EMPTY_PATH)?;
        Ok(Answer::Done)
    }

    /// The file and its label, if the kernel would say something else of it.
    fn labelled(&self, caller: &Caller, place: Place) -> io::Result<Option<(Handle, Label)>> {
        let file = caller.file(place)?;
        if !self.has_owner(&file) {
            return Ok(None);
        }
        let label = file.label()?;
        Ok((label != Label::default()).then_some((file, label)))
    }

    fn stat(&self, caller: &Caller, place: Place, answer: u64) -> io::Result<Answer> {
        let Some((file, label)) = self.labelled(caller, place)? else {
            return Ok(Answer::GoOn);
        };
        let mut bytes = [0u8; size_of::<libc::stat>()];
        let descriptor = file.as_fd().as_raw_fd();
        // SAFETY: the buffer has the size of what the call writes.
        check(unsafe { libc::syscall(libc::SYS_fstat, descriptor, bytes.as_mut_ptr()) })?;
        let uid_at = offset_of!(libc::stat, st_uid);
        show(label, &mut bytes, uid_at, offset_of!(libc::stat, st_mode));
        caller.write(answer, &bytes)?;
        Ok(Answer::Done)
    }

    fn statx(&self, caller: &Caller, place: Place, mask: u32, answer: u64) -> io::Result<Answer> {
        use rustix::fs::Statx;
        let Some((file, label)) = self.labelled(caller, place)? else {
            return Ok(Answer::GoOn);
        };
        let mut bytes = [0u8; size_of::<Statx>()];
        let (descriptor, path) = (file.as_fd().as_raw_fd(), c"".as_ptr());
        let (flags, buffer) = (libc::AT_EMPTY_PATH, bytes.as_mut_ptr());
        // SAFETY: the buffer has the size of what the call writes.
        check(unsafe { libc::syscall(libc::SYS_statx, descriptor, path, flags, mask, buffer) })?;
        let uid_at = offset_of!(Statx, stx_uid);
        show(label, &mut bytes, uid_at, offset_of!(Statx, stx_mode));
        caller.write(answer, &bytes)?;
        Ok(Answer::Done)
    }
}

/// Writes a label into the bytes of a `stat` or a `statx`. In both, the gid follows the uid.
fn show(label: Label, bytes: &mut [u8], uid_at: usize, mode_at: usize) {
    let ids = [label.owner.uid, label.owner.gid].map(u32::to_le_bytes);
    bytes[uid_at..uid_at + 8].copy_from_slice(ids.as_flattened());
    if let Some(mode) = label.mode {
        let kind = u16::from_le_bytes([bytes[mode_at], bytes[mode_at + 1]]) & !0o7777;
        bytes[mode_at..mode_at + 2].copy_from_slice(&(kind | mode as u16).to_le_bytes());
    }
}

/// As the kernel leaves a file's mode after a chown.
fn without_set_ids(mode: u32) -> u32 {
    match mode & libc::S_IXGRP {
        0 => mode & !libc::S_ISUID,
        _ => mode & !libc::S_ISUID & !libc::S_ISGID,
    }
}

fn allow_if(is_allowed: bool, otherwise: Errno) -> Answer {
    match is_allowed {
        true => Answer::GoOn,
        false => Answer::Refused(otherwise),
    }
}

fn check(result: libc::c_long) -> io::Result<()> {
    match result {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
