//! Pipenv's Pipfile and Pipfile.lock.

use anyhow::Result;
use toml::{Table, Value};

use super::pyproject::index_url;
use super::reader::{File, Reader};
use super::tables::{at, direct_place, entries, items, text, with_extras, with_markers};

/// Markers that a Pipfile may give as keys.
const MARKER_KEYS: [&str; 5] = [
    "os_name",
    "sys_platform",
    "platform_machine",
    "platform_system",
    "python_version",
];

impl Reader<'_> {
    pub(super) fn pipfile(&mut self, file: &File) -> Result<()> {
        let table = file.toml()?;
        self.pipenv_settings(file, table.get("requires"), table.get("source"))?;
        self.pipenv_packages(file, &table, ["packages", "dev-packages"], "source")
    }

    pub(super) fn pipfile_lock(&mut self, file: &File) -> Result<()> {
        let table = serde_json::from_str(&file.source.text)
            .and_then(|json| serde_json::from_value::<Table>(without_nulls(json)))
            .map_err(|error| file.fault(error))?;
        let sources = "_meta.sources";
        self.pipenv_settings(file, at(&table, "_meta.requires"), at(&table, sources))?;
        self.pipenv_packages(file, &table, ["default", "develop"], sources)
    }

    fn pipenv_settings(
        &mut self,
        file: &File,
        requires: Option<&Value>,
        sources: Option<&Value>,
    ) -> Result<()> {
        for (key, version) in entries(requires) {
            if let Some(version) = version.as_str().filter(|_| key.starts_with("python_")) {
                self.add_python(&format!("=={version}.*"), file.place_of(key));
            }
        }
        if let Some(first) = items(sources).first() {
            let url = index_url(file, first)?;
            self.pins.sources.index = url.or(self.pins.sources.index.take());
        }
        Ok(())
    }

    fn pipenv_packages(
        &mut self,
        file: &File,
        table: &Table,
        [main, development]: [&str; 2],
        sources: &str,
    ) -> Result<()> {
        let mut lists = vec![table.get(main)];
        if self.takes("dev") {
            lists.push(table.get(development));
        }
        let sources = items(at(table, sources));
        let first = sources.first().and_then(|source| text(source, "name"));
        for (name, details) in lists.into_iter().flat_map(entries) {
            if let Some(index) = text(details, "index").filter(|index| Some(*index) != first) {
                self.take_from_index(file, sources, index, name)?;
            }
            self.add_locked_hashes(file, name, details);
            let line = requirement(file, name, details);
            self.add(&line, file.role, &file.place_of(name))?;
        }
        Ok(())
    }
}

/// TOML's values, which a Pipfile has, lack null.
fn without_nulls(json: serde_json::Value) -> serde_json::Value {
    use serde_json::Value::{Array, Object};
    match json {
        Array(items) => items
            .into_iter()
            .filter(|item| !item.is_null())
            .map(without_nulls)
            .collect(),
        Object(entries) => {
            let entries = entries.into_iter().filter(|(_, value)| !value.is_null());
            entries
                .map(|(key, value)| (key, without_nulls(value)))
                .collect()
        }
        other => other,
    }
}

fn requirement(file: &File, name: &str, details: &Value) -> String {
    let name = with_extras(name, details);
    let range = details.as_str().or(text(details, "version")).unwrap_or("*");
    let line = match (direct_place(file, details), range.trim()) {
        (Some(place), _) => format!("{name} @ {place}"),
        (None, "*") => name,
        (None, bare) if bare.starts_with(char::is_numeric) => format!("{name}=={bare}"),
        (None, range) => format!("{name}{range}"),
    };
    let by_key = MARKER_KEYS
        .iter()
        .filter_map(|key| Some(format!("{key} {}", text(details, key)?)));
    let whole = text(details, "markers").map(String::from);
    with_markers(line, by_key.chain(whole))
}
