//! The spec's small value types. An error's second line is its hint.

use std::path::PathBuf;

use anyhow::{Result, anyhow, bail, ensure};
use pep508_rs::Requirement;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::oci::Location;
use crate::version::Dotted;

/// Declares a type that the spec gives as a string.
macro_rules! from_text {
    ($(#[$meta:meta])* $name:ident($inner:ty), |$text:ident| $parse:expr) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(pub $inner);

        impl TryFrom<String> for $name {
            type Error = anyhow::Error;
            fn try_from($text: String) -> Result<Self> {
                Ok(Self($parse))
            }
        }
    };
}

from_text!(
    /// `3.11`, and also `py311`, `cp311` or `python3.11`.
    Python(Dotted),
    |text| {
        let lower = text.trim().to_lowercase();
        let bare = ["python", "py", "cp"].iter().find_map(|prefix| lower.strip_prefix(prefix)).unwrap_or(&lower).trim();
        let dotted = match bare.split_at_checked(1) {
            Some((major, minor)) if !minor.is_empty() && !bare.contains('.') => format!("{major}.{minor}"),
            _ => bare.to_owned(),
        };
        dotted.parse().map_err(|_| anyhow!("`{text}` is not a Python version\nwrite \"3.11\""))?
    }
);

from_text!(WebUrl(Url), |text| match Url::parse(text.trim()) {
    Ok(url) if ["http", "https", "file"].contains(&url.scheme()) => url,
    _ => bail!("this is not a URL\nstart it with https://, http:// or file://"),
});

from_text!(BaseImage(Location), |text| text.parse().map_err(|error| anyhow!("{error:#}"))?);

from_text!(
    #[derive(PartialEq, Eq, PartialOrd, Ord)]
    EnvName(String),
    |text| {
        let valid = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
        ensure!(valid, "`{}` is not the name of a variable\nuse letters, digits and _", text.escape_debug());
        text
    }
);

from_text!(
    /// An absolute path in the image.
    ImagePath(String),
    |text| {
        let valid = text.starts_with('/') && !text.split('/').any(|part| part == "..");
        ensure!(valid, "`{text}` is not a plain absolute path\nwrite one such as \"/opt/data\"");
        text
    }
);

from_text!(
    /// Bytes.
    Size(u64),
    |text| text.parse::<bytesize::ByteSize>().map_err(|_| anyhow!("`{text}` is not a size\nwrite \"200MB\""))?.as_u64()
);

from_text!(
    /// A day stands for its end in UTC, so that the time zone cannot change a lock.
    Time(jiff::Timestamp),
    |text| {
        let moment = text.parse().or_else(|_| format!("{text}T23:59:59Z").parse());
        moment.map_err(|_| anyhow!("`{text}` is not a date\nwrite \"2026-06-01\""))?
    }
);

/// An entry of `pip.packages`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub enum Pin {
    Requirement(Box<Requirement>),
    Wheel(PathBuf),
}

impl Pin {
    pub fn requirement(&self) -> Option<&Requirement> {
        match self {
            Self::Requirement(requirement) => Some(requirement),
            Self::Wheel(_) => None,
        }
    }
}

impl TryFrom<String> for Pin {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let text = text.trim();
        if text.ends_with(".whl") && !text.contains("://") {
            return Ok(Self::Wheel(text.into()));
        }
        let hint = "write \"pandas==2.2.3\", \"pandas\" or the path of a wheel";
        ensure!(!text.contains(['\n', '\r']), "a requirement is one line\n{hint}");
        match text.parse::<Requirement>() {
            Ok(requirement) => Ok(Self::Requirement(Box::new(requirement))),
            Err(error) => bail!("not a pip requirement: {}\n{hint}", error.message.to_string().replace('\n', " ")),
        }
    }
}

/// How much of the smoke test an image must pass.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Run all that this machine can; a CUDA image is pushed only when a GPU has verified it
    #[default]
    Auto,
    /// No GPU is a failure
    Gpu,
    /// The checks that need no GPU are enough to push
    Cpu,
    /// Run no checks
    None,
}
