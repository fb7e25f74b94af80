//! A CustomJob of Vertex AI, as its REST API takes it.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use super::{JobRequest, card, lacks, pruned};
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::text::list;

/// A card as Vertex AI has it.
struct Card {
    accelerator: &'static str,
    /// Machines that come with this card, by the start of their names. An N1 takes several kinds.
    family: Option<&'static str>,
    /// A small machine for each number of cards that can be had.
    machines: &'static [(u32, &'static str)],
}

const N1_UP_TO_4: &[(u32, &str)] = &[
    (1, "n1-standard-8"),
    (2, "n1-standard-8"),
    (4, "n1-standard-8"),
];

const fn on_n1(accelerator: &'static str, machines: &'static [(u32, &'static str)]) -> Card {
    Card {
        accelerator,
        family: None,
        machines,
    }
}

const fn built_in(
    accelerator: &'static str,
    family: &'static str,
    machines: &'static [(u32, &'static str)],
) -> Card {
    Card {
        accelerator,
        family: Some(family),
        machines,
    }
}

/// Of two entries that fit a card's name or a machine, the first holds.
#[rustfmt::skip]
const CARDS: [(&str, Card); 12] = [
    ("T4", on_n1("NVIDIA_TESLA_T4", N1_UP_TO_4)),
    ("P100", on_n1("NVIDIA_TESLA_P100", N1_UP_TO_4)),
    ("P4", on_n1("NVIDIA_TESLA_P4", N1_UP_TO_4)),
    ("V100", on_n1("NVIDIA_TESLA_V100", &[(1, "n1-standard-8"), (2, "n1-standard-8"), (4, "n1-standard-8"), (8, "n1-standard-8")])),
    ("L4", built_in("NVIDIA_L4", "g2-", &[(1, "g2-standard-12"), (2, "g2-standard-24"), (4, "g2-standard-48"), (8, "g2-standard-96")])),
    ("A100-80GB", built_in("NVIDIA_A100_80GB", "a2-ultragpu", &[(1, "a2-ultragpu-1g"), (2, "a2-ultragpu-2g"), (4, "a2-ultragpu-4g"), (8, "a2-ultragpu-8g")])),
    ("A100", built_in("NVIDIA_TESLA_A100", "a2-", &[(1, "a2-highgpu-1g"), (2, "a2-highgpu-2g"), (4, "a2-highgpu-4g"), (8, "a2-highgpu-8g"), (16, "a2-megagpu-16g")])),
    ("H100-Mega", built_in("NVIDIA_H100_MEGA_80GB", "a3-megagpu", &[(8, "a3-megagpu-8g")])),
    ("H200", built_in("NVIDIA_H200_141GB", "a3-ultragpu", &[(8, "a3-ultragpu-8g")])),
    ("H100", built_in("NVIDIA_H100_80GB", "a3-", &[(1, "a3-highgpu-1g"), (2, "a3-highgpu-2g"), (4, "a3-highgpu-4g"), (8, "a3-highgpu-8g")])),
    ("B200", built_in("NVIDIA_B200", "a4-", &[(8, "a4-highgpu-8g")])),
    ("RTX-PRO-6000", built_in("NVIDIA_RTX_PRO_6000", "g4-", &[(1, "g4-standard-48"), (2, "g4-standard-96"), (4, "g4-standard-192"), (8, "g4-standard-384")])),
];
const WITHOUT_CARDS: [&str; 4] = ["e2-", "n2-", "c2-", "m1-"];
/// These cannot be had on demand. With Flex-start a job waits for one, and is not preempted.
const FLEX_START_ONLY: [&str; 3] = ["a3-highgpu-1g", "a3-highgpu-2g", "a3-highgpu-4g"];

