//! Makes the pins of a project's files, which may come from any system, fit a Linux image.

use std::sync::LazyLock;

use pep440_rs::{Operator, Version, VersionSpecifier};
use pep508_rs::{Requirement, VersionOrUrl};
use regex::Regex;

use super::names::NAMES;
use crate::compat::Given;
use crate::spec::{Origin, Pin, Pins, exact_version};
use crate::util::error::Place;
use crate::util::markers;
use crate::util::version::minor_of;

/// `own` are the spec's `packages`, which stay as they are but for overrides.
pub(super) fn finish(mut pins: Pins, own: Vec<Given<Pin>>) -> Pins {
    let all = own.iter().chain(&pins.wanted);
    pins.as_written = all.map(|pin| pin.value.to_string()).collect();
    keep_one_tensorflow(&mut pins);
    hold_tensorflow_to_its_other_build(&mut pins);
    for Given { value, place } in std::mem::take(&mut pins.wanted) {
        let value = match value {
            Pin::Requirement(requirement) if requirement.name.as_ref() == "python" => {
                if let Some(VersionOrUrl::VersionSpecifier(value)) = requirement.version_or_url {
                    pins.pythons.push(Given { value, place });
                }
                continue;
            }
            Pin::Requirement(requirement) => match for_linux(&mut pins, *requirement) {
                Some(requirement) => Pin::Requirement(Box::new(requirement)),
                None => continue,
            },
            direct => match follow_tensorflow_s_wheel(&mut pins, &direct, &place) {
                Wheel::Colab => continue,
                Wheel::Other => direct,
            },
        };
        pins.wanted.push(Given { value, place });
    }
    let names: Vec<String> = pins
        .wanted
        .iter()
        .filter_map(|pin| pin.value.name())
        .collect();
    pins.preferred
        .retain(|pin| names.contains(&pin.value.name.to_string()));
    pins.wanted.splice(0..0, own);
    apply_overrides(&mut pins);
    pins
}

/// A lock that was made on a Mac may have `tensorflow-macos` alone.
fn hold_tensorflow_to_its_other_build(pins: &mut Pins) {
    let is_other = |pin: &Given<Requirement>| NAMES.is_other_tensorflow(pin.value.name.as_ref());
    let is_usual = |pin: &Given<Requirement>| {
        NAMES.family(pin.value.name.as_ref()) == "tensorflow" && !is_other(pin)
    };
    if pins.constraints.iter().any(is_usual) {
        return;
    }
    if let Some(pin) = pins.constraints.iter_mut().find(|pin| is_other(pin)) {
        pin.value.name = "tensorflow".parse().expect("it is a name");
    }
}

enum Wheel {
    /// A build that only Colab's machines can fetch.
    Colab,
    Other,
}

/// A wheel of TensorFlow by URL gives the release and the Python.
fn follow_tensorflow_s_wheel(pins: &mut Pins, pin: &Pin, place: &Place) -> Wheel {
    static WHEEL: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"/tensorflow(?:_[cg]pu)?-(\d[\d.]*)[^/-]*-cp(\d)(\d+)-[^/]*linux[^/]*\.whl")
            .unwrap()
    });
    let Pin::Direct {
        origin: Origin::Url(url),
        marker,
        ..
    } = pin
    else {
        return Wheel::Other;
    };
    let Some(found) = WHEEL.captures(url.path()).filter(|_| marker.is_true()) else {
        return Wheel::Other;
    };
    if let Ok(value) = Pin::try_from(format!("tensorflow=={}", &found[1])) {
        let place = place.clone();
        pins.wanted.push(Given { value, place });
    }
    if let Ok(value) = format!("=={}.{}.*", &found[2], &found[3]).parse() {
        let place = place.clone();
        pins.pythons.push(Given { value, place });
    }
    if !url.path().contains("zzzcolab") {
        return Wheel::Other;
    }
    pins.note("taken in the index's own build", "Colab's tensorflow");
    Wheel::Colab
}

