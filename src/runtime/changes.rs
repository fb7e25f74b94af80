//! A build step whose changes to the file system become a layer. They are found inside the job, so that both
//! runtimes give the same.

use std::path::Path;

use anyhow::{Context, Result};

use super::{INPUTS, Job, Runtime};
use crate::layer::{Contents, Node};
use crate::store::Store;

pub const SCRIPT: &str = include_str!("../../templates/changes.sh");
/// Logs, caches that record times, and what should differ between machines.
const LITTER: [&str; 8] = [
    "var/log",
    "var/cache/ldconfig",
    "var/cache/fontconfig",
    "var/cache/man",
    "etc/machine-id",
    "var/lib/dbus/machine-id",
    "etc/.pwd.lock",
    "root/.cache",
];

impl Job<'_> {
    pub fn changes(mut self, runtime: &dyn Runtime, store: &Store) -> Result<Contents> {
        self.command.splice(..0, ["/bin/sh", "-c", SCRIPT, "sh"].map(String::from));
        let is_backup = |path: &str| path.starts_with("var/") && path.ends_with("-old");
        let mut changed = self.collect(runtime, store, |path| {
            !is_backup(path) && !LITTER.iter().any(|it| Path::new(path).starts_with(it))
        })?;
        let removed = changed
            .get(&format!("{INPUTS}/changes/removed"))
            .and_then(Node::data)
            .context("it gave no list of changes")?;
        let removed = String::from_utf8(removed.bytes()?)?;
        let removed: std::collections::BTreeSet<&Path> = removed.split_terminator('\0').map(Path::new).collect();
        for path in &removed {
            // What lay in a folder goes with it.
            let parent = path.parent().unwrap_or(path);
            if !removed.contains(parent)
                && matches!(changed.get(&parent.to_string_lossy()), None | Some(Node::Folder { .. }))
            {
                changed.insert(&path.to_string_lossy(), Node::Whiteout)?;
            }
        }
        let mut contents = Contents::default();
        contents.merge(changed, |path| (!Path::new(path).starts_with(&INPUTS[1..])).then(|| path.into()))?;
        Ok(contents)
    }
}
