//! Decides of each file in a folder whether it goes in, and what becomes of each link.

use std::os::unix::fs::FileExt;
use std::path::{Component, Path, PathBuf};

use anyhow::{Result, ensure};

use super::git::Ignored;
use super::{CONTEXT_MARK, OWN_FOLDER, Patterns, Rules};
use crate::layer::file_tree::MAX_ENTRIES;
use crate::layer::node::utf8;
use crate::layer::{FileTree, Node};
use crate::util::error::Failure;

/// A folder that holds one of these is a cache, a virtual environment, an image or a build context.
const MARKS: [&str; 4] = ["CACHEDIR.TAG", "pyvenv.cfg", "oci-layout", CONTEXT_MARK];
const LITTER: [&str; 4] = [".git", "__pycache__", ".DS_Store", OWN_FOLDER];

#[derive(Default)]
pub(super) struct Walked {
    pub files: FileTree,
    /// What no pattern of the user's has left out, and someone may miss.
    pub left_out: Vec<String>,
    pub dangling: Vec<(String, &'static str)>,
}

struct Walk<'a> {
    root: &'a Path,
    rules: &'a Rules,
    dockerignore: &'a Patterns,
    skip: &'a dyn Fn(&str, &Path) -> bool,
    ignored: Ignored,
    /// Each link that stays inside the folder, with the name of what it leads to.
    inner_links: Vec<(String, String)>,
    /// The folders that are being listed, by their real paths.
    open: Vec<PathBuf>,
    count: usize,
    walked: Walked,
}

/// `root` is a real path.
pub(super) fn walk(
    root: &Path,
    rules: &Rules,
    dockerignore: &Patterns,
    skip: &dyn Fn(&str, &Path) -> bool,
) -> Result<Walked> {
    let mut walk = Walk {
        root,
        rules,
        dockerignore,
        skip,
        ignored: Ignored::default(),
        inner_links: Vec::new(),
        open: Vec::new(),
        count: 0,
        walked: Walked::default(),
    };
    if !rules.keeps_ignored {
        walk.ignored.enter_top(root)?;
    }
    walk.folder(root, Path::new(""))?;
    let mut walked = walk.walked;
    for (name, target) in walk.inner_links {
        if !target.is_empty() && walked.files.get(&target).is_none() {
            walked
                .dangling
                .push((name, "leads to a file that is left out"));
        }
    }
    Ok(walked)
}

