//! Chooses the Python packages: the spec's pins, TensorFlow and NVIDIA's wheels, under the matrix's rules.

use anyhow::{Context, Result, bail};
use pep508_rs::Requirement;

use crate::compat::{CudaFrom, Matrix, Solution, Stack};
use crate::error::{Exit, Failure};
use crate::events;
use crate::sources::pip::{self, Answer, Question, WheelName};
use crate::sources::{Foundation, Package};
use crate::spec::Spec;
use crate::version::Dotted;

pub struct Chooser<'a> {
    pub foundation: Foundation<'a>,
    pub spec: &'a Spec,
    pub matrix: &'a Matrix,
    pub solution: &'a Solution,
}

impl Chooser<'_> {
    pub fn choose(&self, local: Vec<Package>, locked: Vec<Package>) -> Result<Answer> {
        let Stack { tensorflow, distribution, python, .. } = &self.solution.stack;
        let glibc = &self.foundation.base.glibc;
        if let Some(wheel) =
            local.iter().find(|it| WheelName::parse(&it.file).and_then(|name| name.rank(python, glibc)).is_none())
        {
            let failure = Failure::unsatisfiable(format!(
                "{} is not for Python {python} on x86-64 Linux with glibc {glibc}",
                wheel.file
            ));
            bail!(failure.hint("set stack.python to the wheel's, or build the wheel for this one"));
        }
        // The resolver gives way on what comes last, so the user's packages come first.
        let pins = self.spec.pip.packages.iter().filter_map(|pin| pin.get_ref().requirement());
        let mut question = Question {
            requirements: pins.map(Requirement::to_string).collect(),
            preferences: locked.iter().map(|package| (package.name.clone(), package.version.clone())).collect(),
            aliases: self
                .matrix
                .distributions
                .iter()
                .filter(|it| *it != distribution)
                .map(|it| (it.clone(), tensorflow.to_string()))
                .collect(),
            exclude_newer: self.spec.pip.exclude_newer.as_ref().map(|time| time.0),
            locked,
            local,
            ..Question::default()
        };
        if !question.local.iter().any(|wheel| wheel.name == *distribution) {
            question.requirements.push(format!("{distribution}=={tensorflow}"));
        }
        question.requirements.push("pip".into());
        events::task("resolve Python packages", None, |_| {
            self.add_cuda(&mut question)?;
            self.under_rules(&question, None).map_err(|error| self.blame(&question, error))
        })
    }

    /// A version that the spec gives is exact. Otherwise the one that the release was built with is only preferred,
    /// so that torch or jax can raise it.
    fn add_cuda(&self, question: &mut Question) -> Result<()> {
        let Some(cuda) = &self.solution.stack.cuda else { return Ok(()) };
        let toolkit = self.matrix.toolkit(&cuda.version).context("the solver chose a toolkit that the matrix lacks")?;
        match cuda.from {
            CudaFrom::Base => return Ok(()),
            CudaFrom::Conda => {
                question.requirements.extend(toolkit.ptxas.clone().filter(|_| cuda.needs.xla_tools));
                return Ok(());
            }
            CudaFrom::Pip => {}
        }
        let wheel = |name: &str| format!("nvidia-{name}-cu{}", cuda.version.major());
        let exact = self.spec.stack.cuda.is_some();
        let mut preferred = Vec::new();
        for (name, version) in &toolkit.wheels {
            question.requirements.push(if exact { format!("{}=={version}", wheel(name)) } else { wheel(name) });
            preferred.push((wheel(name), version.to_string()));
        }
        let given = self.spec.stack.cudnn.as_ref().map(|line| line.get_ref());
        let cudnn =
            format!("{}=={}.*", wheel("cudnn"), given.filter(|given| given.parts().len() > 2).unwrap_or(&cuda.cudnn));
        question.requirements.push(if given.is_some() { cudnn.clone() } else { wheel("cudnn") });
        // The matrix has cuDNN's minors, and the index knows their last patches.
        let alone = Question {
            requirements: vec![cudnn],
            no_dependencies: true,
            exclude_newer: question.exclude_newer,
            ..Question::default()
        };
        preferred.extend(
            pip::resolve(self.foundation, &alone)?.packages.into_iter().map(|package| (package.name, package.version)),
        );
        preferred.retain(|(name, _)| question.preferences.iter().all(|(other, _)| other != name));
        question.preferences.extend(preferred);
        question.requirements.extend(self.solution.series.extra_wheels.iter().cloned());
        Ok(())
    }

    fn under_rules(&self, question: &Question, except: Option<&str>) -> Result<Answer> {
        let rules = self.solution.rules.iter().filter(|(rule, _)| Some(rule.name.as_str()) != except);
        // A constraint cannot name an extra; the solver has already refused pins that do.
        let constraints = rules
            .flat_map(|(_, bounds)| bounds)
            .filter(|bound| bound.extras.is_empty())
            .map(Requirement::to_string)
            .collect();
        pip::resolve(self.foundation, &Question { constraints, ..question.clone() })
    }

    /// Names the rule without which a conflict would go away, if there is one.
    fn blame(&self, question: &Question, error: anyhow::Error) -> anyhow::Error {
        if error.downcast_ref::<Failure>().is_none_or(|failure| failure.exit != Exit::Unsatisfiable) {
            return error;
        }
        let said = format!("{error:#}");
        let mentions = |requirement: &Requirement| said.to_lowercase().contains(requirement.name.as_ref());
        let mut failure =
            Failure::unsatisfiable(format!("the Python packages cannot be met for {}\n{said}", self.solution.stack));
        for pin in self.spec.pip.packages.iter().filter(|pin| pin.get_ref().requirement().is_some_and(mentions)) {
            failure = failure.at(self.spec.place(pin), "");
        }
        let mut suspects =
            self.solution.rules.iter().filter(|(_, bounds)| bounds.iter().any(mentions)).map(|(rule, _)| rule);
        match suspects.find(|rule| self.under_rules(question, Some(&rule.name)).is_ok()) {
            Some(rule) => failure.hint(rule.explain(&self.solution.stack.tensorflow)).hint(format!(
                "change the pin or the release, or use allow = [\"{}\"] to go on at your own risk",
                rule.name
            )),
            None => failure.hint("loosen a pin, or choose another TensorFlow or Python"),
        }
        .into()
    }

    /// The stack with the CUDA and cuDNN that were chosen, which another package may have moved.
    pub fn settle(&self, packages: &[Package]) -> Stack {
        let mut stack = self.solution.stack.clone();
        if let Some(cuda) = stack.cuda.as_mut().filter(|cuda| cuda.from == CudaFrom::Pip) {
            let major = cuda.version.major();
            let chosen = |name: &str| {
                let package = packages.iter().find(|package| package.name == format!("nvidia-{name}-cu{major}"))?;
                Some(Dotted::leading(&package.version).ok()?.major_minor())
            };
            cuda.version = chosen("cuda-runtime").unwrap_or(cuda.version.clone());
            cuda.cudnn = chosen("cudnn").unwrap_or(cuda.cudnn.clone());
        }
        stack
    }
}
