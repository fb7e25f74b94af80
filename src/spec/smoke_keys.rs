//! The keys of `[smoke]`. Their comments are part of the spec's reference and its JSON Schema.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use toml::Spanned;

use super::keys::Version;
use super::values::{EnvName, Level, Size, Volume};

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Smoke {
    /// `auto`, the default, `gpu`, `cpu` or `none`.
    #[schemars(with = "String")]
    pub level: Level,
    /// The floor of the `matmul` check. The default is a tenth of the card's peak.
    pub min_tflops: Option<f64>,
    /// Seconds for each check. The default is 300.
    pub timeout: Option<NonZeroU32>,
    /// Shell commands that must exit with 0.
    pub commands: Vec<String>,
    /// Packages that `imports` passes over, such as those of a freeze that need a display.
    pub skip_imports: Vec<String>,
    /// Whether an image that cannot open `gs://` paths fails. The default is true on Vertex AI.
    pub gcs: Option<bool>,
    /// Whether `app.command` is checked and tried. The default is true. Turn it off for a job that cannot start here.
    pub app: Option<bool>,
    /// The trial, which starts your job in the image.
    pub job: JobTrial,
    /// Starts a server in the image, and checks its answer.
    #[schemars(with = "Vec<Http>")]
    pub http: Vec<Spanned<Http>>,
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Http {
    /// The server. The default is the app's command with its arguments.
    #[serde(default)]
    pub command: Vec<String>,
    /// Its port on loopback.
    pub port: u16,
    /// The default is `/`.
    pub path: Option<String>,
    /// JSON to POST. With none, the request is a GET.
    pub body: Option<String>,
    /// The status to expect. The default is 200.
    pub status: Option<u16>,
    /// Text that the answer must hold.
    pub contains: Option<String>,
}

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct JobTrial {
    /// What to start in place of `app.command`, such as your tests.
    pub command: Vec<String>,
    /// Its arguments. For the app's own command, the default is `app.args`.
    pub args: Option<Vec<String>>,
    /// Variables for the trial. They are not in the image.
    #[schemars(with = "BTreeMap<String, Version>")]
    pub env: BTreeMap<EnvName, String>,
    /// Each `SOURCE:/path:ro`, with a file or folder of this machine. Without `:ro`, the job gets a copy that it may change.
    #[schemars(with = "Vec<String>")]
    pub mounts: Vec<Spanned<Volume>>,
    /// How long the job may run. The default is 60.
    pub seconds: Option<NonZeroU32>,
    /// How much memory it may use. The default is `4GiB`.
    pub memory: Option<Size>,
    /// `step`, `exit` or `listening`. The check fails if the job does not get there.
    #[schemars(with = "Option<String>")]
    pub expect: Option<Expected>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Expected {
    Step,
    Exit,
    Listening,
}
