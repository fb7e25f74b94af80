//! Puts an approved image on this machine: a layout, an archive, a SIF or the engine.

mod sif;

use std::fmt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

use crate::gate::Approved;
use crate::oci::{self, Image, Location, Reference};
use crate::packages::Sources;
use crate::spec::Spec;
use crate::util::error::Failure;
use crate::util::platform::Platform;
use crate::util::text::{list, slug};
use crate::util::{events, interrupt};

/// A place on disk for an image, parsed from `oci:DIR`, `oci-archive:FILE`, `docker-archive:FILE`
/// or `sif:FILE`.
#[derive(Clone)]
pub struct Output {
    path: PathBuf,
    kind: Kind,
}

#[derive(Clone, PartialEq)]
enum Kind {
    /// With the image's name in it, if that is not its tag.
    Layout(Option<String>),
    OciArchive,
    DockerArchive,
    Sif,
}

impl FromStr for Output {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (path, kind) = match (text.trim().strip_prefix("sif:"), text.parse()) {
            (Some(path), _) if !path.is_empty() => (path.into(), Kind::Sif),
            (_, Ok(Location::Layout(path, name))) => (path, Kind::Layout(name)),
            (_, Ok(Location::OciArchive(path))) => (path, Kind::OciArchive),
            (_, Ok(Location::DockerArchive(path))) => (path, Kind::DockerArchive),
            _ => bail!("write oci:DIR, oci-archive:FILE, docker-archive:FILE or sif:FILE"),
        };
        Ok(Self { path, kind })
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let path = self.path.clone();
        match &self.kind {
            Kind::Layout(name) => Location::Layout(path, name.clone()).fmt(f),
            Kind::OciArchive => Location::OciArchive(path).fmt(f),
            Kind::DockerArchive => Location::DockerArchive(path).fmt(f),
            Kind::Sif => write!(f, "sif:{}", path.display()),
        }
    }
}

impl Output {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Refuses now what would fail once `images` of them are built.
    pub(crate) fn check(&self, images: usize) -> Result<()> {
        let failure = Failure::usage(format!("{self} holds one image, and the matrix has more"));
        ensure!(
            images == 1 || self.kind == Kind::Layout(None),
            failure.hint("write to oci:DIR, or add --only NAME")
        );
        if matches!(self.kind, Kind::Layout(_)) {
            return oci::check_layout(&self.path);
        }
        ensure!(
            !self.path.is_dir(),
            Failure::usage(format!("{} is a folder", self.path.display())).hint("name a file")
        );
        Ok(())
    }

    /// A file holds the first of `images`.
    fn write(&self, sources: &Sources, images: &[&Image], names: &[Reference]) -> Result<()> {
        let store = sources.store();
        if let Kind::Layout(name) = &self.kind {
            let name = name.clone().unwrap_or_else(|| names[0].version());
            return oci::write_layout(store, images, &self.path, &name);
        }
        let image = images[0];
        let folder = self.path.parent().filter(|folder| *folder != "");
        let folder = folder.unwrap_or(Path::new("."));
        fs_err::create_dir_all(folder)?;
        let mode = if self.kind == Kind::Sif { 0o777 } else { 0o666 };
        let file = tempfile::Builder::new()
            .permissions(PermissionsExt::from_mode(mode))
            .tempfile_in(folder)?;
        interrupt::remove_on_interrupt(file.path());
        match self.kind {
            Kind::Sif => sif::write(sources, image, &file)?,
            Kind::OciArchive => oci::write_oci_archive(store, image, &names[0], &file)?,
            _ => oci::write_docker_archive(store, image, names, &file)?,
        }
        file.persist(&self.path)?;
        Ok(())
    }
}

/// The tags, or else the image's name in the letters that an engine allows.
pub fn local_names(spec: &Spec, tags: &[Reference]) -> Result<Vec<Reference>> {
    if !tags.is_empty() {
        return Ok(tags.to_vec());
    }
    let name = spec.name().to_lowercase();
    let tag = spec.variant.as_deref().unwrap_or("latest");
    let tagged = |name: &str| Reference::tagged(&format!("{name}:{tag}"));
    let as_it_is = tagged(&name).ok().filter(|_| !name.contains(':'));
    let plain = as_it_is.or_else(|| tagged(&slug(&name)).ok());
    Ok(vec![plain.map_or_else(|| tagged("image"), Ok)?])
}

/// Where an image is wanted on this machine.
pub struct Exports<'a> {
    pub outputs: &'a [Output],
    /// Whether it goes into the engine.
    pub load: bool,
    /// As `local_names` gives them.
    pub names: Vec<Reference>,
}

/// A layout gets the image of each platform. The engine and the other outputs get this machine's.
pub fn write_all(sources: &Sources, approved: &[Approved], exports: &Exports) -> Result<()> {
    events::stage(events::Stage::Deliver);
    let mut images = Vec::from_iter(approved.iter().map(Approved::image));
    images.sort_by_key(|image| image.platform() != Platform::NATIVE);
    let names = &exports.names;
    if exports.load || !exports.outputs.is_empty() {
        for image in &images {
            sources.images.pull_blobs(&image.blobs())?;
        }
    }
    for output in exports.outputs {
        if images.len() > 1 && !matches!(output.kind, Kind::Layout(_)) {
            events::note(format!(
                "{output} gets the {} image; --arch takes another",
                Platform::NATIVE
            ));
        }
        events::task(&format!("write {output}"), None, |_| {
            output.write(sources, &images, names)
        })?;
    }
    if exports.load {
        sources
            .images
            .engine()?
            .load(sources.store(), images[0], names)?;
        events::note(format!(
            "loaded {}",
            list(names.iter().map(Reference::familiar))
        ));
    }
    Ok(())
}
