//! Packages that no index is asked for: wheels, sdists and projects by path or URL, and git
//! repositories. A project goes into the store as a tar file of its sources, and is an sdist from
//! then on.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use url::Url;

use super::index::file_at;
use super::project_files::METADATA;
use super::sdist_tools::{self, Sdist};
use super::{PipRequest, Versions, WheelName, sdist};
use crate::layer::{FileTree, write_tar};
use crate::lockfile::{PROJECT, Package};
use crate::packages::{BuildEnv, Sources};
use crate::project::Origin;
use crate::util::digest::Digest;
use crate::util::error::Failure;
use crate::util::events;
use crate::util::process::logged;
use crate::util::text::tail;
use crate::util::urls::without_credentials;

/// A file or a project by its path from the spec's folder. Only a wheel has its name yet.
pub fn local(sources: &Sources, path: &Path) -> Result<Package> {
    let full = sources.mirrors().folder.join(path);
    let mut package = Package {
        path: Some(path.into()),
        ..Package::default()
    };
    if full.is_dir() {
        let failure = Failure::usage(format!(
            "{} has no setup.py or pyproject.toml",
            full.display()
        ));
        ensure!(
            METADATA[..2].iter().any(|name| full.join(name).is_file()),
            failure.hint("name the project's own folder")
        );
        package.file = PROJECT.into();
        (package.sha256, package.size) = snapshot(sources, &full)?;
        return Ok(package);
    }
    package.file = path.file_name().unwrap_or_default().display().to_string();
    (package.sha256, package.size) = Digest::of_file(&full)?;
    named(package)
}

fn named(package: Package) -> Result<Package> {
    if !package.file.ends_with(".whl") {
        return Ok(package);
    }
    let misnamed = || {
        Failure::usage(format!("`{}` is not a wheel's name", package.file))
            .hint("keep the name that it was built with")
    };
    let WheelName { name, version, .. } = WheelName::parse(&package.file).with_context(misnamed)?;
    Ok(Package {
        name,
        version,
        ..package
    })
}

/// The package at `origin`, with its name and version, and what builds it.
pub fn direct(env: BuildEnv, request: &PipRequest, origin: &Origin) -> Result<Package> {
    let sources = env.sources;
    let package = match origin {
        Origin::Path(path) => local(sources, path)?,
        Origin::Url(url) if url.scheme().starts_with("git+") => {
            let url = without_credentials(url);
            let locked = request
                .locked
                .iter()
                .find(|package| package.url.as_ref() == Some(&url))
                .and_then(|package| package.commit.as_deref());
            let (commit, (sha256, size)) = checkout(sources, &url, locked)?;
            Package {
                file: PROJECT.into(),
                sha256,
                size,
                url: Some(url),
                commit: Some(commit),
                ..Package::default()
            }
        }
        Origin::Url(url) => named(file_at(url.clone()).package(sources, "", "")?)?,
    };
    if package.file.ends_with(".whl") {
        return Ok(package);
    }
    let package = Package {
        name: sdist::likely_name(env, &package)?.unwrap_or_default(),
        ..package
    };
    let sdist = Sdist {
        package,
        uploaded: None,
        beside: &Versions::new(),
    };
    let package = sdist_tools::prepare(env, request, sdist)?;
    let wheel = WheelName::parse(&sdist::wheel_of(env, &package)?.0)
        .context("the project's wheel has a strange name")?;
    Ok(Package {
        name: wheel.name,
        version: wheel.version,
        ..package
    })
}

/// Puts a project's sources in the store again.
pub(super) fn snapshot_again(sources: &Sources, project: &Package) -> Result<()> {
    let (digest, _) = match (&project.path, &project.url) {
        (Some(path), _) => snapshot(sources, &sources.mirrors().folder.join(path))?,
        (None, Some(url)) => checkout(sources, url, project.commit.as_deref())?.1,
        (None, None) => bail!("the lock gives it no place"),
    };
    ensure!(
        digest == project.sha256,
        "its files are not those that were locked; run again"
    );
    Ok(())
}

fn is_output(name: &str) -> bool {
    ["build", "dist"].contains(&name) || name.ends_with(".egg-info")
}

fn snapshot(sources: &Sources, folder: &Path) -> Result<(Digest, u64)> {
    let rules = &sources.mirrors().source_rules;
    put_project(sources, rules.sources(folder, is_output)?)
}

fn put_project(sources: &Sources, files: FileTree) -> Result<(Digest, u64)> {
    let mut project = FileTree::default();
    project.merge(files, |path| Some(format!("project/{path}")))?;
    let mut blob = sources.store().blob_writer()?;
    write_tar(&project, &mut blob)?;
    blob.complete(None)
}

/// Fetches one commit: `commit`, or the one that the URL names. Gives it, and the hash and size of
/// its sources.
fn checkout(sources: &Sources, url: &Url, commit: Option<&str>) -> Result<(String, (Digest, u64))> {
    sources.fetcher.net.require(url.as_str())?;
    let whole = sources.mirrors().with_credentials(url.clone());
    let (path, named) = whole
        .path()
        .rsplit_once('@')
        .unwrap_or((whole.path(), "HEAD"));
    let mut remote = whole.clone();
    remote.set_path(path);
    remote.set_fragment(None);
    let scratch = sources.store().scratch()?;
    let git = |arguments: &[&str]| {
        let mut git = Command::new("git");
        // The URL goes through the environment, since it may hold a password.
        git.env("REMOTE", remote.as_str().trim_start_matches("git+"))
            .arg("--config-env=remote.origin.url=REMOTE");
        git.args(["-c", "core.autocrlf=false"])
            .env("GIT_TERMINAL_PROMPT", "0")
            .env_remove("GIT_DIR");
        let output = logged(git.args(arguments))
            .current_dir(scratch.path())
            .output()
            .context("cannot run git; install it")?;
        ensure!(
            output.status.success(),
            "git cannot fetch {url}: {}",
            tail(&String::from_utf8_lossy(&output.stderr), 4)
        );
        Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned())
    };
    events::task(&format!("fetch {url}"), None, |_| {
        let wanted = commit.unwrap_or(named);
        ensure!(!wanted.starts_with('-'), "`{wanted}` is not a git revision");
        git(&["init", "--quiet"])?;
        // A server gives one commit only by a branch, a tag or its whole hash.
        let revision = match git(&["fetch", "--quiet", "--depth=1", "origin", wanted]) {
            Ok(_) => "FETCH_HEAD",
            Err(_) => {
                let branches = "+refs/heads/*:refs/remotes/origin/*";
                git(&["fetch", "--quiet", "--tags", "origin", branches])?;
                wanted
            }
        };
        git(&["checkout", "--quiet", revision, "--"])?;
        git(&["submodule", "update", "--quiet", "--init", "--recursive"])?;
        let mut pairs = url.fragment().unwrap_or_default().split('&');
        let inner = pairs.find_map(|pair| pair.strip_prefix("subdirectory="));
        let inner = inner.unwrap_or_default();
        let head = git(&["rev-parse", "HEAD"])?;
        let folder = scratch.path().join(crate::layer::clean_path(inner)?);
        let files = crate::layer::folder::checkout(&folder, is_output)?;
        Ok((head, put_project(sources, files)?))
    })
}
