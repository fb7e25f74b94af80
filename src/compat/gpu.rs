//! Cards by the names that people use, and whether a build has code for them.

use std::fmt;

use anyhow::{Context, Result};
use pep440_rs::Version;
use serde::{Deserialize, Serialize};

use super::{CompatTable, Series};
use crate::util::text::nearest;
use crate::util::version::Dotted;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cards {
    pub toolkit: Dotted,
    pub names: Vec<String>,
}

/// `sm_80` is machine code for one capability; `compute_80` is that and PTX as well.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Target {
    pub capability: Dotted,
    pub ptx: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fit {
    MachineCode,
    /// The driver must compile every kernel first, which can take half an hour.
    Ptx,
    None,
}

impl Fit {
    /// Machine code runs on later minors of its major; only PTX crosses majors.
    pub fn of(targets: &[Target], card: &Dotted) -> Self {
        let older = || targets.iter().filter(|target| target.capability <= *card);
        if older().any(|target| target.capability.major() == card.major()) {
            Self::MachineCode
        } else if older().any(|target| target.ptx) {
            Self::Ptx
        } else {
            Self::None
        }
    }
}

impl Target {
    /// From the `80` of `sm_80`.
    pub fn numbered(number: u32, ptx: bool) -> Self {
        Self {
            capability: Dotted::new(number / 10, number % 10),
            ptx,
        }
    }
}

impl TryFrom<String> for Target {
    type Error = anyhow::Error;

    fn try_from(text: String) -> Result<Self> {
        let parse = |prefix: &str, ptx: bool| {
            let rest = text.strip_prefix(prefix)?;
            let number = rest
                .trim_start_matches(['_', '-'])
                .trim_end_matches(['a', 'f']);
            Some(Self::numbered(number.parse().ok()?, ptx))
        };
        parse("sm", false)
            .or_else(|| parse("compute", true))
            .with_context(|| format!("`{text}` is not a target such as sm_80 or compute_80"))
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let kind = if self.ptx { "compute" } else { "sm" };
        write!(
            f,
            "{kind}_{}{}",
            self.capability.major(),
            self.capability.minor()
        )
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.to_string()
    }
}

impl CompatTable {
    /// The compute capability of `T4`, `nvidia-tesla-k80`, `A100-SXM4-80GB`, `sm_90` or `8.6`.
    pub fn capability(&self, name: &str) -> Option<Dotted> {
        let name = name.trim().to_lowercase();
        let number = Target::try_from(name.clone())
            .map(|target| target.capability)
            .or_else(|_| name.parse());
        if let Ok(capability) = number
            && self.gpus.contains_key(&capability)
        {
            return Some(capability);
        }
        let mut typed = words(&name);
        // Words come off the end until a card is left, so `RTX 6000 Ada` wins over any shorter
        // name.
        while !typed.is_empty() {
            let model = typed.concat();
            let model = model.strip_suffix("ti").unwrap_or(&model);
            let is_model = |card: &String| {
                let card = words(card).concat();
                card == model
                    || card.strip_prefix("rtx").or(card.strip_prefix("gtx")) == Some(model)
            };
            for (capability, cards) in &self.gpus {
                if cards.names.iter().any(is_model) {
                    return Some(capability.clone());
                }
            }
            typed.pop();
        }
        None
    }

    /// Whether a build has code for a card, and no rule keeps it or its cuDNN from that card.
    pub fn claims(
        &self,
        series: &Series,
        tensorflow: &Version,
        cudnn: Option<&Dotted>,
        card: &Dotted,
    ) -> bool {
        let mut rules = self.rules.iter().filter(|rule| rule.applies_to(tensorflow));
        let is_refused = rules.any(|rule| {
            rule.refuses_gpu(series, card) || cudnn.is_some_and(|it| rule.refuses_cudnn(card, it))
        });
        !is_refused && Fit::of(&series.gpu_targets, card) != Fit::None
    }

    pub fn nearest_card(&self, name: &str) -> Option<&str> {
        let known = self.gpus.values().flat_map(|cards| &cards.names);
        nearest(name, known.map(String::as_str))
    }
}

fn words(name: &str) -> Vec<String> {
    const IGNORED: [&str; 6] = ["", "nvidia", "tesla", "geforce", "quadro", "grid"];
    name.split(|c: char| !c.is_ascii_alphanumeric())
        .map(str::to_lowercase)
        .filter(|word| !IGNORED.contains(&word.as_str()))
        .collect()
}
