//! The keys of `[image]`. Their comments are part of the spec's reference and its JSON Schema.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Spanned;

use super::keys::Version;
use super::values::{Count, EnvName, ImagePath, Period, Port, Signal};
use crate::layer::Packing;
use crate::oci::Format;
use crate::util::platform::Platform;

#[derive(Clone, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Image {
    /// The default is the name of the spec's folder.
    pub name: Option<String>,
    /// Where `--push` puts the image. `{{tensorflow}}`, `{{tensorflow_full}}`, `{{python}}`, `{{cuda}}`, `{{cudnn}}`,
    /// `{{flavor}}` and each `--var` are filled in.
    #[schemars(with = "Vec<String>")]
    pub tags: Vec<Spanned<String>>,
    /// `amd64`, the default, `arm64`, or both. Both are pushed as one index.
    #[schemars(with = "Vec<String>")]
    pub arch: BTreeSet<Platform>,
    /// The manifest's format: `oci`, the default, or `docker` for schema 2.
    #[schemars(with = "String")]
    pub format: Format,
    /// `gzip`, the default, is the fastest to build. `zstd` is smaller and faster to pull, and needs Docker 23 or containerd 1.5.
    #[schemars(with = "Option<String>")]
    pub compression: Option<Spanned<Packing>>,
    /// Adds a SOCI index, with which a node starts the job before it has pulled the whole image. It needs gzip.
    #[schemars(with = "Option<bool>")]
    pub lazy: Option<Spanned<bool>>,
    /// Leaves out files that nothing in the image can use, such as TensorFlow's headers and, in zstd, its symbol tables.
    pub slim: bool,
    /// `USER[:GROUP]` to run as. The default is the base's, and root in Debian.
    #[schemars(with = "Option<Version>")]
    pub user: Option<String>,
    /// Environment variables. `$NAME` in a value stands for a variable that the image has, as in `/opt/tools/bin:$PATH`.
    #[schemars(with = "BTreeMap<String, Version>")]
    pub env: BTreeMap<EnvName, String>,
    /// Labels. Variables are filled in as in tags.
    pub labels: BTreeMap<String, String>,
    /// The ports that the job listens on, such as `8080` or `"53/udp"`.
    #[schemars(with = "Vec<Version>")]
    pub ports: Vec<Port>,
    /// Folders for which an engine makes a volume.
    pub volumes: Vec<ImagePath>,
    /// The signal that asks the job to stop. The default is the base's, and `SIGTERM` in Debian.
    #[schemars(with = "Option<Version>")]
    pub stop_signal: Option<Signal>,
    /// How Docker and Podman tell whether the job is healthy.
    pub healthcheck: Option<Healthcheck>,
    /// Files with the certificates of authorities, in PEM or DER. curl, Python, requests, pip and TensorFlow trust them.
    #[schemars(with = "Vec<String>")]
    pub certificates: Vec<Spanned<PathBuf>>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Healthcheck {
    /// Exits with 0 while the job is healthy. An empty list turns the base's check off.
    #[schemars(with = "Vec<Version>")]
    pub command: Vec<String>,
    /// The time between two checks, such as `30s`, which is the default.
    pub interval: Option<Period>,
    /// How long one check may take. The default is `30s`.
    pub timeout: Option<Period>,
    /// How long the job may take to start. Failures in this time do not count.
    pub start_period: Option<Period>,
    /// This many failures in a row make the job unhealthy. The default is 3.
    #[schemars(with = "Option<u32>")]
    pub retries: Option<Count>,
}
