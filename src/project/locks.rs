//! The locks of other tools. uv's and Poetry's hold packages for every system, extra and group, so
//! they bound what pyproject.toml asks for. pylock.toml lists what to install.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use pep440_rs::Version;
use toml::{Table, Value};
use url::Url;

use super::reader::{File, Reader, Role};
use super::tables::{at, direct_place, git_url, items, strings, text, with_markers};
use super::{Origin, Pin};
use crate::util::urls::without_credentials;

impl Reader<'_> {
    pub(super) fn uv_lock(&mut self, file: &File) -> Result<()> {
        let table = self.lock_of_project(file)?;
        let mut indexed = Vec::new();
        for package in items(table.get("package")) {
            let source = |key| text(package.get("source")?, key);
            if let Some(registry) = source("registry") {
                self.add_locked_files(file, package, registry);
                let forks = strings(package.get("resolution-markers"));
                let forks: Vec<String> = forks.map(|marker| format!("({marker})")).collect();
                indexed.push((package, (!forks.is_empty()).then(|| forks.join(" or "))));
            } else if let Some((url, commit)) = source("git").and_then(|url| url.rsplit_once('#')) {
                self.hold_to_commit(url.split('?').next().unwrap_or(url), commit);
            } else if let (Some(_), Some(name)) = (source("url"), text(package, "name")) {
                for archive in ["wheels", "sdist"]
                    .iter()
                    .flat_map(|key| items(package.get(key)))
                {
                    self.add_archive_hash(file, name, archive);
                }
            }
        }
        self.hold_to_versions(file, &indexed)
    }

    pub(super) fn poetry_lock(&mut self, file: &File) -> Result<()> {
        let table = self.lock_of_project(file)?;
        let mut indexed = Vec::new();
        for package in items(table.get("package")) {
            self.add_locked_files(file, package, "");
            let source = |key| text(package.get("source")?, key);
            match (source("type"), source("url"), source("resolved_reference")) {
                (kind @ (None | Some("legacy")), url, _) => {
                    if let (Some(_), Some(url)) = (kind, url) {
                        self.hold_to_index(file, package, url)?;
                    }
                    indexed.push((package, text(package, "markers").map(String::from)))
                }
                (Some("git"), Some(url), Some(commit)) => self.hold_to_commit(url, commit),
                _ => {}
            }
            // Before Poetry 1.3, the files stood in one table at the lock's end.
            let name = text(package, "name").unwrap_or_default();
            let files = at(&table, "metadata.files").and_then(|files| files.get(name));
            for entry in items(files) {
                self.add_locked_file(file, name, text(package, "version"), entry, "");
            }
        }
        self.hold_to_versions(file, &indexed)
    }

    /// Has a package of Poetry's lock come from the index that it came from.
    fn hold_to_index(&mut self, file: &File, package: &Value, url: &str) -> Result<()> {
        let name = text(package, "name").unwrap_or_default();
        let source = text(&package["source"], "reference").unwrap_or_default();
        let is_asked_first = self.pins.sources.extra_indexes.iter().any(|other| {
            let other = without_credentials(other);
            other.as_str().trim_end_matches('/') == url.trim_end_matches('/')
        });
        if is_asked_first {
            return Ok(());
        }
        let index = toml::toml! {
            name = source
            url = url
        };
        self.take_from_index(file, &[index.into()], source, name)
    }

    /// Reads the project beside a lock, and gives the lock.
    fn lock_of_project(&mut self, file: &File) -> Result<Table> {
        let project = file.beside.join("pyproject.toml");
        if file.role == Role::Wanted {
            if !self.folder.join(&project).is_file() {
                let hint = "put it there, or name the lock in `constraints`";
                bail!(file.fault("it has no pyproject.toml beside it").hint(hint));
            }
            self.read(&project, file.role)?;
        }
        file.toml()
    }

    /// Each package comes with the marker under which its version holds.
    fn hold_to_versions(&mut self, file: &File, locked: &[(&Value, Option<String>)]) -> Result<()> {
        let mut by_name: BTreeMap<&str, Vec<(Version, Option<String>)>> = BTreeMap::new();
        for (package, marker) in locked {
            let version = text(package, "version").and_then(|version| version.parse().ok());
            if let Some((name, version)) = text(package, "name").zip(version) {
                let marker = marker.clone().filter(|marker| !marker.contains("extra"));
                by_name.entry(name).or_default().push((version, marker));
            }
        }
        for (name, mut versions) in by_name {
            versions.sort();
            let mut lines = Vec::new();
            if let [(version, _)] = &versions[..] {
                lines.push(format!("{name}=={version}"));
            } else if versions.iter().all(|(_, marker)| marker.is_some()) {
                for (version, marker) in versions {
                    lines.push(with_markers(format!("{name}=={version}"), marker));
                }
            } else if let [(oldest, _), .., (newest, _)] = &versions[..] {
                let [oldest, newest] = [oldest, newest].map(|end| end.clone().without_local());
                lines.push(format!("{name}>={oldest},<={newest}"));
            }
            let place = file.place_of(&format!("\nname = \"{name}\""));
            for line in lines {
                self.add(&line, Role::Constraint, &place)?;
            }
        }
        Ok(())
    }

    /// Moves the requirements on a git repository to its locked commit.
    fn hold_to_commit(&mut self, repository: &str, commit: &str) {
        let without_revision = |url: &Url| {
            let path = url.path();
            let path = path.rsplit_once('@').map_or(path, |(path, _)| path);
            path.to_owned()
        };
        let identity = |url: &Url| {
            let path = without_revision(url).trim_end_matches(".git").to_owned();
            (url.host_str().map(String::from), path)
        };
        let Ok(locked) = git_url(repository, None, None).parse::<Url>() else {
            return;
        };
        for pin in &mut self.pins.wanted {
            if let Pin::Direct {
                origin: Origin::Url(url),
                ..
            } = &mut pin.value
                && identity(url) == identity(&locked)
            {
                url.set_path(&format!("{}@{commit}", without_revision(url)));
            }
        }
    }

    pub(super) fn pylock(&mut self, file: &File) -> Result<()> {
        let table = file.toml()?;
        if let Some(range) = table.get("requires-python").and_then(Value::as_str) {
            self.add_python(range, file.place_of("requires-python"));
        }
        let mut chosen: Vec<&str> = strings(table.get("default-groups")).collect();
        for name in strings(table.get("extras")).chain(strings(table.get("dependency-groups"))) {
            if self.takes(name) {
                chosen.push(name);
            }
        }
        for package in items(table.get("packages")) {
            let name = text(package, "name").unwrap_or_default();
            self.add_locked_files(file, package, "");
            if let Some(archive) = package.get("archive") {
                self.add_archive_hash(file, name, archive);
            }
            let vcs = package.get("vcs").and_then(|vcs| {
                let [commit, folder] = ["commit-id", "subdirectory"].map(|key| text(vcs, key));
                Some(git_url(text(vcs, "url")?, commit, folder))
            });
            let direct = ["directory", "archive"]
                .iter()
                .find_map(|key| direct_place(file, package.get(key)?));
            let line = match (vcs.or(direct), text(package, "version")) {
                (Some(place), _) => format!("{name} @ {place}"),
                (None, Some(version)) => format!("{name}=={version}"),
                (None, None) => name.to_owned(),
            };
            let marker = text(package, "marker").map(|marker| with_choices(marker, &chosen));
            let place = file.place_of(&format!("\nname = \"{name}\""));
            self.add(&with_markers(line, marker), file.role, &place)?;
        }
        Ok(())
    }
}

/// Puts a test that is always true, or never, in place of each `'NAME' in extras`.
fn with_choices(marker: &str, chosen: &[&str]) -> String {
    let test = r#"['"]([\w.-]+)['"]\s+(not\s+)?in\s+(?:extras|dependency_groups)"#;
    let test = regex::Regex::new(test).expect("the pattern is valid");
    let decided = test.replace_all(marker, |found: &regex::Captures| {
        match chosen.contains(&&found[1]) == found.get(2).is_none() {
            true => "os_name == 'posix'",
            false => "os_name != 'posix'",
        }
    });
    decided.into_owned()
}
