//! Chooses the compilers that suit a stack, and what its ops' kernels are built for.

use std::collections::BTreeSet;

use anyhow::{Result, bail};

use crate::compat::{CompatTable, Cuda, CudaFrom, Stack, Target};
use crate::lockfile::{Base, Package};
use crate::packages::Sources;
use crate::packages::compiler::{self, Wanted};
use crate::spec::{Op, Spec};
use crate::util::error::Failure;

/// conda-forge has no earlier nvcc.
const FIRST_NVCC: u32 = 12;

pub fn wanted(spec: &Spec, table: &CompatTable, stack: &Stack, base: &Base) -> Option<Wanted> {
    Some(Wanted {
        gcc: table.gcc(&stack.tensorflow, &base.glibc)?,
        nvcc: None,
        tools: spec.build.tools.iter().map(|tool| tool.0.clone()).collect(),
    })
}

/// A script may call nvcc.
pub fn may_need_nvcc(op: &Op) -> bool {
    op.has_kernels() || op.build.is_some()
}

fn cuda_for_ops<'a>(spec: &Spec, stack: &'a Stack) -> Option<&'a Cuda> {
    let needs_nvcc = spec.ops.iter().any(|op| may_need_nvcc(op.get_ref()));
    stack.cuda.as_ref().filter(|_| needs_nvcc)
}

pub fn choose(
    sources: &Sources,
    spec: &Spec,
    table: &CompatTable,
    stack: &Stack,
    base: &Base,
    locked: &[Package],
) -> Result<Vec<Package>> {
    let Some(first) = spec.ops.iter().find(|op| op.get_ref().prebuilt.is_none()) else {
        return Ok(Vec::new());
    };
    let Some(mut wanted) = wanted(spec, table, stack, base) else {
        let failure = Failure::unsatisfiable(format!(
            "the compatibility table has no compiler for glibc {}",
            base.glibc
        ));
        bail!(
            failure
                .at(spec.place(first), "")
                .hint("use a newer base, or a `prebuilt` op")
        );
    };
    if let Some(cuda) = cuda_for_ops(spec, stack) {
        let major = cuda.version.major();
        let minor = cuda.version.minor();
        // A later nvcc writes PTX that the stack's driver cannot read.
        if major >= FIRST_NVCC {
            wanted.nvcc = Some(format!(">={major},<{major}.{}", minor + 1));
        }
        let op = spec.ops.iter().find(|op| op.get_ref().has_kernels());
        if let Some(op) = op.filter(|_| wanted.nvcc.is_none() && cuda.from != CudaFrom::Base) {
            let failure = Failure::unsatisfiable(format!(
                "conda-forge has no nvcc for CUDA {}",
                cuda.version
            ));
            let hint = "use TensorFlow 2.15 or later, a `prebuilt` op, \
                        or cuda-from = \"base\" with a base that has nvcc";
            bail!(
                failure
                    .at(spec.place(op), "this op has CUDA sources")
                    .hint(hint)
            );
        }
    }
    compiler::choose(sources, &wanted, &base.glibc, locked)
}

/// The spec's cards, or else those that TensorFlow itself has code for. The newest gets PTX too.
pub fn kernels(spec: &Spec, table: &CompatTable, stack: &Stack) -> Vec<Target> {
    let Some(cuda) = cuda_for_ops(spec, stack) else {
        return Vec::new();
    };
    let capability = |name: &toml::Spanned<String>| table.capability(name.get_ref());
    let mut cards = BTreeSet::from_iter(spec.target.gpus.iter().filter_map(capability));
    if cards.is_empty() {
        let targets = cuda.needs.gpu_targets.iter();
        cards.extend(targets.map(|target| target.capability.clone()));
    }
    cards
        .iter()
        .map(|card| Target {
            capability: card.clone(),
            ptx: Some(card) == cards.last(),
        })
        .collect()
}
