//! Layers by the key of their inputs: in the store, in a registry that serves as a cache, or made
//! now.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};

use super::ImageStore;
use crate::layer::{FileTree, Layer, LayerKey, Packing, stored_key, write_layer};
use crate::oci::{Image, Reference};
use crate::registry::{Access, Repository};
use crate::store::{CacheKey, Store};
use crate::util::digest::Digest;
use crate::util::once::OnceMap;
use crate::util::parallel::Permits;
use crate::util::scheduler::Scheduler;
use crate::util::{events, parallel};

/// How many of a repository's images are asked for their layers, and how many at once.
const MAX_IMAGES: usize = 256;
const AT_ONCE: usize = 8;
/// Docker Hub counts each against a limit on pulls.
const MAX_ON_DOCKER_HUB: usize = 10;
/// Each zstd window takes up to 140 MB. This many keep a build under 1 GB on any number of cores.
const WINDOWS: usize = 5;

#[derive(Clone)]
pub struct Made {
    pub layer: Layer,
    pub cached: bool,
}

/// Whether a new layer's tree is left in the store, in the pass that writes it.
#[derive(Clone, Copy, PartialEq)]
pub enum Unpack {
    Now,
    OnFirstUse,
}

/// What a session knows of layers beyond its store, by their stored keys.
#[derive(Default)]
pub struct LayerMemory {
    built: Mutex<HashSet<Digest>>,
    /// What `--cache-from` claims. It never enters the store under a key.
    remote: Mutex<HashMap<Digest, Layer>>,
}

impl LayerMemory {
    /// Makes the layers so far count as cached, for the next image.
    pub fn reset_built_marks(&self) {
        self.built.lock().unwrap().clear();
    }
}

pub struct LayerCache {
    store: Store,
    scheduler: Arc<Scheduler>,
    memory: Arc<LayerMemory>,
    /// That of the layers of images.
    packing: Packing,
    windows: Permits,
    making: OnceMap,
}

impl LayerCache {
    pub fn new(
        store: Store,
        scheduler: Arc<Scheduler>,
        memory: Arc<LayerMemory>,
        packing: Packing,
    ) -> Self {
        Self {
            store,
            scheduler,
            memory,
            packing,
            windows: Permits::new(WINDOWS),
            making: OnceMap::default(),
        }
    }

    /// That of a base which is another's image. zstd would keep nodes from sharing its layers with
    /// that image, for little gain.
    pub fn base_packing(&self) -> Packing {
        match self.packing {
            Packing::Lazy => Packing::Lazy,
            Packing::Gzip | Packing::Zstd => Packing::Gzip,
        }
    }

    /// The layer for `key`, written from `files` unless it is known. A known one may lie in a
    /// registry alone.
    pub fn layer(
        &self,
        name: &str,
        key: LayerKey,
        unpack: Unpack,
        files: impl FnOnce() -> Result<FileTree>,
    ) -> Result<Made> {
        self.packed_layer(name, key, self.packing, unpack, files)
    }

    /// A layer that jobs run in, and that is in no image.
    pub fn job_layer(
        &self,
        name: &str,
        key: LayerKey,
        files: impl FnOnce() -> Result<FileTree>,
    ) -> Result<Layer> {
        let made = self.packed_layer(name, key, Packing::Gzip, Unpack::Now, files)?;
        Ok(made.layer)
    }

    fn packed_layer(
        &self,
        name: &str,
        key: LayerKey,
        packing: Packing,
        unpack: Unpack,
        files: impl FnOnce() -> Result<FileTree>,
    ) -> Result<Made> {
        let key = stored_key(key, packing);
        let make = || {
            if self.known(key).is_some() {
                tracing::debug!("cache hit: the layer `{name}`");
                return Ok(());
            }
            tracing::debug!("cache miss: the layer `{name}`");
            let files = files()?;
            let size = files.size();
            let write = || {
                self.scheduler
                    .compute(&format!("layer {name}"), Some(size), |task| {
                        write_layer(&self.store, &files, packing, unpack == Unpack::Now, task)
                    })
            };
            let layer = match packing {
                Packing::Gzip | Packing::Lazy => write()?,
                Packing::Zstd => self.windows.with(size, write)?,
            };
            files.check_unchanged()?;
            self.store.put(key, &layer)?;
            self.mark_built(key.digest());
            Ok(())
        };
        self.making
            .run(key.digest(), make)
            .with_context(|| format!("cannot make the layer `{name}`"))?;
        let layer = self
            .known(key)
            .context("a new layer is gone from the cache")?;
        Ok(Made {
            layer,
            cached: !self.is_built(key.digest()),
        })
    }

