//! TensorFlow's releases as the index has them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use pep440_rs::Version;

use super::Sources;
use super::pypi::{self, IndexFile, WheelName};
use crate::compat::facts::Facts;
use crate::compat::{CompatTable, Series};
use crate::store::{KeyInputs, key_inputs};
use crate::util::days::day_of;

pub struct Published {
    pub version: Version,
    /// The wheels for x86-64 Linux, by distribution.
    wheels: BTreeMap<String, Vec<(WheelName, IndexFile)>>,
}

/// The releases that `wanted` takes, oldest first.
pub fn releases(
    sources: &Sources,
    table: &CompatTable,
    wanted: impl Fn(&Version) -> bool,
) -> Result<Vec<Published>> {
    let mut found: BTreeMap<Version, BTreeMap<String, Vec<_>>> = BTreeMap::new();
    for distribution in &table.distributions {
        for file in pypi::files(sources, &distribution.parse()?)? {
            let Some(name) = WheelName::parse(&file.name)
                .filter(|name| name.glibc().is_some() && !name.pythons().is_empty())
            else {
                continue;
            };
            let version = name.version.parse()?;
            if wanted(&version) {
                let release = found.entry(version).or_default();
                let wheels = release.entry(distribution.clone()).or_default();
                wheels.push((name, file));
            }
        }
    }
    Ok(found
        .into_iter()
        .map(|(version, wheels)| Published { version, wheels })
        .collect())
}

impl Published {
    /// Reads one wheel of each distribution. Gives the release's entry for the compatibility table,
    /// and the facts of its GPU build.
    pub fn read(&self, sources: &Sources, table: &CompatTable) -> Result<(Series, Facts)> {
        let mut builds = Vec::new();
        for wheels in self.wheels.values() {
            let (_, file) = wheels
                .iter()
                .max_by_key(|(name, _)| name.pythons())
                .context("a distribution has no wheel")?;
            let key = WheelFacts { file }.key();
            let facts = sources
                .store()
                .remember(key, || pypi::facts_at(sources, &file.url))?;
            builds.push((facts, wheels));
        }
        // Where two distributions are the same kind of build, the one that its neighbours use comes
        // first.
        let usual = table.nearest(&self.version).releases[0].gpu.clone();
        builds.sort_by_key(|(facts, _)| Some(&facts.distribution) != usual.as_ref());
        let cpu = builds
            .iter()
            .find(|(facts, _)| facts.cuda.is_none())
            .map(|(facts, _)| facts.distribution.clone());
        let main = builds
            .iter()
            .position(|(facts, _)| facts.cuda.is_some())
            .unwrap_or(0);
        let (facts, wheels) = builds.swap_remove(main);
        let pythons: BTreeSet<_> = wheels.iter().flat_map(|(name, _)| name.pythons()).collect();
        let glibc = wheels.iter().filter_map(|(name, _)| name.glibc()).max();
        let mut series = facts.series(table, pythons.into_iter().collect(), glibc)?;
        series.releases[0].cpu = cpu;
        let uploads = wheels.iter().filter_map(|(_, file)| file.uploaded);
        series.releases[0].date = uploads.min().map(day_of);
        Ok((series, facts))
    }
}

/// What a published wheel says of itself.
struct WheelFacts<'a> {
    file: &'a IndexFile,
}

key_inputs!(WheelFacts<'_> => Facts, version 1, |it| {
    (env!("CARGO_PKG_VERSION"), &it.file.url, it.file.sha256)
});
