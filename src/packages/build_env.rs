//! The layers that everything else stands on: the base and Python. Locking needs them too, to build
//! sdists.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{Sources, conda, copied, debian, pypi};
use crate::images::{Made, Unpack};
use crate::layer::{FileTree, Layer, Packing, Rootfs};
use crate::lockfile::{self, Base, Package};
use crate::oci::{Format, Image};
use crate::plan::keys;
use crate::store::{KeyInputs, key_inputs};
use crate::util::digest::Digest;
use crate::util::events;
use crate::util::image_paths::{PYTHON, site_packages};
use crate::util::version::Dotted;

#[derive(Clone, Copy)]
pub struct BuildEnv<'a> {
    pub sources: &'a Sources,
    pub base: &'a Base,
    pub python: &'a [Package],
}

pub struct BaseImage {
    pub image: Image,
    /// The image's layers, each with whether it was at hand.
    pub layers: Vec<Made>,
}

/// A base that is another's image, with its layers in gzip.
struct PinnedBase {
    pin: Digest,
    packing: Packing,
}

key_inputs!(PinnedBase => Image, version 2, |it| (it.pin, it.packing));

impl BuildEnv<'_> {
    /// The base with its apt packages.
    pub fn base(&self) -> Result<BaseImage> {
        let Self { sources, base, .. } = *self;
        let (mut image, cached) = self.bare_image()?;
        let made = |layer| Made { layer, cached };
        let mut layers: Vec<Made> = image.layers.iter().cloned().map(made).collect();
        if !base.apt.is_empty() {
            let install = || debian::install(sources, &image.layers, &base.apt);
            let key = keys::WholeBase { base }.key();
            let made = sources.layers.layer("apt", key, Unpack::Now, install)?;
            image.layers.push(made.layer.clone());
            layers.push(made);
        }
        Ok(BaseImage { image, layers })
    }

    /// The base's layers, in the store.
    pub fn base_layers(&self) -> Result<Vec<Layer>> {
        let layers = self.base()?.image.layers;
        self.sources.images.pull_layers(&layers)?;
        Ok(layers)
    }

    /// Also says whether it was at hand.
    fn bare_image(&self) -> Result<(Image, bool)> {
        let Self { sources, base, .. } = *self;
        if let (Some(name), Some(pin)) = (&base.image, base.digest) {
            let packing = sources.layers.base_packing();
            let read = || self.pinned_image(name, pin, packing);
            let key = PinnedBase { pin, packing }.key();
            return sources.layers.image(key, &sources.images, read);
        }
        let bootstrap = || {
            events::task("bootstrap Debian", None, |_| {
                debian::bootstrap(sources, &base.packages)
            })
        };
        let key = keys::BareBase { base }.key();
        let made = sources.layers.layer("base", key, Unpack::Now, bootstrap)?;
        let config = json!({ "config": { "Cmd": ["bash"] } });
        let image = Image::new(config, vec![made.layer], Format::Oci, base.arch);
        Ok((image, made.cached))
    }

    fn pinned_image(&self, name: &str, pin: Digest, packing: Packing) -> Result<Image> {
        let sources = self.sources;
        let mut image = copied::pinned(sources, name, pin)?;
        for layer in &mut image.layers {
            if let Some(ztoc) = layer.ztoc
                && !sources.images.finds(&ztoc.blob)?
            {
                layer.ztoc = None;
            }
        }
        // The other layers come when their files are needed, which a push to the same registry
        // never does.
        let mut repacked = image.layers.clone();
        repacked.retain(|layer| layer.as_packed(packing).is_none());
        sources.images.pull_layers(&repacked)?;
        image.layers = image.layers_in(sources.store(), packing)?;
        Ok(image)
    }

    pub fn base_files(&self) -> Result<Rootfs> {
        Rootfs::of(self.sources.store(), &self.base_layers()?)
    }

    pub fn python_files(&self) -> Result<FileTree> {
        // conda's bytecode records times that the layer does not keep. The rest serves no purpose.
        let unneeded = |path: &str| {
            let folders = ["share/man/", "share/info/", "share/doc/", "man/"];
            path.ends_with(".pyc")
                || path.contains("__pycache__")
                || folders.iter().any(|folder| path.starts_with(folder))
        };
        let mut contents = FileTree::default();
        let files = conda::contents(&self.sources.fetcher, self.python, Some(PYTHON), |path| {
            !unneeded(path)
        })?;
        let site = site_packages(&self.python_version()?);
        // A package for any Python leaves its places to the installer.
        let place = |path: &str| match path.split_once('/').unwrap_or((path, "")) {
            ("site-packages", rest) => format!("{site}/{rest}"),
            ("python-scripts", rest) => format!("{PYTHON}/bin/{rest}"),
            _ => format!("{PYTHON}/{path}"),
        };
        contents.merge(files, |path| Some(place(path)))?;
        ensure!(
            contents.get(&format!("{PYTHON}/bin/python")).is_some(),
            "the locked conda packages hold no bin/python"
        );
        Ok(contents)
    }

    /// The base's layers, then Python's.
    pub fn layers(&self) -> Result<Vec<Layer>> {
        self.under_python(self.base()?.image.layers)
    }

    /// Just enough for Python to run, which is at hand long before dpkg has installed a base.
    pub fn least_layers(&self) -> Result<Vec<Layer>> {
        let Self { sources, base, .. } = *self;
        if base.image.is_some() {
            return self.layers();
        }
        let key = keys::CLibrary { base }.key();
        let files = || debian::c_library(sources, &base.packages);
        self.under_python(vec![sources.layers.job_layer("C library", key, files)?])
    }

    fn under_python(&self, mut layers: Vec<Layer>) -> Result<Vec<Layer>> {
        let key = keys::Python {
            packages: self.python,
        }
        .key();
        let python = self
            .sources
            .layers
            .layer("python", key, Unpack::Now, || self.python_files())?;
        layers.push(python.layer);
        self.sources.images.pull_layers(&layers)?;
        Ok(layers)
    }

    /// The name and version of each Python distribution that the conda packages hold.
    pub fn distributions(&self) -> Result<pypi::Versions> {
        let site = format!("{}/", &site_packages(&self.python_version()?)[1..]);
        let named = |path: &str| {
            let info = path
                .strip_prefix(&site)
                .filter(|name| !name.contains('/'))?;
            let mut parts = info
                .strip_suffix(".dist-info")
                .or(info.strip_suffix(".egg-info"))?
                .split('-');
            Some((parts.next()?.parse().ok()?, parts.next()?.parse().ok()?))
        };
        let files = self.python_files()?;
        Ok(files.iter().filter_map(|(path, _)| named(path)).collect())
    }

    /// The whole version, such as 3.11.9.
    pub fn python_version(&self) -> Result<Dotted> {
        lockfile::python_version(self.python)
    }
}
