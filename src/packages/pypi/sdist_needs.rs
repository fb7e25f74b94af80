//! What an sdist's own files say of building it.

use anyhow::{Context, Result};
use pep508_rs::Requirement;
use regex::Regex;

use crate::layer::{FileTree, Node};

/// For an sdist that names none. Many old ones import pkg_resources, which setuptools 82 drops.
const USUAL: &str = "setuptools<82";

/// An old setup.py imports these and declares neither. Each comes with the pattern that shows it.
const UNDECLARED: [(&str, &str); 2] = [
    ("cython<3", r"(?m)^\s*(from|import) Cython"),
    ("numpy", r"(?m)^\s*(from|import) numpy"),
];

const NATIVE: [&str; 6] = [".c", ".cc", ".cpp", ".cxx", ".pyx", ".i"];

/// CMake 4 refuses the projects that were written for 3.4 or older.
const CMAKE: [&str; 2] = ["cmake <4", "make"];

fn bytes(source: &FileTree, path: &str) -> Result<Vec<u8>> {
    match source.get(path).and_then(Node::data) {
        Some(data) => data.bytes(),
        None => Ok(Vec::new()),
    }
}

/// The Python packages that build it.
pub(super) fn requirements(source: &FileTree) -> Result<Vec<Requirement>> {
    let project: toml::Table = toml::from_slice(&bytes(source, "pyproject.toml")?)
        .context("cannot read its pyproject.toml")?;
    let named = project
        .get("build-system")
        .and_then(|system| system.get("requires")?.as_array());
    let mut requirements = Vec::new();
    if let Some(named) = named {
        for line in named.iter().filter_map(toml::Value::as_str) {
            requirements.push(line.parse()?);
        }
    } else {
        requirements.push(USUAL.parse()?);
        let script = bytes(source, "setup.py")?;
        let script = String::from_utf8_lossy(&script);
        for (package, pattern) in UNDECLARED {
            if Regex::new(pattern)?.is_match(&script) {
                requirements.push(package.parse()?);
            }
        }
    }
    requirements.extend(["pip".parse()?, "wheel".parse()?]);
    Ok(requirements)
}

pub(super) fn is_native(source: &FileTree) -> bool {
    let mut paths = source.files().map(|(path, _)| path);
    paths.any(|path| NATIVE.iter().any(|ending| path.ends_with(ending)))
}

/// The programs that build it, less those that `given` has a version of.
pub(super) fn tools(source: &FileTree, given: &[String]) -> Vec<String> {
    let mut paths = source.files().map(|(path, _)| path);
    if !paths.any(|path| path.ends_with("CMakeLists.txt")) {
        return Vec::new();
    }
    let name = |tool: &str| tool.split([' ', '<', '>', '=']).next().map(String::from);
    let is_given = |tool: &&str| given.iter().any(|other| name(other) == name(tool));
    let missing = CMAKE.into_iter().filter(|tool| !is_given(tool));
    missing.map(String::from).collect()
}
