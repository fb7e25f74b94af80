//! Why the pins fit no stack: every line that must change, and the nearest version that works.

use std::collections::BTreeMap;

use anyhow::Result;
use pep440_rs::{Version, VersionSpecifiers};
use pep508_rs::{Requirement, VersionOrUrl};

use super::attempt::Attempt;
use crate::compat::{Given, Rule, clash};
use crate::packages::pypi::{self, Conflict, PipRequest};
use crate::spec::{exact_version, nearest_known_package};
use crate::util::error::Failure;
use crate::util::markers;
use crate::util::text::list;

/// Characters of the resolver's account that are shown for each line.
const MAX_REASON: usize = 500;

#[derive(Clone, PartialEq)]
enum Change {
    /// Another range. An empty one frees the version.
    To(VersionSpecifiers),
    Remove,
}

type Changes = BTreeMap<String, Change>;
type Versions = BTreeMap<String, Version>;

/// A package whose lines must change.
struct Culprit {
    name: String,
    /// Nothing if no version fits.
    nearest: Option<Version>,
    reason: String,
}

struct Inquiry<'a> {
    attempt: &'a Attempt<'a>,
    request: PipRequest,
    /// The project's lines that apply to this Python.
    pins: Vec<Given<Requirement>>,
}

/// `last` is the conflict to show where trials, which know less, find none.
pub fn explain(attempt: &Attempt, last: Option<&Conflict>) -> Result<Failure> {
    let inquiry = Inquiry::new(attempt)?;
    let own = inquiry.first_conflict()?;
    let culprits = match own {
        Some(_) => inquiry.culprits()?,
        None => Vec::new(),
    };
    let conflict = own
        .as_ref()
        .or(last)
        .cloned()
        .unwrap_or(Conflict(String::new()));
    let failure = match culprits.is_empty() {
        true => inquiry.in_the_resolver_s_words(&conflict),
        false => inquiry.failure(&culprits),
    };
    Ok(inquiry.with_rule_to_blame(failure, &conflict, own.is_some()))
}

pub fn explain_several(attempt: &Attempt) -> Option<Failure> {
    let inquiry = Inquiry::new(attempt).ok()?;
    inquiry.first_conflict().ok()??;
    let culprits = inquiry.culprits().ok()?;
    (culprits.len() > 1).then(|| inquiry.failure(&culprits))
}

/// For pins that conflict with nothing, and have no wheel for the stack's Python.
pub fn explain_unbuilt(attempt: &Attempt) -> Option<Failure> {
    if pypi::is_legacy(&attempt.solution.stack.python) {
        return None;
    }
    let inquiry = Inquiry::new(attempt).ok()?;
    let culprits = inquiry.culprits().ok()?;
    (!culprits.is_empty()).then(|| inquiry.failure(&culprits))
}

impl<'a> Inquiry<'a> {
    fn new(attempt: &'a Attempt<'a>) -> Result<Self> {
        let own = &attempt.spec.pins;
        let bounds = own.constraints.iter().chain(&own.overrides).cloned();
        let mut pins: Vec<_> = own.requirements().chain(bounds).collect();
        pins.retain(|pin| {
            !attempt.table.is_tensorflow(&pin.value)
                && markers::holds(&pin.value.marker, &attempt.solution.stack.python)
        });
        let mut request = attempt.request_with_cuda()?;
        request.as_of = None;
        request.earlier.clear();
        Ok(Self {
            attempt,
            request,
            pins,
        })
    }

    fn first_conflict(&self) -> Result<Option<Conflict>> {
        if pypi::is_legacy(&self.attempt.solution.stack.python) {
            return Ok(None);
        }
        Ok(self.solve(&Changes::new())?.err())
    }

    fn changed(&self, changes: &Changes) -> PipRequest {
        let change = |line: &String| {
            let Ok(mut requirement) = line.parse::<Requirement>() else {
                return Some(line.clone());
            };
            match changes.get(requirement.name.as_ref()) {
                None => {}
                Some(Change::Remove) => return None,
                Some(Change::To(range)) => {
                    let range = Some(range.clone()).filter(|range| !range.is_empty());
                    requirement.version_or_url = range.map(VersionOrUrl::VersionSpecifier);
                }
            }
            Some(requirement.to_string())
        };
        let mut request = self.request.clone();
        for lines in [&mut request.requirements, &mut request.constraints] {
            *lines = lines.iter().filter_map(change).collect();
        }
        request
            .overrides
            .retain(|line| change(line).as_ref() == Some(line));
        // A changed line should have a wheel.
        request.sdists.retain(|name| !changes.contains_key(name));
        request
    }