impl Walk<'_> {
    fn folder(&mut self, path: &Path, name: &Path) -> Result<()> {
        let entries = fs_err::read_dir(path)?.map(|entry| Ok(entry?.file_name()));
        let mut entries = entries.collect::<Result<Vec<_>>>()?;
        entries.sort();
        self.open.push(path.to_owned());
        for entry in entries {
            self.entry(&path.join(&entry), &name.join(&entry))?;
        }
        self.open.pop();
        Ok(())
    }

    fn entry(&mut self, path: &Path, name: &Path) -> Result<()> {
        let text = &name.to_string_lossy();
        if (self.skip)(text, path) {
            return Ok(());
        }
        let is_folder = fs_err::symlink_metadata(path)?.is_dir();
        let in_spec = self.name_in_spec(path, text);
        let patterns = &self.rules.patterns;
        let asked = in_spec.as_ref().and_then(|name| patterns.verdict(name));
        let is_named = in_spec.as_ref().is_some_and(|name| patterns.names(name));
        let is_asked_below =
            is_folder && in_spec.is_some_and(|name| patterns.may_keep_below(&name));
        if is_litter(path) && !is_named && !self.dockerignore.names(text) {
            return Ok(());
        }
        if !asked.or(self.dockerignore.verdict(text)).unwrap_or(true) {
            let is_kept_below = asked.is_none() && self.dockerignore.may_keep_below(text);
            return match is_asked_below || is_folder && is_kept_below {
                true => self.descend(path, name),
                false => Ok(()),
            };
        }
        let is_cache = is_folder && MARKS.iter().any(|mark| path.join(mark).exists());
        if is_cache && !is_named && !self.dockerignore.names(text) {
            self.walked.left_out.push(text.to_string());
            return Ok(());
        }
        if asked.is_none() && self.ignored.contains(path) {
            if is_asked_below {
                return self.descend(path, name);
            }
            self.walked.left_out.push(text.to_string());
            return Ok(());
        }
        self.add(path, name)
    }

    /// The name that the spec's patterns know a file by, unless it lies outside their folder.
    fn name_in_spec(&self, path: &Path, name: &str) -> Option<String> {
        match &self.rules.top {
            Some(top) => Some(path.strip_prefix(top).ok()?.to_string_lossy().into_owned()),
            None => Some(name.to_owned()),
        }
    }

    fn descend(&mut self, path: &Path, name: &Path) -> Result<()> {
        if !self.rules.keeps_ignored {
            self.ignored.enter(path)?;
        }
        self.folder(path, name)
    }

    fn add(&mut self, path: &Path, name: &Path) -> Result<()> {
        self.count += 1;
        let root = self.root.display();
        ensure!(
            self.count <= MAX_ENTRIES,
            "{root} has more than {MAX_ENTRIES} files"
        );
        let text = utf8(name).map_err(|error| {
            let table = self.rules.table;
            Failure::usage(format!("{error}, in {root}")).hint(format!(
                "rename it, or leave it out with a pattern in `exclude` of {table}"
            ))
        })?;
        match Node::from_host(path)? {
            Some(Node::Symlink(target)) => self.link(path, text, target),
            Some(folder @ Node::Folder(_)) => {
                self.walked.files.insert(text, folder)?;
                self.descend(path, name)
            }
            Some(file) => self.walked.files.insert(text, file),
            None => Ok(()),
        }
    }

    /// A link that stays inside is kept. What a relative one leads to outside takes its place.
    fn link(&mut self, path: &Path, name: &str, target: String) -> Result<()> {
        let is_named = self.rules.top.is_none() && self.rules.patterns.names(name);
        let why = match path.canonicalize() {
            // It may mean a path of this machine or one of the image.
            _ if target.starts_with('/') => "has an absolute path, which the image may lack",
            Err(_) => "leads nowhere",
            Ok(real) => match real.strip_prefix(self.root) {
                Ok(inner) if stays_inside(name, &target) => {
                    let inner = inner.to_string_lossy().into_owned();
                    self.inner_links.push((name.to_owned(), inner));
                    return self.walked.files.insert(name, Node::Symlink(target));
                }
                _ if self.open.iter().any(|open| open.starts_with(&real)) => {
                    "leads to a folder around it"
                }
                _ if is_named && real.is_dir() => "is kept as it is",
                _ => return self.copy(&real, name),
            },
        };
        self.walked.dangling.push((name.to_owned(), why));
        self.walked.files.insert(name, Node::Symlink(target))
    }

    fn copy(&mut self, real: &Path, name: &str) -> Result<()> {
        if real.is_dir() && !self.rules.keeps_ignored {
            self.ignored.enter_top(real)?;
        }
        self.add(real, Path::new(name))
    }
}

/// Whether a link's target never climbs out of the folder, even to come back.
fn stays_inside(link: &str, target: &str) -> bool {
    let mut depth = link.matches('/').count();
    for part in Path::new(target).components() {
        match part {
            Component::ParentDir if depth == 0 => return false,
            Component::ParentDir => depth -= 1,
            Component::Normal(_) => depth += 1,
            _ => {}
        }
    }
    true
}

fn is_litter(path: &Path) -> bool {
    let is_image = path.extension().is_some_and(|ending| ending == "sif") && is_sif(path);
    is_image || LITTER.iter().any(|name| path.ends_with(name))
}

/// Cytoscape's networks have the same ending.
fn is_sif(path: &Path) -> bool {
    const MAGIC_AT: u64 = 32;
    let mut magic = [0; 9];
    let read = std::fs::File::open(path).and_then(|file| file.read_exact_at(&mut magic, MAGIC_AT));
    read.is_ok() && magic == *b"SIF_MAGIC"
}
