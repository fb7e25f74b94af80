//! Hears of a sandbox's system calls through seccomp, and passes on the answers of `Owners`.

use std::io::{self, IoSlice, IoSliceMut, PipeReader};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixDatagram;

use anyhow::{Context, Result};
use libc::{seccomp_notif, seccomp_notif_resp, sock_filter};
use rustix::event::{PollFd, PollFlags};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::caller::Caller;
use super::calls::{self, Call, Topic};
use super::owners::{Answer, Owners};
use crate::layer::Account;

/// Has the kernel switch straight to the thread that answers, from Linux 6.6.
const SYNC_WAKE_UP: libc::c_ulong = 1;

/// The side of a process that is about to start bubblewrap.
pub struct Supervised {
    filter: Vec<sock_filter>,
    socket: UnixDatagram,
}

pub struct Supervisor {
    socket: UnixDatagram,
}

pub fn pair(topics: &[Topic]) -> Result<(Supervisor, Supervised)> {
    let (ours, theirs) = UnixDatagram::pair()?;
    let supervised = Supervised {
        filter: calls::filter(topics),
        socket: theirs,
    };
    Ok((Supervisor { socket: ours }, supervised))
}

impl Supervised {
    /// Sends the supervisor its way to listen, and the device of the image's files. It allocates
    /// nothing.
    pub fn begin(&mut self, device: u64) -> io::Result<()> {
        let program = libc::sock_fprog {
            len: self.filter.len() as u16,
            filter: self.filter.as_mut_ptr(),
        };
        let mode = libc::SECCOMP_SET_MODE_FILTER;
        // Without the second flag, older kernels slow the job down against speculation.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
        // SAFETY: `program` and the filter that it points to outlive the call.
        let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &program) };
        if listener < 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the kernel has just made this descriptor for us.
        let listener = unsafe { OwnedFd::from_raw_fd(listener as i32) };
        let descriptors = [listener.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&descriptors));
        let device = device.to_ne_bytes();
        let message = [IoSlice::new(&device)];
        rustix::net::sendmsg(&self.socket, &message, &mut control, SendFlags::empty())?;
        Ok(())
    }
}

impl Supervisor {
    /// Answers until the other end of `until` is closed. The sandbox must have been started.
    pub fn serve(self, user: &Account, until: PipeReader) -> Result<()> {
        let (listener, device) = self.receive()?;
        let descriptor = listener.as_raw_fd();
        // SAFETY: the request takes a number. An older kernel refuses it, and is only slower.
        unsafe {
            libc::ioctl(
                descriptor,
                libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
                SYNC_WAKE_UP,
            )
        };
        let mut owners = Owners::new(user, device);
        loop {
            let mut ready = [
                PollFd::new(&listener, PollFlags::IN),
                PollFd::new(&until, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None))?;
            if !ready[0].revents().contains(PollFlags::IN) || !ready[1].revents().is_empty() {
                return Ok(());
            }
            // SAFETY: the struct is plain numbers, and the kernel wants it zeroed.
            let mut call: seccomp_notif = unsafe { std::mem::zeroed() };
            // SAFETY: the request fills that struct. It fails if the caller has gone meanwhile.
            if unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut call) } == 0 {
                let response = respond(&mut owners, &call);
                // SAFETY: the request reads that struct. It too fails if the caller has gone.
                unsafe { libc::ioctl(descriptor, libc::SECCOMP_IOCTL_NOTIF_SEND, &response) };
            }
        }
    }

    fn receive(&self) -> Result<(OwnedFd, u64)> {
        let mut device = [0; size_of::<u64>()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::CMSG_CLOEXEC | RecvFlags::DONTWAIT;
        let mut message = [IoSliceMut::new(&mut device)];
        rustix::net::recvmsg(&self.socket, &mut message, &mut control, flags)?;
        let listener = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let listener = listener.context("the sandbox sent no way to hear its calls")?;
        Ok((listener, u64::from_ne_bytes(device)))
    }
}

fn respond(owners: &mut Owners, call: &seccomp_notif) -> seccomp_notif_resp {
    let mut answer = || {
        let meaning = Call::of(&call.data)?;
        owners.answer(&Caller::new(call.pid).ok()?, meaning).ok()
    };
    let (error, flags) = match answer().unwrap_or(Answer::GoOn) {
        Answer::GoOn => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Answer::Done => (0, 0),
        Answer::Refused(error) => (-error.raw_os_error(), 0),
    };
    seccomp_notif_resp {
        id: call.id,
        val: 0,
        error,
        flags,
    }
}