    fn run(&self, request: &PipRequest) -> Result<Result<Versions, Conflict>> {
        let ruled = self.attempt.ruled(request, None);
        Ok(self.attempt.trial(&ruled)?.versions)
    }

    fn solve(&self, changes: &Changes) -> Result<Result<Versions, Conflict>> {
        self.run(&self.changed(changes))
    }

    /// Frees the lines that each conflict names until none is left, and then takes back each change
    /// that was not needed. Gives none if changing the project's lines cannot help.
    fn culprits(&self) -> Result<Vec<Culprit>> {
        let free = Change::To(VersionSpecifiers::empty());
        let (mut changes, mut reasons) = self.certain_changes();
        while let Err(conflict) = self.solve(&changes)? {
            let named = self.pins.iter().map(|pin| &pin.value);
            let named: Vec<_> = named
                .filter(|pin| conflict.mentions(pin.name.as_ref()))
                .collect();
            let before = changes.clone();
            for pin in named.iter().filter(|pin| pin.version_or_url.is_some()) {
                changes.entry(pin.name.to_string()).or_insert(free.clone());
            }
            if changes == before {
                changes.extend(
                    named
                        .iter()
                        .map(|pin| (pin.name.to_string(), Change::Remove)),
                );
            }
            if changes == before {
                return Ok(Vec::new());
            }
        }
        for name in Vec::from_iter(changes.keys().cloned()) {
            if reasons.contains_key(&name) {
                continue;
            }
            let mut fewer = changes.clone();
            fewer.remove(&name);
            let Err(conflict) = self.solve(&fewer)? else {
                changes = fewer;
                continue;
            };
            fewer.insert(name.clone(), free.clone());
            if fewer != changes && self.solve(&fewer)?.is_ok() {
                changes = fewer;
            }
            reasons.insert(name.clone(), self.reason(&name, &conflict));
        }
        let versions = self.nearest(&changes)?;
        let culprit = |(name, reason): (String, String)| Culprit {
            nearest: versions
                .get(&name)
                .filter(|_| changes[&name] != Change::Remove)
                .cloned(),
            name,
            reason,
        };
        Ok(reasons.into_iter().map(culprit).collect())
    }

    /// What the index has shown to be needed, with the reason for each.
    fn certain_changes(&self) -> (Changes, BTreeMap<String, String>) {
        let python = &self.attempt.solution.stack.python;
        let mut changes = Changes::new();
        let mut reasons = BTreeMap::new();
        let is_required = |name: &str| {
            let mut required = self.attempt.spec.pins.requirements();
            required.any(|pin| {
                pin.value.name.as_ref() == name && markers::holds(&pin.value.marker, python)
            })
        };
        for line in &self.attempt.survey.lines {
            let name = line.name();
            if !is_required(name) {
                continue;
            }
            let (change, reason) = if !line.offer.is_known {
                let guess = nearest_known_package(name);
                let guess = guess.map(|guess| format!("; did you mean `{guess}`?"));
                let reason = format!("the index has no such package{}", guess.unwrap_or_default());
                (Change::Remove, reason)
            } else if line.offer.newest.is_none() && !line.is_preferred {
                let reason = "the index has no such version for Linux".into();
                (Change::To(VersionSpecifiers::empty()), reason)
            } else if line.lacks_wheel(python) && !line.is_preferred {
                let pythons = list(&line.offer.wheels);
                let reason = format!("it has no wheel for Python {python}, only for [{pythons}]");
                (Change::To(VersionSpecifiers::empty()), reason)
            } else {
                continue;
            };
            changes.insert(name.into(), change);
            reasons.insert(name.into(), reason);
        }
        (changes, reasons)
    }

    fn pin(&self, name: &str) -> Option<&Requirement> {
        let own = self.pins.iter().map(|pin| &pin.value);
        own.filter(|pin| pin.name.as_ref() == name)
            .max_by_key(|pin| exact_version(pin).is_some())
    }

    fn reason(&self, name: &str, conflict: &Conflict) -> String {
        let solution = &self.attempt.solution;
        let is_broken = |bound| self.pin(name).is_some_and(|pin| clash(pin, bound));
        let mut rules = solution.rules.iter();
        if let Some((rule, _)) = rules.find(|(_, bounds)| bounds.iter().any(is_broken)) {
            return rule.explain(&solution.stack.tensorflow);
        }
        let account = conflict.0.replace('\n', " ");
        let account = account
            .split(", we can conclude that your")
            .next()
            .unwrap_or_default();
        match account.char_indices().nth(MAX_REASON) {
            Some((end, _)) => format!("{}…", &account[..end]),
            None => account.to_owned(),
        }
    }