pub fn job(run: &JobRequest, spec: &Spec) -> Result<Value> {
    let job = &spec.job;
    let machine = machine(run, spec)?;
    ensure!(
        job.output
            .as_ref()
            .is_none_or(|output| output.starts_with("gs://")),
        lacks("output", "gs://bucket/run")
    );
    let container = json!({
        "imageUri": run.image,
        "command": run.command,
        "args": run.args,
        "env": run.variables(),
    });
    let pool = |replicas: u32| {
        json!({
            "machineSpec": machine,
            "replicaCount": replicas,
            "containerSpec": container,
        })
    };
    // The first pool is the chief, and has one replica.
    let mut pools = vec![pool(1)];
    if run.workers > 1 {
        pools.push(pool(run.workers - 1));
    }
    let waits = FLEX_START_ONLY
        .iter()
        .any(|name| machine["machineType"] == *name);
    Ok(pruned(json!({
        "displayName": run.name,
        "jobSpec": {
            "workerPoolSpecs": pools,
            "scheduling": { "strategy": waits.then_some("FLEX_START") },
            "serviceAccount": job.identity,
            "baseOutputDirectory": { "outputUriPrefix": job.output },
        },
    })))
}

fn machine(run: &JobRequest, spec: &Spec) -> Result<Value> {
    let given = spec.job.machine.as_deref();
    if run.gpus == 0 {
        return Ok(json!({ "machineType": given.unwrap_or("n1-standard-4") }));
    }
    let mut cards = CARDS.iter().map(|(_, card)| card);
    let in_family = |card: &&Card| {
        card.family
            .zip(given)
            .is_some_and(|(start, name)| name.starts_with(start))
    };
    let own = cards.find(in_family);
    let card = own
        .or(card(spec, &CARDS))
        .with_context(|| lacks("machine", "a2-highgpu-1g"))?;
    let fixed = given
        .filter(|_| own.is_some())
        .and_then(|name| cards_in(name, card));
    let count = spec.job.gpu_count.or(fixed).unwrap_or(run.gpus);
    let accelerator = card.accelerator;
    let counts = match (given, fixed) {
        (_, Some(fixed)) => vec![fixed],
        (Some(name), None) if name.starts_with("n1-") => {
            ensure!(
                card.family.is_none(),
                Failure::usage(format!("Vertex AI has no {name} with {accelerator}")).hint(
                    "remove job.machine, or name the card that it should have first in target.gpus"
                )
            );
            let counts = card.machines.iter().map(|(count, _)| *count);
            counts
                .filter(|count| n1_takes(name, card, *count))
                .collect()
        }
        (Some(name), None) if WITHOUT_CARDS.iter().any(|start| name.starts_with(start)) => bail!(
            Failure::usage(format!("Vertex AI has no {name} with a GPU"))
                .hint("remove job.machine, or set job.gpu-count = 0")
        ),
        // It may be newer than this table.
        (Some(_), None) => vec![count],
        (None, None) => card.machines.iter().map(|(count, _)| *count).collect(),
    };
    let place = given.unwrap_or("a machine");
    ensure!(
        counts.contains(&count),
        Failure::usage(format!(
            "on Vertex AI, {place} cannot have {count} of {accelerator}"
        ))
        .hint(format!(
            "set job.gpu-count to one of {}, or name another job.machine",
            list(&counts)
        ))
    );
    let usual = card.machines.iter().find(|(cards, _)| *cards == count);
    Ok(json!({
        "machineType": given.or(usual.map(|(_, name)| *name)),
        "acceleratorType": accelerator,
        "acceleratorCount": count,
    }))
}

/// The number of cards that a machine comes with.
fn cards_in(machine: &str, card: &Card) -> Option<u32> {
    let last = machine.rsplit('-').next()?;
    if let Some(count) = last.strip_suffix('g') {
        return count.parse().ok();
    }
    let listed = card.machines.iter().find(|(_, name)| *name == machine);
    let is_small_g2 = machine.starts_with("g2-") && ["4", "8", "16", "32"].contains(&last);
    listed.map(|(count, _)| *count).or(is_small_g2.then_some(1))
}

/// A large N1 needs more cards: one for each 16 cores, or 8 with the V100, up to the most it takes.
fn n1_takes(machine: &str, card: &Card, count: u32) -> bool {
    let cores: u32 = machine
        .rsplit('-')
        .next()
        .and_then(|last| last.parse().ok())
        .unwrap_or(0);
    let most = card.machines.last().map_or(0, |(count, _)| *count);
    let cores_for_each = if card.accelerator.ends_with("V100") {
        8
    } else {
        16
    };
    count == most || cores <= count * cores_for_each
}
