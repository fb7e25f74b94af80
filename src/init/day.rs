//! Chooses `as-of`, the day whose packages the project gets.

use anyhow::Result;
use jiff::ToSpan;
use jiff::civil::Date;
use pep440_rs::Version;

use super::signs::{Sighting, sightings};
use super::{Drafter, history};
use crate::compat::{Release, allows};
use crate::knowledge::KERAS_3;
use crate::project::{FileKind, is_aside};
use crate::util::version::minor_of;

impl Drafter<'_> {
    /// `is_narrowed` says that the code is older than its files allow.
    pub(super) fn choose_day(&mut self, is_narrowed: bool) {
        let files = &self.outline.requirements;
        let has_lock = files.iter().any(|file| FileKind::of(file).is_lock());
        let Some(best) = self.best().filter(|_| !has_lock) else {
            return;
        };
        let (paths, what) = match files.is_empty() {
            true => (code_patterns(), "the code".into()),
            false => (files.clone(), files[0].clone()),
        };
        if let Some(day) = self.dockerfile.day {
            self.outline.as_of = Some(day);
            return self.guessed(format!(
                "as-of {day}, the month of {}",
                self.dockerfile.from
            ));
        }
        let changed = history::last_change(self.folder, &paths);
        let a_year_on = self.a_year_after(&best);
        let is_capped = minor_of(&best.version) != minor_of(&self.newest().version);
        let keras_2 = self
            .last_day_of_keras_2()
            .filter(|_| self.may_be_keras_2(&best));
        let (day, why) = match (changed, keras_2, a_year_on) {
            (Some(day), ..) if !is_narrowed || Some(day) < a_year_on => {
                (day, format!("the last change to {what}"))
            }
            (None, Some(day), _) => (
                day,
                "the last day of Keras 2, since nothing shows that the code is for Keras 3".into(),
            ),
            (_, _, Some(day)) if is_capped => (
                day,
                format!(
                    "when TensorFlow {} was in wide use",
                    minor_of(&best.version)
                ),
            ),
            _ => return,
        };
        if Some(day) < self.newest().date {
            self.outline.as_of = Some(day);
            self.guessed(format!("as-of {day}, {why}"));
        }
    }

    fn a_year_after(&self, release: &Release) -> Option<Date> {
        let (first, _) = self.table.era(&release.version)?;
        first.checked_add(1.year()).ok().max(release.date)
    }

    fn last_day_of_keras_2(&self) -> Option<Date> {
        let (first, _) = self.table.era(&Version::new(KERAS_3))?;
        first.yesterday().ok()
    }

    /// Whether `best` has Keras 3, and nothing shows that the project's Keras code is for that.
    pub(super) fn may_be_keras_2(&self, best: &Release) -> bool {
        let new = Version::new(KERAS_3);
        let Ok((allowed, pins)) = self
            .releases(&self.outline)
            .and_then(|all| Ok((all, self.pins()?)))
        else {
            return false;
        };
        let old = allowed
            .iter()
            .map(|(release, _)| &release.version)
            .find(|version| **version < new);
        let keras_2 = Version::new([2, 15]);
        let is_keras_3 =
            |pin: &pep508_rs::Requirement| pin.name.as_ref() == "keras" && !allows(pin, &keras_2);
        let is_new =
            |sign: &Sighting| sign.tensorflow.contains(&new) && !sign.tensorflow.contains(&keras_2);
        best.version >= new
            && old.is_some()
            && self.uses_keras()
            && !pins.requirements().any(|pin| is_keras_3(&pin.value))
            && !sightings(self.code, &pins).iter().any(is_new)
    }

    pub(super) fn last_change_to_code(&self) -> Option<Date> {
        history::last_change(self.folder, &code_patterns())
    }

    /// The code may have moved on since its requirements last changed, and use names of a later
    /// release than that day's.
    pub(super) fn catch_up_with_code(&mut self, signs: &[Sighting]) -> Result<()> {
        let (Some(day), Some(best)) = (self.outline.as_of, self.best()) else {
            return Ok(());
        };
        let main = || signs.iter().filter(|sign| !is_aside(&sign.file));
        let suits =
            |release: &Release| main().all(|sign| sign.tensorflow.contains(&release.version));
        let Some(sign) = main().find(|sign| !sign.tensorflow.contains(&best.version)) else {
            return Ok(());
        };
        let mut undated = self.outline.clone();
        undated.as_of = None;
        let releases = self
            .releases(&undated)?
            .into_iter()
            .map(|(release, _)| release);
        let first = releases
            .filter(suits)
            .filter_map(|release| release.date)
            .min();
        for later in [self.last_change_to_code(), first]
            .into_iter()
            .flatten()
            .filter(|it| *it > day)
        {
            self.outline.as_of = Some(later);
            if self.best().is_some_and(|best| suits(&best)) {
                self.guessed(format!(
                    "as-of {later} in place of that, since {} has {}",
                    sign.file, sign.what
                ));
                return Ok(());
            }
        }
        self.outline.as_of = Some(day);
        Ok(())
    }
}

fn code_patterns() -> Vec<String> {
    vec![":(glob)**/*.py".into(), ":(glob)**/*.ipynb".into()]
}
