//! Resolves with uv, which runs no package's code. An sdist is built in the runtime, and uv is then
//! shown its wheel.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail};
use pep440_rs::Version;
use regex::Regex;
use toml::{Table, Value};
use url::Url;

use super::index::{IndexFile, file_at, file_name, files, write_private};
use super::tags::sdist_name;
use super::uv_command::{self, Machine};
use super::{Conflict, PipRequest, PipResolution, Unbuilt, WheelName, relock, sdist, stub};
use crate::compat::Ceiling;
use crate::lockfile::Package;
use crate::packages::BuildEnv;
use crate::store::Scratch;
use crate::util::error::Failure;

pub fn resolve(env: BuildEnv, request: &PipRequest) -> Result<PipResolution> {
    let machine = Machine {
        sources: env.sources,
        python: &env.python_version()?,
        glibc: &env.base.glibc,
    };
    let mut wheels = Vec::new();
    for package in &request.local {
        let (file, path) = sdist::wheel_of(env, package)?;
        wheels.push((package.name.as_str(), file, path));
    }
    let mut desk = Desk::new(machine, request, &wheels)?;
    let mut built: BTreeMap<(String, Version), Package> = BTreeMap::new();
    let mut quick_answer = desk.compile_from_kept_pages()?;
    loop {
        let chosen = match quick_answer.take() {
            Some(chosen) => chosen,
            None => desk.compile()??,
        };
        let mut resolution = PipResolution::default();
        let built_before = built.len();
        for entry in &chosen {
            let key = name_and_version(entry);
            let (name, version) = &key;
            let local = request.local.iter().find(|package| package.name == *name);
            if request.aliases.iter().any(|(alias, _)| alias == name) {
                resolution.aliases.push(name.to_owned());
            } else if let Some(package) = local.or(built.get(&key)) {
                resolution.packages.push(package.clone());
            } else if let Some(real) = stub::real_version(text(entry, "version")) {
                let unprepared = desk.stubbed[name][version].package(env.sources, name, real)?;
                let beside = versions_of(&chosen);
                let package = sdist::prepare(env, request, unprepared, &beside)?;
                let (file, path) =
                    sdist::wheel_of(env, &package).with_context(|| Unbuilt(name.clone()))?;
                fs_err::remove_file(desk.links().join(stub::file_name(name, real)))?;
                fs_err::os::unix::fs::symlink(path, desk.links().join(file))?;
                built.insert(key, package);
            } else {
                resolution
                    .packages
                    .push(best_wheel(env, request, entry, name)?);
            }
        }
        if built.len() == built_before {
            return Ok(resolution);
        }
    }
}

/// A resolution that builds nothing, and so takes each sdist to depend on nothing.
pub struct Trial {
    pub versions: Result<BTreeMap<String, Version>, Conflict>,
    /// The packages that were found to need an sdist.
    pub sdists: BTreeSet<String>,
}

/// Passes over the request's local packages.
pub fn trial(machine: Machine, request: &PipRequest) -> Result<Trial> {
    let request = request.with_aliases_held();
    let mut desk = Desk::new(machine, &request, &[])?;
    let chosen = desk.compile()?;
    Ok(Trial {
        versions: chosen.map(|entries| entries.iter().map(name_and_version).collect()),
        sdists: desk.stubbed.into_keys().collect(),
    })
}

/// The folder that uv works in.
struct Desk<'a> {
    machine: Machine<'a>,
    request: &'a PipRequest,
    scratch: Scratch,
    /// The sdists that an empty wheel stands in for, by name and version.
    stubbed: BTreeMap<String, BTreeMap<Version, IndexFile>>,
}

