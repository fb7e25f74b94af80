//! The files that say what a project in a folder needs. A lock follows these alone, so the
//! project's code can be edited with the lock unchanged.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lazy_regex::regex;
use regex::Regex;

use crate::util::digest::Digest;

pub(super) const METADATA: [&str; 4] = [
    "pyproject.toml",
    "setup.py",
    "setup.cfg",
    "requirements.txt",
];

/// What a lock holds of a project in a folder.
pub fn project_key(folder: &Path) -> Digest {
    Digest::of_json(&METADATA.map(|name| std::fs::read(folder.join(name)).ok().map(Digest::of)))
}

/// The other files of requirements that the project's metadata leads to, with their hashes.
///
/// setup.py can compute any path, so this goes by words: a file counts if its path speaks of
/// requirements, and a file that counts has its name, or its folder's name in quotes.
pub fn dependency_files(folder: &Path) -> BTreeMap<PathBuf, Digest> {
    let mut unread = candidates(folder);
    let mut pending = METADATA.map(PathBuf::from).to_vec();
    let mut found = BTreeMap::new();
    while let Some(path) = pending.pop() {
        let Ok(bytes) = std::fs::read(folder.join(&path)) else {
            continue;
        };
        let text = String::from_utf8_lossy(&bytes);
        pending.extend(unread.extract_if(.., |other| is_named(other, &text)));
        if METADATA.iter().all(|name| path != Path::new(name)) {
            found.insert(path, Digest::of(&bytes));
        }
    }
    found
}

fn candidates(folder: &Path) -> Vec<PathBuf> {
    const MAX_DEPTH: usize = 3;
    let list = regex!(r"(?i)(req|dep|constraint).*\.(txt|in|pip|py|toml|json|ya?ml)$");
    let walk = walkdir::WalkDir::new(folder)
        .min_depth(1)
        .max_depth(MAX_DEPTH);
    let entries = walk.into_iter().filter_entry(|entry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && !name.ends_with(".egg-info") && name != "build"
    });
    let paths = entries.flatten().filter_map(|entry| {
        let path = entry.path().strip_prefix(folder).ok()?;
        Some(path.to_owned())
    });
    paths
        .filter(|path| list.is_match(&path.to_string_lossy()))
        .collect()
}

fn is_named(path: &Path, text: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let folder = path.parent().and_then(Path::file_name).unwrap_or_default();
    let folder = regex::escape(&folder.to_string_lossy());
    // As in `Path("requirements") / name`, or `f"requirements/{name}.txt"`.
    let computed = Regex::new(&format!(r#"["']{folder}(["']|/["'{{%*])"#));
    let is_list = !folder.is_empty() && (name.ends_with(".txt") || name.ends_with(".in"));
    text.contains(&*name) || (is_list && computed.is_ok_and(|pattern| pattern.is_match(text)))
}
