//! Versions that are only numbers and dots: Python, CUDA, cuDNN, glibc, drivers and compute
//! capabilities.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use serde_with::{DeserializeFromStr, SerializeDisplay};

/// Compares by number, and prints as it was written, since a driver's `535.104.05` keeps its zero.
#[derive(Clone, Debug, Default, SerializeDisplay, DeserializeFromStr)]
pub struct Dotted {
    parts: Vec<u32>,
    text: String,
}

impl Dotted {
    pub fn new(major: u32, minor: u32) -> Self {
        Self {
            parts: vec![major, minor],
            text: format!("{major}.{minor}"),
        }
    }

    pub fn major(&self) -> u32 {
        self.parts[0]
    }

    pub fn minor(&self) -> u32 {
        self.parts.get(1).copied().unwrap_or(0)
    }

    pub fn major_minor(&self) -> Self {
        Self::new(self.major(), self.minor())
    }

    /// For comparing with a range.
    pub fn as_release(&self) -> pep440_rs::Version {
        pep440_rs::Version::new(self.parts.iter().map(|&part| u64::from(part)))
    }

    /// Stands for the last patch of a Python.
    pub fn late_patch(&self) -> pep440_rs::Version {
        pep440_rs::Version::new([self.major(), self.minor(), 99].map(u64::from))
    }

    pub fn parts(&self) -> &[u32] {
        &self.parts
    }

    /// Whether the two agree as far as both go: `12` and `12.5.1` each agree with `12.5`.
    pub fn agrees(&self, other: &Self) -> bool {
        self.parts.iter().zip(&other.parts).all(|(a, b)| a == b)
    }

    /// The numbers at the start of a package's version, such as `3.11.4` of `3.11.4rc1`.
    pub fn leading(text: &str) -> Result<Self> {
        let end = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        text[..end].trim_end_matches('.').parse()
    }
}

impl FromStr for Dotted {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let bare = text.trim().trim_start_matches(['v', 'V']);
        let parts = bare
            .split('.')
            .map(|part| part.parse().ok())
            .collect::<Option<_>>();
        let parts =
            parts.with_context(|| format!("`{text}` is not a version of numbers and dots"))?;
        Ok(Self {
            parts,
            text: bare.to_owned(),
        })
    }
}

impl fmt::Display for Dotted {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl Ord for Dotted {
    fn cmp(&self, other: &Self) -> Ordering {
        self.parts.cmp(&other.parts)
    }
}

impl PartialOrd for Dotted {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Dotted {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Eq for Dotted {}

/// The `2.20` of a TensorFlow release.
pub fn minor_of(version: &pep440_rs::Version) -> Dotted {
    let release = version.release();
    let major = release[0];
    let minor = release.get(1).copied().unwrap_or(0);
    Dotted::new(major as u32, minor as u32)
}
