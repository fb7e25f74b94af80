//! The commands that say what is in an image: `size`, `why` and `sbom`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::Session;
use super::lock::lock_one;
use super::subject::{Kind, Subject, assemble, one_image};
use super::why::{self, Why};
use crate::checks::Reads;
use crate::images::{Contents, Installed, Unpack};
use crate::layer::{Compression, Layer, Rootfs};
use crate::oci::{HISTORY_PREFIX, Image, Lineage};
use crate::packages::Sources;
use crate::publish::Sbom;
use crate::resolve::Update;
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::events;
use crate::util::image_paths::{APP, PYTHON};
use crate::util::text::size as shown;

/// Less than this is not worth a change.
const WORTH_SAVING: u64 = 5_000_000;

#[derive(Serialize)]
pub struct Sizes {
    /// As it is pulled.
    pub size: u64,
    /// Compressed, the largest first.
    pub layers: Vec<Part>,
    /// Unpacked, the largest first.
    pub packages: Vec<Part>,
    pub could_go: Vec<String>,
    /// Nothing for an image with no job, or one that cannot run here.
    pub read: Option<Read>,
}

/// What the job reads in its trial. Every size is unpacked.
#[derive(Serialize)]
pub struct Read {
    /// How far the job got.
    pub trial: String,
    pub size: u64,
    /// The size of all the image's files.
    pub of: u64,
    /// What it read of each layer, the most first.
    pub layers: Vec<Part>,
}

#[derive(Serialize)]
pub struct Part {
    pub name: String,
    pub size: u64,
}

pub fn size(session: &Session, subject: &Subject) -> Result<Sizes> {
    subject.with_image(session, &[], Unpack::Now, |sources, candidate| {
        let image = &candidate.image;
        let rootfs = sources.images.rootfs(image)?;
        let contents = Contents::of(&rootfs);
        let part = |package: &Installed, kind: &str| Part {
            name: format!("{}{kind}", package.name),
            size: package.bytes,
        };
        let python = contents.python.iter().map(|package| part(package, ""));
        let debian = contents
            .debian
            .iter()
            .map(|package| part(package, " (deb)"));
        let mut sizes = Sizes {
            size: image.size(),
            layers: layers(image),
            packages: python.chain(debian).collect(),
            could_go: Vec::new(),
            read: None,
        };
        match session.checker(sources)?.reads(&candidate) {
            Ok(Some(reads)) => sizes.read = Some(read_by_layer(sources, image, reads)?),
            Ok(None) => {}
            Err(error) => events::warn(format!("cannot measure what the job reads: {error:#}")),
        }
        sizes.layers.sort_by_key(|part| Reverse(part.size));
        sizes.packages.sort_by_key(|part| Reverse(part.size));
        sizes.could_go = savings(&sizes, &rootfs)?;
        sizes.could_go.extend(unused_keys(image, &rootfs));
        Ok(sizes)
    })
}

fn layers(image: &Image) -> Vec<Part> {
    let config = image.config_json();
    let history = config["history"].as_array().into_iter().flatten();
    let mut steps = history.filter(|entry| entry["empty_layer"] != true);
    let named = image.layers.iter().enumerate().map(|(index, layer)| {
        let step = steps.next().and_then(|entry| entry["created_by"].as_str());
        let name = step.and_then(|step| step.strip_prefix(HISTORY_PREFIX));
        Part {
            name: name.map_or(format!("layer {}", index + 1), String::from),
            size: layer.size,
        }
    });
    named.collect()
}

/// A file belongs to the highest layer that has it.
fn read_by_layer(sources: &Sources, image: &Image, reads: Reads) -> Result<Read> {
    let mut unplaced: BTreeMap<String, u64> = reads.bytes_by_file;
    let mut parts = layers(image);
    let mut whole = 0;
    for (layer, part) in image.layers.iter().zip(&mut parts).rev() {
        let files = sources.images.unpack(std::slice::from_ref(layer))?;
        let own = unplaced.extract_if(.., |path, _| files.find(path).is_some());
        part.size = own.map(|(_, bytes)| bytes).sum();
        whole += files.size()?;
    }
    parts.retain(|part| part.size > 0);
    parts.sort_by_key(|part| Reverse(part.size));
    Ok(Read {
        trial: reads.trial,
        size: parts.iter().map(|part| part.size).sum(),
        of: whole,
        layers: parts,
    })
}

