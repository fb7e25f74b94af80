//! Reads the files in which a project lists its packages. None of them is ever run.

mod adapt;
mod conda;
mod locked_files;
mod locks;
mod names;
mod pipfile;
mod poetry;
mod pyproject;
mod requirements;
mod setup;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use anyhow::{Result, anyhow, bail, ensure};
use regex::Regex;
use toml::Table;

pub use names::{is_standard_module, nearest_known_package, package_of_module};

use super::{Origin, Pin, Pins, Spec};
use crate::compat::Given;
use crate::util::error::{Failure, Place, Source};
use crate::util::names::normalise;
use crate::util::text::list;
use crate::util::text_file::{read_text_up_to, read_with_comments};

/// Files that may name each other in a chain, and in all.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 200;
/// Another tool's lock lists every wheel of every platform.
const MAX_LOCK_MIB: u64 = 32;

/// What the requirements of a file stand for.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Wanted,
    Constraint,
    Override,
}

/// All that `[pip]` and the files that it names ask for.
pub(super) fn gather(spec: &Spec) -> Result<Pins> {
    let pip = &spec.pip;
    let chosen = || pip.extras.iter().chain(&pip.groups);
    let mut reader = Reader::new(spec.folder(), chosen().map(|name| name.get_ref()));
    for (paths, role) in [
        (&pip.requirements, Role::Wanted),
        (&pip.constraints, Role::Constraint),
    ] {
        for path in paths {
            spec.existing(path, path.get_ref())?;
            reader.read(path.get_ref(), role)?;
        }
    }
    let offered = &reader.pins.extras;
    if let Some(name) = chosen().find(|name| !offered.contains(&normalise(name.get_ref()))) {
        let message = format!("no file of `requirements` has `{}`", name.get_ref());
        let hint = match offered.is_empty() {
            true => "name pyproject.toml, setup.py or a Pipfile in `requirements`".to_owned(),
            false => format!("their extras and groups are {}", list(offered)),
        };
        bail!(spec.fault(name, message, "").hint(hint));
    }
    for line in &pip.overrides {
        reader.add(line.get_ref(), Role::Override, &spec.place(line))?;
    }
    let own = pip.packages.iter().map(|pin| spec.given(pin)).collect();
    Ok(adapt::finish(reader.pins, own))
}

/// The pins of one file in `folder`, with these extras and groups. Nothing if it has no list.
pub fn pins_of(folder: &Path, file: &str, extras: &[String]) -> Result<Option<Pins>> {
    let mut reader = Reader::new(folder, extras.iter());
    match reader.read(file.as_ref(), Role::Wanted) {
        Err(error) if error.is::<NoList>() && reader.open.len() == 1 => Ok(None),
        read => read.map(|()| Some(adapt::finish(reader.pins, Vec::new()))),
    }
}

/// The commands that installing a project would give, as one of its files names them.
pub fn scripts_of(folder: &Path, file: &str) -> Vec<String> {
    let mut reader = Reader::new(folder, [].iter());
    // They are read before anything can fail.
    reader.read(file.as_ref(), Role::Wanted).ok();
    reader.pins.scripts
}

#[derive(Debug)]
struct NoList;

impl std::fmt::Display for NoList {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("it lists no dependencies")
    }
}

/// The pins of lines that stand in another kind of file.
pub fn pins_in(folder: &Path, lines: &[Given<String>]) -> Result<Pins> {
    let mut reader = Reader::new(folder, [].iter());
    for line in lines {
        reader.add(&line.value, Role::Wanted, &line.place)?;
    }
    Ok(adapt::finish(reader.pins, Vec::new()))
}

struct Reader<'a> {
    folder: &'a Path,
    /// The extras and groups to take.
    chosen: BTreeSet<String>,
    pins: Pins,
    /// The chain of files that is being read.
    open: Vec<PathBuf>,
    done: BTreeSet<(PathBuf, Role)>,
}

/// A file that is being read.
struct File {
    source: Arc<Source>,
    /// Its folder, from the spec's.
    beside: PathBuf,
    role: Role,
}

