//! Keeps a pod to the nodes whose card is of a kind that `target.gpus` names. Each kind of cluster
//! labels its nodes in its own way.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::has_words_of;
use crate::util::version::Dotted;

/// NVIDIA's GPU Feature Discovery sets these two.
const MAJOR: &str = "nvidia.com/gpu.compute.major";
const MINOR: &str = "nvidia.com/gpu.compute.minor";

pub const GKE_LABEL: &str = "cloud.google.com/gke-accelerator";
const GKE_CLASS: &str = "cloud.google.com/compute-class";

/// A label's values for each compute capability.
type Names = &'static [(&'static str, &'static [&'static str])];

const GKE: Names = &[
    ("6.0", &["nvidia-tesla-p100"]),
    ("6.1", &["nvidia-tesla-p4"]),
    ("7.0", &["nvidia-tesla-v100"]),
    ("7.5", &["nvidia-tesla-t4"]),
    ("8.0", &["nvidia-tesla-a100", "nvidia-a100-80gb"]),
    ("8.9", &["nvidia-l4"]),
    (
        "9.0",
        &[
            "nvidia-h100-80gb",
            "nvidia-h100-mega-80gb",
            "nvidia-h200-141gb",
        ],
    ),
    ("10.0", &["nvidia-b200"]),
    ("12.0", &["nvidia-rtx-pro-6000"]),
];
const AWS: Names = &[
    ("3.7", &["k80"]),
    ("5.2", &["m60"]),
    ("7.0", &["v100"]),
    ("7.5", &["t4"]),
    ("8.0", &["a100"]),
    ("8.6", &["a10g"]),
    ("8.9", &["l4", "l40s"]),
    ("9.0", &["h100", "h200"]),
    ("10.0", &["b200"]),
];
const BY_NAME: [(&str, Names); 3] = [
    (GKE_LABEL, GKE),
    ("karpenter.k8s.aws/instance-gpu-name", AWS),
    ("eks.amazonaws.com/instance-gpu-name", AWS),
];

pub fn names_card(label: &str) -> bool {
    label.starts_with("nvidia.com/gpu.") && label != "nvidia.com/gpu.present"
        || label == GKE_CLASS
        || BY_NAME.iter().any(|(key, _)| *key == label)
}

/// GKE's name for the first of these cards that it has. Each card comes with its capability.
pub fn on_gke<'a>(mut cards: impl Iterator<Item = (&'a str, Dotted)>) -> Option<&'static str> {
    cards.find_map(|(typed, capability)| {
        let (_, names) = GKE.iter().find(|(own, _)| *own == capability.to_string())?;
        let model = |name: &'static str| {
            name.trim_start_matches("nvidia-")
                .trim_start_matches("tesla-")
        };
        let first_word = |name: &'static str| model(name).split('-').next().unwrap_or_default();
        // The later names are the more particular ones.
        let exact = names.iter().rfind(|name| has_words_of(typed, model(name)));
        let of_model = names
            .iter()
            .find(|name| has_words_of(typed, first_word(name)));
        exact.or(of_model).or(names.first()).copied()
    })
}

/// A NodeSelector, of which any one term must hold. The last takes a node that has none of the
/// labels, so that the job still starts on a cluster that does not name its cards.
pub fn selector(capabilities: &BTreeSet<Dotted>) -> Value {
    let is_in =
        |key: &str, values: Vec<String>| json!({ "key": key, "operator": "In", "values": values });
    let mut terms = Vec::new();
    for capability in capabilities {
        terms.push(vec![
            is_in(MAJOR, vec![capability.major().to_string()]),
            is_in(MINOR, vec![capability.minor().to_string()]),
        ]);
    }
    for (key, names) in BY_NAME {
        let mut values = Vec::new();
        for (capability, cards) in names {
            if capabilities
                .iter()
                .any(|wanted| wanted.to_string() == *capability)
            {
                values.extend(cards.iter().map(ToString::to_string));
            }
        }
        if !values.is_empty() {
            terms.push(vec![is_in(key, values)]);
        }
    }
    let keys = [MAJOR].into_iter().chain(BY_NAME.map(|(key, _)| key));
    terms.push(
        keys.map(|key| json!({ "key": key, "operator": "DoesNotExist" }))
            .collect(),
    );
    let terms: Vec<Value> = terms
        .iter()
        .map(|all| json!({ "matchExpressions": all }))
        .collect();
    json!({ "nodeSelectorTerms": terms })
}
