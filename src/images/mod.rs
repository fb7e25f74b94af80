//! Images wherever they lie, and layers by the key of their inputs.

pub mod compare;
mod contents;
mod layer_cache;

use std::io::Read;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

pub use contents::{Contents, Installed};
pub use layer_cache::{LayerCache, LayerMemory, Made, Unpack};

use crate::layer::{Layer, Rootfs};
use crate::lockfile::Lock;
use crate::net::Net;
use crate::oci::{Image, Lineage, Location, Reference, read_archive, read_layout};
use crate::registry::{Access, BlobLocations, Repository};
use crate::runtime::{Engine, EngineChoice};
use crate::store::{Blob, Store};
use crate::util::digest::Digest;
use crate::util::error::Failure;
use crate::util::once::OnceMap;
use crate::util::platform::Platform;
use crate::util::scheduler::DOWNLOADS;
use crate::util::{image_paths, parallel};

/// The layer with the lock and the probe is far smaller than this.
const SMALL_LAYER: u64 = 4 << 20;

pub struct ImageStore {
    pub store: Store,
    pub net: Arc<Net>,
    /// Where blobs lie that the store may lack.
    pub locations: Arc<BlobLocations>,
    engine: EngineChoice,
    /// The one to take from an index.
    platform: Platform,
    pulled: OnceMap,
}

impl ImageStore {
    pub fn new(
        store: Store,
        net: Arc<Net>,
        locations: Arc<BlobLocations>,
        engine: EngineChoice,
        platform: Platform,
    ) -> Self {
        Self {
            store,
            net,
            locations,
            engine,
            platform,
            pulled: OnceMap::default(),
        }
    }

    pub fn engine(&self) -> Result<Engine> {
        Engine::connect(self.engine)
    }

    /// Reads an image into the store. A registry's layers stay there until `pull_layers` is called.
    pub fn read(&self, location: &Location) -> Result<Image> {
        Ok(self.read_for(location, self.platform)?.remove(0))
    }

    /// As `read`, where an image for the other platform will not do.
    pub fn read_same_platform(&self, location: &Location) -> Result<Image> {
        let (image, wanted) = (self.read(location)?, self.platform);
        let message = format!(
            "{location} has no image for linux/{wanted}, only for linux/{}",
            image.platform()
        );
        ensure!(
            image.platform() == wanted,
            Failure::failed(message).hint(format!(
                "name an image that has both, or leave {wanted} out of image.arch"
            ))
        );
        Ok(image)
    }

    /// Each image of an index that imgforge has built. Of any other name, what `read` gives.
    pub fn read_all(&self, location: &Location) -> Result<Vec<Image>> {
        let mut images = self.read_for(location, self.platform)?;
        let first = images[0].clone();
        if first.lineage() == Lineage::Foreign {
            return Ok(vec![first]);
        }
        let may_have_more = match location {
            Location::Registry(reference) => reference.digest != Some(first.digest()),
            other => matches!(other, Location::Layout(..)),
        };
        for platform in Platform::ALL {
            if may_have_more && platform != first.platform() {
                let found = self.read_for(location, platform)?.into_iter();
                images.extend(found.filter(|image| image.platform() == platform));
            }
        }
        images.sort_by_key(Image::platform);
        Ok(images)
    }

    /// That of the manifest or the index which a registry has under this name.
    pub fn digest_of(&self, reference: &Reference) -> Result<Digest> {
        let read = || {
            let repository = Repository::open(&self.net, reference, Access::Pull)?;
            repository.existing_manifest(&reference.version())
        };
        let bytes = read().with_context(|| format!("cannot read the image {reference}"))?;
        Ok(Digest::of(&bytes))
    }