impl<'a> Desk<'a> {
    /// `wheels` are required too. Each has its package's name, its file's name and its path.
    fn new(
        machine: Machine<'a>,
        request: &'a PipRequest,
        wheels: &[(&str, String, PathBuf)],
    ) -> Result<Self> {
        let mut desk = Self {
            machine,
            request,
            scratch: machine.sources.store().scratch()?,
            stubbed: BTreeMap::new(),
        };
        let folder = desk.scratch.path();
        fs_err::create_dir(desk.links())?;
        // Its pages can hold passwords.
        crate::store::set_mode(folder, 0o700)?;
        write_private(machine.sources, &folder.join("private"))?;
        for (name, version) in &request.aliases {
            stub::write(&desk.links(), name, version, None)?;
        }
        let mut requirements = request.requirements.clone();
        for (name, file, wheel) in wheels {
            let path = folder.join(file);
            fs_err::os::unix::fs::symlink(wheel, &path)?;
            let url = Url::from_file_path(path).expect("the store's path is absolute");
            requirements.push(format!("{name} @ {url}"));
        }
        fs_err::write(folder.join("requirements.in"), requirements.join("\n"))?;
        fs_err::write(folder.join("overrides.in"), request.overrides.join("\n"))?;
        let built = request
            .locked
            .iter()
            .filter(|package| !package.build.is_empty());
        for name in built.map(|package| &package.name).chain(&request.sdists) {
            desk.add_stubs(name)?;
        }
        Ok(desk)
    }

    fn links(&self) -> PathBuf {
        self.scratch.path().join("links")
    }

    /// Asks uv, under as many of the ceilings as the request can meet.
    fn compile(&mut self) -> Result<Result<Vec<Table>, Conflict>> {
        let all = &self.request.ceilings;
        let is_named =
            |conflict: &Conflict| all.iter().any(|it| conflict.mentions(it.name.as_ref()));
        match self.compile_under(all)? {
            Err(conflict) if is_named(&conflict) => {}
            answer => return Ok(answer),
        }
        let mut chosen = match self.compile_under(&[])? {
            Ok(chosen) => chosen,
            conflict => return Ok(conflict),
        };
        let mut kept = Vec::new();
        for ceiling in all {
            kept.push(ceiling.clone());
            let is_past = |(name, version): (String, Version)| {
                name == ceiling.name.as_ref() && !ceiling.allows(&version)
            };
            if !chosen.iter().map(name_and_version).any(is_past) {
                continue;
            }
            match self.compile_under(&kept)? {
                Ok(lower) => chosen = lower,
                Err(_) => drop(kept.pop()),
            }
        }
        Ok(Ok(chosen))
    }

    /// Asks uv, and again with stubs for each package that it lacks a wheel of.
    fn compile_under(&mut self, ceilings: &[Ceiling]) -> Result<Result<Vec<Table>, Conflict>> {
        static NO_WHEEL: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r"Wheels are required for `([^`]+)`").unwrap());
        loop {
            let request = PipRequest {
                ceilings: ceilings.to_vec(),
                ..self.preferring_stubs()
            };
            let said = match uv_command::compile(self.machine, &request, self.scratch.path())? {
                Ok(chosen) => return Ok(Ok(chosen)),
                Err(said) => said,
            };
            let stubbed_before = self.stubbed.len();
            for found in NO_WHEEL.captures_iter(&said) {
                self.add_stubs(&found[1])?;
            }
            if self.stubbed.len() == stubbed_before {
                return Ok(Err(uv_command::account(&said)));
            }
        }
    }

    /// Fetches pages only for what has changed since the lock. There is no answer if anything else
    /// would move.
    fn compile_from_kept_pages(&self) -> Result<Option<Vec<Table>>> {
        if !relock::can_use_kept_pages(self.machine.sources, self.request) {
            return Ok(None);
        }
        let unmet = relock::unmet(self.request);
        let mut fresh = BTreeMap::new();
        if !unmet.requirements.is_empty() {
            let Ok(versions) = trial(self.machine, &unmet)?.versions else {
                return Ok(None);
            };
            fresh = versions;
        }
        let request = PipRequest {
            offline: true,
            ..self.preferring_stubs()
        };
        // It also fails where uv has not kept a page, or a wheel's metadata.
        let Ok(Ok(chosen)) = uv_command::compile(self.machine, &request, self.scratch.path())
        else {
            return Ok(None);
        };
        let mut versions = chosen.iter().map(name_and_version);
        let is_settled = versions.all(|it| relock::is_settled(self.request, &fresh, &it));
        Ok(is_settled.then_some(chosen))
    }

    /// To uv, a stub has another version than the sdist that is preferred.
    fn preferring_stubs(&self) -> PipRequest {
        let mut request = self.request.clone();
        for (name, version) in &mut request.preferences {
            let has_stub = |file: String| self.links().join(file).exists();
            if has_stub(stub::file_name(name, version)) {
                *version = stub::version(version);
            }
        }
        request
    }

    fn add_stubs(&mut self, name: &str) -> Result<()> {
        if self.stubbed.contains_key(name) {
            return Ok(());
        }
        let sdists = self.sdists_only(name)?;
        for (version, file) in &sdists {
            let python = file.requires_python.as_deref();
            stub::write(&self.links(), name, &version.to_string(), python)?;
        }
        self.stubbed.insert(name.into(), sdists);
        Ok(())
    }

    /// The versions of a package that have an sdist and no wheel that fits.
    fn sdists_only(&self, name: &str) -> Result<BTreeMap<Version, IndexFile>> {
        let Machine {
            sources,
            python,
            glibc,
        } = self.machine;
        let mut files = files(sources, name)?;
        if let Some(last) = self.request.last_upload(name) {
            files.retain(|file| file.uploaded <= Some(last));
        }
        // As in pip, only an exact pin takes a yanked version.
        let is_pinned = |version: &str| {
            let mut lines = self
                .request
                .requirements
                .iter()
                .chain(&self.request.constraints);
            lines.any(|line| *line == format!("{name}=={version}"))
        };
        let sdist = |file: &IndexFile| {
            let (_, version) = sdist_name(&file.name)?;
            let is_offered = !file.yanked || is_pinned(&version);
            is_offered.then_some((version.parse().ok()?, file.clone()))
        };
        let mut sdists: BTreeMap<Version, IndexFile> = files.iter().filter_map(sdist).collect();
        let wheels = files.iter().filter_map(|file| WheelName::parse(&file.name));
        for wheel in wheels.filter(|wheel| wheel.rank(python, glibc).is_some()) {
            sdists.remove(&wheel.version.parse()?);
        }
        Ok(sdists)
    }
}

