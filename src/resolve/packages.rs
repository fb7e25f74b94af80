//! Chooses the Python packages: the spec's pins, TensorFlow and NVIDIA's wheels, under the
//! compatibility table's rules.

use anyhow::{Result, bail};

use super::attempt::Attempt;
use crate::compat::{CudaFrom, Stack};
use crate::lockfile::Package;
use crate::packages::BuildEnv;
use crate::packages::pypi::{self, PipRequest, PipResolution, WheelName};
use crate::spec::Pin;
use crate::util::error::Failure;
use crate::util::version::Dotted;
use crate::util::{events, markers};

pub struct PipResolver<'a> {
    pub env: BuildEnv<'a>,
    pub attempt: &'a Attempt<'a>,
}

impl PipResolver<'_> {
    pub fn choose(&self, locked: Vec<Package>) -> Result<PipResolution> {
        let attempt = self.attempt;
        let Attempt { spec, table, .. } = *attempt;
        let stack = &attempt.solution.stack;
        let tensorflow = attempt.tensorflow_alone()?;
        let mut request = attempt.request()?;
        for package in &locked {
            if request
                .preferences
                .iter()
                .all(|(name, _)| *name != package.name)
            {
                request
                    .preferences
                    .push((package.name.clone(), package.version.clone()));
            }
            request.timeless.insert(package.name.clone());
        }
        request.locked = locked;
        request.compiler = super::compiler::wanted(spec, table, stack, self.env.base);
        request.with_tensorflow = Some((
            spec.pip.build_with_tensorflow.clone(),
            attempt.ruled(&tensorflow, None).into(),
        ));
        self.add_direct(&mut request)?;
        let mut needs = Vec::new();
        for package in request
            .local
            .iter()
            .filter(|package| package.name != stack.distribution)
        {
            needs.extend(pypi::requirements_of(self.env, package)?);
        }
        needs.retain(|need| {
            request
                .local
                .iter()
                .all(|package| package.name != need.name.as_ref())
        });
        *attempt.survey.local_needs.lock().unwrap() = needs;
        if request
            .local
            .iter()
            .any(|wheel| wheel.name == stack.distribution)
        {
            request
                .requirements
                .retain(|line| !tensorflow.requirements.contains(line));
        }
        if !spec.conda.packages.is_empty() || !attempt.survey.from_conda.is_empty() {
            request.aliases.extend(self.env.distributions()?);
        }
        let mut answer = events::task("resolve Python packages", None, |_| {
            super::nvidia::add_wheels(attempt, &mut request)?;
            pypi::resolve(self.env, &attempt.ruled(&request, None))
        })?;
        answer
            .aliases
            .retain(|name| table.distributions.contains(name));
        super::origins::check(self.env, attempt, &request, &answer.packages)?;
        Ok(answer)
    }

    /// Adds the packages that are given by path or URL.
    fn add_direct(&self, request: &mut PipRequest) -> Result<()> {
        let (python, glibc) = (self.env.python_version()?, &self.env.base.glibc);
        let short = python.major_minor();
        for pin in &self.attempt.spec.pins.wanted {
            let Pin::Direct {
                origin,
                extras,
                marker,
                ..
            } = &pin.value
            else {
                continue;
            };
            if !markers::holds(marker, &python) {
                continue;
            }
            let package = pypi::direct(self.env, request, origin)?;
            if WheelName::parse(&package.file)
                .is_some_and(|name| name.rank(&python, glibc).is_none())
            {
                let failure = Failure::unsatisfiable(format!(
                    "{} is not for Python {short} on x86-64 Linux with glibc {glibc}",
                    package.file
                ));
                bail!(
                    failure
                        .at(pin.place.clone(), "")
                        .hint("set stack.python to the wheel's, or build the wheel for this one")
                );
            }
            request
                .requirements
                .extend((!extras.is_empty()).then(|| format!("{}{extras}", package.name)));
            request.local.push(package);
        }
        Ok(())
    }

    /// The stack with the CUDA and cuDNN that were chosen, which another package may have moved.
    pub fn stack_with_locked_cuda(&self, packages: &[Package]) -> Stack {
        let mut stack = self.attempt.solution.stack.clone();
        if let Some(cuda) = stack
            .cuda
            .as_mut()
            .filter(|cuda| cuda.from == CudaFrom::Pip)
        {
            let major = cuda.version.major();
            let chosen = |name: &str| {
                let package = packages
                    .iter()
                    .find(|package| package.name == format!("nvidia-{name}-cu{major}"))?;
                Some(Dotted::leading(&package.version).ok()?.major_minor())
            };
            cuda.version = chosen("cuda-runtime").unwrap_or(cuda.version.clone());
            cuda.cudnn = chosen("cudnn").unwrap_or(cuda.cudnn.clone());
        }
        stack
    }
}
