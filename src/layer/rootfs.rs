//! An image's file system, seen through its unpacked layers without mounting them.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;

use super::tree::Tree;
use super::unpack::OPAQUE;
use super::{Access, FileTree, Layer, Node};
use crate::store::Store;
use crate::util::parallel;

/// Linux gives up on a path after this many links.
const MAX_LINKS: usize = 40;

/// Where a path lies on this machine: one file, or the folders that are merged.
type Places = Arc<[PathBuf]>;

pub struct Rootfs {
    /// The top layer comes first.
    trees: Places,
    /// The names that have been looked up in merged folders, each after the folder's first place.
    /// One takes two system calls for every layer to find.
    merged: Mutex<HashMap<PathBuf, Places>>,
    /// By its place on this machine, what is not root's with the mode 644 or 755.
    unusual: HashMap<PathBuf, (String, Access)>,
}

/// A path with no links left in it.
pub struct Found {
    pub path: String,
    places: Places,
}

impl Found {
    pub fn host(&self) -> &Path {
        &self.places[0]
    }
}

impl Rootfs {
    pub fn of(store: &Store, layers: &[Layer]) -> Result<Self> {
        let unpacked = parallel::map(layers, parallel::cores(), |layer| layer.tree(store))?;
        let mut trees = Vec::new();
        let mut all_unusual = HashMap::new();
        for Tree { path, unusual } in unpacked.into_iter().rev() {
            for (name, access) in unusual.0 {
                all_unusual.insert(path.join(&name), (name, access));
            }
            trees.push(path);
        }
        Ok(Self {
            trees: trees.into(),
            merged: Mutex::default(),
            unusual: all_unusual,
        })
    }

    /// The paths that some layer has with another owner than root, or another mode than 644 or 755.
    #[cfg(target_os = "linux")]
    pub fn unusual_paths(&self) -> impl Iterator<Item = (&str, Access)> {
        let entries = self.unusual.values();
        entries.map(|(name, access)| (name.as_str(), *access))
    }

    pub fn trees(&self) -> &[PathBuf] {
        &self.trees
    }

    /// The bytes of all its files, and of those that higher layers hide.
    pub fn size(&self) -> Result<u64> {
        let mut bytes = 0;
        for entry in self.trees.iter().flat_map(walkdir::WalkDir::new) {
            let metadata = entry?.metadata()?;
            if metadata.is_file() {
                bytes += metadata.len();
            }
        }
        Ok(bytes)
    }

    /// Follows an absolute path as the kernel would inside the image.
    pub fn find(&self, path: &str) -> Option<Found> {
        let mut stack: Vec<(String, Places)> = Vec::new();
        let mut rest: Vec<String> = path.rsplit('/').map(str::to_owned).collect();
        let mut links = 0;
        while let Some(part) = rest.pop() {
            match part.as_str() {
                "" | "." => {}
                ".." => {
                    stack.pop();
                }
                name => {
                    let folders = stack.last().map_or(&self.trees, |(_, places)| places);
                    let places = self.child(folders, name);
                    let file = Some(places.first()?).filter(|_| places.len() == 1);
                    let Some(target) = file.and_then(|it| it.read_link().ok()) else {
                        stack.push((part, places));
                        continue;
                    };
                    links += 1;
                    if links > MAX_LINKS {
                        return None;
                    }
                    if target.is_absolute() {
                        stack.clear();
                    }
                    rest.extend(target.to_str()?.rsplit('/').map(str::to_owned));
                }
            }
        }
        let path = stack.iter().map(|(name, _)| format!("/{name}")).collect();
        let places = match stack.pop() {
            Some((_, places)) => places,
            None => self.trees.clone(),
        };
        Some(Found { path, places })
    }

    pub fn file(&self, path: &str) -> Option<Found> {
        self.find(path).filter(|found| found.host().is_file())
    }

    pub fn read(&self, path: &str) -> Option<Vec<u8>> {
        std::fs::read(self.file(path)?.host()).ok()
    }

    pub fn text(&self, path: &str) -> Option<String> {
        Some(String::from_utf8_lossy(&self.read(path)?).into_owned())
    }

    /// The sorted names in a folder, or none if it is not one.
    pub fn list(&self, path: &str) -> Vec<String> {
        let Some(found) = self.find(path) else {
            return Vec::new();
        };
        let folders = found.places.iter().flat_map(std::fs::read_dir);
        let entries = folders.flatten().filter_map(Result::ok);
        let names: BTreeSet<String> = entries
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        names
            .into_iter()
            .filter(|name| !child(&found.places, name).is_empty())
            .collect()
    }

    /// What is at a path. A link at its end is not followed.
    pub fn node(&self, path: &str) -> Result<Option<Node>> {
        let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
        let Some(folder) = self.find(folder) else {
            return Ok(None);
        };
        match child(&folder.places, name).first() {
            Some(place) => self.node_at(place),
            None => Ok(None),
        }
    }

    /// All that is below a folder, as one layer whose top that folder is.
    pub fn flatten(&self, top: &str) -> Result<FileTree> {
        let mut contents = FileTree::default();
        let mut folders = vec![top.to_owned()];
        while let Some(folder) = folders.pop() {
            let places = self
                .find(&folder)
                .map(|found| found.places)
                .unwrap_or_default();
            for name in self.list(&folder) {
                let path = format!("{folder}/{name}");
                let Some(node) = self.node_at(&child(&places, &name)[0])? else {
                    continue;
                };
                if node.is_folder() {
                    folders.push(path.clone());
                }
                contents.insert(&path[top.len()..], node)?;
            }
        }
        Ok(contents)
    }

    /// Where a new file at `path` would land, once the links among its existing folders are
    /// followed.
    pub fn landing(&self, path: &str) -> String {
        if let Some(found) = self.find(path)
            && found.host().is_dir()
        {
            return found.path;
        }
        match path.rsplit_once('/') {
            Some((folder, name)) => format!("{}/{name}", self.landing(folder)),
            None => path.to_owned(),
        }
    }

    fn child(&self, folders: &[PathBuf], name: &str) -> Places {
        let Some(key) = folders.first().map(|first| first.join(name)) else {
            return Places::default();
        };
        if let Some(known) = self.merged.lock().unwrap().get(&key) {
            return known.clone();
        }
        let places = Places::from(child(folders, name));
        if folders.len() > 1 {
            self.merged.lock().unwrap().insert(key, places.clone());
        }
        places
    }

    fn node_at(&self, place: &Path) -> Result<Option<Node>> {
        let Some(mut node) = Node::from_host(place)? else {
            return Ok(None);
        };
        match self.unusual.get(place) {
            Some((_, access)) => node.set_access(*access),
            None if node.is_folder() => node.set_access(Access::FOLDER),
            None => {}
        }
        Ok(Some(node))
    }
}

/// The overlay's rule for one name in a merged folder.
fn child(folders: &[PathBuf], name: &str) -> Vec<PathBuf> {
    let mut places = Vec::new();
    for folder in folders {
        let place = folder.join(name);
        let Ok(metadata) = place.symlink_metadata() else {
            continue;
        };
        if !metadata.is_dir() {
            if places.is_empty() && !metadata.file_type().is_char_device() {
                places.push(place);
            }
            break;
        }
        let opaque = xattr::get(&place, OPAQUE).is_ok_and(|value| value.is_some());
        places.push(place);
        if opaque {
            break;
        }
    }
    places
}