    /// The image that suits `platform` best. An archive is read in one pass, so its twin follows.
    fn read_for(&self, location: &Location, platform: Platform) -> Result<Vec<Image>> {
        let store = &self.store;
        let read = || match location {
            Location::Registry(reference) => {
                let repository = Repository::open(&self.net, reference, Access::Pull)?;
                let image = repository.describe(&reference.version(), platform)?;
                for blob in image.blobs() {
                    self.locations.add(&blob.digest, reference);
                }
                Ok(vec![image])
            }
            Location::Layout(folder, name) => {
                Ok(vec![read_layout(store, folder, name.as_deref(), platform)?])
            }
            Location::OciArchive(path) | Location::DockerArchive(path) => {
                read_archive(store, fs_err::File::open(path)?, platform)
            }
            Location::Daemon(name) => Ok(vec![self.engine()?.export(store, name)?]),
        };
        read().with_context(|| format!("cannot read the image {location}"))
    }

    /// Downloads those of the layers that lie in a registry alone.
    pub fn pull_layers(&self, layers: &[Layer]) -> Result<()> {
        self.pull_blobs(&Vec::from_iter(layers.iter().map(Layer::blob)))
    }

    pub fn pull_blobs(&self, blobs: &[Blob]) -> Result<()> {
        parallel::map(blobs, DOWNLOADS, |blob| {
            self.pulled.run(blob.digest, || {
                self.locations.pull(&self.net, &self.store, blob)
            })
        })?;
        Ok(())
    }

    /// Whether the blob is in the store, or in a registry that is known.
    pub fn can_get(&self, blob: &Blob) -> bool {
        self.store.has_blob(&blob.digest, blob.size) || !self.locations.of(&blob.digest).is_empty()
    }

    /// As `can_get`, where the registry is asked. A copy of a lazy image may lack its ztocs.
    pub fn finds(&self, blob: &Blob) -> Result<bool> {
        if self.store.has_blob(&blob.digest, blob.size) {
            return Ok(true);
        }
        match self.locations.of(&blob.digest).first() {
            Some(place) => Repository::open(&self.net, place, Access::Pull)?.has_blob(&blob.digest),
            None => Ok(false),
        }
    }

    /// A file that imgforge puts in each of its images. The small layers are read first, and have
    /// it unless another builder has merged them.
    pub fn own_file(&self, image: &Image, path: &str) -> Result<Option<String>> {
        if image.lineage() == Lineage::Foreign {
            return Ok(None);
        }
        let name = path.trim_start_matches('/').as_bytes();
        let mut layers: Vec<&Layer> = image.layers.iter().rev().collect();
        layers.sort_by_key(|layer| layer.size >= SMALL_LAYER);
        for layer in layers {
            self.pull_layers(std::slice::from_ref(layer))?;
            for entry in tar::Archive::new(layer.tar(&self.store)?).entries()? {
                let entry = entry?;
                if *entry.path_bytes() == *name {
                    return Ok(Some(std::io::read_to_string(entry.take(SMALL_LAYER))?));
                }
            }
        }
        Ok(None)
    }

    /// The lock that an image carries. In a derived image it is the parent's.
    pub fn carried_lock(&self, image: &Image) -> Result<Option<Lock>> {
        match self.own_file(image, image_paths::LOCK)? {
            Some(text) => Lock::from_embedded(&text),
            None => Ok(None),
        }
    }

    /// The lock that lists what an image holds.
    pub fn own_lock(&self, image: &Image) -> Result<Option<Lock>> {
        match image.lineage() {
            Lineage::Built | Lineage::Rendered => self.carried_lock(image),
            Lineage::Derived | Lineage::Foreign => Ok(None),
        }
    }

    /// Unpacks the image, if it has not been.
    pub fn rootfs(&self, image: &Image) -> Result<Rootfs> {
        self.unpack(&image.layers)
    }

    /// As `rootfs`, for some of an image's layers.
    pub fn unpack(&self, layers: &[Layer]) -> Result<Rootfs> {
        self.pull_layers(layers)?;
        Rootfs::of(&self.store, layers)
    }
}
