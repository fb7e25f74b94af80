//! The repositories in which each blob is known to lie.

use std::collections::{BTreeSet, HashMap};
use std::sync::Mutex;

use anyhow::Result;

use super::{Access, Repository};
use crate::net::{Expected, Net};
use crate::oci::Reference;
use crate::store::{Blob, Store};
use crate::util::digest::Digest;
use crate::util::error::Damaged;
use crate::util::events;

#[derive(Default)]
pub struct BlobLocations(Mutex<HashMap<Digest, BTreeSet<Reference>>>);

impl BlobLocations {
    pub fn add(&self, digest: &Digest, place: &Reference) {
        self.0
            .lock()
            .unwrap()
            .entry(*digest)
            .or_default()
            .insert(place.at(*digest));
    }

    pub fn of(&self, digest: &Digest) -> BTreeSet<Reference> {
        self.0
            .lock()
            .unwrap()
            .get(digest)
            .cloned()
            .unwrap_or_default()
    }

    /// Downloads the blob, unless the store has it.
    pub fn pull(&self, net: &Net, store: &Store, blob: &Blob) -> Result<()> {
        if store.has_blob(&blob.digest, blob.size) {
            return Ok(());
        }
        // A blob that no registry has was in the store when its image was read.
        let place = self
            .of(&blob.digest)
            .pop_first()
            .ok_or(Damaged(blob.digest))?;
        let repository = Repository::open(net, &place, Access::Pull)?;
        let expected = Expected {
            digest: Some(&blob.digest),
            size: Some(blob.size),
        };
        let title = format!("pull {}", &blob.digest.hex()[..12]);
        events::task(&title, Some(blob.size), |task| {
            net.receive(
                store,
                |offset| repository.blob(&blob.digest, offset),
                expected,
                task,
            )
        })?;
        Ok(())
    }
}
