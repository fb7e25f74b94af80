//! A first spec for a project, from the files that list its packages. They are read, and never run.

use std::path::Path;

use anyhow::Result;
use pep508_rs::{Requirement, VersionOrUrl};
use regex::Regex;

use super::read_text;
use crate::compat::Matrix;
use crate::error::Failure;
use crate::events;
use crate::version::minor_of;

const SCRIPTS: [&str; 4] = ["train.py", "main.py", "run.py", "app.py"];

pub fn draft(folder: &Path, matrix: &Matrix) -> Result<String> {
    let is_tensorflow = |it: &Requirement| matrix.distributions.iter().any(|name| name == it.name.as_ref());
    let (tensorflows, mut packages): (Vec<_>, Vec<_>) = requirements(folder)?.into_iter().partition(is_tensorflow);
    // `pip freeze` lists NVIDIA's wheels, which the stack brings.
    packages.retain(|package| !package.name.as_ref().starts_with("nvidia-cu"));
    let newest = matrix.releases().map(|(_, release)| minor_of(&release.version)).max();
    let version = tensorflows.iter().find_map(|it| match &it.version_or_url {
        Some(VersionOrUrl::VersionSpecifier(range)) if range.len() == 1 => {
            Some(range.to_string().trim_start_matches("==").into())
        }
        Some(VersionOrUrl::VersionSpecifier(range)) => Some(range.to_string()),
        _ => None,
    });
    let quoted = |text: String| toml::Value::from(text).to_string();
    let tensorflow = quoted(version.or(newest.map(String::from)).unwrap_or_default());
    let cpu = if tensorflows.iter().any(|it| it.name.as_ref().ends_with("-cpu")) { "" } else { "# " };
    let packages: String = packages.iter().map(|package| format!("    {},\n", quoted(package.to_string()))).collect();
    let script = SCRIPTS.into_iter().find(|name| folder.join(name).is_file());
    let (known, script) = script.map_or(("# ", SCRIPTS[0]), |script| ("", script));
    Ok(format!(
        r#"[image]
# tags = ["registry.example.com/ml/trainer:tf{{{{tensorflow}}}}"]

[stack]
tensorflow = {tensorflow}
# python = "3.11"  # the default is the newest that the release has
{cpu}cuda = "none"  # makes a CPU image

[target]
# gpus = ["T4", "A100"]  # refuses a stack that these cards cannot run

[pip]
packages = [
{packages}]

[app]
source = "."
{known}command = ["python", "{script}"]
"#
    ))
}

fn requirements(folder: &Path) -> Result<Vec<Requirement>> {
    let found = ["requirements.txt", "pyproject.toml", "setup.py"].map(|name| folder.join(name));
    for path in found.iter().filter(|path| path.is_file()) {
        let text = read_text(path)?;
        let lines: Vec<String> = match path.extension().and_then(|it| it.to_str()) {
            Some("txt") => {
                let text = text.replace('\r', "").replace("\\\n", " ");
                let bare = |line: &str| {
                    format!(" {line}").split(" #").next()?.split(" --hash").next().map(|it| it.trim().to_owned())
                };
                text.lines().filter_map(bare).filter(|line| !line.is_empty()).collect()
            }
            Some("toml") => {
                let table: toml::Table =
                    text.parse().map_err(|error| Failure::usage(format!("{}: {error}", path.display())))?;
                table.get("project").and_then(|it| it.get("dependencies")?.clone().try_into().ok()).unwrap_or_default()
            }
            _ => install_requires(&text),
        };
        let parse = |line: &String| {
            let left_out = |_: &_| events::warn(format!("{}: `{line}` is left out of the spec", path.display()));
            line.parse::<Requirement>().inspect_err(left_out).ok()
        };
        if !lines.is_empty() {
            return Ok(lines.iter().filter_map(parse).collect());
        }
    }
    Ok(Vec::new())
}

/// The strings of `install_requires=[…]`, or of the list that it names.
fn install_requires(setup: &str) -> Vec<String> {
    const STRING: &str = r#""([^"\n]*)"|'([^'\n]*)'"#;
    let pattern = |text: &str| Regex::new(text).expect("our patterns are valid");
    let setup = pattern(r"(?m)(^|\s)#.*$").replace_all(setup, "");
    let name = pattern(r"install_requires\s*=\s*(\w+)")
        .captures(&setup)
        .map_or("install_requires".into(), |it| it[1].to_owned());
    let Some(list) = pattern(&format!(r"\b{name}\s*=\s*[\[(]((?:{STRING}|[\s,])*)[\])]")).captures(&setup) else {
        if setup.contains("install_requires") {
            events::warn("setup.py computes its install_requires; add those packages to the spec yourself");
        }
        return Vec::new();
    };
    pattern(STRING)
        .captures_iter(&list[1])
        .filter_map(|it| Some(it.get(1).or(it.get(2))?.as_str().to_owned()))
        .collect()
}
