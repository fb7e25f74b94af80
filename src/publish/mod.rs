//! Publishes approved images. All that can be refused is done before the first tag moves: access,
//! every blob, the manifest by its digest in every repository, and the evidence.

mod components;
pub mod evidence;
mod sbom;
mod signatures;

use std::cmp::Reverse;
use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};

pub use sbom::Sbom;

use crate::gate::Approved;
use crate::images::ImageStore;
use crate::layer::Layer;
use crate::oci::{Image, MANIFEST_TYPES, Manifest, Reference, SOCI_CONFIG, SOCI_V1_TYPE};
use crate::registry::{Access, Attachment, Repository};
use crate::store::Blob;
use crate::util::digest::Digest;
use crate::util::error::{ErrorKind, Failure, kind_of};
use crate::util::events::{self, Stage};
use crate::util::parallel::{self, Permits};
use crate::util::text::list;

/// Blobs in flight at once.
const CONNECTIONS: usize = 4;

pub struct Publisher<'a> {
    images: &'a ImageStore,
    /// Names the repository in which the image is said to be.
    first: Reference,
    repositories: BTreeMap<String, Repository<'a>>,
    connections: Permits,
    /// The repository that a promoted image comes from.
    origin: Option<Repository<'a>>,
}

/// An image that may be published, with its evidence.
pub struct Parcel {
    pub approved: Approved,
    pub attachments: Vec<Attachment>,
}

/// How far publishing has come. A registry has no transactions, so a failure can leave it half way.
#[derive(Clone, Default)]
pub struct Published {
    /// The repository and digest, once the image is there.
    pub place: Option<Reference>,
    pub moved: Vec<Reference>,
}

impl<'a> Publisher<'a> {
    /// Fails now if the repository of one of `names` will not take a push.
    pub fn open(images: &'a ImageStore, names: &[Reference]) -> Result<Self> {
        let first = names
            .first()
            .context("there is no repository to publish to")?
            .clone();
        let mut repositories = BTreeMap::new();
        for name in names {
            if let Entry::Vacant(entry) = repositories.entry(name.name()) {
                let repository = Repository::open(&images.net, name, Access::Push)?;
                repository.check_access()?;
                entry.insert(repository);
            }
        }
        Ok(Self {
            images,
            first,
            repositories,
            connections: Permits::new(CONNECTIONS),
            origin: None,
        })
    }

    /// Has the image's signatures and attestations at `place` go with it.
    pub fn promoting(mut self, place: &Reference) -> Result<Self> {
        self.origin = Some(Repository::open(&self.images.net, place, Access::Pull)?);
        Ok(self)
    }

    /// Sends a layer ahead of its image. No name leads to it yet.
    pub fn send_layer(&self, layer: &Layer) -> Result<()> {
        for repository in self.repositories.values() {
            for blob in layer.blobs() {
                self.send(repository, &blob)?;
            }
        }
        Ok(())
    }

    /// Several images, one for each platform, are published as an index.
    pub fn publish(&self, parcels: &[Parcel], published: &mut Published) -> Result<()> {
        events::stage(Stage::Deliver);
        let tags = parcels[0].approved.tags();
        let tags = tags.context("the image was approved for this machine alone")?;
        ensure!(
            parcels.iter().all(|it| it.approved.tags() == Some(tags)),
            "the images of one index were approved for different tags"
        );
        let images = Vec::from_iter(parcels.iter().map(|it| it.approved.image()));
        let manifest = &Manifest::of(images.iter().copied());
        let digest = manifest.digest();
        for repository in self.repositories.values() {
            for image in &images {
                self.upload(repository, image)?;
                self.upload_soci_index(repository, image)?;
            }
            if manifest.is_index() {
                repository.put_manifest(
                    &digest.to_string(),
                    manifest.media_type,
                    &manifest.text,
                )?;
            }
            if tags.is_empty() && repository.drops_untagged_images() {
                keep_staged(repository, manifest)?;
            }
        }
        published.place = Some(self.first.at(digest));
        let subjects = images.iter().map(|image| image.digest()).chain([digest]);
        for subject in BTreeSet::from_iter(subjects) {
            self.copy_signatures(subject)
                .context("cannot copy the image's signatures, so no tag has moved")?;
        }
        if let Err(error) = parcels.iter().try_for_each(|parcel| self.attach(parcel)) {
            if kind_of(&error) != ErrorKind::Declined {
                let failure = Failure::failed("cannot attach the evidence, so no tag has moved")
                    .hints_from(&error)
                    .hint("push again; or add --no-evidence, to go without it");
                return Err(error.context(failure));
            }
            // Some registries take images and nothing else.
            events::warn(format!(
                "the image is up without its SBOM, provenance and report: {error:#}"
            ));
        }
        published.moved.clear();
        for (index, tag) in tags.iter().enumerate() {
            self.move_tag(tag, manifest, &published.moved, &tags[index + 1..])?;
            published.moved.push(tag.clone());
        }
        Ok(())
    }