fn text<'a>(entry: &'a Table, key: &str) -> &'a str {
    entry.get(key).and_then(Value::as_str).unwrap_or_default()
}

/// A stub has the version that it stands for.
fn name_and_version(entry: &Table) -> (String, Version) {
    let version = text(entry, "version");
    let version = stub::real_version(version).unwrap_or(version);
    let version = version.parse().unwrap_or(Version::new([0]));
    (text(entry, "name").to_owned(), version)
}

fn versions_of(entries: &[Table]) -> Vec<(String, String)> {
    let pairs = entries.iter().map(name_and_version);
    pairs
        .map(|(name, version)| (name, version.to_string()))
        .collect()
}

fn best_wheel(env: BuildEnv, request: &PipRequest, entry: &Table, name: &str) -> Result<Package> {
    let python = env.python_version()?;
    let glibc = &env.base.glibc;
    let wheels = entry
        .get("wheels")
        .and_then(Value::as_array)
        .into_iter()
        .flatten()
        .chain(entry.get("archive"));
    let ranked = wheels.filter_map(|wheel| {
        let text = |key| wheel.get(key).and_then(Value::as_str);
        let url = text("url")
            .and_then(|url| url.parse().ok())
            .or_else(|| Url::from_file_path(text("path")?).ok())?;
        let sha256 = wheel
            .get("hashes")
            .and_then(|hashes| hashes.get("sha256")?.as_str()?.parse().ok());
        let size = wheel
            .get("size")
            .and_then(|size| size.as_integer()?.try_into().ok());
        let mut file = IndexFile {
            sha256,
            size,
            ..file_at(url)
        };
        file.name = text("name").map_or(Ok(file.name), file_name).ok()?;
        let parsed = WheelName::parse(&file.name)?;
        Some((parsed.rank(&python, glibc)?, parsed.version, file))
    });
    let Some((_, version, mut file)) =
        ranked.max_by(|a, b| (&a.0, &a.2.name).cmp(&(&b.0, &b.2.name)))
    else {
        bail!(
            Failure::unsatisfiable(format!(
                "{name} has no wheel for Python {python} on glibc {glibc}"
            ))
            .hint("pin another version, or use a newer base")
        );
    };
    // Many indexes give no sizes, and a large wheel leaves the cache once it is a layer.
    let mut locked = request.locked.iter();
    if let Some(same) = locked.find(|package| Some(package.sha256) == file.sha256) {
        file.size = Some(same.size);
    }
    file.package(env.sources, name, &version)
}
