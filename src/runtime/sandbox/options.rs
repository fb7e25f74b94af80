//! A run request as bubblewrap takes it.

use std::ffi::{OsStr, OsString};
use std::io::{Seek, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::attached::shares_terminal;
use crate::layer::Account;
use crate::runtime::RunRequest;
use crate::util::image_paths::{DRIVER_FOLDER, DRIVER_PROGRAMS};

/// The options go through a file, since the environment may hold a password and `ps` shows
/// arguments.
pub fn pass(
    command: &mut Command,
    request: &RunRequest,
    user: &Account,
    scratch: &Path,
) -> Result<()> {
    let mut file = tempfile::tempfile_in(scratch)?;
    for option in list(request, user, &scratch.join("root")) {
        ensure!(
            !option.as_bytes().contains(&0),
            "a value for the sandbox holds a NUL byte"
        );
        file.write_all(&[option.as_bytes(), b"\0"].concat())?;
    }
    file.rewind()?;
    command.env_clear();
    command.args(["--args", &file.as_raw_fd().to_string(), "--"]);
    let inherit = move || {
        Ok(rustix::io::fcntl_setfd(
            file.as_fd(),
            rustix::io::FdFlags::empty(),
        )?)
    };
    // SAFETY: the closure makes one system call.
    unsafe { command.pre_exec(inherit) };
    Ok(())
}

fn list(request: &RunRequest, user: &Account, root: &Path) -> Vec<OsString> {
    let mut options: Vec<OsString> = Vec::new();
    let mut add = |words: &[&dyn AsRef<OsStr>]| {
        options.extend(words.iter().map(|word| word.as_ref().to_owned()))
    };
    add(&[
        &"--bind",
        &root,
        &"/",
        &"--proc",
        &"/proc",
        &"--dev",
        &"/dev",
        &"--ro-bind-try",
        &"/sys",
        &"/sys",
    ]);
    add(&[
        &"--unshare-pid",
        &"--unshare-ipc",
        &"--unshare-uts",
        &"--hostname",
        &"imgforge",
        &"--die-with-parent",
    ]);
    if !shares_terminal(request) {
        add(&[&"--new-session"]);
    }
    let (uid, gid) = (user.owner.uid.to_string(), user.owner.gid.to_string());
    add(&[
        &"--unshare-user",
        &"--uid",
        &uid,
        &"--gid",
        &gid,
        &"--cap-drop",
        &"ALL",
    ]);
    if uid == "0" {
        add(&[
            &"--cap-add",
            &"CAP_DAC_OVERRIDE",
            &"--cap-add",
            &"CAP_FOWNER",
        ]);
    }
    add(&[&"--setenv", &"HOME", &user.home]);
    for (name, value) in request.variables() {
        add(&[&"--setenv", &name, &value]);
    }
    for mount in &request.mounts {
        add(&[
            &if mount.read_only {
                "--ro-bind"
            } else {
                "--bind"
            },
            &mount.host,
            &mount.inside,
        ]);
    }
    if let Some(driver) = request.driver {
        for device in &driver.devices {
            add(&[&"--dev-bind", device, device]);
        }
        for (name, path) in &driver.libraries {
            add(&[&"--ro-bind", path, &format!("{DRIVER_FOLDER}/{name}")]);
        }
        if let Some(program) = &driver.nvidia_smi {
            add(&[
                &"--ro-bind",
                program,
                &format!("{DRIVER_PROGRAMS}/nvidia-smi"),
            ]);
        }
        // Under WSL the driver opens the rest of itself from here.
        add(&[&"--ro-bind-try", &"/usr/lib/wsl", &"/usr/lib/wsl"]);
    }
    let workdir = request
        .workdir
        .as_deref()
        .filter(|folder| !folder.is_empty())
        .unwrap_or("/");
    add(&[&"--dir", &workdir, &"--chdir", &workdir]);
    options
}
