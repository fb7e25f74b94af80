//! The two keys of a layer: that of its files, and that under which it is kept.

use super::{FileTree, Layer, Packing};
use crate::store::{CacheKey, KeyInputs, key_inputs};

/// A hash of all that a layer's files depend on.
pub type LayerKey = CacheKey<FileTree>;

/// A layer as this release writes it. Raise the version when the tar or packed bytes change.
struct WrittenLayer {
    files: LayerKey,
    packing: Packing,
}

key_inputs!(WrittenLayer => Layer, version 3, |it| {
    (env!("CARGO_PKG_VERSION"), it.files, it.packing)
});

/// The key as the store and an image's history hold it.
pub fn stored_key(files: LayerKey, packing: Packing) -> CacheKey<Layer> {
    WrittenLayer { files, packing }.key()
}
