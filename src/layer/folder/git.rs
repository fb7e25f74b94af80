//! What git ignores in a folder.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, anyhow};

use crate::util::error::Failure;
use crate::util::process::logged;

/// What git has said of the folders that a walk has entered. A tracked file is not ignored.
#[derive(Default)]
pub(super) struct Ignored {
    /// A folder stands for all that is in it.
    paths: BTreeSet<PathBuf>,
    /// The folders that git has been asked about, with all below them but other repositories.
    asked: Vec<PathBuf>,
}

impl Ignored {
    /// Starts at a folder that the spec names, which therefore counts even if git ignores it whole.
    pub fn enter_top(&mut self, folder: &Path) -> Result<()> {
        let mut places = folder.ancestors();
        if let Some(top) = places.find(|place| is_repository(place)) {
            let paths = ask(&top.join(".git"), top, folder)?;
            if !folder.ancestors().any(|place| paths.contains(place)) {
                self.add(folder, paths);
                return Ok(());
            }
        }
        self.enter(folder)
    }

    pub fn enter(&mut self, folder: &Path) -> Result<()> {
        let is_asked = self.asked.iter().any(|top| folder.starts_with(top));
        if is_repository(folder) {
            self.add(folder, ask(&folder.join(".git"), folder, folder)?);
        } else if !is_asked && folder.join(".gitignore").exists() {
            let empty = tempfile::tempdir()?;
            git(
                empty.path(),
                &["init", "--quiet", "--bare"].map(OsString::from),
            )?;
            self.add(folder, ask(empty.path(), folder, folder)?);
        }
        Ok(())
    }

    fn add(&mut self, folder: &Path, paths: BTreeSet<PathBuf>) {
        self.paths
            .extend(paths.into_iter().filter(|path| path != folder));
        self.asked.push(folder.to_owned());
    }

    pub fn contains(&self, path: &Path) -> bool {
        path.ancestors().any(|place| self.paths.contains(place))
    }
}

/// The `.git` of a submodule or a worktree is a file, whose repository may not have been copied.
fn is_repository(folder: &Path) -> bool {
    let pointer = std::fs::read_to_string(folder.join(".git")).unwrap_or_default();
    let repository = pointer.strip_prefix("gitdir:").map_or(".git", str::trim);
    let has = |name| folder.join(repository).join(name).exists();
    has("HEAD") && (has("objects") || has("commondir"))
}

/// The repository is named, since git does not search its way into one of another uid, as a CI
/// system's checkout often is. Listing files runs no program that a repository names, but for the
/// one that is switched off here.
fn ask(repository: &Path, top: &Path, folder: &Path) -> Result<BTreeSet<PathBuf>> {
    let mut arguments: Vec<OsString> = vec!["--git-dir".into(), repository.into()];
    arguments.extend(["--work-tree".into(), top.into()]);
    arguments.extend(["-c", "core.fsmonitor=false", "ls-files", "-z"].map(OsString::from));
    arguments
        .extend(["--others", "--ignored", "--exclude-standard", "--directory"].map(OsString::from));
    let mut only_here = OsString::from(":(literal)");
    only_here.push(Path::new(".").join(folder.strip_prefix(top)?));
    // git fails on a lone path that lies deep in an ignored folder. The second matches nothing.
    arguments.extend(["--".into(), only_here, ".git".into()]);
    let output = git(top, &arguments)?;
    let names = output
        .split(|byte| *byte == 0)
        .filter(|name| !name.is_empty());
    let path = |name| top.join(OsStr::from_bytes(name));
    Ok(names.map(path).collect())
}

fn git(folder: &Path, arguments: &[OsString]) -> Result<Vec<u8>> {
    let failure = || {
        Failure::failed(format!(
            "cannot tell what git ignores in {}",
            folder.display()
        ))
        .hint("install git; or add gitignore = false to the spec, and list such files in exclude")
    };
    let mut git = Command::new("git");
    git.args(arguments).current_dir(folder);
    git.env_remove("GIT_DIR").env_remove("GIT_INDEX_FILE");
    git.env_remove("GIT_LITERAL_PATHSPECS");
    let output = logged(&mut git)
        .output()
        .context("cannot run git")
        .with_context(failure)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(anyhow!("git failed: {}", said.trim()).context(failure()));
    }
    Ok(output.stdout)
}
