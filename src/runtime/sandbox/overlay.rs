//! Mounts an image's layers, in the namespaces that bubblewrap then starts in.
//!
//! We mount the overlay ourselves, from inside the store and by relative paths. bubblewrap's own
//! `--overlay` uses absolute ones, and the mount's options must fit in one page.

use std::ffi::CString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;

use super::calls::Topic;
use super::network;
use super::supervisor::{self, Supervisor};
use crate::store::{Scratch, Store};

/// Makes `command` start in namespaces of its own, with `trees` mounted at the scratch folder's
/// `root`, under its `in`. It waits in each call of `topics` until the supervisor has answered.
pub fn enter(
    command: &mut Command,
    store: &Store,
    scratch: &Scratch,
    trees: &[PathBuf],
    topics: &[Topic],
    has_network: bool,
) -> Result<Supervisor> {
    let short = |path: &Path| {
        Ok::<_, anyhow::Error>(path.strip_prefix(store.root())?.display().to_string())
    };
    let own = short(scratch.path())?;
    for folder in ["in", "up", "work", "root"] {
        fs_err::create_dir(scratch.path().join(folder))?;
        crate::store::set_mode(&scratch.path().join(folder), 0o755)?;
    }
    let mut lower = vec![format!("{own}/in")];
    for tree in trees {
        // The kernel refuses a folder twice, and the lower copy of a layer adds nothing.
        let tree = short(tree)?;
        lower.extend((!lower.contains(&tree)).then_some(tree));
    }
    // Without `volatile`, leaving the sandbox waits until the whole cache is on disk.
    let options = format!(
        "lowerdir={},upperdir={own}/up,workdir={own}/work,userxattr,volatile",
        lower.join(":")
    );
    ensure!(
        options.len() < 4096,
        "{} layers are too many for the sandbox; add --runtime docker",
        trees.len()
    );
    let (options, target) = (CString::new(options)?, CString::new(format!("{own}/root"))?);
    let maps = [
        (c"/proc/self/setgroups", "deny".to_owned()),
        (
            c"/proc/self/uid_map",
            format!("0 {} 1", rustix::process::geteuid().as_raw()),
        ),
        (
            c"/proc/self/gid_map",
            format!("0 {} 1", rustix::process::getegid().as_raw()),
        ),
    ];
    let (supervisor, mut supervised) = supervisor::pair(topics)?;
    let prepare = move || {
        // SAFETY: the child has one thread, and its descriptor table is not among what it unshares.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWUSER | UnshareFlags::NEWNS) }?;
        for (path, text) in &maps {
            rustix::io::write(
                rustix::fs::open(*path, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?,
                text.as_bytes(),
            )?;
        }
        rustix::mount::mount(
            c"overlay",
            target.as_c_str(),
            c"overlay",
            MountFlags::empty(),
            options.as_c_str(),
        )?;
        rustix::process::umask(Mode::from_raw_mode(0o022));
        if !has_network {
            network::isolate()?;
        }
        // This comes last. The supervisor starts only after exec, so a call that waits for it here
        // would wait for ever.
        supervised.begin(rustix::fs::stat(target.as_c_str())?.st_dev)
    };
    // SAFETY: the closure makes system calls on values built before the fork, and allocates
    // nothing.
    unsafe { command.current_dir(store.root()).pre_exec(prepare) };
    Ok(supervisor)
}
