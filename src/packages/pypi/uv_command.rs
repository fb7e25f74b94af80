//! Runs uv, with none of this machine's settings but its indexes.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use toml::Table;
use url::Url;

use super::index::indexes;
use super::{Conflict, PipRequest};
use crate::packages::Sources;
use crate::store::KeyInputs;
use crate::util::error::Failure;
use crate::util::process::logged;
use crate::util::version::Dotted;

/// The glibc 2.x releases that uv has a platform for.
const PLATFORMS: [u32; 12] = [17, 28, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40];

/// In uv's folder. It takes the place of this machine's files of settings.
const SETTINGS: &str = "uv.toml";

/// What wheels are chosen for.
#[derive(Clone, Copy)]
pub struct Machine<'a> {
    pub sources: &'a Sources,
    pub python: &'a Dotted,
    pub glibc: &'a Dotted,
}

/// The entries of uv's answer for the files in `folder`, or all that it says of why there is none.
pub(super) fn compile(
    machine: Machine,
    request: &PipRequest,
    folder: &Path,
) -> Result<Result<Vec<Table>, String>> {
    write_preferences(request, folder)?;
    write_constraints(request, folder)?;
    let glibc = machine.glibc.minor();
    // Recent wheels need 2.27, so that base is shown those for 2.28 too. Any that do not fit are
    // refused later.
    let platform = PLATFORMS
        .into_iter()
        .rfind(|platform| *platform <= glibc + u32::from(glibc == 27))
        .unwrap_or(PLATFORMS[0]);
    let mut uv = command(machine.sources, folder)?;
    uv.args([
        "requirements.in",
        "--constraints=constraints.in",
        "--overrides=overrides.in",
        "--find-links=links",
        "--output-file=pylock.toml",
    ]);
    uv.arg(format!("--python-version={}", machine.python));
    uv.arg(format!("--python-platform=x86_64-manylinux_2_{platform}"));
    uv.args(options(request));
    set_indexes(&mut uv, machine.sources, folder)?;
    let Output { status, stderr, .. } = logged(&mut uv).output().context("cannot run uv")?;
    let said = String::from_utf8_lossy(&stderr).replace(['×', '╰', '─', '▶', '│', '├'], "");
    let said = said
        .lines()
        .map(|line| line.trim().trim_start_matches("error: "))
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n");
    if !status.success() {
        // uv goes on past an index that refuses it, and then finds no such package.
        let is_refusal =
            |line: &&str| line.contains("401 Unauthorized") || line.contains("403 Forbidden");
        if let Some(line) = said.lines().find(is_refusal) {
            let line = line.trim_start_matches("hint: ");
            let failure = Failure::failed(format!("cannot log in to a package index: {line}"));
            bail!(failure.hint("put that host's credentials in ~/.netrc"));
        }
        ensure!(
            said.contains("No solution found"),
            "uv failed: {}",
            account(&said)
        );
        return Ok(Err(said));
    }
    let mut lock: Table = fs_err::read_to_string(folder.join("pylock.toml"))?.parse()?;
    let entries = match lock.remove("packages") {
        Some(packages) => packages.try_into()?,
        None => Vec::new(),
    };
    Ok(Ok(entries))
}