    /// Gives an image that the store keeps under `key`, and whether it was at hand.
    pub fn image(
        &self,
        key: CacheKey<Image>,
        images: &ImageStore,
        read: impl FnOnce() -> Result<Image>,
    ) -> Result<(Image, bool)> {
        let known = || {
            self.store
                .get(key)
                .filter(|image| image.blobs().iter().all(|blob| images.can_get(blob)))
        };
        self.making.run(key.digest(), || {
            if known().is_none() {
                self.store.put(key, &read()?)?;
                self.mark_built(key.digest());
            }
            Ok(())
        })?;
        let image = known().context("the base is gone from the cache")?;
        Ok((image, !self.is_built(key.digest())))
    }

    fn mark_built(&self, key: Digest) {
        self.memory.built.lock().unwrap().insert(key);
    }

    fn is_built(&self, key: Digest) -> bool {
        self.memory.built.lock().unwrap().contains(&key)
    }

    fn known(&self, key: CacheKey<Layer>) -> Option<Layer> {
        let stored = self
            .store
            .get(key)
            .filter(|layer| self.store.has_all(layer.blobs()));
        stored.or_else(|| {
            self.memory
                .remote
                .lock()
                .unwrap()
                .get(&key.digest())
                .cloned()
        })
    }

    /// Learns layers from the images of a repository, until each of `wanted` is known. The tags in
    /// `likeliest` are asked first.
    pub fn import_remote_cache(
        &self,
        images: &ImageStore,
        source: &Reference,
        likeliest: &[String],
        wanted: &[LayerKey],
    ) -> Result<()> {
        let unknown = wanted
            .iter()
            .map(|key| stored_key(*key, self.packing))
            .filter(|key| self.known(*key).is_none());
        let mut wanted: HashSet<Digest> = unknown.map(|key| key.digest()).collect();
        if wanted.is_empty() {
            return Ok(());
        }
        let repository = Repository::open(&images.net, source, Access::Pull)?;
        events::task(
            &format!("look for layers in {}", source.name()),
            None,
            |_| {
                let mut versions = repository.versions()?;
                versions.reverse();
                versions.sort_by_key(|version| {
                    !likeliest.contains(version) && *version != source.version()
                });
                versions.truncate(match source.registry.as_str() {
                    "docker.io" => MAX_ON_DOCKER_HUB,
                    _ => MAX_IMAGES,
                });
                // The likeliest image is often enough.
                let (first, others) = versions.split_at(versions.len().min(1));
                for batch in std::iter::once(first).chain(others.chunks(AT_ONCE)) {
                    // A tag may name anything at all.
                    let found = parallel::map(batch, AT_ONCE, |version| {
                        Ok(repository.describe(version, images.platform).ok())
                    })?;
                    // A copy of a lazy image may have kept its keys and lost its ztocs.
                    let is_usable = |image: &&Image| {
                        self.packing != Packing::Lazy || image.soci_index().is_some()
                    };
                    let usable = found.iter().flatten().filter(is_usable);
                    for (key, layer) in usable.flat_map(keyed_layers) {
                        if wanted.contains(&key) && has_layer(&repository, &layer)? {
                            wanted.remove(&key);
                            for blob in layer.blobs() {
                                images.locations.add(&blob.digest, source);
                            }
                            self.memory.remote.lock().unwrap().insert(key, layer);
                        }
                    }
                    if wanted.is_empty() {
                        break;
                    }
                }
                Ok(())
            },
        )
    }
}

fn has_layer(repository: &Repository, layer: &Layer) -> Result<bool> {
    for blob in layer.blobs() {
        if !repository.has_blob(&blob.digest)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Each entry of our images' history has its layer's key as its comment.
fn keyed_layers(image: &Image) -> Vec<(Digest, Layer)> {
    let history = image.config_json()["history"]
        .as_array()
        .cloned()
        .unwrap_or_default();
    let key = |entry: &serde_json::Value| entry["comment"].as_str()?.parse().ok();
    history
        .iter()
        .zip(&image.layers)
        .filter_map(|(entry, layer)| Some((key(entry)?, layer.clone())))
        .collect()
}
