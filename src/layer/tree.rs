//! A layer as it lies unpacked in the store.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Access;
use crate::store::{KeyInputs, Scratch, Store, key_inputs};
use crate::util::digest::DiffId;

pub struct Tree {
    pub path: PathBuf,
    pub(super) unusual: Unusual,
}

/// The access of each path that is not root's with the mode 644 or 755.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unusual(pub BTreeMap<String, Access>);

impl Unusual {
    pub fn note(&mut self, path: &str, access: Access, is_folder: bool) {
        let usual = match is_folder {
            true => Access::FOLDER,
            false => Access::plain_file(access.mode),
        };
        if access == usual {
            self.0.remove(path);
        } else {
            self.0.insert(path.to_owned(), access);
        }
    }
}

/// Its key names the tree too.
struct UnusualIn<'a>(&'a DiffId);

key_inputs!(UnusualIn<'_> => Unusual, version 1, |it| it.0);

impl Tree {
    pub(super) fn find(store: &Store, diff_id: &DiffId) -> Option<Self> {
        let path = path_of(store, diff_id);
        let unusual = store.get(UnusualIn(diff_id).key())?;
        store.has_tree(&path).then_some(Self { path, unusual })
    }

    pub(super) fn publish(
        store: &Store,
        diff_id: &DiffId,
        files: Scratch,
        unusual: Unusual,
    ) -> Result<Self> {
        let path = path_of(store, diff_id);
        store.put(UnusualIn(diff_id).key(), &unusual)?;
        store.publish_tree(files, &path)?;
        Ok(Self { path, unusual })
    }
}

/// Names are short because the paths of all the layers of an overlay must fit in one page of mount
/// options.
fn path_of(store: &Store, diff_id: &DiffId) -> PathBuf {
    let key = UnusualIn(diff_id).key();
    store.item("trees", &key.digest().hex()[..24])
}
