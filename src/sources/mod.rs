//! Where an image's parts come from: Debian's archive, conda-forge, a Python index, or another image.

pub mod conda;
pub mod debian;
mod fetch;
mod foundation;
mod mirrors;
pub mod pip;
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
pub use foundation::{Base, Foundation, Made, PREFIX, pin_of};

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

fn bare_hex<S: serde::Serializer>(digest: &Digest, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&digest.hex())
}

impl Package {
    /// What a cache key holds of a package.
    pub fn identity(&self) -> Digest {
        Digest::of_json(&(&self.file, self.sha256, identities(&self.build)))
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
    stopped: AtomicBool,
}

impl Forge {
    pub fn open(machine: Machine, spec: Option<&Spec>) -> Result<Self> {
        Ok(Self {
            store: Store::open()?,
            net: Net::new(machine.offline),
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

    /// Reads an image from wherever it is into the store.
    pub fn image(&self, location: &Location) -> Result<Image> {
        let store = &self.store;
        let read = || match location {
            Location::Registry(reference) => {
                Repository::open(&self.net, reference, &self.machine.insecure, false)?.pull(store)
            }
            Location::Layout(folder, name) => read_layout(store, folder, name.as_deref()),
            Location::OciArchive(path) | Location::DockerArchive(path) => {
                read_archive(store, fs_err::File::open(path)?)
            }
            Location::Daemon(name) => Engine::connect()?.export(store, name),
        };
        read().with_context(|| format!("cannot read the image {location}"))
    }

    /// Lets no more downloads or layers start, since the build has failed.
    pub fn stop(&self) {
        self.stopped.store(true, Ordering::Relaxed);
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
