//! Rules that package metadata lacks, and the bounds on packages that follow from them.

use std::collections::BTreeMap;

use anyhow::Result;
use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{Requirement, VersionOrUrl};
use serde::Deserialize;
use version_ranges::Ranges;

use super::{CompatTable, Given, Series};
use crate::util::version::{Dotted, minor_of};

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Rule {
    pub name: String,
    tensorflow: VersionSpecifiers,
    #[serde(default)]
    requires: Vec<String>,
    #[serde(default)]
    forbids: Vec<String>,
    /// The rule holds only where a pin keeps one of these packages below its version.
    #[serde(default)]
    old_pins: BTreeMap<String, Version>,
    /// Whether much code works against it, so that a project's own pins outweigh it in `init`.
    #[serde(default)]
    pub partial: bool,
    /// Holds NVIDIA's wheels at or above those that the release was built with.
    #[serde(default)]
    pub nvidia_floor: bool,
    /// Keeps out NVIDIA's wheels for any other major of CUDA.
    #[serde(default)]
    pub one_cuda: bool,
    gpus: Option<VersionSpecifiers>,
    /// `gpus` are refused only to builds with this CUDA.
    cuda: Option<VersionSpecifiers>,
    /// `gpus` are refused only to images without this cuDNN.
    cudnn: Option<VersionSpecifiers>,
    /// What a user whom it refuses can do instead.
    pub ways_on: Option<String>,
    pub reason: String,
    pub source: String,
}

impl Rule {
    pub fn applies_to(&self, tensorflow: &Version) -> bool {
        self.tensorflow.contains(tensorflow)
    }

    pub fn suits_pins(&self, pins: &[Given<Requirement>]) -> bool {
        let is_old = |pin: &Given<Requirement>| {
            self.old_pins
                .get(pin.value.name.as_ref())
                .is_some_and(|first| {
                    versions(&pin.value).is_disjoint(&Ranges::higher_than(first.clone()))
                })
        };
        self.old_pins.is_empty() || pins.iter().any(is_old)
    }

    /// Whether it refuses a card to a build, whatever the image's cuDNN.
    pub fn refuses_gpu(&self, series: &Series, capability: &Dotted) -> bool {
        let is_its_cuda = self
            .cuda
            .as_ref()
            .is_none_or(|cuda| cuda.contains(&series.cuda.as_release()));
        self.names_gpu(capability) && is_its_cuda && self.cudnn.is_none()
    }

    pub fn refuses_cudnn(&self, capability: &Dotted, cudnn: &Dotted) -> bool {
        self.cudnn_for(capability)
            .is_some_and(|range| !range.contains(&cudnn.major_minor().as_release()))
    }

    fn cudnn_for(&self, capability: &Dotted) -> Option<&VersionSpecifiers> {
        self.cudnn.as_ref().filter(|_| self.names_gpu(capability))
    }

    fn names_gpu(&self, capability: &Dotted) -> bool {
        self.gpus
            .as_ref()
            .is_some_and(|gpus| gpus.contains(&capability.as_release()))
    }

    /// What the rule asks of packages in an image that has CUDA of this major, for these cards.
    pub fn cuda_bounds<'a>(
        &self,
        table: &CompatTable,
        major: u32,
        mut cards: impl Iterator<Item = &'a Dotted>,
    ) -> Result<Vec<Requirement>> {
        let mut bounds = Vec::new();
        if let Some(range) = cards.find_map(|capability| self.cudnn_for(capability)) {
            bounds.push(format!("nvidia-cudnn-cu{major}{range}").parse()?);
        }
        if self.one_cuda {
            for (name, _) in table.marks_of_cuda().filter(|(_, other)| *other != major) {
                bounds.push(format!("{name}<0").parse()?);
            }
        }
        Ok(bounds)
    }

    /// A quick test, which saves parsing the bounds of every rule for every release.
    pub fn may_bound(&self, pin: &Requirement) -> bool {
        let name = pin.name.as_ref();
        if self.nvidia_floor && name.starts_with("nvidia-") {
            return true;
        }
        let mut bounds = self.requires.iter().chain(&self.forbids);
        bounds.any(|bound| bound.starts_with(name))
    }

    /// What the rule asks of packages, if they are installed. No version meets the bound on a
    /// forbidden one.
    pub fn bounds(
        &self,
        table: &CompatTable,
        series: &Series,
        tensorflow: &Version,
    ) -> Result<Vec<Requirement>> {
        let minor = minor_of(tensorflow).to_string();
        let mut bounds: Vec<String> = self
            .requires
            .iter()
            .map(|bound| bound.replace("{minor}", &minor))
            .collect();
        bounds.extend(self.forbids.iter().map(|name| format!("{name}<0")));
        if self.nvidia_floor
            && let Some(toolkit) = table.toolkit(&series.cuda)
        {
            let cuda = series.cuda.major();
            let floor = |name: &str, version: &Dotted| {
                let next_major = version.major() + 1;
                format!("nvidia-{name}-cu{cuda}>={version},<{next_major}")
            };
            for (name, version) in &toolkit.wheels {
                bounds.push(floor(name, version));
            }
            bounds.push(floor("cudnn", &series.cudnn));
        }
        bounds.iter().map(|bound| Ok(bound.parse()?)).collect()
    }

    pub fn explain(&self, tensorflow: &Version) -> String {
        format!(
            "TensorFlow {tensorflow}: {} (rule `{}`, from {})",
            self.reason, self.name, self.source
        )
    }
}

/// Whether no version meets both. A pin with a marker is left to the resolver, which knows if it
/// applies.
pub fn clash(pin: &Requirement, bound: &Requirement) -> bool {
    let real = Ranges::higher_than(Version::new([0]));
    let pinned = || versions(pin).intersection(&real);
    pin.name == bound.name
        && pin.marker.is_true()
        && bound.extras.iter().all(|extra| pin.extras.contains(extra))
        && pinned().is_disjoint(&versions(bound))
}

/// Whether no version meets the bound.
pub fn forbids(bound: &Requirement) -> bool {
    versions(bound).is_disjoint(&Ranges::higher_than(Version::new([0])))
}

fn versions(requirement: &Requirement) -> Ranges<Version> {
    match &requirement.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(specifiers)) => Ranges::from(specifiers.clone()),
        _ => Ranges::full(),
    }
}

pub fn allows(pin: &Requirement, version: &Version) -> bool {
    match &pin.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) => range.contains(version),
        _ => true,
    }
}
