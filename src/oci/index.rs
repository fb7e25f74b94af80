//! Indexes, which list one image for each platform, and the SOCI index of each that is lazy.

use anyhow::{Context, Result};
use oci_spec::image::{Descriptor, ImageIndex, Os};
use serde_json::{Value, json};

use super::image::{CONFIG_TYPES, digest_of};
use super::{Image, MANIFEST_TYPES, soci};
use crate::util::digest::Digest;
use crate::util::platform::Platform;

/// What a tag names: the manifest of one image, or an index.
pub struct Manifest {
    pub media_type: &'static str,
    pub text: String,
}

impl Manifest {
    pub fn of_image(image: &Image) -> Self {
        Self {
            media_type: image.media_type(),
            text: image.manifest.clone(),
        }
    }

    /// The same images give the same bytes, so an index can be made again from its images.
    pub fn of<'a>(images: impl IntoIterator<Item = &'a Image>) -> Self {
        let mut images = Vec::from_iter(images);
        if let [only] = images[..]
            && only.soci_index().is_none()
        {
            return Self::of_image(only);
        }
        images.sort_by_key(|image| image.platform());
        let is_docker_s = images.iter().all(|it| it.media_type() == MANIFEST_TYPES[1]);
        let media_type = MANIFEST_TYPES[if is_docker_s { 3 } else { 2 }];
        let mut entries = Vec::new();
        let platform_of =
            |image: &Image| json!({ "architecture": image.platform(), "os": "linux" });
        for image in &images {
            let mut entry = descriptor(image.media_type(), &image.manifest);
            entry["platform"] = platform_of(image);
            entries.push(entry);
        }
        // These come last, since an engine takes the first entry that is for its platform.
        for image in &images {
            let Some(index) = image.soci_index() else {
                continue;
            };
            let mut entry = descriptor(MANIFEST_TYPES[0], &index);
            entry["artifactType"] = soci::SOCI_V2_TYPE.into();
            entry["annotations"][soci::IMAGE_DIGEST] = json!(image.digest());
            entry["platform"] = platform_of(image);
            entries.push(entry);
        }
        let mut index =
            json!({ "schemaVersion": 2, "mediaType": media_type, "manifests": entries });
        index.sort_all_objects();
        Self {
            media_type,
            text: index.to_string(),
        }
    }

    pub fn is_index(&self) -> bool {
        MANIFEST_TYPES[2..].contains(&self.media_type)
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.text)
    }
}

pub fn descriptor(media_type: &str, text: &str) -> Value {
    json!({ "mediaType": media_type, "digest": Digest::of(text), "size": text.len() })
}

/// The manifest that suits `wanted` best, if `bytes` is an index.
pub fn pick_platform(bytes: &[u8], wanted: Platform) -> Result<Option<Digest>> {
    let Ok(index) = ImageIndex::from_reader(bytes) else {
        return Ok(None);
    };
    let best = best_for_platform(index.manifests(), wanted);
    let first = best
        .first()
        .context("it has no image for linux/amd64 or linux/arm64")?;
    digest_of(first).map(Some)
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fit {
    Named,
    Unnamed,
    ForLaterProcessors,
    OurOtherPlatform,
}

/// Nothing for a signature, an SBOM, or an image of a platform that is not ours.
fn fit(entry: &Descriptor, wanted: Platform) -> Option<Fit> {
    let kind = entry.artifact_type().as_ref();
    if kind.is_some_and(|kind| !CONFIG_TYPES.contains(&&*kind.to_string())) {
        return None;
    }
    let Some(stated) = entry.platform() else {
        return Some(Fit::Unnamed);
    };
    let platform: Platform = stated.architecture().to_string().parse().ok()?;
    match stated.variant().as_deref().unwrap_or_default() {
        _ if *stated.os() != Os::Linux => None,
        _ if platform != wanted => Some(Fit::OurOtherPlatform),
        "" | "v1" | "v8" => Some(Fit::Named),
        _ => Some(Fit::ForLaterProcessors),
    }
}

/// Those entries of an index that suit `wanted` best.
pub(super) fn best_for_platform<'a>(
    entries: impl IntoIterator<Item = &'a Descriptor>,
    wanted: Platform,
) -> Vec<&'a Descriptor> {
    let mut entries = Vec::from_iter(entries);
    let best = entries.iter().filter_map(|entry| fit(entry, wanted)).min();
    entries.retain(|entry| best.is_some() && fit(entry, wanted) == best);
    entries
}