/// The requirement that a line stands for in the image, if any.
fn for_linux(pins: &mut Pins, mut requirement: Requirement) -> Option<Requirement> {
    if !markers::may_hold(&requirement.marker) {
        return Some(requirement);
    }
    let name = requirement.name.to_string();
    if let Some(reason) = NAMES.reason_to_leave_out(&name) {
        pins.note(&format!("left out, as {reason}"), &name);
        return None;
    }
    if requirement.version_or_url.is_none() && NAMES.is_part_of_python(&name) {
        pins.note("left out, as parts of Python", &name);
        return None;
    }
    if let Some(package) = NAMES.modules.get(&name) {
        pins.note(&format!("taken as {package}"), &name);
        return package.parse().ok();
    }
    let exact = exact_version(&requirement).cloned();
    // Only another index has a build such as `2.1.0+cu118`.
    let has_one_index = pins.index.is_none()
        && pins.extra_indexes.is_empty()
        && pins.indexes.is_empty()
        && pins.find_links.is_empty()
        && pins
            .locked_files
            .get(&name)
            .into_iter()
            .flatten()
            .all(|file| file.origin.is_none());
    let is_tensorflow = NAMES.family(&name) == "tensorflow";
    if let Some(version) = exact.as_ref().filter(|version| version.is_local())
        && (has_one_index || is_tensorflow)
    {
        pins.note("taken in the index's own build", &requirement.to_string());
        let public = VersionSpecifier::equals_version(version.clone().without_local());
        requirement.version_or_url = Some(VersionOrUrl::VersionSpecifier(public.into()));
    }
    if is_tensorflow {
        // The stack brings CUDA.
        requirement.extras.clear();
    }
    if NAMES.is_other_tensorflow(&name) {
        pins.note("taken as tensorflow", &name);
        requirement.name = "tensorflow".parse().ok()?;
    }
    // The index has dropped nightly builds and most previews.
    if let Some(preview) = exact.filter(|version| is_tensorflow && version.is_dev()) {
        pins.note("taken as its release", &format!("{name} {preview}"));
        let release =
            VersionSpecifier::from_version(Operator::EqualStar, minor_of(&preview).as_release());
        requirement.version_or_url = Some(VersionOrUrl::VersionSpecifier(release.ok()?.into()));
    }
    Some(requirement)
}

/// A freeze often has two builds of TensorFlow, where one was installed over the other. The last is
/// the one that its estimator or TensorBoard goes with, or else the newer.
fn keep_one_tensorflow(pins: &mut Pins) {
    let version_of = |requirement: &Requirement, family: &[&str]| {
        let is_named = family.contains(&NAMES.family(requirement.name.as_ref()).as_str());
        let applies = is_named && requirement.marker.is_true();
        exact_version(requirement).filter(|_| applies).cloned()
    };
    let versions = |family: &[&str]| -> Vec<(String, Version)> {
        let pinned = pins
            .requirements()
            .filter_map(|pin| Some((pin.value.name.to_string(), version_of(&pin.value, family)?)));
        pinned.collect()
    };
    let companions = versions(&["tensorflow-estimator", "tensorboard"]);
    let rank = |(_, version): &(String, Version)| {
        let same_minor = |(_, other): &&(String, Version)| minor_of(other) == minor_of(version);
        (
            companions.iter().filter(same_minor).count(),
            version.clone(),
        )
    };
    let Some((kept_name, kept)) = versions(&["tensorflow"]).into_iter().max_by_key(rank) else {
        return;
    };
    let is_overwritten = |pin: &mut Given<Pin>| match &pin.value {
        Pin::Requirement(other) if other.name.as_ref() != kept_name => {
            version_of(other, &["tensorflow"]).is_some_and(|version| version != kept)
        }
        _ => false,
    };
    let overwritten: Vec<_> = pins.wanted.extract_if(.., is_overwritten).collect();
    for pin in overwritten {
        let reason = format!("left out, since an image has one TensorFlow, {kept}");
        pins.note(&reason, &pin.value.to_string());
    }
}

/// The resolver applies overrides to what packages declare. They replace the user's own lines too.
fn apply_overrides(pins: &mut Pins) {
    let family = |requirement: &Requirement| NAMES.family(requirement.name.as_ref());
    let overrides = &pins.overrides;
    let is_overridden = |pin: &Requirement| {
        let mut names = overrides.iter().map(|line| family(&line.value));
        names.any(|name| name == family(pin))
    };
    pins.preferred.retain(|pin| !is_overridden(&pin.value));
    for line in overrides {
        pins.locked_files.remove(line.value.name.as_ref());
    }
    // uv's lock was made with the overrides of its project, and agrees with them.
    pins.constraints.retain(|pin| {
        let mut own = overrides
            .iter()
            .filter(|line| family(&line.value) == family(&pin.value));
        own.all(|line| !crate::compat::clash(&pin.value, &line.value))
    });
    let mut wanted = Vec::new();
    for pin in std::mem::take(&mut pins.wanted) {
        let replaced = match &pin.value {
            Pin::Requirement(requirement) if is_overridden(requirement) => requirement,
            _ => {
                wanted.push(pin);
                continue;
            }
        };
        for line in overrides {
            if family(&line.value) != family(replaced) {
                continue;
            }
            let mut requirement = replaced.clone();
            requirement.version_or_url = line.value.version_or_url.clone();
            requirement.marker.and(line.value.marker.clone());
            wanted.push(Given {
                value: Pin::Requirement(requirement),
                place: line.place.clone(),
            });
        }
    }
    pins.wanted = wanted;
}
