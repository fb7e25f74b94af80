//! OCI layouts on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use oci_spec::image::{ANNOTATION_REF_NAME, Descriptor, ImageIndex};
use serde_json::{Value, json};

use super::image::digest_of;
use super::index::best_for_platform;
use super::{Image, MAX_JSON, Manifest, SOCI_CONFIG, descriptor, pick_platform};
use crate::layer::Layer;
use crate::store::{Blob, Store, set_mode};
use crate::util::digest::{Digest, copy};
use crate::util::error::Failure;
use crate::util::platform::Platform;
use crate::util::text::list;

pub(super) const MARKER: (&str, &str) = ("oci-layout", r#"{"imageLayoutVersion":"1.0.0"}"#);

pub(super) fn blob_name(digest: &Digest) -> String {
    format!("blobs/sha256/{}", digest.hex())
}

/// Reads an image, and copies its layers into the store.
pub fn read_layout(
    store: &Store,
    folder: &Path,
    name: Option<&str>,
    platform: Platform,
) -> Result<Image> {
    let read = |name: &str| {
        let mut bytes = Vec::new();
        fs_err::File::open(folder.join(name))?
            .take(MAX_JSON)
            .read_to_end(&mut bytes)?;
        Ok(bytes)
    };
    let image = find_image(read, name, platform)?;
    let path_of = |blob: &Blob| folder.join(blob_name(&blob.digest));
    // Only a push needs the ztocs, and a program that copies one image of an index drops them.
    let ztocs = image.ztocs().filter(|blob| path_of(blob).exists());
    for blob in image.layers.iter().map(Layer::blob).chain(ztocs) {
        if !store.has_blob(&blob.digest, blob.size) {
            store.put_blob(fs_err::File::open(path_of(&blob))?, Some(&blob.digest))?;
        }
    }
    Ok(image)
}

/// Follows `index.json` to one image.
pub(super) fn find_image(
    read: impl Fn(&str) -> Result<Vec<u8>>,
    name: Option<&str>,
    platform: Platform,
) -> Result<Image> {
    let index = ImageIndex::from_reader(&read("index.json")?[..])
        .context("its index.json is not an image index")?;
    let name_of = |entry: &Descriptor| {
        let annotations = entry.annotations().as_ref()?;
        annotations.get(ANNOTATION_REF_NAME).cloned()
    };
    // Entries of one name are one image for several platforms. Those of several names are for the
    // user to choose from.
    let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for entry in index.manifests() {
        let entry_name = name_of(entry);
        if name.is_none() || entry_name.as_deref() == name {
            by_name.entry(entry_name).or_default().push(entry);
        }
    }
    let digests = by_name
        .into_values()
        .flat_map(|entries| best_for_platform(entries, platform))
        .map(digest_of)
        .collect::<Result<BTreeSet<_>>>()?;
    let digests = Vec::from_iter(digests);
    let [mut digest] = digests[..] else {
        let names = list(index.manifests().iter().filter_map(name_of));
        bail!(
            Failure::usage(format!("{} of its images fit", digests.len()))
                .hint(format!("write oci:DIR:NAME, with one of: {names}"))
        );
    };
    loop {
        let bytes = read(&blob_name(&digest))?;
        ensure!(
            Digest::of(&bytes) == digest,
            "the manifest {digest} is damaged"
        );
        match pick_platform(&bytes, platform)? {
            Some(inner) => digest = inner,
            None => return Image::parse(bytes, |config| read(&blob_name(config))),
        }
    }
}

pub(super) fn index_entry(manifest: &Manifest, name: &str) -> Value {
    let mut entry = descriptor(manifest.media_type, &manifest.text);
    entry["annotations"] = json!({ ANNOTATION_REF_NAME: name });
    entry
}

/// Refuses a folder that is in use for something else.
pub fn check_layout(folder: &Path) -> Result<()> {
    let foreign = !folder.join(MARKER.0).exists()
        && fs_err::read_dir(folder).is_ok_and(|mut entries| entries.next().is_some());
    if foreign {
        bail!(
            Failure::usage(format!("{} holds other files", folder.display()))
                .hint("name a new or empty folder")
        );
    }
    Ok(())
}

/// Adds an image, or an index of several, to a layout, in place of any with the same name. Its
/// other images stay.
pub fn write_layout(store: &Store, images: &[&Image], folder: &Path, name: &str) -> Result<()> {
    check_layout(folder)?;
    fs_err::create_dir_all(folder.join("blobs/sha256"))?;
    let publish = |name: &str, mut from: &mut dyn Read| {
        let mut file = tempfile::NamedTempFile::new_in(folder)?;
        crate::util::interrupt::remove_on_interrupt(file.path());
        copy(&mut from, &mut file)?;
        file.flush()?;
        set_mode(file.path(), 0o644)?;
        file.persist(folder.join(name))?;
        anyhow::Ok(())
    };
    publish(MARKER.0, &mut MARKER.1.as_bytes())?;
    for blob in images.iter().flat_map(|image| image.blobs()) {
        let name = blob_name(&blob.digest);
        let existing = folder.join(&name).metadata();
        if !existing.is_ok_and(|file| file.len() == blob.size) {
            publish(&name, &mut store.read_blob(&blob.digest)?)?;
        }
    }
    let manifest = Manifest::of(images.iter().copied());
    let mut texts = Vec::new();
    for image in images {
        texts.extend([image.config.clone(), image.manifest.clone()]);
        if let Some(index) = image.soci_index() {
            texts.extend([SOCI_CONFIG.into(), index]);
        }
    }
    for text in texts.iter().chain([&manifest.text]) {
        publish(&blob_name(&Digest::of(text)), &mut text.as_bytes())?;
    }
    let mut entries: Vec<Value> = match fs_err::read(folder.join("index.json")) {
        Ok(bytes) => {
            let mut index: Value = serde_json::from_slice(&bytes)?;
            serde_json::from_value(index["manifests"].take())?
        }
        Err(_) => Vec::new(),
    };
    entries.retain(|entry| entry["annotations"][ANNOTATION_REF_NAME] != name);
    entries.push(index_entry(&manifest, name));
    let index = json!({ "schemaVersion": 2, "manifests": entries });
    publish("index.json", &mut index.to_string().as_bytes())
}
