//! The file that `--pod-template` names.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::util::error::Failure;
use crate::util::text_file::read_text;

/// Takes a PodTemplateSpec, a PodTemplate or a Pod.
pub fn read(path: &Path) -> Result<Value> {
    let bad = |why: String| {
        Failure::usage(format!("{} is not a pod template: {why}", path.display()))
            .hint("start it with `spec:`, as in a Pod")
    };
    let given: Value =
        yaml_serde::from_str(&read_text(path)?).map_err(|error| bad(error.to_string()))?;
    let given = given.get("template").unwrap_or(&given);
    ensure!(given["spec"].is_object(), bad("it has no spec".into()));
    Ok(json!({ "metadata": given["metadata"], "spec": given["spec"] }))
}
