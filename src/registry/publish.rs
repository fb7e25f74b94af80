//! Publishes an image under its tags, which may lie in several repositories. No tag moves until every blob is up.

use std::collections::BTreeMap;

use anyhow::Result;

use super::Repository;
use crate::net::Net;
use crate::oci::{Image, Reference};
use crate::store::Store;

pub struct Publisher<'a>(Vec<(Repository<'a>, Vec<String>)>);

impl<'a> Publisher<'a> {
    /// Fails now if a repository will not take a push.
    pub fn open(net: &'a Net, tags: &[Reference], insecure: &[String]) -> Result<Self> {
        let mut by_name: BTreeMap<String, Vec<&Reference>> = BTreeMap::new();
        tags.iter().for_each(|tag| by_name.entry(tag.name()).or_default().push(tag));
        let open = |tags: Vec<&Reference>| {
            let repository = Repository::open(net, tags[0], insecure, true)?;
            repository.check_access()?;
            Ok((repository, tags.iter().map(|tag| tag.version()).collect()))
        };
        by_name.into_values().map(open).collect::<Result<_>>().map(Self)
    }

    pub fn publish(&self, store: &Store, image: &Image) -> Result<()> {
        self.0.iter().try_for_each(|(repository, _)| repository.push_blobs(store, image))?;
        let mut tags = self.0.iter().flat_map(|(repository, tags)| tags.iter().map(move |tag| (repository, tag)));
        tags.try_for_each(|(repository, tag)| repository.put_manifest(image, tag))
    }
}
