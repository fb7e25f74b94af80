//! Lists a folder of the user's. The app, `[[files]]`, the model and installed projects all follow
//! these rules.

pub mod credentials;
mod git;
mod ignore;
mod walk;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};

pub use ignore::Patterns;

use crate::layer::FileTree;
use crate::util::error::Failure;
use crate::util::events;
use crate::util::text::{list_first, size};
use crate::util::text_file::{read_text, read_with_comments};

/// The file by which a folder that `render` wrote is known.
pub const CONTEXT_MARK: &str = ".imgforge-context";
/// Beside a spec. It holds what jobs have written.
pub const OWN_FOLDER: &str = ".imgforge";
const MAX_SOURCES: u64 = 1_000_000_000;
/// A note names no more files than this.
const SHOWN: usize = 8;

/// What a spec says of a folder.
#[derive(Clone, Default)]
pub struct Rules {
    /// The spec's table that holds them, such as `[app]`.
    pub table: &'static str,
    /// Its `exclude`, and then its `include`.
    pub patterns: Patterns,
    pub keeps_ignored: bool,
    /// The folder that the patterns start from, where that may not be the one that is listed.
    pub top: Option<PathBuf>,
}

pub struct Listing {
    pub files: FileTree,
    /// Each link that leads nowhere in the image, with the reason.
    dangling: Vec<(String, &'static str)>,
    /// The folder's `.dockerignore`, and then the spec's patterns.
    patterns: Patterns,
}

impl Rules {
    /// `skip` gets each relative name and its whole path.
    pub fn list(&self, root: &Path, skip: impl Fn(&str, &Path) -> bool) -> Result<Listing> {
        let root = &fs_err::canonicalize(root)?;
        let dockerignore = dockerignore(root)?;
        let walked = walk::walk(root, self, &dockerignore, &skip)?;
        if let Some(first) = walked.left_out.first() {
            events::note_once(format!(
                "left out of the folder {}, as git ignores them or they are caches: {}; \
                 to keep one of these, add include = [{first:?}] to {}",
                root.file_name().unwrap_or_default().display(),
                list_first(SHOWN, &walked.left_out),
                self.table
            ));
        }
        Ok(Listing {
            files: walked.files,
            dangling: walked.dangling,
            patterns: dockerignore.followed_by(&self.patterns),
        })
    }

    /// The files that go into an image as they are. Credentials and dangling links are refused.
    /// `lists` are the names of files that list packages.
    pub fn checked(&self, what: &str, listing: Listing, lists: &[PathBuf]) -> Result<FileTree> {
        let table = self.table;
        let is_named = |name: &str| listing.patterns.names(name);
        credentials::refuse(what, table, &listing.files, lists, is_named)?;
        let mut dangling = listing.dangling.iter().filter(|(name, _)| !is_named(name));
        if let Some((name, why)) = dangling.next() {
            let failure = Failure::usage(format!("the link {name} in {what} {why}"));
            bail!(failure.hint(format!(
                "mend the link, or add exclude = [{name:?}] to {table}; \
                 include = [{name:?}] keeps it as it is, for a mount to fill"
            )));
        }
        Ok(listing.files)
    }

    /// The sources that a build step is given. Specs and their locks are not among them.
    pub fn sources(&self, root: &Path, skip: impl Fn(&str) -> bool) -> Result<FileTree> {
        let listing = self.list(root, |name, path| skip(name) || is_spec_or_lock(path))?;
        within_limit(root, listing.files)
    }
}

/// The sources of another's project. A link in them never leads to a file of this machine.
pub fn checkout(root: &Path, skip: impl Fn(&str) -> bool) -> Result<FileTree> {
    let files = FileTree::from_folder(root, |name, path| !skip(name) && !path.ends_with(".git"))?;
    within_limit(root, files)
}

fn within_limit(root: &Path, sources: FileTree) -> Result<FileTree> {
    if sources.size() > MAX_SOURCES {
        let failure = Failure::usage(format!(
            "{} has {} of sources, past the limit of {}",
            root.display(),
            size(sources.size()),
            size(MAX_SOURCES)
        ));
        bail!(failure.hint("name its data in its .dockerignore"));
    }
    Ok(sources)
}

fn dockerignore(root: &Path) -> Result<Patterns> {
    let mut patterns = Patterns::default();
    let file = root.join(".dockerignore");
    if !file.exists() {
        return Ok(patterns);
    }
    for (index, line) in read_with_comments(&file)?.lines().enumerate() {
        patterns.add(line, false).map_err(|error| {
            Failure::usage(format!("{}:{}: {error}", file.display(), index + 1))
        })?;
    }
    Ok(patterns)
}

fn is_spec_or_lock(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    if extension != "toml" && extension != "lock" {
        return false;
    }
    let spec = read_text(&path.with_extension("toml"));
    spec.is_ok_and(|text| text.contains("[stack]") || text.contains("[matrix]"))
}
