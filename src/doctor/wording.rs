//! Puts a log's own values into the words of a finding.

use lazy_regex::regex;
use regex::Captures;

use crate::knowledge::{is_public, package_of_module, releases_with};
use crate::remedy::{BEFORE_KERAS_3, Edit, Remedy};
use crate::util::text::{list, redact};

/// Characters that are kept of what a log says.
const MAX_QUOTE: usize = 300;

/// Fills the placeholders that `messages.toml` describes. `matches` has the groups of each match.
pub fn fill(text: &str, matches: &[Vec<String>]) -> String {
    let placeholder_pattern = regex!(r"\{(all|[1-9])(?::([a-z]+))?\}");
    let value = |placeholder: &Captures| {
        let groups: Vec<&String> = match placeholder[1].parse::<usize>() {
            Ok(number) => Vec::from_iter(matches.first().and_then(|groups| groups.get(number - 1))),
            Err(_) => matches.iter().filter_map(|groups| groups.first()).collect(),
        };
        let form = placeholder.get(2).map(|form| form.as_str());
        let mut values = Vec::new();
        for group in groups {
            let value = match form {
                Some("cudnn") => cudnn_version(group),
                Some("cuda") => cuda_version(group),
                Some("distribution") => distribution(group),
                _ => group.clone(),
            };
            if !values.contains(&value) {
                values.push(value);
            }
        }
        list(values)
    };
    placeholder_pattern.replace_all(text, value).into_owned()
}

/// Nothing if the remedy would add a package that is not known to have the module.
pub fn fill_remedy(remedy: &Remedy, matches: &[Vec<String>]) -> Option<Remedy> {
    let fill_edit = |edit: &Edit| match edit {
        Edit::AddPip(name) if name == "{1:distribution}" => {
            let name = matches.first()?.first()?;
            let package = package_of_module(name).or(name.parse().ok().filter(is_public))?;
            Some(Edit::AddPip(package.to_string()))
        }
        Edit::Set(setting, range) if range == "{1:keras-2}" => {
            let name = matches.first().and_then(|groups| groups.first());
            let known = name.and_then(|name| releases_with(name).next());
            Some(Edit::Set(
                *setting,
                known.map_or(BEFORE_KERAS_3.into(), ToString::to_string),
            ))
        }
        Edit::AddAptWith(file) => Some(Edit::AddAptWith(fill(file, matches))),
        other => Some(other.clone()),
    };
    remedy
        .0
        .iter()
        .map(fill_edit)
        .collect::<Option<_>>()
        .map(Remedy)
}

/// A log's words, short and safe to show: a URL loses its credentials and the values of its query,
/// where a signed one has its signature.
pub fn quote(text: &str) -> String {
    let query = regex!(r#"((?:://|url: /)[^\s"'?]*\?)([^\s"']+)"#);
    let value = regex!("=[^&]+");
    let star = |url: &Captures| format!("{}{}", &url[1], value.replace_all(&url[2], "=***"));
    let text = redact(text.trim());
    let text = query.replace_all(&text, star);
    let mut characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    let mut quote: String = characters.by_ref().take(MAX_QUOTE).collect();
    if characters.next().is_some() {
        quote.push_str("...");
    }
    quote
}

/// CUDNN_VERSION is 1000 * major + 100 * minor + patch, with 10000 * major from cuDNN 9.
fn cudnn_version(text: &str) -> String {
    let (number, unit) = match text.parse::<u32>() {
        Ok(number @ 10_000..) => (number, 10_000),
        Ok(number @ 1000..) => (number, 1000),
        _ => return text.to_owned(),
    };
    format!("{}.{}.{}", number / unit, number % unit / 100, number % 100)
}

/// CUDA_VERSION is 1000 * major + 10 * minor.
fn cuda_version(text: &str) -> String {
    match text.parse::<u32>() {
        Ok(number @ 1000..) => format!("{}.{}", number / 1000, number % 1000 / 10),
        _ => text.to_owned(),
    }
}

/// A package of an unknown module's name may be a stranger's.
fn distribution(module: &str) -> String {
    let known = package_of_module(module);
    known.map_or(format!("the package that has {module}"), |name| {
        name.to_string()
    })
}
