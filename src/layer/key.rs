//! The two keys of a layer: that of its files, and that under which it is kept.

use serde::Serialize;

use super::{FileTree, Layer, Packing};
use crate::store::{CacheKey, KeyInputs};

/// A hash of all that a layer's files depend on.
pub type LayerKey = CacheKey<FileTree>;

/// A layer as this release writes it. Raise the version when the tar or packed bytes change.
struct WrittenLayer {
    files: LayerKey,
    packing: Packing,
}

impl KeyInputs for WrittenLayer {
    const VERSION: u32 = 3;
    type Value = Layer;

    fn hashed(&self) -> impl Serialize {
        ("layer", env!("CARGO_PKG_VERSION"), self.files, self.packing)
    }
}

/// The key as the store and an image's history hold it.
pub fn stored_key(files: LayerKey, packing: Packing) -> CacheKey<Layer> {
    WrittenLayer { files, packing }.key()
}
