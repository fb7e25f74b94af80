//! Explains a job's log, and checks this machine.

mod exception;
mod fatal;
mod knowledge;
mod log;
mod machine;
mod wording;

use serde::{Deserialize, Serialize};

pub use exception::{Exception, is_framework, take_findings};
pub use log::{explain, explain_text};
pub use machine::check_machine;
pub use wording::quote;

use crate::remedy::Remedy;

#[derive(Default, Serialize)]
pub struct Finding {
    pub id: String,
    pub severity: Severity,
    pub cause: String,
    pub fix: String,
    /// The log's line on which it first shows.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u64>,
    /// The likeliest first, which is the one that JSON has.
    #[serde(
        rename = "remedy",
        serialize_with = "first",
        skip_serializing_if = "Vec::is_empty"
    )]
    pub remedies: Vec<Remedy>,
    /// Whether its message takes any error of a wide kind.
    #[serde(skip)]
    is_general: bool,
}

fn first<S: serde::Serializer>(remedies: &[Remedy], serializer: S) -> Result<S::Ok, S::Error> {
    remedies.first().serialize(serializer)
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    #[default]
    Error,
    Warning,
    Harmless,
}

impl std::fmt::Display for Severity {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