impl<'a> Reader<'a> {
    fn new<'n>(folder: &'a Path, chosen: impl Iterator<Item = &'n String>) -> Self {
        Self {
            folder,
            chosen: chosen.map(|name| normalise(name)).collect(),
            pins: Pins::default(),
            open: Vec::new(),
            done: BTreeSet::new(),
        }
    }

    /// Reads a file in the way that its name calls for, unless it has been read.
    fn read(&mut self, path: &Path, role: Role) -> Result<()> {
        let full = self.folder.join(path);
        let real = full
            .canonicalize()
            .map_err(|error| anyhow!("cannot read {}: {error}", full.display()))?;
        ensure!(
            !self.open.contains(&real),
            "{} includes itself",
            full.display()
        );
        if !self.done.insert((real.clone(), role)) {
            return Ok(());
        }
        ensure!(
            self.open.len() < MAX_DEPTH && self.done.len() <= MAX_FILES,
            "requirements may lie {MAX_DEPTH} files deep, in {MAX_FILES} files"
        );
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_lock = name.ends_with(".lock") || name.starts_with("pylock.");
        let text = match is_lock {
            true => read_text_up_to(&full, MAX_LOCK_MIB)?,
            false => read_with_comments(&full)?,
        };
        let shown = full.strip_prefix(".").unwrap_or(&full);
        let file = File {
            source: Arc::new(Source {
                name: shown.display().to_string(),
                text,
            }),
            beside: path.parent().unwrap_or(path).to_owned(),
            role,
        };
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        self.open.push(real);
        match (&*name, &*extension) {
            ("uv.lock", _) => self.uv_lock(&file),
            ("poetry.lock", _) => self.poetry_lock(&file),
            (".python-version" | "runtime.txt", _) => self.python_version(&file),
            ("Pipfile", _) => self.pipfile(&file),
            ("Pipfile.lock", _) => self.pipfile_lock(&file),
            (_, "toml") if is_lock => self.pylock(&file),
            (_, "toml") => self.pyproject(&file),
            // A file that pip's `-r` names is pip's, whatever it is called.
            _ if self.open.len() > 1 => self.requirements(&file),
            (_, "yml" | "yaml") => self.environment(&file),
            (_, "py") => self.setup_py(&file),
            (_, "cfg") => self.setup_cfg(&file),
            _ => self.requirements(&file),
        }?;
        self.open.pop();
        Ok(())
    }

    /// Notes an extra or a group that a file has, and says whether to take it.
    fn takes(&mut self, extra: &str) -> bool {
        let extra = normalise(extra);
        self.pins.extras.insert(extra.clone());
        self.chosen.contains(&extra)
    }

    /// Adds one requirement, path or URL.
    fn add(&mut self, line: &str, role: Role, place: &Place) -> Result<()> {
        // Old pip took `>=1.2.*`.
        static LOOSE_STAR: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"([<>~]=?\s*[\d.]*\d)\.\*").unwrap());
        let line = LOOSE_STAR.replace_all(line, "$1").into_owned();
        // pip froze a repository that was cloned by SSH in git's own form.
        let line = match line.split_once("git+git@") {
            Some((name, rest)) => format!("{name}{}", git_url(&format!("git@{rest}"), None, None)),
            None => line,
        };
        Pin::try_from(line)
            .and_then(|pin| self.add_pin(pin, role, place))
            .map_err(|error| located(error, place.clone()))
    }

    fn add_pin(&mut self, pin: Pin, role: Role, place: &Place) -> Result<()> {
        let place = place.clone();
        match (pin, role) {
            (Pin::Requirement(value), Role::Constraint) => self.pins.constraints.push(Given {
                value: *value,
                place,
            }),
            (Pin::Requirement(value), Role::Override) => self.pins.overrides.push(Given {
                value: *value,
                place,
            }),
            (Pin::Direct { .. }, Role::Constraint) => {
                bail!("a constraint cannot be a path or a URL\nmake it a requirement")
            }
            (Pin::Direct { .. }, Role::Override) => {
                bail!("an override cannot be a path or a URL\nmake it a requirement")
            }
            (
                Pin::Direct {
                    origin: Origin::Path(path),
                    name,
                    ..
                },
                _,
            ) if !self.folder.join(&path).exists() => {
                let is_public = |name: &String| names::is_frozen_public_package(name, &path);
                let Some(name) = name.filter(is_public) else {
                    bail!(
                        "{} does not exist\n\
                         paths of packages are relative to the spec, as they are to where pip runs; \
                         for a package of the index, write its name and version",
                        path.display()
                    )
                };
                let reason = "taken from the index, since the line names a path of another machine";
                self.pins.note(reason, &name);
                let version = wheel_version(&path.to_string_lossy());
                let version = version.map(|version| format!("=={version}"));
                self.add(&(name + &version.unwrap_or_default()), role, &place)?;
            }
            (value, _) => self.pins.wanted.push(Given { value, place }),
        }
        Ok(())
    }

    /// pyenv's `3.11.4`, or Heroku's `python-3.11.4`.
    fn python_version(&mut self, file: &File) -> Result<()> {
        static VERSION: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"(?im)^\s*(?:c?python[-@ ]?)?([23]\.\d+)").unwrap());
        let found = VERSION.captures(&file.source.text);
        let version = found.and_then(|found| found.get(1));
        let version =
            version.ok_or_else(|| file.has_no_list("write a version such as 3.11 in it"))?;
        let place = Place {
            source: file.source.clone(),
            span: version.range(),
        };
        self.add_python(&format!("=={}.*", version.as_str()), place);
        Ok(())
    }

    /// Adds the Pythons that a file asks for.
    fn add_python(&mut self, range: &str, place: Place) {
        match range.parse() {
            Ok(value) => self.pins.pythons.push(Given { value, place }),
            Err(_) => self.pins.note("left out, as no range of Pythons", range),
        }
    }
}

