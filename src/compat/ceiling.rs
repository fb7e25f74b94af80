//! How far the packages that TensorFlow is tied to may move by themselves.

use std::fmt;

use pep440_rs::{Version, VersionSpecifier};
use pep508_rs::{PackageName, Requirement};

use super::CompatTable;
use crate::util::names::within;
use crate::util::version::{Dotted, minor_of};

/// The newest minor of a package with which a minor of TensorFlow has passed the gate.
#[derive(Clone, Debug, PartialEq)]
pub struct Ceiling {
    pub name: PackageName,
    pub minor: Dotted,
    pub tensorflow: Dotted,
}

impl Ceiling {
    pub fn allows(&self, version: &Version) -> bool {
        minor_of(version) <= self.minor
    }

    /// As `numpy<2.6`, for a ceiling of 2.5.
    pub fn bound(&self) -> Requirement {
        let next = Dotted::new(self.minor.major(), self.minor.minor() + 1);
        let below = VersionSpecifier::less_than_version(next.as_release());
        within(self.name.clone(), below)
    }
}

impl fmt::Display for Ceiling {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{} {} is the newest with which TensorFlow {} has passed the gate",
            self.name, self.minor, self.tensorflow
        )
    }
}

impl CompatTable {
    /// A release that is newer than the table takes the ceilings of the last one in it.
    pub fn ceilings(&self, tensorflow: &Version) -> Vec<Ceiling> {
        let nearest = self.passed.range(..=minor_of(tensorflow)).next_back();
        let Some((tensorflow, passed)) = nearest else {
            return Vec::new();
        };
        let ceiling = |name: &PackageName| {
            Some(Ceiling {
                name: name.clone(),
                minor: passed.get(name)?.clone(),
                tensorflow: tensorflow.clone(),
            })
        };
        self.behaviour.tied.iter().filter_map(ceiling).collect()
    }
}
