//! Reads the TOML tables in which uv, Poetry and Pipenv describe packages.

use toml::Table;

use super::reader::File;

/// The value at a path of keys, such as `tool.uv.sources`.
pub fn at<'a>(table: &'a Table, path: &str) -> Option<&'a toml::Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

pub fn text<'a>(value: &'a toml::Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

/// The items of an array. Any other value is its own one item.
pub fn items(value: Option<&toml::Value>) -> &[toml::Value] {
    match value {
        Some(toml::Value::Array(items)) => items,
        Some(other) => std::slice::from_ref(other),
        None => &[],
    }
}

pub fn strings(value: Option<&toml::Value>) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(toml::Value::as_str)
}

pub fn entries(value: Option<&toml::Value>) -> impl Iterator<Item = (&String, &toml::Value)> {
    value.and_then(toml::Value::as_table).into_iter().flatten()
}

/// `NAME[EXTRAS]`, from a table that may have `extras`.
pub fn with_extras(name: &str, details: &toml::Value) -> String {
    let extras: Vec<&str> = strings(details.get("extras")).collect();
    match extras.is_empty() {
        true => name.to_owned(),
        false => format!("{name}[{}]", extras.join(",")),
    }
}

/// A requirement that holds where all of `markers` do.
pub fn with_markers(line: String, markers: impl IntoIterator<Item = String>) -> String {
    let markers: Vec<String> = markers
        .into_iter()
        .map(|marker| format!("({marker})"))
        .collect();
    match markers.is_empty() {
        true => line,
        false => format!("{line} ; {}", markers.join(" and ")),
    }
}

/// The place of a package that a table gives by `git`, `url`, `file` or `path`, as uv, Poetry and
/// Pipenv all write it.
pub fn direct_place(file: &File, details: &toml::Value) -> Option<String> {
    if let Some(repository) = text(details, "git") {
        let revision = ["rev", "ref", "tag", "branch"]
            .iter()
            .find_map(|key| text(details, key));
        return Some(git_url(repository, revision, text(details, "subdirectory")));
    }
    let url = text(details, "url").or(text(details, "file"));
    url.map(String::from)
        .or_else(|| Some(file.path(text(details, "path")?)))
}

pub fn git_url(repository: &str, revision: Option<&str>, folder: Option<&str>) -> String {
    let repository = repository.trim_start_matches("git+");
    let mut url = match repository.contains("://") {
        true => format!("git+{repository}"),
        false => format!("git+ssh://{}", repository.replacen(':', "/", 1)),
    };
    if let Some(revision) = revision {
        url += &format!("@{revision}");
    }
    if let Some(folder) = folder {
        url += &format!("#subdirectory={folder}");
    }
    url
}
