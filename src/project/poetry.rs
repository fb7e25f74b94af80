//! Poetry's tables in pyproject.toml.

use anyhow::Result;
use toml::{Table, Value};

use super::pyproject::index_url;
use super::reader::{File, Reader};
use super::tables::{at, direct_place, entries, items, strings, text, with_extras, with_markers};
use crate::util::names::normalise;
use crate::util::version::Dotted;

impl Reader<'_> {
    pub(super) fn poetry(&mut self, file: &File, table: &Table) -> Result<()> {
        let sources = items(at(table, "tool.poetry.source"));
        for source in sources {
            // Poetry asks the others only for a package that names them, or that no index has.
            let is_first = source.get("secondary").is_none()
                && text(source, "priority")
                    .is_none_or(|priority| ["primary", "default"].contains(&priority));
            if is_first {
                let url = index_url(file, source)?;
                self.pins.sources.extra_indexes.extend(url);
            } else if text(source, "priority") != Some("explicit") {
                self.pins.note(
                    super::Change::SecondaryIndex,
                    text(source, "name").unwrap_or_default(),
                );
            }
        }
        let mut optional = Vec::new();
        for (extra, names) in entries(at(table, "tool.poetry.extras")) {
            if self.takes(extra) {
                optional.extend(strings(Some(names)).map(normalise));
            }
        }
        let mut lists = vec![at(table, "tool.poetry.dependencies")];
        let old_group = at(table, "tool.poetry.dev-dependencies");
        if old_group.is_some() && self.takes("dev") {
            lists.push(old_group);
        }
        for (name, group) in entries(at(table, "tool.poetry.group")) {
            if self.takes(name) {
                lists.push(group.get("dependencies"));
            }
        }
        for (name, choices) in lists.into_iter().flat_map(entries) {
            let place = file.place_of(&format!("\n{name}"));
            if let ("python", Some(range)) = (name.as_str(), choices.as_str()) {
                self.add_python(&specifiers(range), place);
                continue;
            }
            for details in items(Some(choices)) {
                let is_optional = details.get("optional").and_then(Value::as_bool) == Some(true);
                if is_optional && !optional.contains(&normalise(name)) {
                    continue;
                }
                if let Some(source) = text(details, "source") {
                    self.take_from_index(file, sources, source, name)?;
                }
                self.add(&requirement(file, name, details), file.role, &place)?;
            }
        }
        Ok(())
    }
}

fn requirement(file: &File, name: &str, details: &Value) -> String {
    let name = with_extras(name, details);
    let range = details.as_str().or(text(details, "version"));
    let line = match direct_place(file, details) {
        Some(place) => format!("{name} @ {place}"),
        None => format!("{name}{}", specifiers(range.unwrap_or("*"))),
    };
    let mut markers = Vec::from_iter(text(details, "markers").map(String::from));
    markers.extend(text(details, "platform").map(|system| format!("sys_platform == '{system}'")));
    let pythons = specifiers(text(details, "python").unwrap_or("*"));
    for bound in pythons.split(',').filter(|bound| !bound.is_empty()) {
        let version = bound.trim_start_matches(['<', '>', '=', '!', '~']);
        let operator = &bound[..bound.len() - version.len()];
        let variable = match version.split('.').count() {
            ..=2 => "python_version",
            _ => "python_full_version",
        };
        markers.push(format!("{variable} {operator} '{version}'"));
    }
    with_markers(line, markers)
}

/// Poetry's range as pip's. pip has no "or", so several ranges become the one that spans them.
pub(super) fn specifiers(range: &str) -> String {
    let choices = range.split('|').filter(|choice| !choice.trim().is_empty());
    let choices: Vec<Vec<String>> = choices.map(bounds).collect();
    let [first, .., last] = &choices[..] else {
        return choices.concat().join(",");
    };
    let lower = first.iter().filter(|bound| !bound.starts_with(['<', '!']));
    let lower = lower.map(|bound| bound.replace("==", ">=").replace(".*", ""));
    let upper = last
        .iter()
        .filter_map(|bound| match bound.strip_prefix("==") {
            Some(version) => Some(format!("<={}", version.replace('*', "9999"))),
            None => bound.starts_with('<').then(|| bound.clone()),
        });
    lower.chain(upper).collect::<Vec<_>>().join(",")
}

fn bounds(range: &str) -> Vec<String> {
    let mut bounds = Vec::new();
    let mut operator = String::new();
    for word in range.split([',', ' ']).filter(|word| !word.is_empty()) {
        let version = word.trim_start_matches(['<', '>', '=', '!', '~', '^']);
        operator += &word[..word.len() - version.len()];
        if version.is_empty() {
            continue;
        }
        let parts = Dotted::leading(version).map_or(Vec::new(), |dotted| dotted.parts().to_vec());
        let last = parts.len().saturating_sub(1);
        let mut below_next = |position: usize| {
            let kept: String = parts[..position]
                .iter()
                .map(|part| format!("{part}."))
                .collect();
            bounds.push(format!(">={version}"));
            bounds.push(format!("<{kept}{}", u64::from(parts[position]) + 1));
        };
        match std::mem::take(&mut operator).as_str() {
            _ if version == "*" => {}
            "^" if !parts.is_empty() => {
                below_next(parts.iter().position(|part| *part > 0).unwrap_or(last))
            }
            "~" if !parts.is_empty() => below_next(last.min(1)),
            "" | "=" => bounds.push(format!("=={version}")),
            other => bounds.push(format!("{other}{version}")),
        }
    }
    bounds
}

#[cfg(test)]
mod tests {
    #[test]
    fn poetry_s_ranges_become_pip_s() {
        for (range, expected) in [
            ("2.12.1", "==2.12.1"),
            ("^1.2.3", ">=1.2.3,<2"),
            ("^0.2.3", ">=0.2.3,<0.3"),
            ("^0.0.3", ">=0.0.3,<0.0.4"),
            ("^0", ">=0,<1"),
            ("~1.2.3", ">=1.2.3,<1.3"),
            ("~1", ">=1,<2"),
            ("~=1.2", "~=1.2"),
            ("1.2.*", "==1.2.*"),
            ("*", ""),
            (">= 3.8, < 3.11", ">=3.8,<3.11"),
            (">=3.8 <3.11", ">=3.8,<3.11"),
            ("2.8.0 || 2.9.1", ">=2.8.0,<=2.9.1"),
            ("~2.7 || ^3.5", ">=2.7,<4"),
        ] {
            assert_eq!(super::specifiers(range), expected, "{range}");
        }
    }
}
