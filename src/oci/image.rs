//! An image: the bytes that were hashed for its manifest and config, and its layers in the store.

use anyhow::{Context, Result, ensure};
use oci_spec::image::{Descriptor, ImageManifest};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::soci;
use crate::layer::{Compression, Layer, Packing, Ztoc, recompress};
use crate::store::{Blob, KeyInputs, Store, key_inputs};
use crate::util::digest::{DiffId, Digest};
use crate::util::parallel;
use crate::util::platform::Platform;

/// The limit on a manifest or a config, as registries set it.
pub const MAX_JSON: u64 = 4 << 20;
pub const MANIFEST_TYPES: [&str; 4] = [
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];
pub(super) const CONFIG_TYPES: [&str; 2] = [
    "application/vnd.oci.image.config.v1+json",
    "application/vnd.docker.container.image.v1+json",
];

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    #[default]
    Oci,
    Docker,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Image {
    pub manifest: String,
    pub config: String,
    pub layers: Vec<Layer>,
}

/// The part of a config that says how to run the image.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct RunConfig {
    pub env: Option<Vec<String>>,
    pub user: Option<String>,
    pub working_dir: Option<String>,
    pub entrypoint: Option<Vec<String>>,
    pub cmd: Option<Vec<String>>,
}

impl RunConfig {
    pub fn variable(&self, name: &str) -> Option<&str> {
        self.env
            .iter()
            .flatten()
            .rev()
            .find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
    }
}

impl Image {
    /// `config` lacks the platform and the layers. It is plain JSON, since oci-spec's type drops a
    /// base's `Healthcheck` and writes its maps in random order.
    pub fn new(mut config: Value, layers: Vec<Layer>, format: Format, platform: Platform) -> Self {
        config["architecture"] = json!(platform);
        config["os"] = "linux".into();
        let diff_ids: Vec<_> = layers.iter().map(|layer| layer.diff_id).collect();
        config["rootfs"] = json!({ "type": "layers", "diff_ids": diff_ids });
        config.sort_all_objects();
        Self::around(config.to_string(), layers, format)
    }

    /// Writes a manifest for a config that is already bytes.
    pub fn around(config: String, layers: Vec<Layer>, format: Format) -> Self {
        let (manifest_type, config_type) = match format {
            Format::Oci => (MANIFEST_TYPES[0], CONFIG_TYPES[0]),
            Format::Docker => (MANIFEST_TYPES[1], CONFIG_TYPES[1]),
        };
        let describe = |layer: &Layer| {
            let media_type = match (format, layer.compression) {
                (Format::Docker, Compression::Gzip) => {
                    "application/vnd.docker.image.rootfs.diff.tar.gzip"
                }
                (_, Compression::Gzip) => "application/vnd.oci.image.layer.v1.tar+gzip",
                (_, Compression::Zstd) => "application/vnd.oci.image.layer.v1.tar+zstd",
                (_, Compression::None) => "application/vnd.oci.image.layer.v1.tar",
            };
            let mut descriptor =
                json!({ "mediaType": media_type, "digest": layer.digest, "size": layer.size });
            if let Some(ztoc) = layer.ztoc {
                descriptor["annotations"][soci::ZTOC] = json!(ztoc).to_string().into();
            }
            descriptor
        };
        let mut manifest = json!({
            "schemaVersion": 2,
            "mediaType": manifest_type,
            "config": {
                "mediaType": config_type,
                "digest": Digest::of(&config),
                "size": config.len(),
            },
            "layers": layers.iter().map(describe).collect::<Vec<_>>(),
        });
        if let Some(index) = soci::second_form(&layers) {
            manifest["annotations"][soci::INDEX_DIGEST] = json!(Digest::of(index));
        }
        manifest.sort_all_objects();
        Self {
            manifest: manifest.to_string(),
            config,
            layers,
        }
    }