impl File {
    fn place_of(&self, words: &str) -> Place {
        Place::of(&self.source, words)
    }

    fn toml(&self) -> Result<Table> {
        self.source.text.parse().map_err(|error: toml::de::Error| {
            let place = Place {
                source: self.source.clone(),
                span: error.span().unwrap_or_default(),
            };
            Failure::usage(error.message()).at(place, "").into()
        })
    }

    /// For a fault of the whole file.
    fn fault(&self, cause: impl std::fmt::Display) -> Failure {
        Failure::usage(format!("cannot read {}: {cause}", self.source.name))
    }

    fn has_no_list(&self, hint: &str) -> anyhow::Error {
        let failure = Failure::usage(format!("cannot use {}", self.source.name));
        anyhow::Error::msg(NoList).context(failure.hint(hint))
    }

    /// A path that the file names, as a requirement takes it.
    fn path(&self, path: &str) -> String {
        Path::new(".")
            .join(&self.beside)
            .join(path)
            .display()
            .to_string()
    }
}

/// The public version in the name of a wheel, at the end of a path or URL.
fn wheel_version(place: &str) -> Option<String> {
    static NAME: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"/[\w.]+-(\d[\w.]*)[^/]*\.whl(#.*)?$").unwrap());
    Some(NAME.captures(place)?[1].to_owned())
}

/// The value at a path of keys, such as `tool.uv.sources`.
fn at<'a>(table: &'a Table, path: &str) -> Option<&'a toml::Value> {
    let mut keys = path.split('.');
    let first = table.get(keys.next()?)?;
    keys.try_fold(first, |value, key| value.get(key))
}

fn text<'a>(value: &'a toml::Value, key: &str) -> Option<&'a str> {
    value.get(key)?.as_str()
}

/// The items of an array. Any other value is its own one item.
fn items(value: Option<&toml::Value>) -> &[toml::Value] {
    match value {
        Some(toml::Value::Array(items)) => items,
        Some(other) => std::slice::from_ref(other),
        None => &[],
    }
}

fn strings(value: Option<&toml::Value>) -> impl Iterator<Item = &str> {
    items(value).iter().filter_map(toml::Value::as_str)
}

fn entries(value: Option<&toml::Value>) -> impl Iterator<Item = (&String, &toml::Value)> {
    value.and_then(toml::Value::as_table).into_iter().flatten()
}

/// `NAME[EXTRAS]`, from a table that may have `extras`.
fn with_extras(name: &str, details: &toml::Value) -> String {
    let extras: Vec<&str> = strings(details.get("extras")).collect();
    match extras.is_empty() {
        true => name.to_owned(),
        false => format!("{name}[{}]", extras.join(",")),
    }
}

/// A requirement that holds where all of `markers` do.
fn with_markers(line: String, markers: impl IntoIterator<Item = String>) -> String {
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
fn direct_place(file: &File, details: &toml::Value) -> Option<String> {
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

fn git_url(repository: &str, revision: Option<&str>, folder: Option<&str>) -> String {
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

/// Points an error at its line, unless it is a `Failure` already, as one from an included file is.
/// A second line of its message is the hint.
fn located(error: anyhow::Error, place: Place) -> anyhow::Error {
    if error.is::<Failure>() {
        return error;
    }
    let message = format!("{error:#}");
    let failure = match message.split_once('\n') {
        Some((cause, hint)) => Failure::usage(cause).hint(hint),
        None => Failure::usage(message),
    };
    failure.at(place, "").into()
}
