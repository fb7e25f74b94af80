//! `push` and `promote`. They get their image and reports otherwise than `build` does, and end with
//! the same gate and publisher.

use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::lock::lock_one_variant;
use super::subject::Kind;
use super::{Selection, Session, Subject};
use crate::checks::{self, CheckRequest};
use crate::compat::CompatTable;
use crate::gate::{self, Approved, Intent, Policy};
use crate::images::Contents;
use crate::images::Unpack;
use crate::lockfile::Lock;
use crate::oci::{Image, Location, Manifest, Reference};
use crate::packages::Sources;
use crate::probe::{Candidate, Report, Verdict, read_reports};
use crate::publish::{Parcel, Published, Publisher, evidence};
use crate::resolve::{Update, Variant};
use crate::spec::{Level, Spec};
use crate::util::digest::Digest;
use crate::util::error::Failure;
use crate::util::events;
use crate::util::platform::Platform;
use crate::util::text::list;

/// Whether a published image gets its SBOM, provenance and reports.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Evidence {
    #[default]
    Attached,
    LeftOut,
}

#[derive(Clone, Copy)]
pub struct ReleaseRequest {
    /// In place of the level that the image was built with.
    pub level: Option<Level>,
    pub evidence: Evidence,
}

pub enum TagsFrom<'a> {
    Given(&'a [Reference]),
    Spec {
        path: &'a Path,
        variables: &'a [(String, String)],
    },
}

/// An image or an index that has passed the gate and is in its registry.
pub struct Release {
    pub digest: Digest,
    /// One for each image.
    pub verdicts: Vec<(Platform, Verdict)>,
    pub published: Published,
    /// For `promote`: those of `target.gpus` that no report covers.
    pub uncovered_gpus: Option<Vec<String>>,
    /// Why not every tag has moved.
    pub error: Option<anyhow::Error>,
}

impl Evidence {
    pub(super) fn parcel(
        self,
        sources: &Sources,
        approved: Approved,
        lock: Option<&Lock>,
    ) -> Result<Parcel> {
        let attachments = match self {
            Self::Attached => {
                // A test here has unpacked the image. Without one, a push never waits for that.
                let image = approved.image();
                let is_tested = approved
                    .reports()
                    .iter()
                    .any(|report| !report.checks.is_empty());
                let contents = match is_tested && image.is_in(sources.store()) {
                    true => Contents::of(&sources.images.rootfs(image)?),
                    false => Contents::default(),
                };
                evidence::attachments(&approved, lock, &contents)?
            }
            Self::LeftOut => Vec::new(),
        };
        Ok(Parcel {
            approved,
            attachments,
        })
    }

    /// The lock that the attachments are made from.
    fn lock_of(self, sources: &Sources, image: &Image) -> Result<Option<Lock>> {
        match self {
            Self::Attached => sources.images.own_lock(image),
            Self::LeftOut => Ok(None),
        }
    }
}

impl ReleaseRequest {
    /// `position` is the image's in its index.
    fn policy(self, candidate: &Candidate, position: usize, tags: &[Reference]) -> Policy {
        let asked = self.level.unwrap_or(candidate.level());
        Policy {
            level: asked.for_image(position > 0),
            intent: Intent::Release(tags.to_vec()),
        }
    }
}

