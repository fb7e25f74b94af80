//! The paths in a step's layer, known without reading the layer.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use super::Executor;
use crate::layer::{FileTree, LayerKey};
use crate::packages::pypi;
use crate::plan::{Action, Step, StepId};
use crate::store::{KeyInputs, key_inputs};
use crate::util::parallel;
use crate::util::scheduler::DOWNLOADS;

/// The paths of a step's files and links, each with its CRC-32 where a wheel gives one, by package.
pub type Listing = BTreeMap<String, Vec<(String, Option<u32>)>>;

/// The listing of a step's layer.
struct ListingOf {
    layer: LayerKey,
}

key_inputs!(ListingOf => Listing, version 1, |it| it.layer);

impl Executor<'_> {
    pub(super) fn listing(&self, id: StepId) -> Result<Listing> {
        let step = &self.plan.steps[id];
        let store = self.env.sources.store();
        let key = ListingOf { layer: step.key }.key();
        store.remember(key, || {
            let Action::Wheels(packages) = &step.action else {
                self.files(id)?;
                return store
                    .get(key)
                    .context("a new listing is gone from the cache");
            };
            let cut = self.plan.slim.cut(packages);
            let listed = parallel::map(packages, DOWNLOADS, |package| {
                let paths = pypi::listing(self.env, package, &cut)?
                    .into_iter()
                    .map(|(path, crc)| (path, Some(crc)));
                Ok((package.name.clone(), paths.collect()))
            })?;
            Ok(listed.into_iter().collect())
        })
    }

    pub(super) fn known_listing(&self, step: &Step) -> Option<Listing> {
        let key = ListingOf { layer: step.key }.key();
        self.env.sources.store().get(key)
    }

    /// For archives that are slow to read: the listing is kept from the pass that gave `files`.
    pub(super) fn keep_listing(&self, step: &Step, files: FileTree) -> Result<FileTree> {
        let leaves = files.iter().filter(|(_, node)| !node.is_folder());
        let paths = leaves.map(|(path, _)| (format!("/{path}"), None)).collect();
        let listing = Listing::from([(step.name.clone(), paths)]);
        self.env
            .sources
            .store()
            .put(ListingOf { layer: step.key }.key(), &listing)?;
        Ok(files)
    }
}