/// The keys of `[image]` that would make it smaller.
fn unused_keys(image: &Image, rootfs: &Rootfs) -> Vec<String> {
    let mut advice = Vec::new();
    let mut pythons = rootfs.list(&format!("{PYTHON}/lib")).into_iter();
    let has_headers = pythons.any(|python| {
        let site = format!("{PYTHON}/lib/{python}/site-packages");
        rootfs
            .find(&format!("{site}/tensorflow/include/Eigen"))
            .is_some()
    });
    if has_headers {
        advice.push("headers, and libraries that nothing opens: slim = true in [image]".into());
    }
    let is_zstd = |layer: &Layer| layer.compression == Compression::Zstd;
    if image.size() >= WORTH_SAVING
        && image.soci_index().is_none()
        && !image.layers.iter().any(is_zstd)
    {
        advice.push("about a fifth of the rest: compression = \"zstd\" in [image]".into());
    }
    advice
}

/// What a spec could leave out, the largest first.
fn savings(sizes: &Sizes, rootfs: &Rootfs) -> Result<Vec<String>> {
    let total = |parts: &[Part], starts: &[&str]| -> u64 {
        let alike = parts
            .iter()
            .filter(|part| starts.iter().any(|start| part.name.starts_with(start)));
        alike.map(|part| part.size).sum()
    };
    let has = |name: &str| sizes.packages.iter().any(|part| part.name == name);
    let mut found = vec![
        (
            total(&sizes.layers, &["nvidia-", "cudatoolkit", "cudnn"]),
            "CUDA, if the job needs no GPU: cuda = \"none\" in [stack]".to_owned(),
        ),
        (
            total(&sizes.layers, &["bytecode"]),
            "bytecode, for a slower start: bytecode = false in [pip]".into(),
        ),
        (
            total(&sizes.layers, &["torch", "triton"]),
            "PyTorch, if the job does not use it: `imgforge why torch`".into(),
        ),
    ];
    if has("opencv-python") || has("opencv-contrib-python") {
        let advice = "most of [apt], with OpenCV's -headless build, which needs no libgl1";
        found.push((total(&sizes.layers, &["apt"]), advice.into()));
    }
    for name in rootfs.list(APP) {
        let Some(entry) = rootfs.find(&format!("{APP}/{name}")) else {
            continue;
        };
        let mut bytes = 0;
        for file in walkdir::WalkDir::new(entry.host()) {
            bytes += file?.metadata()?.len();
        }
        found.push((
            bytes,
            format!("the app's {name}, if it can be mounted: exclude = [{name:?}] in [app]"),
        ));
    }
    found.retain(|(bytes, _)| *bytes >= WORTH_SAVING);
    found.sort_by_key(|(bytes, _)| Reverse(*bytes));
    Ok(found
        .iter()
        .map(|(bytes, advice)| format!("{} of {advice}", shown(*bytes)))
        .collect())
}

pub fn why(session: &Session, spec: &Spec, name: &str) -> Result<Why> {
    let variant = lock_one(session, spec, &Update::Needed)?;
    session.attempt(Some(&variant.spec), |sources| {
        why::why(sources, session.table()?, &variant, name)
    })
}

/// The packages of a spec's image or of another of ours, as SPDX and as CycloneDX.
pub fn sbom(session: &Session, subject: &Subject) -> Result<(Value, Value)> {
    let documents = |sbom: Sbom| Ok((sbom.spdx()?, sbom.cyclonedx()));
    match subject.kind()? {
        Kind::Spec(spec) => {
            let variant = lock_one(session, &spec, &Update::Needed)?;
            session.attempt(Some(&variant.spec), |sources| {
                let built = assemble(sources, &variant, &[], Unpack::Now);
                let contents = match built.and_then(|built| sources.images.rootfs(&built.image)) {
                    Ok(rootfs) => Contents::of(&rootfs),
                    Err(error) => {
                        events::warn(format!(
                            "only the lock is listed, since the image cannot be built: {error:#}"
                        ));
                        Contents::default()
                    }
                };
                documents(Sbom {
                    lock: &variant.lock,
                    contents: &contents,
                    digest: None,
                })
            })
        }
        Kind::Image(location) => session.attempt(None, |sources| {
            let image = one_image(session, sources, &location)?;
            let why = match image.lineage() {
                Lineage::Derived => {
                    "this image was made from one of imgforge's, and its lock lacks what was added"
                }
                _ => "imgforge did not build this image, so it holds no lock",
            };
            let failure = Failure::usage(why).hint("a scanner such as syft lists any image");
            let lock = sources.images.own_lock(&image)?.context(failure)?;
            documents(Sbom {
                lock: &lock,
                contents: &Contents::of(&sources.images.rootfs(&image)?),
                digest: Some(image.digest()),
            })
        }),
    }
}
