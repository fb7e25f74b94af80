//! What a project's README, notebooks and scripts tell people to install.

use std::collections::BTreeSet;
use std::path::Path;

use lazy_regex::regex;
use pep508_rs::PackageName;

use super::code::paths;
use crate::util::text_file::read_text_up_to;

const MAX_DEPTH: usize = 2;
const MAX_FILES: usize = 100;
const MAX_FILE_MIB: u64 = 8;

/// The package names that follow `pip install`. The project's authors have written these, so they
/// are safe to install, unlike a name that is guessed from an import. A line is passed over if it
/// names a file of requirements, or another index, whose packages may be private.
pub fn installed_in_docs(folder: &Path) -> BTreeSet<PackageName> {
    let mut files = paths(folder, MAX_DEPTH);
    files.retain(|path| regex!(r"(?i)\.(md|rst|ipynb|sh)$|readme").is_match(path));
    let mut names = BTreeSet::new();
    for path in files.iter().take(MAX_FILES) {
        let text = read_text_up_to(&folder.join(path), MAX_FILE_MIB).unwrap_or_default();
        for found in regex!(r"pip3? install ([^\n`&;|#\\]*)").captures_iter(&text) {
            if regex!(r"(^| )(-i|-f|-r|--index|--extra-index|--find-links)").is_match(&found[1]) {
                continue;
            }
            let name = |word: &str| {
                word.trim_matches(['"', '\''])
                    .split(['=', '<', '>', '[', '~'])
                    .next()?
                    .parse()
                    .ok()
            };
            names.extend(
                found[1]
                    .split_whitespace()
                    .filter_map::<PackageName, _>(name),
            );
        }
    }
    names
}

/// A release of TensorFlow that a README names.
pub struct NamedRelease {
    /// `1.4`, or `>=1.4`.
    pub range: String,
    /// `FILE:LINE`.
    pub place: String,
}

/// The first line that names one as a requirement: an item of a list, a command, or a sentence that
/// says so.
pub fn tensorflow_in_readme(folder: &Path) -> Option<NamedRelease> {
    let release = regex!(
        r"(?i)\btensorflow(?:[-_][gc]pu)?\W{0,3}?(?:\]\([^)]*\))?[\s:(*`]*(?:version:? ?)?(>=?|==?)?\s*[rv]?([012]\.\d+)(?:\.\w+)?\W{0,2}?\s*(\+|or (?:later|higher|newer|above)|and above)?"
    );
    let requires =
        regex!(r"(?i)^\s*([-*+|]|\d+\.)\s|^\s*tensorflow\S*\s*[=>]|install|requir|tested|depend");
    let name = paths(folder, 1)
        .into_iter()
        .find(|name| name.to_lowercase().starts_with("readme"))?;
    let text = read_text_up_to(&folder.join(&name), MAX_FILE_MIB).ok()?;
    text.lines().enumerate().find_map(|(index, line)| {
        let found = release.captures(line).filter(|_| requires.is_match(line))?;
        let is_floor =
            found.get(1).is_some_and(|it| it.as_str().starts_with('>')) || found.get(3).is_some();
        Some(NamedRelease {
            range: format!("{}{}", if is_floor { ">=" } else { "" }, &found[2]),
            place: format!("{name}:{}", index + 1),
        })
    })
}
