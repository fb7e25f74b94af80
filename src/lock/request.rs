//! What a spec asks of its lock, by meaning: editing a comment, a tag or the order of pins changes nothing here.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::compat::Releases;
use crate::error::redact;
use crate::oci::Location;
use crate::sources::{Forge, Package, pin_of, pip};
use crate::spec::{Pin, Spec};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Request(BTreeMap<String, BTreeSet<String>>);

impl Request {
    /// `wheels` are those that the spec gives by path.
    pub fn of(forge: &Forge, spec: &Spec, wheels: &[Package]) -> Result<Self> {
        let mut request = Self::default();
        let mut add = |key: &str, value: &dyn std::fmt::Display| {
            request.0.entry(key.into()).or_default().insert(redact(&value.to_string()))
        };
        let stack = &spec.stack;
        add("stack.tensorflow", stack.tensorflow.get_ref());
        stack.python.iter().for_each(|it| _ = add("stack.python", &it.get_ref().0));
        stack.cuda.iter().for_each(|it| _ = add("stack.cuda", it.get_ref()));
        stack.cudnn.iter().for_each(|it| _ = add("stack.cudnn", it.get_ref()));
        stack.cuda_from.iter().for_each(|it| _ = add("stack.cuda-from", it.get_ref()));
        stack.allow.iter().for_each(|it| _ = add("stack.allow", it.get_ref()));
        spec.target.gpus.iter().for_each(|it| _ = add("target.gpus", &it.get_ref().trim().to_lowercase()));
        spec.target.driver.iter().for_each(|it| _ = add("target.driver", it.get_ref()));
        spec.pip
            .packages
            .iter()
            .filter_map(|pin| pin.get_ref().requirement())
            .for_each(|it| _ = add("pip.packages", it));
        spec.pip.exclude_newer.iter().for_each(|it| _ = add("pip.exclude-newer", &it.0));
        for wheel in wheels {
            add("local wheels", &format!("{} {}", wheel.path.clone().unwrap_or_default().display(), wheel.sha256));
        }
        match spec.base.image.as_ref().map(|image| &image.get_ref().0) {
            None => add("base", &"debian 12"),
            Some(remote @ Location::Registry(_)) => add("base", remote),
            // An image on this machine is like a wheel by path: the lock follows it.
            Some(local) => {
                add("base", &format!("{local} {}", pin_of(local, &forge.image(&local.under(&forge.folder))?)))
            }
        };
        Ok(request)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys whose values differ.
    pub fn changes<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        self.0
            .keys()
            .chain(other.0.keys())
            .filter(|key| self.0.get(*key) != other.0.get(*key))
            .map(String::as_str)
            .collect()
    }
}

/// The wheels that the spec gives by path, TensorFlow's among them.
pub fn local_wheels(forge: &Forge, spec: &Spec) -> Result<Vec<Package>> {
    let mut wheels = Vec::new();
    if let Releases::Wheel(path) = spec.stack.tensorflow.get_ref() {
        spec.existing(&spec.stack.tensorflow, path)?;
        wheels.push(pip::local_wheel(forge, path)?);
    }
    for pin in &spec.pip.packages {
        if let Pin::Wheel(path) = pin.get_ref() {
            spec.existing(pin, path)?;
            wheels.push(pip::local_wheel(forge, path)?);
        }
    }
    Ok(wheels)
}
