//! NVIDIA's wheels for a stack. A version that the spec gives is required. Otherwise the one that
//! TensorFlow was built with is only preferred, so that torch or jax can raise it. ptxas is
//! always only preferred, at the table's version.

use anyhow::{Context, Result};
use pep440_rs::{Operator, Version};
use pep508_rs::{PackageName, Requirement, VersionOrUrl};

use super::attempt::Attempt;
use crate::compat::{Cuda, CudaFrom};
use crate::packages::pypi::{PipTask, Strategy};
use crate::project::exact_version;
use crate::util::names::{any_version, exactly, known};

pub fn add_wheels(attempt: &Attempt, task: &mut PipTask) -> Result<()> {
    let Some(cuda) = &attempt.solution.stack.cuda else {
        return Ok(());
    };
    let toolkit = attempt.search.table.toolkit(&cuda.version);
    let toolkit = toolkit.context("the compatibility table lacks the stack's toolkit")?;
    let ptxas: Option<Requirement> = toolkit.ptxas.as_deref().map(str::parse).transpose()?;
    match cuda.from {
        CudaFrom::Image | CudaFrom::Base => {}
        CudaFrom::Conda => {
            if let Some(ptxas) = ptxas.filter(|_| cuda.needs.xla_tools) {
                // Its wheel was uploaded later than most of the releases that need it.
                task.cutoffs.exempt_from_all.insert(ptxas.name.clone());
                task.requirements.push(ptxas);
            }
        }
        CudaFrom::Pip => {
            for (part, version) in &toolkit.wheels {
                let (name, version) = (wheel(cuda, part), version.as_release());
                let later = ptxas
                    .as_ref()
                    .filter(|it| it.name == name)
                    .and_then(exact_version);
                let is_given = attempt.search.spec.stack.cuda.is_some() && later.is_none();
                task.requirements.push(match is_given {
                    true => exactly(name.clone(), version.clone()),
                    false => any_version(name.clone()),
                });
                task.prefer(name, later.cloned().unwrap_or(version));
            }
            add_cudnn(attempt, cuda, task)?;
            for line in &attempt.solution.series.extra_wheels {
                let requirement: Requirement = line.parse()?;
                if let Some(built_with) = least_version(&requirement) {
                    task.prefer(requirement.name.clone(), built_with.clone());
                }
                task.requirements.push(requirement);
            }
        }
    }
    Ok(())
}

/// TensorFlow asks for at least the version that it was built with.
fn least_version(requirement: &Requirement) -> Option<&Version> {
    let Some(VersionOrUrl::VersionSpecifier(specifiers)) = &requirement.version_or_url else {
        return None;
    };
    let mut specifiers = specifiers.iter();
    let least = specifiers.find(|it| *it.operator() == Operator::GreaterThanEqual)?;
    Some(least.version())
}

fn add_cudnn(attempt: &Attempt, cuda: &Cuda, task: &mut PipTask) -> Result<()> {
    let name = wheel(cuda, "cudnn");
    let stack = &attempt.search.spec.stack;
    let given = stack.cudnn.as_ref().map(|it| it.get_ref());
    let with_patch = given.filter(|given| given.parts().len() > 2);
    let series: Requirement = format!("{name}=={}.*", with_patch.unwrap_or(&cuda.cudnn)).parse()?;
    task.requirements.push(match given {
        Some(_) => series.clone(),
        None => any_version(name.clone()),
    });
    task.cutoffs.exempt_from_as_of.insert(name.clone());
    if task.preferred.contains_key(&name) {
        return Ok(());
    }
    // The table has only cuDNN's minor, so the solver is asked for the last patch of that.
    let mut alone = PipTask::new(task.target.clone());
    alone.requirements.push(series);
    alone.strategy = Strategy::NewestAlone;
    alone.cutoffs.exclude_newer = task.cutoffs.exclude_newer;
    // There is none to prefer if the minor is later than `exclude-newer`.
    for (name, version) in attempt.trial(&alone)?.versions().unwrap_or_default() {
        task.prefer(name, version);
    }
    Ok(())
}

fn wheel(cuda: &Cuda, part: &str) -> PackageName {
    known(&format!("nvidia-{part}-cu{}", cuda.version.major()))
}
