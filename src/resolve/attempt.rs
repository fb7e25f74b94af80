//! One stack to try, and what the resolver of Python packages is asked for it.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use pep440_rs::Version;
use pep508_rs::Requirement;

use super::survey::{Line, Survey};
use crate::compat::{CompatTable, Releases, Solution, Stack};
use crate::packages::Sources;
use crate::packages::pypi::{self, Conflict, Machine, PipRequest, Trial};
use crate::spec::{Spec, exact_version};
use crate::util::days::{day_of, end_of};
use crate::util::version::Dotted;

pub struct Attempt<'a> {
    pub sources: &'a Sources,
    pub spec: &'a Spec,
    pub table: &'a CompatTable,
    pub glibc: &'a Dotted,
    pub survey: &'a Survey,
    pub solution: Solution,
    /// Loose pins are taken as they were then.
    pub day: Option<Timestamp>,
    /// What earlier attempts on this Python found to need an sdist.
    pub sdists: BTreeSet<String>,
}

/// What a trial shows of an attempt.
pub enum Quick {
    Fits,
    Conflict(Conflict),
    /// The resolver has met a loose pin by going years back, to a version that nobody has used with
    /// this release.
    Ancient(Conflict),
}

/// A package that is this much older than TensorFlow, and has later versions, is ancient.
const ANCIENT: SignedDuration = SignedDuration::from_hours(2 * 365 * 24);

