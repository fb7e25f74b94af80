//! What a project's files say of where its Python packages may come from, beside the indexes.

use std::collections::{BTreeMap, BTreeSet};

use url::Url;

use crate::spec::{LockedFile, Origin, Spec};

#[derive(Default)]
pub struct FileLimits {
    /// The pages and folders of `--find-links`.
    pub links: Vec<Origin>,
    /// Whether a package that the links have is taken from nowhere else.
    pub no_index: bool,
    /// The packages whose wheels are passed over.
    pub no_binary: BTreeSet<String>,
    /// The packages that another tool's lock takes from places of its own, with their only files.
    pub placed: BTreeMap<String, Vec<LockedFile>>,
}

impl FileLimits {
    pub(super) fn of(spec: &Spec) -> Self {
        let pins = &spec.pins;
        let mut placed = pins.locked_files.clone();
        for files in placed.values_mut() {
            files.retain(|file| file.origin.is_some());
        }
        placed.retain(|_, files| !files.is_empty());
        Self {
            links: pins.find_links.clone(),
            no_index: pins.no_index.is_some(),
            no_binary: pins.no_binary.clone(),
            placed,
        }
    }

    /// Whether the indexes alone say which files a package has.
    pub fn is_empty(&self) -> bool {
        self.links.is_empty() && self.no_binary.is_empty() && self.placed.is_empty()
    }

    pub(super) fn link_pages(&self) -> impl Iterator<Item = &Url> {
        self.links.iter().filter_map(Origin::url)
    }
}
