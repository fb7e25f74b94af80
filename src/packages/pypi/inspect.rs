//! Looks into a wheel, by range requests where it is not on this machine.

use std::path::Path;

use anyhow::{Context, Result};
use pep508_rs::Requirement;
use rawzip::ReaderAt;
use url::Url;

use super::wheel::{absolute, destination};
use super::wheel_of;
use crate::compat::facts::{Facts, Files};
use crate::layer::{Member, Zip};
use crate::lockfile::Package;
use crate::net::RemoteFile;
use crate::packages::{BuildEnv, Sources};
use crate::plan::Cut;
use crate::util::elf;

impl<R: ReaderAt> Files for Zip<R> {
    fn text(&self, ending: &str) -> Result<Option<String>> {
        self.find(|name| name.ends_with(ending))
            .map(|member| Zip::text(self, member))
            .transpose()
    }

    fn needed(&self, ending: &str) -> Result<Vec<String>> {
        let Some(member) = self.find(|name| name.ends_with(ending)) else {
            return Ok(Vec::new());
        };
        let mut file = tempfile::NamedTempFile::new()?;
        self.copy(member, &mut std::io::BufWriter::new(&mut file))?;
        Ok(elf::dynamic(file.path()).unwrap_or_default().needed)
    }
}

pub fn facts_of(wheel: &Path) -> Result<Facts> {
    Zip::open(wheel)
        .and_then(|zip| Facts::read(&zip))
        .with_context(|| format!("cannot read {}", wheel.display()))
}

pub fn facts_at(sources: &Sources, url: &Url) -> Result<Facts> {
    Facts::read(&remote(sources, url)?).with_context(|| format!("cannot read {url}"))
}

fn remote<'a>(sources: &'a Sources, url: &Url) -> Result<Zip<RemoteFile<'a>>> {
    let file = RemoteFile::open(
        &sources.fetcher.net,
        sources.mirrors().with_credentials(url.clone()),
    )?;
    let size = file.size;
    Zip::new(file, size)
}

fn remote_unless_stored<'a>(
    sources: &'a Sources,
    package: &Package,
) -> Option<Zip<RemoteFile<'a>>> {
    let is_stored =
        !package.file.ends_with(".whl") || sources.store().has_blob(&package.sha256, package.size);
    let url = package.url.as_ref().filter(|_| !is_stored)?;
    remote(sources, url).ok()
}

/// The paths that a package's own files get in the image, each with its CRC-32.
pub fn listing(env: BuildEnv, package: &Package, cut: &Cut) -> Result<Vec<(String, u32)>> {
    let python = env.python_version()?;
    let members: Vec<Member> = match remote_unless_stored(env.sources, package) {
        Some(zip) => zip.members,
        None => Zip::open(&wheel_of(env, package)?.1)?.members,
    };
    let is_left_out = cut.matcher();
    let mut listed = Vec::new();
    for member in members {
        let path = destination(&member.name, &package.name, &python)?;
        if !is_left_out(&path) {
            listed.push((absolute(&path, &python), member.crc));
        }
    }
    Ok(listed)
}

/// What a package asks an index for.
pub fn requirements_of(env: BuildEnv, package: &Package) -> Result<Vec<Requirement>> {
    let name = ".dist-info/METADATA";
    let metadata = match remote_unless_stored(env.sources, package) {
        Some(wheel) => Files::text(&wheel, name)?,
        None => Files::text(&Zip::open(&wheel_of(env, package)?.1)?, name)?,
    };
    let metadata = metadata.unwrap_or_default();
    let headers = metadata.lines().take_while(|line| !line.is_empty());
    let lines = headers.filter_map(|line| line.strip_prefix("Requires-Dist:"));
    let from_index = lines.filter(|line| !line.contains("://"));
    Ok(from_index
        .filter_map(|line| line.trim().parse().ok())
        .collect())
}
