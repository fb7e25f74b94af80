//! Custom ops: the files that each is built from, and the layers that its job runs in.

use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::json;
use toml::Spanned;

use super::inputs::HashedTree;
use super::{Action, Plan, Step, StepId, keys};
use crate::layer::folder::Rules;
use crate::layer::{FileTree, Node};
use crate::lockfile::Lock;
use crate::spec::{Op, Spec};
use crate::store::{CacheKey, KeyInputs};
use crate::util::digest::Digest;
use crate::util::image_paths::{INPUTS, OPS};
use crate::util::scripts;

/// The spec's folder in the job. It lies deep, so that paths that start with `..` work as they are
/// written.
pub const JOB_FOLDER: &str = "/.imgforge/a/b/c/d/e/source";
const HEADERS: [&str; 7] = ["h", "hh", "hpp", "hxx", "cuh", "inc", "inl"];

/// One op's files on this machine.
pub(super) struct OpFiles {
    name: String,
    /// The test, and a prebuilt library, at their places in the image.
    ready: HashedTree,
    /// What its job is given. A prebuilt op has no job.
    job_files: Option<HashedTree>,
    /// A script may use anything in the image, and an nvcc that we did not lock lies in it.
    needs_whole_image: bool,
    network: bool,
}

pub struct PlannedOp {
    pub name: String,
    pub ready: FileTree,
    pub network: bool,
    pub job: Option<OpJob>,
}

pub struct OpJob {
    pub key: CacheKey<Digest>,
    pub files: FileTree,
    pub runs_in: Vec<StepId>,
}

impl OpFiles {
    pub fn scan(spec: &Spec, lock: &Lock, line: &Spanned<Op>) -> Result<Self> {
        let op = line.get_ref();
        let name = op.name.0.clone();
        let mut ready = FileTree::default();
        if let Some(test) = &op.test {
            ready.insert(
                &format!("{OPS}/tests/{name}_test.py"),
                file(spec, line, test)?,
            )?;
        }
        let job_files = match &op.prebuilt {
            Some(library) => {
                ready.insert(&format!("{OPS}/{name}.so"), file(spec, line, library)?)?;
                None
            }
            None => Some(HashedTree::of(job_files(spec, lock, line)?)?),
        };
        let has_kernels = lock.stack.cuda.is_some() && op.has_kernels();
        let has_nvcc = lock
            .compiler
            .iter()
            .any(|package| package.name.contains("nvcc"));
        Ok(Self {
            name,
            ready: HashedTree::of(ready)?,
            job_files,
            needs_whole_image: op.build.is_some() || has_kernels && !has_nvcc,
            network: op.network,
        })
    }
}

fn file(spec: &Spec, line: &Spanned<Op>, path: &Path) -> Result<Node> {
    let real = fs_err::canonicalize(spec.existing(line, path)?)?;
    let node = Node::from_host(&real)?.filter(|node| node.data().is_some());
    node.with_context(|| spec.fault(line, format!("{} is not a file", path.display()), ""))
}

fn job_files(spec: &Spec, lock: &Lock, line: &Spanned<Op>) -> Result<FileTree> {
    let op = line.get_ref();
    let mut files = FileTree::default();
    if op.build.is_some() {
        files.merge(
            spec.source_rules()?.sources(spec.folder(), |_| false)?,
            |path| Some(format!("{JOB_FOLDER}/{path}")),
        )?;
    }
    let is_built = |source: &&PathBuf| lock.stack.cuda.is_some() || !Op::is_kernel(source);
    let sources: Vec<&PathBuf> = op.sources.iter().filter(is_built).collect();
    for source in &sources {
        files.insert(&in_job(source), file(spec, line, source)?)?;
    }
    let beside_sources = sources.iter().filter_map(|source| source.parent());
    for folder in beside_sources.chain(op.include.iter().map(PathBuf::as_path)) {
        // Headers are often generated, and none goes into the image.
        let rules = Rules {
            table: "[app]",
            keeps_ignored: true,
            ..Rules::default()
        };
        let is_other = |name: &str, path: &Path| !path.is_dir() && !is_header(name);
        let headers = rules.list(&spec.existing(line, folder)?, is_other)?.files;
        files.merge(headers, |name| {
            is_header(name).then(|| in_job(&folder.join(name)))
        })?;
    }
    let relative = |path: &PathBuf| path.strip_prefix("/").unwrap_or(path).to_owned();
    let (kernels, host_sources): (Vec<_>, Vec<_>) = sources
        .into_iter()
        .map(relative)
        .partition(|source| Op::is_kernel(source));
    let mut settings = json!({
        "name": op.name.0,
        "sources": host_sources,
        "kernels": kernels,
        "include": op.include.iter().map(relative).collect::<Vec<_>>(),
        "flags": op.flags,
        "build": op.build,
        "standard": lock.stack.cxx_standard,
        "targets": lock.kernels,
    });
    // The file is part of the op's key.
    if op.network {
        settings["network"] = true.into();
    }
    files.insert(
        &format!("{INPUTS}/op.json"),
        Node::text(settings.to_string()),
    )?;
    files.insert(
        &format!("{INPUTS}/build_op.py"),
        Node::text(scripts::BUILD_OP),
    )?;
    Ok(files)
}

fn is_header(name: &str) -> bool {
    let ending = Path::new(name).extension().unwrap_or_default();
    HEADERS.iter().any(|header| ending == *header)
}

fn in_job(path: &Path) -> String {
    let mut place = PathBuf::from(JOB_FOLDER);
    for part in path.components() {
        match part {
            Component::ParentDir => drop(place.pop()),
            Component::Normal(name) => place.push(name),
            _ => {}
        }
    }
    place.display().to_string()
}

impl Plan<'_> {
    pub(super) fn add_ops(&mut self, scanned: Vec<OpFiles>) {
        if scanned.is_empty() {
            return;
        }
        let mut inputs = keys::Ops {
            python: &self.lock.stack.python,
            ops: Vec::new(),
        };
        let mut ops = Vec::new();
        for OpFiles {
            name,
            ready,
            job_files,
            needs_whole_image,
            network,
        } in scanned
        {
            let runs_in = self.steps_where(|step| {
                self.builds_ops(step)
                    || needs_whole_image && !matches!(step.action, Action::Bytecode(_))
            });
            let job = job_files.map(|files| self.op_job(files, runs_in));
            inputs
                .ops
                .push((job.as_ref().map(|job| job.key), ready.fingerprint));
            ops.push(PlannedOp {
                name,
                ready: ready.files,
                network,
                job,
            });
        }
        let jobs = ops.iter().filter_map(|op| op.job.as_ref());
        let mut needs: Vec<StepId> = jobs.flat_map(|job| job.runs_in.clone()).collect();
        needs.sort_unstable();
        needs.dedup();
        self.add("ops", inputs.key(), needs, Action::Ops(ops));
    }

    /// Whether the step has Python or TensorFlow's headers.
    fn builds_ops(&self, step: &Step) -> bool {
        match &step.action {
            Action::Wheels(packages) => packages
                .iter()
                .any(|package| package.name == self.lock.stack.distribution),
            action => matches!(action, Action::Python),
        }
    }

    fn op_job(&self, job_files: HashedTree, runs_in: Vec<StepId>) -> OpJob {
        let inputs = keys::OpLibrary {
            base: self.base,
            compiler: &self.lock.compiler,
            runs_in: self.keys_of(&runs_in),
            job_files: job_files.fingerprint,
        };
        OpJob {
            key: inputs.key(),
            files: job_files.files,
            runs_in,
        }
    }
}