/// What uv said, less its hints and warnings, which name options that imgforge lacks.
pub(super) fn account(said: &str) -> Conflict {
    let is_aside = |line: &str| {
        ["hint:", "help:", "warning:", "No solution found"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines = said.lines().filter(|line| !is_aside(line));
    let lines: Vec<&str> = lines
        .map(|line| line.trim_start_matches("cause: "))
        .collect();
    Conflict(lines.join("\n").replace(&super::stub::version(""), ""))
}

fn write_constraints(request: &PipRequest, folder: &Path) -> Result<()> {
    let mut lines = request.constraints.clone();
    lines.extend(request.ceilings.iter().map(|it| it.bound().to_string()));
    Ok(fs_err::write(
        folder.join("constraints.in"),
        lines.join("\n"),
    )?)
}

/// uv keeps the versions that it finds in its output file.
fn write_preferences(request: &PipRequest, folder: &Path) -> Result<()> {
    let path = folder.join("pylock.toml");
    if request.preferences.is_empty() {
        return crate::store::remove(&path);
    }
    let mut text = String::from("lock-version = \"1.0\"\ncreated-by = \"uv\"\n");
    for (name, version) in &request.preferences {
        text += &format!("[[packages]]\nname = {name:?}\nversion = {version:?}\n");
    }
    Ok(fs_err::write(path, text)?)
}

fn options(request: &PipRequest) -> Vec<String> {
    let mut options = Vec::new();
    if let Some(moment) = request.as_of.into_iter().chain(request.exclude_newer).min() {
        options.push(format!("--exclude-newer={moment}"));
        let exempt = request.timeless.union(&request.unbounded);
        for name in BTreeSet::from_iter(exempt.chain(request.earlier.keys())) {
            let own = request.last_upload(name);
            let own = own.map_or("false".into(), |moment| moment.to_string());
            options.push(format!("--exclude-newer-package={name}={own}"));
        }
    }
    for (is_set, option) in [
        (request.no_dependencies, "--no-deps"),
        (request.offline, "--offline"),
        (request.prereleases, "--prerelease=allow"),
        (request.lowest, "--resolution=lowest-direct"),
    ] {
        options.extend(is_set.then(|| option.to_owned()));
    }
    options
}

/// Index URLs can hold passwords, and `ps` shows arguments, so they go through the environment
/// and a file.
fn set_indexes(uv: &mut Command, sources: &Sources, folder: &Path) -> Result<()> {
    let mut indexes: Vec<String> = indexes(sources)?.into_iter().map(String::from).collect();
    let private = folder.join("private");
    if private.exists()
        && let Ok(private) = Url::from_directory_path(&private)
    {
        indexes.insert(0, private.into());
        // uv would keep those pages, and their passwords, in its cache.
        uv.arg("--no-cache");
    }
    let mut links = Vec::new();
    for link in &sources.fetcher.mirrors.limits.links {
        links.push(
            super::links::url_of(sources, link)?
                .as_str()
                .replace(',', "%2C"),
        );
    }
    if !links.is_empty() {
        uv.env("UV_FIND_LINKS", links.join(","));
    }
    if let Some(main) = indexes.pop() {
        // A published file never changes. Many mirrors do not say so, and uv would then read the
        // metadata of each wheel again.
        let settings = toml::toml! {
            [[index]]
            url = main
            default = true
            cache-control = { files = "max-age=365000000, immutable" }
        };
        fs_err::write(folder.join(SETTINGS), settings.to_string())?;
    }
    if !indexes.is_empty() {
        uv.env("UV_INDEX", indexes.join(" "));
    }
    Ok(())
}

fn command(sources: &Sources, folder: &Path) -> Result<Command> {
    let tools = sources.tools.resolver()?;
    fs_err::write(folder.join(SETTINGS), "")?;
    let mut uv = Command::new(tools.join("uv"));
    // A setting from the environment could change the answer.
    let settings = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in settings.filter(|name| {
        name.starts_with("UV_") && name != "UV_HTTP_TIMEOUT" || name.starts_with("PYTHON")
    }) {
        uv.env_remove(name);
    }
    uv.current_dir(folder)
        .envs([("UV_NO_WRAP", "1"), ("PYTHONDONTWRITEBYTECODE", "1")])
        .args(["pip", "compile", "--quiet", "--color=never", "--no-header"]);
    uv.args([
        "--no-build",
        "--config-file",
        SETTINGS,
        "--no-python-downloads",
        "--system-certs",
        "--python",
    ])
    .arg(tools.join("python"));
    uv.arg("--cache-dir")
        .arg(sources.store().item("indexes", "uv"));
    Ok(uv)
}

/// The index that uv uses when it is told of none.
pub(super) fn default_index(sources: &Sources) -> Result<Url> {
    sources.store().remember(DefaultIndex.key(), || {
        let scratch = sources.store().scratch()?;
        fs_err::write(scratch.path().join("empty.in"), "")?;
        let mut uv = command(sources, scratch.path())?;
        uv.args([
            "empty.in",
            "--emit-index-url",
            "--offline",
            "--output-file",
            "out.txt",
        ]);
        let output = logged(&mut uv).output()?;
        ensure!(
            output.status.success(),
            "uv failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let text = fs_err::read_to_string(scratch.path().join("out.txt"))?;
        Ok(text
            .split_whitespace()
            .skip_while(|word| *word != "--index-url")
            .nth(1)
            .context("uv names no index")?
            .parse()?)
    })
}

/// The index that the pinned uv names.
struct DefaultIndex;

impl KeyInputs for DefaultIndex {
    const VERSION: u32 = 1;
    type Value = Url;

    fn hashed(&self) -> impl Serialize {
        "uv's default index"
    }
}
