//! Where an image's parts come from: Debian's archive, conda-forge, a Python index, or another image.

pub mod compiler;
pub mod conda;
pub mod debian;
mod fetch;
mod foundation;
mod layers;
mod mirrors;
pub mod pip;
mod private;
pub mod published;
mod tools;

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use anyhow::{Context, Result, anyhow, ensure};
use serde::{Deserialize, Serialize};
use url::Url;

pub use fetch::{DOWNLOADS, Kind};
pub use foundation::{Base, Foundation, PREFIX, pin_of};
pub use layers::{Made, stamp};

use crate::digest::Digest;
use crate::error::Failure;
use crate::events::{self, Task};
use crate::net::Net;
use crate::oci::{Image, Location, read_archive, read_layout};
use crate::parallel::Permits;
use crate::registry::Repository;
use crate::runtime::{Choice, Containers, Engine, Runtime};
use crate::spec::Spec;
use crate::store::Store;
use mirrors::Mirrors;

/// One file of any source. Its name and hash identify it; where it was found is a hint.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Package {
    pub name: String,
    pub version: String,
    pub file: String,
    #[serde(serialize_with = "bare_hex")]
    pub sha256: Digest,
    pub size: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub url: Option<Url>,
    /// Relative to the spec.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<PathBuf>,
    /// The wheels that build an sdist.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub build: Vec<Package>,
    /// The conda packages of the compiler, for an sdist that needs one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub compiler: Vec<Package>,
    /// For a URL of a git repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub commit: Option<String>,
}

fn bare_hex<S: serde::Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&digest.hex())
}

impl Package {
    /// The folder of a project on this machine, from the spec's.
    pub fn folder(&self) -> Option<&std::path::Path> {
        self.path.as_deref().filter(|_| self.file == pip::PROJECT)
    }

    /// What a cache key holds of a package.
    pub fn identity(&self) -> Digest {
        Digest::of_json(&(&self.file, self.sha256, identities(&self.build), identities(&self.compiler)))
    }
}

pub fn identities(packages: &[Package]) -> Vec<Digest> {
    packages.iter().map(Package::identity).collect()
}

/// What the command line says about this machine.
#[derive(Clone, Default)]
pub struct Machine {
    pub offline: bool,
    pub runtime: Choice,
    pub insecure: Vec<String>,
    pub jobs: usize,
}

/// All that the pipeline works with: the store, the network and its mirrors, and a runtime.
pub struct Forge {
    pub store: Store,
    pub net: Net,
    pub machine: Machine,
    /// The spec's folder.
    pub folder: PathBuf,
    /// Held while a thread hashes, packs or compiles.
    pub cores: Permits,
    /// Held while a thread downloads.
    connections: Permits,
    mirrors: Mirrors,
    runtime: OnceLock<Result<Box<dyn Runtime>, String>>,
    /// One lock for each key that is being worked on, and whether that work is done.
    claims: Mutex<HashMap<Digest, Arc<Mutex<bool>>>>,
    /// The keys of the layers that this process has made.
    fresh: Mutex<HashSet<Digest>>,
    /// The layers that `--cache-from` knows, by their keys.
    remote: Mutex<HashMap<Digest, crate::layer::Layer>>,
    /// Where blobs lie that the store may lack.
    pub whereabouts: crate::registry::Whereabouts,
    stopped: AtomicBool,
}

impl Forge {
    pub fn open(machine: Machine, spec: Option<&Spec>) -> Result<Self> {
        Self::on(Store::open()?, machine, spec)
    }

    pub fn on(store: Store, machine: Machine, spec: Option<&Spec>) -> Result<Self> {
        Ok(Self {
            store,
            net: Net::new(machine.offline, machine.insecure.clone()),
            remote: Mutex::default(),
            whereabouts: Default::default(),
            cores: Permits::new(machine.jobs),
            connections: Permits::new(fetch::DOWNLOADS),
            machine,
            folder: spec.map_or(".".as_ref(), Spec::folder).to_owned(),
            mirrors: Mirrors::find(spec)?,
            runtime: OnceLock::new(),
            claims: Mutex::default(),
            fresh: Mutex::default(),
            stopped: AtomicBool::new(false),
        })
    }

    pub fn runtime(&self) -> Result<&dyn Runtime> {
        let engine = || Ok(Box::new(Containers::new(&self.store)?) as Box<dyn Runtime>);
        let start = || match self.machine.runtime {
            Choice::Sandbox => self.sandbox(),
            Choice::Docker => engine(),
            Choice::Auto => self.sandbox().or_else(|why| engine().map_err(|error| anyhow!("{why:#}; and {error:#}"))),
        };
        let started = self.runtime.get_or_init(|| start().map_err(|error| format!("{error:#}")));
        started.as_deref().map_err(|why| {
            let failure = Failure::failed(format!("there is no runtime: {why}"));
            failure.hint("start Docker or Podman, or allow user namespaces; `imgforge doctor` checks both").into()
        })
    }

    #[cfg(target_os = "linux")]
    pub fn sandbox(&self) -> Result<Box<dyn Runtime>> {
        Ok(Box::new(crate::runtime::Sandbox::new(&self.store, || self.bubblewrap())?))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn sandbox(&self) -> Result<Box<dyn Runtime>> {
        Err(anyhow!("the sandbox needs Linux"))
    }

    /// Reads an image into the store. A registry's layers stay there until `bring` is called.
    pub fn image(&self, location: &Location) -> Result<Image> {
        let store = &self.store;
        let read = || match location {
            Location::Registry(reference) => {
                let image = Repository::open(&self.net, reference, false)?.describe(&reference.version())?;
                image.layers.iter().for_each(|layer| self.whereabouts.add(&layer.digest, reference));
                Ok(image)
            }
            Location::Layout(folder, name) => read_layout(store, folder, name.as_deref()),
            Location::OciArchive(path) | Location::DockerArchive(path) => {
                read_archive(store, fs_err::File::open(path)?)
            }
            Location::Daemon(name) => Engine::connect()?.export(store, name),
        };
        read().with_context(|| format!("cannot read the image {location}"))
    }

    pub fn publisher(&self, tags: &[crate::oci::Reference]) -> Result<crate::registry::Publisher<'_>> {
        crate::registry::Publisher::open(&self.net, &self.store, &self.whereabouts, tags)
    }

    /// While stopped, no more downloads or layers start, since the build has failed.
    pub fn set_stopped(&self, stopped: bool) {
        self.stopped.store(stopped, Ordering::Relaxed);
    }

    /// Forgets what has been found sound, so that it is looked at again.
    pub fn start_over(&self) {
        self.claims.lock().unwrap().clear();
    }

    /// Reports `work` as a task, once one of `permits` is free.
    pub fn queue<T>(
        &self,
        permits: &Permits,
        title: &str,
        bytes: Option<u64>,
        work: impl FnOnce(&Task) -> Result<T>,
    ) -> Result<T> {
        permits.with(bytes.unwrap_or(u64::MAX), || {
            ensure!(!self.stopped.load(Ordering::Relaxed), "the build has stopped");
            events::task(title, bytes, work)
        })
    }

    /// Runs `work` unless it has succeeded for `key` in this process. Other threads with that key wait for it.
    fn once(&self, key: &Digest, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let claim = self.claims.lock().unwrap().entry(*key).or_default().clone();
        let mut done = claim.lock().unwrap();
        if !*done {
            work()?;
            *done = true;
        }
        Ok(())
    }
}
