//! The SOCI index of a lazy image: a manifest that lists the ztoc of each layer.
//!
//! It has two forms. A snapshotter before 0.10 finds the first among the image's referrers. A later
//! one finds the second by an annotation of the image's manifest. Both are made from the layers,
//! whose descriptors name their ztocs, so they can be made again wherever the manifest goes.
//!
//! The snapshotter parses an index, writes it again, and expects the same digest. So the fields
//! here are in the order of its Go types.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Image, MANIFEST_TYPES};
use crate::layer::{Layer, SPAN_SIZE};
use crate::store::Blob;
use crate::util::digest::Digest;

pub const SOCI_V1_TYPE: &str = "application/vnd.amazon.soci.index.v1+json";
pub(super) const SOCI_V2_TYPE: &str = "application/vnd.amazon.soci.index.v2+json";
/// The config of both forms.
pub const SOCI_CONFIG: &str = "{}";
/// On an image's manifest, the digest of its index.
pub(super) const INDEX_DIGEST: &str = "com.amazon.soci.index-digest";
/// On an index's entry beside its image, the digest of that image.
pub(super) const IMAGE_DIGEST: &str = "com.amazon.soci.image-manifest-digest";
/// On a layer's descriptor, its `Ztoc` as JSON.
pub(super) const ZTOC: &str = "imgforge.ztoc";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SociIndex {
    schema_version: u32,
    media_type: &'static str,
    config: Descriptor,
    layers: Vec<Descriptor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<Descriptor>,
    annotations: Annotations,
}

type Annotations = BTreeMap<&'static str, String>;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Descriptor {
    media_type: &'static str,
    #[serde(flatten)]
    blob: Blob,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    annotations: Annotations,
}

impl Descriptor {
    fn of_text(media_type: &'static str, text: &str) -> Self {
        Self {
            media_type,
            blob: Blob {
                digest: Digest::of(text),
                size: text.len() as u64,
            },
            annotations: Annotations::new(),
        }
    }

    fn of_ztoc(layer: &Layer) -> Option<Self> {
        let ztoc = layer.ztoc?;
        let mut annotations = Annotations::from([
            (
                "com.amazon.soci.image-layer-digest",
                layer.digest.to_string(),
            ),
            (
                "com.amazon.soci.image-layer-mediaType",
                "application/vnd.oci.image.layer.v1.tar+gzip".into(),
            ),
            ("com.amazon.soci.span-size", SPAN_SIZE.to_string()),
        ]);
        if !ztoc.xattrs {
            annotations.insert("com.amazon.soci.disable-xattrs", "true".into());
        }
        Some(Self {
            media_type: "application/octet-stream",
            blob: ztoc.blob,
            annotations,
        })
    }
}

impl Image {
    /// The first form of its SOCI index, if it is lazy.
    pub fn soci_referrer(&self) -> Option<String> {
        let subject = Descriptor::of_text(self.media_type(), &self.manifest);
        index(SOCI_V1_TYPE, &self.layers, Some(subject))
    }

    /// The second form.
    pub fn soci_index(&self) -> Option<String> {
        second_form(&self.layers)
    }
}

pub(super) fn second_form(layers: &[Layer]) -> Option<String> {
    index(SOCI_V2_TYPE, layers, None)
}

fn index(form: &'static str, layers: &[Layer], subject: Option<Descriptor>) -> Option<String> {
    let ztocs = Vec::from_iter(layers.iter().filter_map(Descriptor::of_ztoc));
    if ztocs.is_empty() {
        return None;
    }
    let index = SociIndex {
        schema_version: 2,
        media_type: MANIFEST_TYPES[0],
        config: Descriptor::of_text(form, SOCI_CONFIG),
        layers: ztocs,
        subject,
        annotations: [("com.amazon.soci.build-tool-identifier", "imgforge".into())].into(),
    };
    Some(serde_json::to_string(&index).expect("an index is plain data"))
}
