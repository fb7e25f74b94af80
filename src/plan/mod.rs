//! What goes into an image, layer by layer. Both builders work from this, so no rule about the image is in either.

mod app;
mod config;
mod contents;
mod files;
mod ignore;
mod links;
mod wheels;

use std::path::PathBuf;

use anyhow::Result;

pub use app::CONTEXT_MARK;
pub use config::Config;

use crate::digest::Digest;
use crate::layer::{Contents, Node};
use crate::lock::Lock;
use crate::probe;
use crate::sources::{Forge, Foundation, Package, identities};
use crate::spec::Spec;

/// Engines allow more, but each layer slows every file lookup, and an overlay's options must fit in one page.
const MAX_LAYERS: usize = 40;
pub const COMPILE: &str = include_str!("../../templates/compile_bytecode.py");

pub struct Plan<'a> {
    pub spec: &'a Spec,
    pub lock: &'a Lock,
    pub foundation: Foundation<'a>,
    /// The layers above the base, from least to most often changed.
    pub steps: Vec<Step>,
}

pub struct Step {
    pub name: String,
    /// A hash of all that the layer's bytes depend on.
    pub key: Digest,
    pub work: Work,
}

pub enum Work {
    Python,
    /// The runtime libraries of a conda package of CUDA.
    Conda(Package),
    Wheels(Vec<Package>),
    /// Compiles the distributions that are named, which lie in the steps `of`; or, with none, the standard library.
    Bytecode {
        distributions: Vec<String>,
        of: Vec<usize>,
    },
    Files(Vec<files::Source>),
    /// The loader's cache, and the links by which TensorFlow finds CUDA's tools.
    Links,
    /// Files that are at hand.
    Ready(Contents),
}

impl Step {
    fn new(name: impl Into<String>, inputs: &impl serde::Serialize, work: Work) -> Self {
        Self { name: name.into(), key: Digest::of_json(inputs), work }
    }

    /// Whether the links layer is made from this one's listing.
    pub fn is_listed(&self) -> bool {
        matches!(self.work, Work::Conda(_) | Work::Wheels(_) | Work::Files(_))
    }

    /// Whether the step may bring CUDA's libraries.
    fn has_cuda(&self) -> bool {
        match &self.work {
            Work::Wheels(packages) => packages.iter().any(wheels::is_cuda),
            work => matches!(work, Work::Conda(_) | Work::Files(_)),
        }
    }
}

impl<'a> Plan<'a> {
    /// `outputs` are the paths that this run writes, which are no part of the app.
    pub fn new(forge: &'a Forge, spec: &'a Spec, lock: &'a Lock, outputs: &[PathBuf]) -> Result<Self> {
        let foundation = lock.foundation(forge);
        let base = lock.base.key();
        let ready = |name: &str, contents: Contents| {
            anyhow::Ok(Step::new(name, &("ready", base, contents.fingerprint()?), Work::Ready(contents)))
        };
        let mut last = vec![ready("lock and probe", record(spec, lock)?)?];
        last.extend(app::contents(forge, spec, outputs)?.map(|contents| ready("app", contents)).transpose()?);

        let mut steps = vec![Step { name: "python".into(), key: foundation.python_key(), work: Work::Python }];
        steps.extend(lock.cuda.iter().map(|it| Step::new(&it.name, &("cuda", it.identity()), Work::Conda(it.clone()))));
        let sources = spec.files.iter().map(|file| files::Source::of(spec, file)).collect::<Result<Vec<_>>>()?;
        let bytecode = spec.pip.bytecode != Some(false);
        let partitions = if bytecode { wheels::bytecode_partitions(lock) } else { Vec::new() };
        let fixed = lock.base.layers + steps.len() + partitions.len() + last.len() + 1 + sources.len().min(1);
        for (name, packages) in wheels::layers(lock, MAX_LAYERS.saturating_sub(fixed)) {
            // A wheel that is built here depends on what it is built on.
            let built_on = packages.iter().any(|it| !it.build.is_empty()).then(|| (base, foundation.python_key()));
            steps.push(Step::new(
                name,
                &("wheels", &lock.stack.python, identities(&packages), built_on),
                Work::Wheels(packages),
            ));
        }
        for (name, distributions) in partitions {
            let holds = |step: &Step| matches!(&step.work, Work::Wheels(packages) if packages.iter().any(|it| distributions.contains(&it.name)));
            let of: Vec<usize> = (0..steps.len()).filter(|index| holds(&steps[*index])).collect();
            let inputs = (
                COMPILE,
                foundation.python_key(),
                distributions.clone(),
                of.iter().map(|index| steps[*index].key).collect::<Vec<_>>(),
            );
            steps.push(Step::new(name, &inputs, Work::Bytecode { distributions, of }));
        }
        let room = MAX_LAYERS.saturating_sub(lock.base.layers + steps.len() + last.len() + 1);
        steps.extend(files::steps(sources, room, base));
        let listed: Vec<Digest> = steps.iter().filter(|step| step.is_listed()).map(|step| step.key).collect();
        steps.push(Step::new("links", &("links", base, &lock.stack, &lock.aliases, listed), Work::Links));
        steps.extend(last);
        Ok(Self { spec, lock, foundation, steps })
    }
}

/// The image's own lock, its smoke settings and the probe.
fn record(spec: &Spec, lock: &Lock) -> Result<Contents> {
    let mut contents = probe::contents(probe::FOLDER, &probe::Settings::of(spec, lock))?;
    contents.insert(&format!("{}/image.lock", probe::FOLDER), Node::text(lock.embedded()?))?;
    let launcher = format!("#!/bin/sh\nexec {}/bin/python {}/probe.py \"$@\"\n", crate::sources::PREFIX, probe::FOLDER);
    contents.insert("/usr/local/bin/imgforge-smoke", Node::program(launcher))?;
    Ok(contents)
}
