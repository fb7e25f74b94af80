//! An image in one tar file: an OCI layout, or what `docker save` writes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::image::diff_ids;
use super::layout::{MARKER, blob_name, find_image, index_entry};
use super::{Format, Image, MAX_JSON, Manifest, Reference};
use crate::layer::{Compression, Layer};
use crate::store::Store;
use crate::util::digest::{BUFFER, DiffId, Digest};
use crate::util::platform::Platform;

/// Reads either kind of archive in one pass, putting its files in the store. The image that suits
/// `platform` best comes first, and then that of our other platform, if the archive has it whole.
pub fn read_archive(store: &Store, from: impl Read, platform: Platform) -> Result<Vec<Image>> {
    let mut files = BTreeMap::new();
    let mut links = BTreeMap::new();
    for entry in tar::Archive::new(from).entries()? {
        let entry = entry.context("it is not a tar file")?;
        let name = entry
            .path()?
            .to_string_lossy()
            .trim_start_matches("./")
            .to_owned();
        // `docker save` links a layer that occurs twice, and skopeo links each old name to the new
        // one.
        if let Some(target) = entry.link_name()? {
            let target = target.to_string_lossy();
            links.insert(name, target.trim_start_matches("../").to_owned());
        } else if entry.header().entry_type().is_file() {
            files.insert(name, store.put_blob(entry, None)?);
        }
    }
    let find = |name: &str| {
        let target = links.get(name).map_or(name, String::as_str);
        files
            .get(target)
            .copied()
            .with_context(|| format!("the archive has no {name}"))
    };
    let read = |name: &str| {
        let (digest, size) = find(name)?;
        ensure!(
            size <= MAX_JSON,
            "its {name} is larger than {} MiB",
            MAX_JSON >> 20
        );
        store.blob_bytes(&digest)
    };
    if files.contains_key("index.json") {
        let image = find_image(read, None, platform)?;
        ensure!(
            image.is_in(store),
            "the archive lacks a layer, or one is damaged"
        );
        let others = Platform::ALL.map(|other| find_image(read, None, other).ok());
        let is_twin = |other: &Image| other.platform() != image.platform() && other.is_in(store);
        let twins = Vec::from_iter(others.into_iter().flatten().filter(is_twin));
        return Ok([vec![image], twins].concat());
    }

    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Saved {
        config: String,
        layers: Vec<String>,
    }
    let saved: Vec<Saved> = serde_json::from_slice(&read("manifest.json")?)?;
    ensure!(
        saved.len() == 1,
        "the archive holds {} images; save one alone",
        saved.len()
    );
    let config = String::from_utf8(read(&saved[0].config)?)?;
    let diff_ids = diff_ids(&config)?;
    ensure!(
        diff_ids.len() == saved[0].layers.len(),
        "its config and manifest list different numbers of layers"
    );
    let layer = |(name, diff_id): (&String, DiffId)| {
        let (digest, size) = find(name)?;
        let compression = if digest == diff_id.0 {
            Compression::None
        } else {
            Compression::Gzip
        };
        Ok(Layer {
            digest,
            diff_id,
            size,
            compression,
            ztoc: None,
        })
    };
    let layers = saved[0]
        .layers
        .iter()
        .zip(diff_ids)
        .map(layer)
        .collect::<Result<_>>()?;
    Ok(vec![Image::around(config, layers, Format::Oci)])
}

pub fn write_oci_archive(
    store: &Store,
    image: &Image,
    name: &Reference,
    out: impl Write,
) -> Result<()> {
    write(store, image, vec![named_entry(image, name)], None, out)
}

/// containerd stores the whole name as it is given, and Docker looks up only the normalised one.
/// Podman names the image by it too.
fn named_entry(image: &Image, name: &Reference) -> Value {
    let mut entry = index_entry(&Manifest::of_image(image), &name.version());
    entry["annotations"]["io.containerd.image.name"] = name.to_string().into();
    entry
}

/// Writes what `docker load` reads. It is an OCI layout too, as Docker's own are, so that the
/// digest is kept.
pub fn write_docker_archive(
    store: &Store,
    image: &Image,
    names: &[Reference],
    out: impl Write,
) -> Result<()> {
    let layers: Vec<String> = image
        .layers
        .iter()
        .map(|layer| blob_name(&layer.digest))
        .collect();
    let tags: Vec<String> = names.iter().map(Reference::to_string).collect();
    let saved = json!([{ "Config": blob_name(&image.id()), "RepoTags": tags, "Layers": layers }]);
    let entries = names.iter().map(|name| named_entry(image, name)).collect();
    write(store, image, entries, Some(saved), out)
}

fn write(
    store: &Store,
    image: &Image,
    entries: Vec<Value>,
    saved: Option<Value>,
    out: impl Write,
) -> Result<()> {
    let mut archive = tar::Builder::new(std::io::BufWriter::with_capacity(BUFFER, out));
    // Apptainer makes no folder that the archive does not list.
    for folder in ["blobs/", "blobs/sha256/"] {
        let mut header = header(0o755, 0);
        header.set_entry_type(tar::EntryType::Directory);
        archive.append_data(&mut header, folder, std::io::empty())?;
    }
    let mut add = |name: &str, size: u64, data: &mut dyn Read| {
        archive.append_data(
            &mut header(0o644, size),
            name,
            std::io::BufReader::with_capacity(BUFFER, data),
        )
    };
    let index = json!({ "schemaVersion": 2, "manifests": entries });
    let mut texts = vec![
        (MARKER.0.to_owned(), MARKER.1.to_owned()),
        ("index.json".into(), index.to_string()),
    ];
    if let Some(saved) = saved {
        texts.push(("manifest.json".into(), saved.to_string()));
    }
    for text in [&image.manifest, &image.config] {
        texts.push((blob_name(&Digest::of(text)), text.clone()));
    }
    for (name, text) in texts {
        add(&name, text.len() as u64, &mut text.as_bytes())?;
    }
    let mut seen = BTreeSet::new();
    // No engine reads the ztocs. They are there for a later `imgforge push` of the archive.
    let ztocs = image
        .ztocs()
        .filter(|blob| store.has_blob(&blob.digest, blob.size));
    for blob in image.layers.iter().map(Layer::blob).chain(ztocs) {
        if seen.insert(blob.digest) {
            let mut bytes = store.read_blob(&blob.digest)?;
            add(&blob_name(&blob.digest), blob.size, &mut bytes)?;
        }
    }
    Ok(archive.into_inner()?.flush()?)
}

fn header(mode: u32, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    header.set_size(size);
    header
}
