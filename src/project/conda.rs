//! conda's files: environment.yml, and the lists that `conda list` prints.
//!
//! TensorFlow, Python and CUDA go to the stack, programs to conda-forge and Python packages to pip.
//! An export also holds all that conda added, in versions that pip's rules may forbid, so its
//! versions are only preferred.

use anyhow::Result;
use lazy_regex::regex;
use pep508_rs::{PackageName, Requirement};
use rattler_conda_types::{MatchSpec, ParseStrictness};
use yaml_serde::Value;

use super::reader::{File, Reader, Role};
use super::{Change, Pin};
use crate::compat::Given;
use crate::knowledge;
use crate::util::error::{Failure, Place};
use crate::util::names::normalise;
use crate::util::version::Dotted;

struct Entry {
    name: String,
    pip_name: PackageName,
    /// As conda has it, such as `1.16.*` or `>=1,<2`.
    version: Option<String>,
    build: Option<String>,
    place: Place,
}

/// Whether a file of requirements is what `conda list` prints, in any of its forms.
pub(super) fn is_list(text: &str) -> bool {
    let sign = regex!(r"(?m)^(@EXPLICIT|# Name +Version +Build.*|[\w.-]+=[\w.!+]+=[\w.+]+)\s*$");
    sign.is_match(text)
}

impl Reader<'_> {
    pub(super) fn environment(&mut self, file: &File) -> Result<()> {
        let document: Value =
            yaml_serde::from_str(&file.source.text).map_err(|error| file.fault(error))?;
        let Some(dependencies) = document["dependencies"].as_sequence() else {
            let hint = "conda's environment.yml has a list under `dependencies:`";
            return Err(file.has_no_list(hint));
        };
        let mut entries = Vec::new();
        let mut pip_lines = Vec::new();
        for item in dependencies {
            if let Some(line) = item
                .as_str()
                .or(item["sel(linux)"].as_str())
                .or(item["sel(unix)"].as_str())
            {
                entries.push(Entry::parse(line, file.place_of(line))?);
            }
            let nested = item["pip"].as_sequence().into_iter().flatten();
            pip_lines.extend(nested.filter_map(Value::as_str));
        }
        let is_export = is_export(&entries);
        let first = self.pins.wanted.len();
        for line in pip_lines {
            self.pip_line(line, file, &file.place_of(line))?;
        }
        // pip leaves conda's version alone, unless it is given another.
        let from_pip: Vec<PackageName> = self.pins.wanted[first..]
            .iter()
            .filter(|pin| !matches!(&pin.value, Pin::Requirement(bare) if bare.version_or_url.is_none()))
            .filter_map(|pin| pin.value.name().cloned())
            .collect();
        entries.retain(|entry| {
            !from_pip
                .iter()
                .any(|it| knowledge::are_same(it, &entry.pip_name))
        });
        if is_export {
            self.only_prefer(first);
        }
        self.conda_entries(&entries, is_export, file.role)
    }

    pub(super) fn conda_list(&mut self, lines: &[(String, Place)]) -> Result<()> {
        let mut entries = Vec::new();
        for (line, place) in lines.iter().filter(|(line, _)| line != "@EXPLICIT") {
            let columns: Vec<&str> = if line.contains("://") {
                let file = line.rsplit('/').next().unwrap_or(line);
                let mut columns: Vec<&str> = file.rsplitn(3, '-').collect();
                columns.reverse();
                columns
            } else {
                line.split_whitespace().take(3).collect()
            };
            let line = match columns[..] {
                [name, version, "<pip>"] => format!("{name}={version}=pypi_0"),
                [name, version, build] if version.starts_with(char::is_numeric) => {
                    let build = build.split(['.', '#']).next().unwrap_or(build);
                    format!("{name}={version}={build}")
                }
                _ => line.clone(),
            };
            entries.push(Entry::parse(&line, place.clone())?);
        }
        self.conda_entries(&entries, is_export(&entries), Role::Wanted)
    }

    fn conda_entries(&mut self, entries: &[Entry], is_export: bool, role: Role) -> Result<()> {
        let first = self.pins.wanted.len();
        for entry in entries {
            let Entry { name, place, .. } = entry;
            let is_from_pip = entry.build.as_deref() == Some("pypi_0");
            let is_python_package = entry.build.as_ref().map(|build| build.contains("py"));
            if name == "python" {
                self.add_python(&entry.specifiers(), place.clone());
            } else if ["cudatoolkit", "cuda-version", "cuda-toolkit"].contains(&name.as_str()) {
                let version = entry.version.as_deref().unwrap_or_default();
                let version = Dotted::leading(version.trim_start_matches('='));
                self.pins.conda.cuda = version.ok().map(|version| Given {
                    value: Dotted::new(version.major(), version.minor()),
                    place: place.clone(),
                });
            } else if knowledge::is_tensorflow(&entry.pip_name) || is_from_pip {
                self.add_entry(entry, role)?;
            } else if knowledge::is_conda_program(name) && !is_export {
                self.pins.conda.programs.push(name.clone());
            } else if knowledge::is_conda_library(name)
                || is_export && is_python_package == Some(false)
            {
                self.pins.note(
                    Change::LeftOut("as conda's libraries and tools".into()),
                    name,
                );
            } else {
                self.add_entry(entry, role)?;
                self.pins
                    .conda
                    .packages
                    .insert(entry.pip_name.clone(), name.clone());
            }
        }
        if is_export {
            self.only_prefer(first);
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Entry, role: Role) -> Result<()> {
        let name = &entry.pip_name;
        let line = format!("{name}{}", entry.specifiers());
        if line.parse::<Requirement>().is_ok() {
            return self.add(&line, role, &entry.place);
        }
        let how = "in any version, since pip has no form for conda's";
        self.pins.note(Change::Taken(how.into()), name);
        self.add(name.as_ref(), role, &entry.place)
    }

    /// Turns the versions of the requirements from `first` on into preferences, but TensorFlow's.
    fn only_prefer(&mut self, first: usize) {
        for pin in &mut self.pins.wanted[first..] {
            if let Pin::Requirement(requirement) = &mut pin.value
                && !knowledge::is_tensorflow(&requirement.name)
            {
                self.pins.conda.preferred.push(Given {
                    value: (**requirement).clone(),
                    place: pin.place.clone(),
                });
                requirement.version_or_url = None;
            }
        }
    }
}