    /// The resolver gives a freed line its newest version. That is the nearest for one that must go
    /// down; one that must go up gets its lowest, if that works too.
    fn nearest(&self, changes: &Changes) -> Result<Versions> {
        let newest = self.solve(changes)?.unwrap_or_default();
        let mut raised = changes.clone();
        for (name, change) in raised
            .iter_mut()
            .filter(|(_, change)| **change != Change::Remove)
        {
            let Some(version) = newest.get(name) else {
                continue;
            };
            let mut lines = self.attempt.survey.lines.iter();
            let asked = lines
                .find(|line| line.name() == name)
                .and_then(|line| line.offer.newest.as_ref());
            *change = Change::To(match asked.or(self.pin(name).and_then(exact_version)) {
                Some(asked) if asked < version => {
                    format!(">{}", asked.clone().without_local()).parse()?
                }
                _ => format!("=={version}").parse()?,
            });
        }
        let mut request = self.changed(&raised);
        request.lowest = true;
        request.requirements.retain(|line| {
            let pin = line.parse::<Requirement>();
            pin.is_ok_and(|pin| {
                exact_version(&pin).is_some() || raised.contains_key(pin.name.as_ref())
            })
        });
        let Ok(lowest) = self.run(&request)? else {
            return Ok(newest);
        };
        for (name, change) in raised
            .iter_mut()
            .filter(|(_, change)| **change != Change::Remove)
        {
            if let Some(version) = lowest.get(name) {
                *change = Change::To(format!("=={version}").parse()?);
            }
        }
        Ok(self.solve(&raised)?.unwrap_or(newest))
    }

    fn headline(&self) -> String {
        format!(
            "the Python packages cannot be met for {}",
            self.attempt.solution.stack
        )
    }

    fn failure(&self, culprits: &[Culprit]) -> Failure {
        let mut message = self.headline();
        for Culprit { name, reason, .. } in culprits {
            message += &format!("\n{name}: {reason}");
        }
        let mut failure = Failure::unsatisfiable(message);
        let mut overrides = Vec::new();
        let mut removed = Vec::new();
        for Culprit { name, nearest, .. } in culprits {
            let label = match nearest {
                Some(version) => {
                    overrides.push(format!("\"{name}=={version}\""));
                    format!("{version} fits")
                }
                None => {
                    removed.push(name);
                    "no version fits".into()
                }
            };
            for pin in self
                .pins
                .iter()
                .filter(|pin| pin.value.name.as_ref() == name)
            {
                failure = failure.at(pin.place.clone(), &label);
            }
        }
        if !removed.is_empty() {
            failure.add_hint(format!("correct or remove {}", list(removed)));
        }
        if !overrides.is_empty() {
            let overrides = list(overrides);
            failure.add_hint(format!(
                "change those lines, or add to [pip]: overrides = [{overrides}]"
            ));
            failure.add_hint(
                "where other packages are all that is against your version, an override can keep it"
                    .into(),
            );
        }
        failure
    }

    fn in_the_resolver_s_words(&self, conflict: &Conflict) -> Failure {
        let mut failure = Failure::unsatisfiable(format!("{}\n{conflict}", self.headline()));
        for pin in self
            .pins
            .iter()
            .filter(|pin| conflict.mentions(pin.value.name.as_ref()))
        {
            failure = failure.at(pin.place.clone(), "");
        }
        failure
            .hint("change a version, or replace what a package declares with `overrides` in [pip]")
    }

    /// Names the rule without which the conflict would go away. `can_try` says whether a trial
    /// shows the conflict.
    fn with_rule_to_blame(&self, failure: Failure, conflict: &Conflict, can_try: bool) -> Failure {
        let solution = &self.attempt.solution;
        let is_named = |bound: &Requirement| conflict.mentions(bound.name.as_ref());
        let suspects = solution
            .rules
            .iter()
            .filter(|(_, bounds)| bounds.iter().any(is_named));
        let is_to_blame = |rule: &&Rule| {
            let request = self.attempt.ruled(&self.request, Some(&rule.name));
            !can_try
                || self
                    .attempt
                    .trial(&request)
                    .is_ok_and(|trial| trial.versions.is_ok())
        };
        let Some(rule) = suspects.map(|(rule, _)| rule).find(is_to_blame) else {
            return failure;
        };
        failure
            .hint(rule.explain(&solution.stack.tensorflow))
            .hint(format!(
                "use allow = [\"{}\"] to go on at your own risk",
                rule.name
            ))
    }
}