    /// Reads an image from its manifest. `blob` gives the config's bytes.
    pub fn parse(manifest: Vec<u8>, blob: impl FnOnce(&Digest) -> Result<Vec<u8>>) -> Result<Self> {
        let parsed = ImageManifest::from_reader(&manifest[..])
            .context("its manifest is not OCI or Docker schema 2")?;
        let expected = digest_of(parsed.config())?;
        let config = String::from_utf8(blob(&expected)?)?;
        ensure!(
            Digest::of(&config) == expected,
            "its config does not have the digest {expected}"
        );
        let diff_ids = diff_ids(&config)?;
        ensure!(
            diff_ids.len() == parsed.layers().len(),
            "its config and manifest list different numbers of layers"
        );
        let layer = |(descriptor, diff_id): (&Descriptor, DiffId)| {
            let compression = match descriptor.media_type().to_string() {
                kind if kind.ends_with("gzip") => Compression::Gzip,
                kind if kind.ends_with("zstd") => Compression::Zstd,
                _ => Compression::None,
            };
            Ok(Layer {
                digest: digest_of(descriptor)?,
                diff_id,
                size: descriptor.size(),
                compression,
                ztoc: ztoc_of(descriptor)?,
            })
        };
        let mut layers: Vec<Layer> = parsed
            .layers()
            .iter()
            .zip(diff_ids)
            .map(layer)
            .collect::<Result<_>>()?;
        // A builder that starts from a lazy image may keep its layers' annotations, and no index.
        let mut annotations = parsed.annotations().iter();
        let stated = annotations.find_map(|all| all.get(soci::INDEX_DIGEST)?.parse().ok());
        if stated != soci::second_form(&layers).map(Digest::of) {
            layers.iter_mut().for_each(|layer| layer.ztoc = None);
        }
        Ok(Self {
            manifest: String::from_utf8(manifest)?,
            config,
            layers,
        })
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&self.manifest)
    }

    /// The config's digest, by which an engine knows the image.
    pub fn id(&self) -> Digest {
        Digest::of(&self.config)
    }

    pub fn media_type(&self) -> &'static str {
        let stated = serde_json::from_str::<Value>(&self.manifest).unwrap_or_default();
        MANIFEST_TYPES[usize::from(stated["mediaType"] == MANIFEST_TYPES[1])]
    }

    pub fn config_json(&self) -> Value {
        serde_json::from_str(&self.config).unwrap_or_default()
    }

    pub fn platform(&self) -> Platform {
        platform_of(&self.config_json()).unwrap_or_default()
    }

    pub fn run_config(&self) -> RunConfig {
        serde_json::from_value(self.config_json()["config"].take()).unwrap_or_default()
    }

    pub fn size(&self) -> u64 {
        self.layers.iter().map(|layer| layer.size).sum()
    }

    pub fn is_in(&self, store: &Store) -> bool {
        store.has_all(self.layers.iter().map(Layer::blob))
    }

    pub fn ztocs(&self) -> impl Iterator<Item = Blob> {
        self.layers
            .iter()
            .filter_map(|layer| Some(layer.ztoc?.blob))
    }

    /// Those of its layers and their ztocs.
    pub fn blobs(&self) -> Vec<Blob> {
        self.layers.iter().flat_map(Layer::blobs).collect()
    }

    /// The layers in one packing.
    pub fn layers_in(&self, store: &Store, packing: Packing) -> Result<Vec<Layer>> {
        parallel::map(&self.layers, parallel::cores(), |layer| {
            if let Some(same) = layer.as_packed(packing) {
                return Ok(same);
            }
            let key = Repacked {
                packing,
                diff_id: layer.diff_id,
            }
            .key();
            if let Some(known) = store.get(key).filter(|known| store.has_all(known.blobs())) {
                return Ok(known);
            }
            let made = recompress(store, layer, packing)?;
            store.put(key, &made)?;
            Ok(made)
        })
    }
}

pub(super) fn digest_of(descriptor: &Descriptor) -> Result<Digest> {
    descriptor.digest().as_ref().parse()
}

fn ztoc_of(descriptor: &Descriptor) -> Result<Option<Ztoc>> {
    let mut annotations = descriptor.annotations().iter();
    let Some(text) = annotations.find_map(|all| all.get(soci::ZTOC)) else {
        return Ok(None);
    };
    serde_json::from_str(text).context("a layer's ztoc is not named as imgforge names it")
}

fn platform_of(config: &Value) -> Result<Platform> {
    let [os, architecture] =
        ["os", "architecture"].map(|key| config[key].as_str().unwrap_or("unknown"));
    let platform = architecture.parse().ok().filter(|_| os == "linux");
    platform.with_context(|| {
        format!(
            "it is for {os}/{architecture}, and imgforge works with linux/amd64 and linux/arm64"
        )
    })
}

/// The diff IDs of a config, which must be for one of our platforms.
pub(super) fn diff_ids(config: &str) -> Result<Vec<DiffId>> {
    let mut config: Value = serde_json::from_str(config).context("its config is not JSON")?;
    platform_of(&config)?;
    serde_json::from_value(config["rootfs"]["diff_ids"].take())
        .context("its config lists no layers")
}

/// A layer that is compressed again.
struct Repacked {
    packing: Packing,
    diff_id: DiffId,
}

key_inputs!(Repacked => Layer, version 1, |it| (it.packing, it.diff_id));