impl Attempt<'_> {
    pub fn tensorflow_alone(&self) -> Result<PipRequest> {
        let Stack {
            tensorflow,
            distribution,
            ..
        } = &self.solution.stack;
        let all = &self.table.distributions;
        let others = all.iter().filter(|name| *name != distribution);
        let exclude_newer = self.spec.pip.exclude_newer.as_ref();
        let mut request = PipRequest {
            aliases: others
                .map(|name| (name.clone(), tensorflow.to_string()))
                .collect(),
            exclude_newer: exclude_newer.map(|time| time.get_ref().0),
            ceilings: super::ceilings::in_force(self.table, self.spec, tensorflow),
            ..PipRequest::default()
        };
        match self.spec.stack.tensorflow.get_ref() {
            Releases::Wheel(path) => request.local.push(pypi::local(self.sources, path)?),
            _ => request
                .requirements
                .push(format!("{distribution}=={tensorflow}")),
        }
        Ok(request)
    }

    /// The project's pins and TensorFlow, without the rules, CUDA, or packages by path or URL.
    pub fn request(&self) -> Result<PipRequest> {
        let pins = &self.spec.pins;
        let python = &self.solution.stack.python;
        // The solver has already held the release to any line on TensorFlow.
        let for_pip = |pin: &Requirement| {
            let is_own = !self.table.is_tensorflow(pin)
                && !self.survey.not_for_pip.contains(pin.name.as_ref());
            is_own.then(|| pin.to_string())
        };
        let mut request = self.tensorflow_alone()?;
        // The resolver gives way on what comes last, so the user's packages come first.
        let own = pins.requirements().filter_map(|pin| for_pip(&pin.value));
        request.requirements.splice(0..0, own);
        request.requirements.push("pip".into());
        request.constraints = pins
            .constraints
            .iter()
            .filter_map(|pin| for_pip(&pin.value))
            .collect();
        request.overrides = pins
            .overrides
            .iter()
            .filter_map(|pin| for_pip(&pin.value))
            .collect();
        let limits = &self.sources.fetcher.mirrors.limits;
        request.unbounded.extend(limits.placed.keys().cloned());
        request.prereleases = pins.prereleases;
        request.as_of = self.day;
        request.timeless = self.timeless();
        request.earlier = self.companions();
        request.sdists = self.sdists.clone();
        request.sdists.extend(limits.no_binary.iter().cloned());
        for line in &self.survey.lines {
            let is_usable = !line.is_preferred || !line.lacks_wheel(python);
            let needs_sdist = line.offer.is_source || line.lacks_wheel(python) && is_exact(line);
            if is_usable && needs_sdist {
                request.sdists.insert(line.name().into());
            }
            if let Some(version) = line.offer.newest.as_ref().filter(|_| line.is_preferred) {
                request
                    .preferences
                    .push((line.name().into(), version.to_string()));
            }
        }
        Ok(request)
    }

    pub fn request_with_cuda(&self) -> Result<PipRequest> {
        let mut request = self.request()?;
        super::nvidia::add_wheels(self, &mut request)?;
        Ok(request)
    }

    /// The packages whose version is given, or whose pin the day cannot meet.
    fn timeless(&self) -> BTreeSet<String> {
        let is_later = |line: &Line| line.offer.first_upload > self.day;
        let given = self.survey.lines.iter().filter(|line| {
            let is_preferred = line.is_preferred && line.offer.newest.is_some();
            is_exact(line) || is_preferred || is_later(line)
        });
        let mut names: BTreeSet<String> = given.map(|line| line.name().into()).collect();
        names.extend(self.table.distributions.iter().cloned());
        for index in &self.spec.pip.indexes {
            names.extend(index.packages.iter().cloned());
        }
        names.insert("pip".into());
        names
    }

    /// The last day of the release's own time, for each pin that must be of that time and can be.
    fn companions(&self) -> BTreeMap<String, Timestamp> {
        let era = self.table.era(&self.solution.stack.tensorflow);
        let last = era.and_then(|(_, last)| last).map(end_of);
        let Some(last) = last.filter(|last| Some(*last) < self.day) else {
            return BTreeMap::new();
        };
        let lines = self.survey.lines.iter().filter(|line| {
            let mut companions = self.table.behaviour.companions.iter();
            companions.any(|name| name == line.name()) && line.offer.first_upload <= Some(last)
        });
        lines.map(|line| (line.name().into(), last)).collect()
    }

    /// Adds the bounds of every rule, but the one that is named.
    pub fn ruled(&self, request: &PipRequest, except: Option<&str>) -> PipRequest {
        let rules = self.solution.rules.iter();
        let rules = rules.filter(|(rule, _)| Some(rule.name.as_str()) != except);
        // A constraint cannot name an extra; the solver has already refused pins that do.
        let bounds = rules
            .flat_map(|(_, bounds)| bounds)
            .filter(|bound| bound.extras.is_empty());
        let mut request = request.clone();
        request
            .constraints
            .extend(bounds.map(Requirement::to_string));
        request
    }

    /// pip, which resolves for the oldest Pythons, has no quick way.
    pub fn try_quickly(&mut self) -> Result<Quick> {
        if pypi::is_legacy(&self.solution.stack.python) {
            return Ok(Quick::Fits);
        }
        let mut request = self.ruled(&self.request_with_cuda()?, None);
        let needs = self.survey.local_needs.lock().unwrap().clone();
        request
            .requirements
            .extend(needs.iter().map(Requirement::to_string));
        let trial = self.trial(&request)?;
        self.sdists = trial.sdists;
        Ok(match trial.versions {
            Ok(versions) => {
                let mut lines = self.survey.lines.iter();
                let ancient = lines.find_map(|line| self.ancient(line, versions.get(line.name())?));
                ancient.map_or(Quick::Fits, Quick::Ancient)
            }
            Err(conflict) => Quick::Conflict(conflict),
        })
    }

    fn ancient(&self, line: &Line, chosen: &Version) -> Option<Conflict> {
        let newest = line
            .offer
            .newest
            .as_ref()
            .filter(|newest| chosen < *newest && !line.is_preferred)?;
        let tensorflow = &self.solution.stack.tensorflow;
        let (released, _) = self.table.era(tensorflow)?;
        let uploaded = pypi::first_upload(self.sources, line.name(), chosen)?;
        (end_of(released).duration_since(uploaded) > ANCIENT).then(|| {
            Conflict(format!(
                "beside TensorFlow {tensorflow}, {} can only be {chosen}, of {}, though it has {newest}",
                line.name(),
                day_of(uploaded)
            ))
        })
    }

    /// The newest release in a range that the lines of a conflict take on a Python, if there were
    /// no rules and no other lines.
    pub fn newest_release_for(
        &self,
        conflict: &Conflict,
        python: &Dotted,
        [oldest, newest]: [&Version; 2],
    ) -> Result<Option<Version>> {
        let mut request = self.request()?;
        request.requirements.retain(|line| {
            let pin = line.parse::<Requirement>();
            pin.is_ok_and(|pin| {
                conflict.mentions(pin.name.as_ref()) && !self.table.is_tensorflow(&pin)
            })
        });
        request
            .requirements
            .insert(0, format!("tensorflow>={oldest},<={newest}"));
        request.aliases.clear();
        request.earlier.clear();
        for mut need in self.survey.local_needs.lock().unwrap().clone() {
            if self.table.is_tensorflow(&need) {
                need.name = "tensorflow".parse()?;
            }
            request.requirements.push(need.to_string());
        }
        let others = self
            .table
            .distributions
            .iter()
            .filter(|name| *name != "tensorflow");
        request
            .overrides
            .extend(others.map(|name| format!("{name}; sys_platform == 'none'")));
        let mut found = None;
        // The resolver passes over a release that needs an sdist, unless it has no other.
        while found.as_ref() != Some(newest) {
            let trial = self.trial_on(python, &request)?;
            let Some(version) = trial
                .versions
                .ok()
                .and_then(|mut all| all.remove("tensorflow"))
            else {
                break;
            };
            request.requirements[0] = format!("tensorflow>{version},<={newest}");
            request.sdists = trial.sdists;
            found = Some(version);
        }
        Ok(found)
    }

    pub fn trial(&self, request: &PipRequest) -> Result<Trial> {
        self.trial_on(&self.solution.stack.python, request)
    }

    fn trial_on(&self, python: &Dotted, request: &PipRequest) -> Result<Trial> {
        let python = python.late_patch();
        let machine = Machine {
            sources: self.sources,
            python: &python.to_string().parse()?,
            glibc: self.glibc,
        };
        pypi::trial(machine, request)
    }
}

fn is_exact(line: &Line) -> bool {
    exact_version(&line.pin.value).is_some()
}