fn is_export(entries: &[Entry]) -> bool {
    let builds = entries.iter().filter(|entry| entry.build.is_some()).count();
    let has_plumbing = entries
        .iter()
        .any(|entry| entry.name == "ca-certificates" && entry.version.is_some());
    has_plumbing || builds * 2 > entries.len()
}

impl Entry {
    fn parse(line: &str, place: Place) -> Result<Self> {
        let without_channel = line.rsplit("::").next().unwrap_or(line).trim();
        let unreadable = || {
            let failure = Failure::usage(format!("`{line}` is not a package of conda's"));
            failure
                .at(place.clone(), "")
                .hint("write one such as numpy=1.26")
        };
        let spec = MatchSpec::from_str(without_channel, ParseStrictness::Lenient);
        let spec = spec.map_err(|_| unreadable())?;
        let name = spec.name.to_string().to_lowercase();
        let build = spec.build.map(|build| build.to_string());
        let own: PackageName = normalise(&name).parse().map_err(|_| unreadable())?;
        let is_from_pip = build.as_deref() == Some("pypi_0");
        let renamed = knowledge::package_of_conda(own.as_ref()).filter(|_| !is_from_pip);
        Ok(Self {
            name,
            pip_name: renamed.cloned().unwrap_or(own),
            version: spec.version.map(|version| version.to_string()),
            build,
            place,
        })
    }

    /// The versions, as pip has them. A wheel's version may have more parts than conda's.
    fn specifiers(&self) -> String {
        let Some(version) = self.version.as_deref().filter(|version| *version != "*") else {
            return String::new();
        };
        let bound = |bound: &str| {
            let bare = bound.trim_start_matches('=');
            match bare.parse::<Dotted>() {
                Ok(exact) if exact.parts().len() > 2 || self.name == "python" => {
                    format!("=={bare}.*")
                }
                _ if bare.starts_with(char::is_numeric) => format!("=={bare}"),
                _ => bound.to_owned(),
            }
        };
        let bounds: Vec<String> = version.split(',').map(bound).collect();
        bounds.join(",")
    }
}
