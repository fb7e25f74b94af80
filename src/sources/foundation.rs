//! The layers that everything else stands on: the base and Python. Locking needs them too, to build sdists.

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Forge, Package, conda, debian, identities};
use crate::digest::Digest;
use crate::error::Failure;
use crate::events;
use crate::layer::{Contents, Layer, Rootfs, write_layer};
use crate::oci::{Format, Image, Location};
use crate::version::Dotted;

/// Where the image's Python is.
pub const PREFIX: &str = "/opt/python";
/// Part of every layer's key, so that a release whose bytes differ does not take up an earlier one's layers.
const MAKER: &str = env!("CARGO_PKG_VERSION");

/// The base, as the lock holds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Base {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debian: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub digest: Option<Digest>,
    pub glibc: Dotted,
    pub layers: usize,
    #[serde(default, rename = "package", skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<Package>,
}

#[derive(Clone, Copy)]
pub struct Foundation<'a> {
    pub forge: &'a Forge,
    pub base: &'a Base,
    pub python: &'a [Package],
}

pub struct Made {
    pub layer: Layer,
    pub cached: bool,
}

impl Forge {
    /// The layer for `key`, written from `contents` unless the store has it. `unpacked` also leaves its tree there.
    pub fn layer(
        &self,
        name: &str,
        key: &Digest,
        unpacked: bool,
        contents: impl FnOnce() -> Result<Contents>,
    ) -> Result<Made> {
        let key = Digest::of_json(&("layer", MAKER, key));
        let known = || self.store.record::<Layer>(&key).filter(|layer| self.store.has_blob(&layer.digest, layer.size));
        let make = || {
            if known().is_none() {
                let contents = contents()?;
                let write = |task: &_| write_layer(&self.store, &contents, unpacked, task);
                let layer = self.queue(&self.cores, &format!("layer {name}"), Some(contents.size()), write)?;
                contents.check_unchanged()?;
                self.store.put_record(&key, &layer)?;
                self.fresh.lock().unwrap().insert(key);
            }
            Ok(())
        };
        self.once(&key, make).with_context(|| format!("cannot make the layer `{name}`"))?;
        Ok(Made {
            layer: known().context("a new layer is gone from the cache")?,
            cached: !self.fresh.lock().unwrap().contains(&key),
        })
    }
}

/// What pins an image. An engine writes no manifest, so its images go by their ID.
pub fn pin_of(location: &Location, image: &Image) -> Digest {
    if matches!(location, Location::Daemon(_) | Location::DockerArchive(_)) { image.id() } else { image.digest() }
}

impl Base {
    pub fn key(&self) -> Digest {
        Digest::of_json(&(self.digest, identities(&self.packages), debian::SCRIPT))
    }
}

impl Foundation<'_> {
    /// The base as an image, and whether it was in the store.
    pub fn base_image(&self) -> Result<(Image, bool)> {
        let Self { forge, base, .. } = self;
        let (Some(name), Some(pin)) = (&base.image, base.digest) else {
            let bootstrap = || events::task("bootstrap Debian 12", None, |_| debian::bootstrap(forge, &base.packages));
            let made = forge.layer("base", &base.key(), true, bootstrap)?;
            return Ok((
                Image::new(json!({ "config": { "Cmd": ["bash"] } }), vec![made.layer], Format::Oci),
                made.cached,
            ));
        };
        let key = Digest::of_json(&("base image", pin));
        let known = || forge.store.record::<Image>(&key).filter(|image| image.is_in(&forge.store));
        forge.once(&key, || {
            if known().is_none() {
                forge.store.put_record(&key, &self.pinned_image(name, pin)?)?;
                forge.fresh.lock().unwrap().insert(key);
            }
            Ok(())
        })?;
        Ok((known().context("the base is gone from the cache")?, !forge.fresh.lock().unwrap().contains(&key)))
    }

    fn pinned_image(&self, name: &str, pin: Digest) -> Result<Image> {
        let forge = self.forge;
        let location = match name.parse()? {
            Location::Registry(reference) => Location::Registry(reference.at(pin)),
            other => other.under(&forge.folder),
        };
        let mut image = forge.image(&location)?;
        if pin_of(&location, &image) != pin {
            bail!(
                Failure::failed(format!("the base {name} is no longer {pin}"))
                    .hint("run `imgforge lock` to take the new one")
            );
        }
        image.layers = image.gzip_layers(&forge.store)?;
        Ok(image)
    }

    pub fn base_files(&self) -> Result<Rootfs> {
        Rootfs::of(&self.forge.store, &self.base_image()?.0.layers)
    }

    pub fn python_key(&self) -> Digest {
        Digest::of_json(&("python", identities(self.python)))
    }

    pub fn python_contents(&self) -> Result<Contents> {
        // conda's bytecode records times that the layer does not keep. The rest serves no job.
        let unneeded = |path: &str| {
            let folders = ["share/man/", "share/info/", "share/doc/", "man/"];
            path.ends_with(".pyc")
                || path.contains("__pycache__")
                || folders.iter().any(|folder| path.starts_with(folder))
        };
        let mut contents = Contents::default();
        let files = conda::contents(self.forge, self.python, Some(PREFIX), |path| !unneeded(path))?;
        contents.merge(files, |path| Some(format!("{PREFIX}/{path}")))?;
        ensure!(
            contents.get(&format!("{PREFIX}/bin/python")).is_some(),
            "the locked conda packages hold no bin/python"
        );
        Ok(contents)
    }

    /// The base's layers, then Python's.
    pub fn layers(&self) -> Result<Vec<Layer>> {
        let mut layers = self.base_image()?.0.layers;
        layers.push(self.forge.layer("python", &self.python_key(), true, || self.python_contents())?.layer);
        Ok(layers)
    }

    /// The whole version, such as 3.11.9.
    pub fn python_version(&self) -> Result<Dotted> {
        Dotted::leading(
            &self.python.iter().find(|package| package.name == "python").context("the lock has no Python")?.version,
        )
    }
}