    fn upload(&self, repository: &Repository, image: &Image) -> Result<()> {
        let digest = image.digest().to_string();
        if repository.has_manifest(&image.digest())? {
            return Ok(());
        }
        let mut blobs = Vec::from_iter(image.layers.iter().map(Layer::blob));
        blobs.push(self.blob(&image.config)?);
        blobs.sort_by_key(|blob| (Reverse(blob.size), blob.digest));
        blobs.dedup_by_key(|blob| blob.digest);
        events::task(
            &format!("push to {}", repository.reference.name()),
            None,
            |_| parallel::map(&blobs, 2 * CONNECTIONS, |blob| self.send(repository, blob)),
        )?;
        repository.put_manifest(&digest, image.media_type(), &image.manifest)?;
        Ok(())
    }

    /// Does nothing for an image that is not lazy.
    fn upload_soci_index(&self, repository: &Repository, image: &Image) -> Result<()> {
        let Some((index, referrer)) = image.soci_index().zip(image.soci_referrer()) else {
            return Ok(());
        };
        let digest = Digest::of(&index);
        if !repository.has_manifest(&digest)? {
            let mut blobs = Vec::from_iter(BTreeSet::from_iter(image.ztocs()));
            blobs.push(self.blob(SOCI_CONFIG)?);
            for blob in &blobs {
                let failure = Failure::failed("this copy of a lazy image lacks its SOCI index")
                    .hint("push the spec, or a layout or an archive that imgforge has written");
                ensure!(self.images.finds(blob)?, failure);
            }
            parallel::map(&blobs, 2 * CONNECTIONS, |blob| self.send(repository, blob))?;
            repository.put_manifest(&digest.to_string(), MANIFEST_TYPES[0], &index)?;
        }
        match repository.refer(image, SOCI_V1_TYPE, &referrer) {
            Err(error) if kind_of(&error) == ErrorKind::Declined => {
                events::warn(format!(
                    "a SOCI snapshotter before 0.10 will pull the image whole: {error:#}"
                ));
                Ok(())
            }
            result => result,
        }
    }

    fn attach(&self, parcel: &Parcel) -> Result<()> {
        let Parcel {
            approved,
            attachments,
        } = parcel;
        for repository in self
            .repositories
            .values()
            .filter(|_| !attachments.is_empty())
        {
            repository.attach(approved.image(), attachments, |text| {
                self.send(repository, &self.blob(text)?)
            })?;
        }
        Ok(())
    }

    /// An error says what has become of every tag: those `moved` before, this one and the `later`.
    fn move_tag(
        &self,
        tag: &Reference,
        manifest: &Manifest,
        moved: &[Reference],
        later: &[Reference],
    ) -> Result<()> {
        let repository = &self.repositories[&tag.name()];
        let Err(error) =
            repository.put_manifest(&tag.version(), manifest.media_type, &manifest.text)
        else {
            return Ok(());
        };
        // The registry may have taken it and lost its answer.
        let own = match repository.manifest(&tag.version()) {
            Ok(Some(now)) if Digest::of(&now) == manifest.digest() => return Ok(()),
            Ok(_) => format!("{tag} is as it was"),
            Err(_) => format!("the registry does not say where {tag} points"),
        };
        let mut states = Vec::new();
        if !moved.is_empty() {
            states.push(format!("moved {}", list(moved)));
        }
        states.push(own);
        if !later.is_empty() {
            states.push(format!("did not try {}", list(later)));
        }
        let hint = "the image is up by its digest; mend the cause and run this again";
        Err(error.context(Failure::failed(states.join("; ")).hint(hint)))
    }

    fn blob(&self, text: &str) -> Result<Blob> {
        let (digest, size) = self.images.store.put_blob(text.as_bytes(), None)?;
        Ok(Blob { digest, size })
    }

    /// A blob is sent once, and mounted where the registry has it in another repository.
    fn send(&self, repository: &Repository, blob: &Blob) -> Result<()> {
        let own = &repository.reference;
        let places = self.images.locations.of(&blob.digest);
        if places.contains(&own.at(blob.digest)) {
            return Ok(());
        }
        let mount = || match places.iter().find(|place| place.registry == own.registry) {
            Some(source) => repository.mount(&blob.digest, &source.repository),
            None => Ok(false),
        };
        if !repository.has_blob(&blob.digest)? && !mount()? {
            self.connections.with(blob.size, || {
                self.images.pull_blobs(&[*blob])?;
                let title = format!("push {}", &blob.digest.hex()[..12]);
                events::task(&title, Some(blob.size), |task| {
                    repository.upload(&self.images.store, &blob.digest, blob.size, task)
                })
            })?;
        }
        self.images.locations.add(&blob.digest, own);
        Ok(())
    }
}

/// Gives a staged image a tag of its own, which no job follows, so that it lasts until `promote`.
fn keep_staged(repository: &Repository, manifest: &Manifest) -> Result<()> {
    let tag = format!("staged-{}", &manifest.digest().hex()[..12]);
    repository.put_manifest(&tag, manifest.media_type, &manifest.text)?;
    events::note(format!(
        "tagged it {tag}, since Quay deletes an image with no tag after an hour"
    ));
    Ok(())
}
