//! SageMaker's CreateTrainingJob request.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{JobRequest, card, lacks, pruned};
use crate::spec::Spec;

/// The smallest instance that has each card.
const CARDS: [(&str, &str); 8] = [
    ("T4", "ml.g4dn.xlarge"),
    ("A10G", "ml.g5.xlarge"),
    ("L4", "ml.g6.xlarge"),
    ("L40S", "ml.g6e.xlarge"),
    ("V100", "ml.p3.2xlarge"),
    ("A100-80GB", "ml.p4de.24xlarge"),
    ("A100", "ml.p4d.24xlarge"),
    ("H100", "ml.p5.48xlarge"),
];

pub fn request(run: &JobRequest, spec: &Spec) -> Result<Value> {
    let job = &spec.job;
    let usual = match run.gpus {
        0 => Some("ml.m5.xlarge"),
        1 => card(spec, &CARDS).copied(),
        _ => None,
    };
    let instance = job
        .machine
        .as_deref()
        .or(usual)
        .with_context(|| lacks("machine", "ml.g5.12xlarge"))?;
    let role = job
        .identity
        .as_ref()
        .with_context(|| lacks("identity", "arn:aws:iam::123456789012:role/training"))?;
    let output = job
        .output
        .as_ref()
        .filter(|output| output.starts_with("s3://"))
        .with_context(|| lacks("output", "s3://bucket/run"))?;
    let runs_app = run.command.is_empty();
    let mut arguments = run.args.clone();
    // Arguments take the place of the `train` that SageMaker would pass.
    if runs_app && !arguments.is_empty() {
        arguments.insert(0, "train".to_owned());
    }
    let mut channels = Vec::new();
    if runs_app {
        for (name, uri) in &job.inputs {
            channels.push(json!({
                "ChannelName": name,
                "DataSource": { "S3DataSource": { "S3DataType": "S3Prefix", "S3Uri": uri } },
            }));
        }
    }
    let hours = job.max_hours.map_or(24, u32::from);
    Ok(pruned(json!({
        "TrainingJobName": run.name,
        "AlgorithmSpecification": {
            "TrainingImage": run.image,
            "TrainingInputMode": "File",
            "ContainerEntrypoint": run.command,
            "ContainerArguments": arguments,
        },
        "RoleArn": role,
        "InputDataConfig": channels,
        "OutputDataConfig": { "S3OutputPath": output },
        "ResourceConfig": {
            "InstanceType": instance,
            "InstanceCount": run.workers,
            "VolumeSizeInGB": 50,
        },
        "StoppingCondition": { "MaxRuntimeInSeconds": u64::from(hours) * 3600 },
        "Environment": run.env,
    })))
}
