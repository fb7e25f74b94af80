//! What a spec asked of its lock, by meaning: editing a comment, a tag or the order of pins changes
//! nothing here.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

use serde::{Deserialize, Serialize};

use crate::util::text::redact;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LockRequest(BTreeMap<String, BTreeSet<String>>);

impl LockRequest {
    /// A key that format 1 does not require. A lock without it says nothing of its sources.
    pub const SOURCES: &str = "pip's sources";

    pub fn add<T: Display>(&mut self, key: &str, values: impl IntoIterator<Item = T>) {
        for value in values {
            self.0
                .entry(key.into())
                .or_default()
                .insert(redact(&value.to_string()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The keys whose values differ, from this locked request to the `other`, present one.
    pub fn changes<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let keys = self.0.keys().chain(other.0.keys());
        keys.filter(|key| *key != Self::SOURCES || self.0.contains_key(*key))
            .filter(|key| self.0.get(*key) != other.0.get(*key))
            .map(String::as_str)
            .collect()
    }
}
