//! CUDA across all of a lock's packages: PyTorch, JAX and others bring NVIDIA's wheels too.

use std::collections::BTreeMap;

use anyhow::{Result, bail};

use crate::compat::{CompatTable, Stack, at_least};
use crate::lockfile::{Lock, Package};
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::text::size;

/// Each major of CUDA among the packages, with a wheel that shows it.
fn majors(table: &CompatTable, packages: &[Package]) -> BTreeMap<u32, String> {
    let marks = table
        .marks_of_cuda()
        .filter(|(name, _)| packages.iter().any(|package| package.name == *name));
    marks.map(|(name, major)| (major, name)).collect()
}

/// Raises the stack's driver to what every package needs, and refuses a spec whose own is older.
pub(super) fn cover_packages(
    table: &CompatTable,
    spec: &Spec,
    stack: &mut Stack,
    packages: &[Package],
) -> Result<()> {
    let Some(cuda) = &mut stack.cuda else {
        return Ok(());
    };
    for (major, wheel) in majors(table, packages) {
        let Some(needed) = table.first_driver(major) else {
            continue;
        };
        if let Some(line) = &spec.target.driver
            && !at_least(line.get_ref(), needed)
        {
            let failure = Failure::unsatisfiable(format!(
                "the packages bring CUDA {major} with {wheel}, which needs driver {needed}"
            ));
            bail!(failure.at(spec.place(line), "").hint(
                "pin an older torch or jax, or take \"one-cuda\" out of `allow` to have one chosen"
            ));
        }
        cuda.min_driver = cuda.min_driver.clone().max(needed.clone());
    }
    Ok(())
}

pub fn cudnn_doubt(table: &CompatTable, stack: &Stack) -> Option<String> {
    table.cudnn_doubt(&stack.tensorflow, &stack.cuda.as_ref()?.cudnn)
}

/// What a user should know of a lock, be it new or kept from an earlier release.
pub(super) fn warnings(table: &CompatTable, spec: &Spec, lock: &Lock) -> Vec<String> {
    let Some(cuda) = &lock.stack.cuda else {
        return Vec::from_iter(needless_wheels(table, &lock.pip));
    };
    let own = cuda.version.major();
    let mut warnings = Vec::new();
    if let Some(doubt) = cudnn_doubt(table, &lock.stack) {
        warnings.push(format!(
            "{doubt}. Unless a pin or a card holds it back, \
                       `imgforge lock --update nvidia-cudnn-cu{own}` moves it"
        ));
    }
    let allows_several = spec
        .stack
        .allow
        .iter()
        .any(|rule| rule.get_ref() == "one-cuda");
    for (major, wheel) in majors(table, &lock.pip) {
        if major != own && !allows_several {
            warnings.push(format!(
                "the lock has CUDA {major}, with {wheel}, beside TensorFlow's CUDA {own}; \
                       `imgforge lock --update` chooses packages that share one"
            ));
        }
    }
    warnings
}

fn needless_wheels(table: &CompatTable, packages: &[Package]) -> Option<String> {
    majors(table, packages).first_key_value()?;
    let nvidia = packages
        .iter()
        .filter(|package| package.name.starts_with("nvidia-"));
    let bytes = size(nvidia.map(|package| package.size).sum());
    let has_torch = packages.iter().any(|package| package.name == "torch");
    let fix = match has_torch {
        true => {
            "This build of torch cannot be imported without them; take torch from PyTorch's own \
         index of CPU builds, with [[pip.indexes]]"
        }
        false => "Leave out the extra or the package that asks for them, such as jax[cuda12]",
    };
    Some(format!(
        "this is a CPU image, and its packages bring {bytes} of NVIDIA's wheels. {fix}"
    ))
}
