//! What the user is told when the search has had to compromise.

use super::attempt::Attempt;
use super::survey::{Survey, SurveyedPin};
use crate::compat::Choice;
use crate::packages::pypi::Conflict;
use crate::util::days::day_of;
use crate::util::text::list_first;

/// The pins that are named for each reason.
const SHOWN: usize = 3;

/// Why the search took `found` in place of `wanted`, if they differ.
pub fn held_back(
    wanted: Choice,
    found: Choice,
    survey: &Survey,
    conflicts: &[Conflict],
) -> Option<String> {
    let (release, python) = (&wanted.release().version, wanted.python());
    if (release, python) == (&found.release().version, found.python()) {
        return None;
    }
    let pins_where = |test: &dyn Fn(&SurveyedPin) -> bool| {
        let pins = survey.pins.iter().filter(|pin| test(pin));
        list_first(
            SHOWN,
            pins.map(|it| format!("{} ({})", it.pin.value, it.pin.place)),
        )
    };
    let misses = |pin: &SurveyedPin, python| pin.lacks_wheel(python) || pin.rules_out(python);
    let lacking = pins_where(&|pin| misses(pin, python) && !misses(pin, found.python()));
    let conflicting = pins_where(&|pin| conflicts.iter().any(|it| it.involves(pin.name())));
    let mut reasons = Vec::new();
    if !lacking.is_empty() {
        reasons.push(format!("Python {python} has no wheel of {lacking}"));
    }
    if !conflicting.is_empty() {
        reasons.push(format!("later stacks conflict with {conflicting}"));
    }
    if reasons.is_empty() {
        reasons.extend(conflicts.first().map(Conflict::to_string));
    }
    Some(format!(
        "TensorFlow {release} on Python {python} is held back to {} on {}: {}",
        found.release().version,
        found.python(),
        reasons.join("; ")
    ))
}

/// Why the attempt's packages are not those of the spec's `as-of`, if they are not.
pub fn as_of_not_kept(attempt: &Attempt) -> Option<String> {
    let asked = day_of(attempt.search.spec.stack.as_of.as_ref()?.0);
    let why = match attempt.as_of.map(day_of) {
        Some(day) if day == asked => return None,
        Some(day) => format!("TensorFlow or a pin needs packages of {day}"),
        None if attempt.survey.is_undated => "the index gives no dates".into(),
        None if !attempt.has_trials() => {
            format!(
                "Python {} gets the last packages that it has",
                attempt.python()
            )
        }
        None => "the pins need later packages, and get today's".into(),
    };
    Some(format!("as-of {asked} gives way: {why}"))
}
