//! Takes an image's signatures and attestations along when it is promoted to another repository.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Publisher;
use crate::oci::MANIFEST_TYPES;
use crate::registry::Repository;
use crate::store::Blob;
use crate::util::digest::Digest;

/// cosign keeps these under the tag `sha256-HEX.KIND`, unless it writes referrers.
const KINDS: [&str; 3] = ["sig", "att", "sbom"];

impl Publisher<'_> {
    pub(super) fn copy_signatures(&self, subject: Digest) -> Result<()> {
        let Some(origin) = &self.origin else {
            return Ok(());
        };
        let others = self.repositories.values();
        for repository in others.filter(|it| it.reference.name() != origin.reference.name()) {
            for kind in KINDS {
                self.copy_tag(
                    origin,
                    repository,
                    &format!("sha256-{}.{kind}", subject.hex()),
                )?;
            }
            let mut copied = Vec::new();
            for entry in origin.referrers(subject)? {
                let digest: Digest = serde_json::from_value(entry["digest"].clone())?;
                let Some(bytes) = origin.manifest(&digest.to_string())? else {
                    continue;
                };
                let text = String::from_utf8(bytes)?;
                let manifest: Value = serde_json::from_str(&text)?;
                // The evidence is made afresh, and an index is no signature.
                if super::evidence::is_ours(&manifest) || manifest.get("manifests").is_some() {
                    continue;
                }
                self.copy_blobs(origin, repository, &manifest)?;
                repository.put_manifest(&digest.to_string(), media_type(&manifest), &text)?;
                copied.push(entry);
            }
            repository.list_referrers(subject, copied)?;
        }
        Ok(())
    }

    /// Each signature is a layer. Those that the tag has in `to` already stay.
    fn copy_tag(&self, from: &Repository, to: &Repository, tag: &str) -> Result<()> {
        let Some(bytes) = from.manifest(tag)? else {
            return Ok(());
        };
        let mut text = String::from_utf8(bytes)?;
        let manifest: Value = serde_json::from_str(&text)?;
        self.copy_blobs(from, to, &manifest)?;
        if let Some(bytes) = to.manifest(tag)? {
            let mut present: Value = serde_json::from_slice(&bytes)?;
            let layers = present["layers"]
                .as_array_mut()
                .context("it has no layers")?;
            let mut new = manifest["layers"].as_array().cloned().unwrap_or_default();
            new.retain(|layer| !layers.contains(layer));
            if new.is_empty() {
                return Ok(());
            }
            layers.extend(new);
            let diff_ids = Vec::from_iter(layers.iter().map(|layer| &layer["digest"]));
            let config = json!({ "rootfs": { "type": "layers", "diff_ids": diff_ids } });
            let config = self.blob(&config.to_string())?;
            self.send(to, &config)?;
            present["config"]["digest"] = json!(config.digest);
            present["config"]["size"] = json!(config.size);
            text = present.to_string();
        }
        to.put_manifest(tag, media_type(&manifest), &text)?;
        Ok(())
    }

    fn copy_blobs(&self, from: &Repository, to: &Repository, manifest: &Value) -> Result<()> {
        let layers = manifest["layers"].as_array().into_iter().flatten();
        for descriptor in layers.chain(manifest.get("config")) {
            let digest: Digest = serde_json::from_value(descriptor["digest"].clone())?;
            self.images.locations.add(&digest, &from.reference);
            let blob = Blob {
                digest,
                size: descriptor["size"].as_u64().context("a blob has no size")?,
            };
            self.send(to, &blob)?;
        }
        Ok(())
    }
}

fn media_type(manifest: &Value) -> &str {
    manifest["mediaType"].as_str().unwrap_or(MANIFEST_TYPES[0])
}
