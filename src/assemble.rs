//! The native builder. Each layer has a thread, which downloads while the others hash, and waits for a free core.

use std::sync::Mutex;

use anyhow::Result;
use serde::Serialize;

use crate::digest::Digest;
use crate::layer::Layer;
use crate::oci::Image;
use crate::plan::{Plan, Step, Work};
use crate::sources::Made;

pub struct Built {
    pub image: Image,
    pub layers: Vec<Summary>,
}

#[derive(Serialize)]
pub struct Summary {
    pub name: String,
    pub digest: Digest,
    pub size: u64,
    pub cached: bool,
}

impl Summary {
    pub fn of(name: &str, layer: &Layer, cached: bool) -> Self {
        Self { name: name.into(), digest: layer.digest, size: layer.size, cached }
    }
}

/// `to_run` says that the image will be tested or run here, so that each layer is unpacked in the pass that writes it.
pub fn assemble(plan: &Plan, to_run: bool) -> Result<Built> {
    let first_fault = Mutex::new(None);
    let failed = |error| {
        first_fault.lock().unwrap().get_or_insert(error);
        plan.foundation.forge.stop();
    };
    let (base, made) = std::thread::scope(|scope| {
        let threads: Vec<_> =
            plan.steps.iter().map(|step| scope.spawn(|| make(plan, step, to_run).map_err(failed))).collect();
        let base = plan.foundation.base_image().map_err(failed);
        (
            base,
            threads.into_iter().map(|thread| thread.join().expect("making a layer does not panic")).collect::<Vec<_>>(),
        )
    });
    first_fault.into_inner().unwrap().map_or(Ok(()), Err)?;
    let (base, base_cached) = base.expect("a fault would have been returned");
    let mut summaries: Vec<Summary> = base.layers.iter().map(|layer| Summary::of("base", layer, base_cached)).collect();
    let mut layers = base.layers.clone();
    for (step, made) in plan.steps.iter().zip(made.into_iter().flatten()) {
        summaries.push(Summary::of(&step.name, &made.layer, made.cached));
        layers.push(made.layer);
    }
    Ok(Built { image: Image::new(plan.config_json(&base)?, layers, plan.spec.image.format), layers: summaries })
}

fn make(plan: &Plan, step: &Step, to_run: bool) -> Result<Made> {
    let index = plan.steps.iter().position(|other| std::ptr::eq(other, step));
    let compiled_in =
        |other: &Step| matches!(&other.work, Work::Bytecode { of, .. } if of.iter().any(|it| Some(*it) == index));
    let unpacked = to_run || matches!(step.work, Work::Python) || plan.steps.iter().any(compiled_in);
    plan.foundation.forge.layer(&step.name, &step.key, unpacked, || {
        if matches!(step.work, Work::Links) {
            // Their listings then come from the store, and no archive is read twice.
            plan.steps.iter().filter(|it| it.is_listed()).try_for_each(|it| make(plan, it, to_run).map(drop))?;
        }
        plan.contents(step, &|other| Ok(make(plan, other, to_run)?.layer))
    })
}
