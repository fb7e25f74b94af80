//! Documents that refer to an image. A registry without the Referrers API, such as GHCR or the
//! stock one, lists them in an index under the tag `sha256-HEX`.

use anyhow::Result;
use serde_json::{Value, json};

use super::Repository;
use crate::oci::{Image, MANIFEST_TYPES, descriptor};
use crate::util::digest::Digest;
use crate::util::parallel;

const EMPTY: (&str, &str) = ("application/vnd.oci.empty.v1+json", "{}");

/// The first file's type is the attachment's.
pub struct Attachment(pub Vec<AttachedFile>);

pub struct AttachedFile {
    pub name: &'static str,
    pub media_type: &'static str,
    pub text: String,
}

impl Attachment {
    fn manifest(&self, image: &Image) -> String {
        let layer = |AttachedFile {
                         name,
                         media_type,
                         text,
                     }: &AttachedFile| {
            let mut layer = descriptor(media_type, text);
            layer["annotations"] = json!({ "org.opencontainers.image.title": name });
            layer
        };
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPES[0],
            "artifactType": self.0[0].media_type,
            "config": descriptor(EMPTY.0, EMPTY.1),
            "layers": self.0.iter().map(layer).collect::<Vec<_>>(),
            "subject": descriptor(image.media_type(), &image.manifest),
        });
        manifest.to_string()
    }
}

impl Repository<'_> {
    fn referrers_by_api(&self, subject: Digest) -> Option<Vec<Value>> {
        let index = self.document(&format!("referrers/{subject}")).ok()??;
        entries(&index)
    }

    fn referrers_by_tag(&self, subject: Digest) -> Result<Vec<Value>> {
        let index = self.manifest(&referrers_tag(subject))?;
        Ok(index.and_then(|bytes| entries(&bytes)).unwrap_or_default())
    }

    /// The descriptor of each document that refers to a manifest.
    pub fn referrers(&self, subject: Digest) -> Result<Vec<Value>> {
        match self.referrers_by_api(subject) {
            Some(listed) => Ok(listed),
            None => self.referrers_by_tag(subject),
        }
    }

    /// Lists documents that have been put, where the registry does not do so by itself.
    pub fn list_referrers(&self, subject: Digest, mut added: Vec<Value>) -> Result<()> {
        if added.is_empty() || self.referrers_by_api(subject).is_some() {
            return Ok(());
        }
        let known = self.referrers_by_tag(subject)?;
        added.retain(|entry| known.iter().all(|old| old["digest"] != entry["digest"]));
        let all = [known, added].concat();
        let index = json!({ "schemaVersion": 2, "mediaType": MANIFEST_TYPES[2], "manifests": all });
        self.put_manifest(
            &referrers_tag(subject),
            MANIFEST_TYPES[2],
            &index.to_string(),
        )?;
        Ok(())
    }

    /// The first file of each of the image's attachments of one type.
    pub fn attached(&self, image: &Image, media_type: &str) -> Result<Vec<Vec<u8>>> {
        let listed = self.referrers(image.digest())?;
        let mut files = Vec::new();
        // Some releases of Harbor list an attachment under the type of its config.
        let may_be_it = |entry: &&Value| {
            entry["artifactType"] == media_type || entry["artifactType"] == EMPTY.0
        };
        for entry in listed.iter().filter(may_be_it) {
            let digest: Digest = serde_json::from_value(entry["digest"].clone())?;
            let Some(manifest) = self.manifest(&digest.to_string())? else {
                continue;
            };
            let manifest: Value = serde_json::from_slice(&manifest)?;
            if manifest["artifactType"] != media_type {
                continue;
            }
            let file: Digest = serde_json::from_value(manifest["layers"][0]["digest"].clone())?;
            files.push(self.small_blob(&file)?);
        }
        Ok(files)
    }

    /// Adds the attachments that the image lacks. `send` uploads a text as a blob.
    pub fn attach(
        &self,
        image: &Image,
        attachments: &[Attachment],
        send: impl Fn(&str) -> Result<()> + Sync,
    ) -> Result<()> {
        let known = self.referrers(image.digest())?;
        let manifests = attachments
            .iter()
            .map(|attachment| (attachment, attachment.manifest(image)));
        let new: Vec<_> = manifests
            .filter(|(_, text)| {
                known
                    .iter()
                    .all(|entry| entry["digest"] != Digest::of(text).to_string())
            })
            .collect();
        if new.is_empty() {
            return Ok(());
        }
        send(EMPTY.1)?;
        let added = parallel::map(&new, new.len(), |(attachment, manifest)| {
            for file in &attachment.0 {
                send(&file.text)?;
            }
            self.put_referrer(attachment.0[0].media_type, manifest)
        })?;
        self.list_referrers(image.digest(), added)
    }

    /// Adds a manifest whose subject is the image, and whose blobs are up.
    pub fn refer(&self, image: &Image, artifact_type: &str, manifest: &str) -> Result<()> {
        let digest = Digest::of(manifest).to_string();
        let known = self.referrers(image.digest())?;
        if known.iter().any(|entry| entry["digest"] == digest) {
            return Ok(());
        }
        let entry = self.put_referrer(artifact_type, manifest)?;
        self.list_referrers(image.digest(), vec![entry])
    }

    /// Gives its entry for the list of referrers.
    fn put_referrer(&self, artifact_type: &str, manifest: &str) -> Result<Value> {
        let digest = Digest::of(manifest).to_string();
        self.put_manifest(&digest, MANIFEST_TYPES[0], manifest)?;
        let mut entry = descriptor(MANIFEST_TYPES[0], manifest);
        entry["artifactType"] = artifact_type.into();
        Ok(entry)
    }
}

fn referrers_tag(subject: Digest) -> String {
    format!("sha256-{}", subject.hex())
}

fn entries(index: &[u8]) -> Option<Vec<Value>> {
    let index: Value = serde_json::from_slice(index).ok()?;
    index["manifests"].as_array().cloned()
}
