//! Reports and logs of format 1, in which the given checks have passed.

use serde_json::{Value, json};

/// What `imgforge-smoke` runs in a CPU image.
pub const CPU_STAGE: [&str; 5] = ["entry-point", "import", "train-step", "saved-model", "gcs"];
/// What `imgforge-smoke --stage=cpu` runs in a CUDA image. A job has no stand-in driver, and so no
/// rehearsal.
pub const CUDA_CPU_STAGE: [&str; 7] = [
    "entry-point",
    "import",
    "train-step",
    "saved-model",
    "gcs",
    "cublas-load",
    "cudnn-load",
];
/// What it runs on one GPU.
pub const GPU_STAGE: [&str; 8] = [
    "half-matmul",
    "fit",
    "cublas",
    "device-created",
    "matmul",
    "conv",
    "solver",
    "xla",
];

/// The log of a job that ran the probe in a CPU image.
pub fn cpu_log(digest: &str, checks: &[&str]) -> String {
    log_of(&report(digest, checks))
}

/// The log of a job that ran the probe in a CUDA image.
pub fn cuda_log(digest: &str, checks: &[&str]) -> String {
    let mut report = report(digest, checks);
    report["cuda"] = true.into();
    if checks.iter().any(|id| GPU_STAGE.contains(id)) {
        report["gpus"] = json!([{ "name": "Double T4", "capability": "7.5" }]);
        report["driver"] = "555.42.06".into();
    }
    log_of(&report)
}

fn report(digest: &str, checks: &[&str]) -> Value {
    let passed = |id: &&str| json!({ "id": id, "status": "pass", "detail": "as it was seen" });
    json!({
        "format": 1, "digest": digest, "cuda": false, "gpus": [], "driver": null, "warnings": [],
        "checks": Value::from_iter(checks.iter().map(passed)),
    })
}

fn log_of(report: &Value) -> String {
    format!(
        "@@imgforge-report {} @@\n",
        hex::encode_upper(report.to_string())
    )
}