/// Tests an image here, and moves `tags` to it.
pub fn push(
    session: &Session,
    subject: &Subject,
    tags: &[Reference],
    request: ReleaseRequest,
) -> Result<Release> {
    // A table that cannot be read shows before anything is built.
    session.table()?;
    let only = &session.options.only;
    match subject.kind()? {
        Kind::Spec(spec) => {
            for Variant { mut spec, lock } in lock_one_variant(session, &spec, &Update::Needed)? {
                only.refuse_part_of_index(spec.has_twin())?;
                spec.complete_labels(&lock.stack, &[], &[])?;
            }
        }
        Kind::Image(location) if only.arch.is_some() => {
            let images = session.attempt(None, |sources| sources.images.read_all(&location))?;
            only.refuse_part_of_index(images.len() > 1)?;
        }
        Kind::Image(_) => {}
    }
    let unpack = if request.level == Some(Level::None) {
        Unpack::OnFirstUse
    } else {
        Unpack::Now
    };
    subject.with_images(session, unpack, |sources, candidates| {
        let publisher = Publisher::open(&sources.images, tags)?;
        let mut parcels = Vec::new();
        for (position, candidate) in candidates.into_iter().enumerate() {
            let policy = request.policy(&candidate, position, tags);
            let lock = request.evidence.lock_of(sources, &candidate.image)?;
            let report = test_here(session, sources, &candidate, policy.level)?;
            let approved = gate::approve(candidate, vec![report], policy)?;
            parcels.push(request.evidence.parcel(sources, approved, lock.as_ref())?);
        }
        release(&publisher, &parcels)
    })
}

fn test_here(
    session: &Session,
    sources: &Sources,
    candidate: &Candidate,
    level: Level,
) -> Result<Report> {
    let report = session
        .checker(sources)?
        .run(candidate, CheckRequest::at(level))?;
    report.warnings.iter().for_each(events::warn);
    Ok(report)
}

/// Moves tags to a staged image, on the strength of the reports in `files`. An image of an index
/// that none of them is for is tested here.
pub fn promote(
    session: &Session,
    place: &Reference,
    files: &[PathBuf],
    tags: &TagsFrom,
    request: ReleaseRequest,
) -> Result<Release> {
    let Some(digest) = place.digest else {
        let hint = "write REF@sha256:…, as `build --stage` prints it";
        bail!(Failure::usage(format!("{place} names no digest, and a tag can move")).hint(hint));
    };
    let mut given = Vec::new();
    for path in files {
        given.push((path, reports_in(path)?));
    }
    let table = session.table()?;
    session.attempt(None, |sources| {
        let images = sources
            .images
            .read_all(&Location::Registry(place.clone()))?;
        session
            .options
            .only
            .refuse_part_of_index(images.len() > 1)?;
        ensure!(
            Manifest::of(&images).digest() == digest || images[0].digest() == digest,
            Failure::usage(format!("{place} is an index that imgforge did not write")).hint(
                "stage the spec with `imgforge build --stage`, or name one image of the index"
            )
        );
        for (path, reports) in &given {
            refuse_strangers(path, reports, &images)?;
        }
        let tags = tags.resolve(sources, &images, &session.options.only)?;
        let publisher = Publisher::open(&sources.images, &tags)?.promoting(place)?;
        let mut parcels = Vec::new();
        let mut uncovered = Vec::new();
        for (position, image) in images.into_iter().enumerate() {
            let mut reports = Vec::from_iter(given.iter().flat_map(|(_, all)| all).cloned());
            reports.retain(|report| report.digest == image.digest());
            let candidate = checks::candidate(&sources.images, image)?;
            let policy = request.policy(&candidate, position, &tags);
            let lock = request.evidence.lock_of(sources, &candidate.image)?;
            if reports.is_empty() {
                let platform = candidate.image.platform();
                events::note(format!(
                    "no report is for the {platform} image, so it is tested here"
                ));
                reports.push(test_here(session, sources, &candidate, policy.level)?);
            } else if policy.level != Level::None {
                complete(session, sources, place, &candidate, &mut reports)?;
            }
            uncovered.extend(uncovered_gpus(table, &candidate, &reports));
            let approved = gate::approve(candidate, reports, policy)?;
            parcels.push(request.evidence.parcel(sources, approved, lock.as_ref())?);
        }
        if !uncovered.is_empty() {
            events::warn(format!(
                "no report covers these of target.gpus: {}",
                list(&uncovered)
            ));
        }
        Ok(Release {
            uncovered_gpus: Some(uncovered),
            ..release(&publisher, &parcels)?
        })
    })
}

