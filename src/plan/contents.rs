//! The files of each step.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::{COMPILE, Plan, Step, Work, links};
use crate::digest::Digest;
use crate::layer::{Contents, Layer, Node, Rootfs};
use crate::runtime::{INPUTS, Job};
use crate::sources::{PREFIX, conda, pip};

/// Where conda's CUDA libraries go.
const CUDA_PREFIX: &str = "/opt/cuda";
/// Parts of `cudatoolkit` that TensorFlow never opens, and that are a third of its size.
const UNUSED: [&str; 6] = ["libnpp", "libnvgraph", "libnvjpeg", "libcusolverMg", "libnvblas", "libcufftw"];

/// The paths of a step's files and links, each with its CRC-32 where a wheel gives one, by package.
pub type Listing = BTreeMap<String, Vec<(String, Option<u32>)>>;

impl Plan<'_> {
    /// `layer_of` gives the layer of another step, which bytecode is compiled in.
    pub fn contents(&self, step: &Step, layer_of: &dyn Fn(&Step) -> Result<Layer>) -> Result<Contents> {
        let (foundation, forge) = (self.foundation, self.foundation.forge);
        let mut contents = Contents::default();
        match &step.work {
            Work::Python => return foundation.python_contents(),
            Work::Links => return links::contents(self),
            Work::Ready(ready) => return on_base(&foundation.base_files()?, ready.clone()),
            Work::Bytecode { distributions, of } => {
                let mut layers = foundation.layers()?;
                layers.extend(of.iter().map(|index| layer_of(&self.steps[*index])).collect::<Result<Vec<_>>>()?);
                return self.compile(step, &layers, distributions);
            }
            Work::Wheels(packages) => {
                crate::parallel::map(packages, crate::sources::DOWNLOADS, |package| {
                    pip::wheel_of(foundation, package)
                })?;
                packages.iter().try_for_each(|package| pip::install(foundation, package, &mut contents))?;
                return Ok(contents);
            }
            Work::Conda(package) => {
                let is_needed = |path: &str| {
                    let name = path.rsplit('/').next().unwrap_or_default();
                    let is_library = path.starts_with("lib/")
                        && name.contains(".so")
                        && !UNUSED.iter().any(|it| name.starts_with(it));
                    is_library || name.starts_with("libdevice") || ["cudnn.h", "cudnn_version.h"].contains(&name)
                };
                let files = conda::contents(forge, std::slice::from_ref(package), None, is_needed)?;
                contents.merge(files, |path| Some(format!("{CUDA_PREFIX}/{path}")))?;
            }
            Work::Files(sources) => {
                let base = foundation.base_files()?;
                let is_folder = |path: &str| base.find(path).is_some_and(|found| found.host().is_dir());
                sources.iter().try_for_each(|source| source.add_to(forge, &mut contents, is_folder))?;
                contents = on_base(&base, contents)?;
            }
        }
        // These archives are slow to read, so their listing is kept from this one pass.
        let paths = contents
            .iter()
            .filter(|(_, node)| !matches!(node, Node::Folder { .. }))
            .map(|(path, _)| (format!("/{path}"), None));
        forge.store.put_record(&listing_key(step), &Listing::from([(step.name.clone(), paths.collect())]))?;
        Ok(contents)
    }

    pub(super) fn listing(&self, step: &Step) -> Result<Listing> {
        let store = &self.foundation.forge.store;
        store.remember(&listing_key(step), || {
            let Work::Wheels(packages) = &step.work else {
                self.contents(step, &|_| unreachable!("only bytecode is made in other layers"))?;
                return store.record(&listing_key(step)).context("a new listing is gone from the cache");
            };
            let listed = crate::parallel::map(packages, crate::sources::DOWNLOADS, |package| {
                let paths = pip::listing(self.foundation, package)?.into_iter().map(|(path, crc)| (path, Some(crc)));
                Ok((package.name.clone(), paths.collect()))
            });
            Ok(listed?.into_iter().collect())
        })
    }

    fn compile(&self, step: &Step, layers: &[Layer], distributions: &[String]) -> Result<Contents> {
        let forge = self.foundation.forge;
        let (python, script) = (format!("{PREFIX}/bin/python"), format!("{INPUTS}/compile_bytecode.py"));
        let mut inputs = Contents::default();
        inputs.insert(&script, Node::text(COMPILE))?;
        let mut job = Job::step(layers, inputs, &[&python, "-S", &script, "--tar"]);
        job.command.extend_from_slice(distributions);
        let runtime = forge.runtime()?;
        forge.queue(&forge.cores, &format!("compile {}", step.name), None, |_| {
            job.collect(runtime, &forge.store, |_| true)
        })
    }
}

fn listing_key(step: &Step) -> Digest {
    Digest::of_json(&("listing", step.key))
}

/// Follows the base's links to folders. A layer with a folder `lib` would otherwise hide the link `/lib`, and libc with it.
pub(super) fn on_base(base: &Rootfs, contents: Contents) -> Result<Contents> {
    let mut placed = Contents::default();
    placed.merge(contents, |path| Some(base.landing(&format!("/{path}"))))?;
    Ok(placed)
}
