//! A network with nothing but loopback, as Docker's `--network none` gives.

use std::io;
use std::os::fd::AsRawFd;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;

/// Moves this process into such a network. bubblewrap's own `--unshare-net` would keep ports below
/// 1024 from the job, and Docker does not. It is called between fork and exec, and allocates nothing.
pub fn isolate() -> io::Result<()> {
    // SAFETY: the child has one thread, and its descriptor table is not among what it unshares.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    let first_free_port = c"/proc/sys/net/ipv4/ip_unprivileged_port_start";
    // Inside another container the setting may be read-only, and then it stays.
    if let Ok(setting) = rustix::fs::open(first_free_port, OFlags::WRONLY, Mode::empty()) {
        rustix::io::write(setting, b"0")?;
    }
    start_loopback()
}

fn start_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the struct is plain numbers.
    let mut interface: libc::ifreq = unsafe { std::mem::zeroed() };
    interface.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as libc::c_char));
    interface.ifr_ifru.ifru_flags = libc::IFF_UP as libc::c_short;
    // SAFETY: the request reads that struct.
    match unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &interface) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