/// Adds to the reports of jobs what a job cannot run.
pub(super) fn complete(
    session: &Session,
    sources: &Sources,
    place: &Reference,
    candidate: &Candidate,
    reports: &mut [Report],
) -> Result<()> {
    // Attachments that cannot be read only mean that their checks run here.
    let attached =
        || evidence::attached_reports(&session.net, place, &candidate.image).unwrap_or_default();
    session
        .checker(sources)?
        .complete(candidate, reports, attached)
}

fn release(publisher: &Publisher, parcels: &[Parcel]) -> Result<Release> {
    let mut published = Published::default();
    let error = match publisher.publish(parcels, &mut published) {
        Err(error) if published.place.is_none() => return Err(error),
        result => result.err(),
    };
    Ok(Release {
        digest: Manifest::of(parcels.iter().map(|it| it.approved.image())).digest(),
        verdicts: parcels
            .iter()
            .map(|it| (it.approved.image().platform(), it.approved.verdict()))
            .collect(),
        published,
        uncovered_gpus: None,
        error,
    })
}

impl TagsFrom<'_> {
    fn resolve(
        &self,
        sources: &Sources,
        images: &[Image],
        only: &Selection,
    ) -> Result<Vec<Reference>> {
        let (path, variables) = match self {
            Self::Given(tags) => return Ok(tags.to_vec()),
            Self::Spec { path, variables } => (path, variables),
        };
        let foreign = Failure::usage("imgforge did not build this image, so no spec names it");
        let lock = sources
            .images
            .carried_lock(&images[0])?
            .context(foreign.hint("pass --tag REF"))?;
        let mut spec = Spec::load(path)?;
        // The image's lock gives its versions, and does not name its flavor.
        if spec.flavor.is_some() {
            spec = only
                .one_variant(spec.images()?, |variant| variant)?
                .remove(0);
        }
        let staged = Vec::from_iter(images.iter().map(Image::platform));
        let message = format!(
            "the spec is for {}, and the image for {}",
            list(spec.platforms()),
            list(&staged)
        );
        ensure!(
            spec.platforms() == staged,
            Failure::usage(message).hint("name what `build --stage` has printed for this spec")
        );
        let tags = spec.tags(&lock.stack, &[], variables)?;
        if tags.is_empty() {
            bail!(
                Failure::usage("the spec has no tags")
                    .hint("add tags = [\"…\"] to [image], or pass --tag REF")
            );
        }
        Ok(tags)
    }
}

fn uncovered_gpus(table: &CompatTable, candidate: &Candidate, reports: &[Report]) -> Vec<String> {
    let verified = reports
        .iter()
        .filter(|report| report.verdict == Verdict::GpuVerified);
    let cards = verified.flat_map(|report| &report.devices.gpus);
    let tested: Vec<_> = cards.map(|gpu| gpu.capability.parse().ok()).collect();
    let wanted = candidate
        .settings
        .iter()
        .flat_map(|settings| &settings.gpus);
    wanted
        .filter(|name| !tested.contains(&table.capability(name)))
        .cloned()
        .collect()
}

fn reports_in(path: &Path) -> Result<Vec<Report>> {
    let name = path.display();
    let file = fs_err::File::open(path).map_err(|error| Failure::usage(error.to_string()))?;
    let all = read_reports(BufReader::new(file))
        .with_context(|| format!("cannot read the report {name}"))?;
    if all.is_empty() {
        let hint = "give the file of `smoke --report`, or the whole log of the job from \
            `job --smoke`, as UTF-8 text";
        bail!(Failure::gate(format!("{name} holds no smoke report")).hint(hint));
    }
    Ok(all)
}

/// A file may hold the reports of a whole matrix, but must have one for some of `images`.
fn refuse_strangers(path: &Path, reports: &[Report], images: &[Image]) -> Result<()> {
    let own = Vec::from_iter(images.iter().map(Image::digest));
    if reports.iter().all(|report| !own.contains(&report.digest)) {
        let others = list(reports.iter().map(|report| report.digest));
        bail!(
            Failure::gate(format!(
                "{} is for another digest: {others}",
                path.display()
            ))
            .hint(format!("test {} itself", list(own)))
        );
    }
    Ok(())
}
