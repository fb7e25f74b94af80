//! `job`: the platform's job definition for a pushed image.

use anyhow::{Context, Result, ensure};

use super::lock::lock_one_variant;
use super::{Naming, Session, subject};
use crate::compat::solve;
use crate::images::Unpack;
use crate::jobs::{Definition, JobRequest, PlatformOptions};
use crate::lockfile::{self, ImageKey};
use crate::oci::{Image, Location, Manifest, Reference};
use crate::packages::Sources;
use crate::resolve::{self, Update, Variant};
use crate::spec::{JobPlatform, Spec};
use crate::util::error::Failure;
use crate::util::events;
use crate::util::platform::Platform;

pub struct JobOptions {
    /// Run the image's probe in place of the app.
    pub smoke: bool,
    /// In place of what the spec builds.
    pub image: Option<Reference>,
    /// Whether the job refers to `image` as the user wrote it. Otherwise it has the image's digest.
    pub by_tag: bool,
    pub name: Option<String>,
    pub naming: Naming,
    pub platform: PlatformOptions,
}

pub fn job(session: &Session, whole: &Spec, options: &JobOptions) -> Result<Definition> {
    // The platforms' GPU machines are amd64, which comes first, whatever this machine is.
    let only = &session.options.only;
    let spec = only.one_variant(whole.images()?, |image| image)?.remove(0);
    ensure!(
        !options.by_tag || spec.target.platform != Some(JobPlatform::Slurm),
        Failure::usage("Slurm's script keeps each image under its digest")
            .hint("leave out --by-tag")
    );
    let table = session.table()?;
    let define = |request: JobRequest| request.definition(&spec, table, &options.platform);
    session.attempt(Some(&spec), |sources| {
        let is_for_gpu = is_for_gpu(session, sources, &spec)?;
        // What the definition lacks shows before anything is built.
        define(JobRequest::of(
            &spec,
            &"image".parse()?,
            is_for_gpu,
            options.smoke,
        ))?;
        // Only Kubernetes picks from an index for each node, and a report is for one image.
        let runs_anywhere = spec.has_twin()
            && spec.target.platform == Some(JobPlatform::Kubernetes)
            && only.arch.is_none()
            && !is_for_gpu
            && !options.smoke
            && options
                .image
                .as_ref()
                .map_or(Ok(true), |given| is_index(sources, given))?;
        // AWS documents a lazy start from the index. Apptainer's files are labelled by the image.
        let starts_lazily = spec.is_lazy()
            && spec.target.platform != Some(JobPlatform::Slurm)
            && !spec.has_twin()
            && !options.smoke;
        let takes_index = runs_anywhere || starts_lazily;
        let image = match &options.image {
            Some(given) => by_digest(sources, given, &spec, takes_index)?,
            None => built(session, whole, options, takes_index)?,
        };
        let mut request = JobRequest::of(&spec, &image, is_for_gpu, options.smoke);
        let has_arm64 = spec.platforms().contains(&Platform::Arm64);
        request.nodes = (has_arm64 && !runs_anywhere).then_some(spec.platform);
        if let Some(name) = &options.name {
            request.name.clone_from(name);
        }
        if options.by_tag
            && let Some(given) = &options.image
        {
            request.image = given.to_string();
        }
        define(request)
    })
}

/// The stack decides, as it does for the image's own settings.
fn is_for_gpu(session: &Session, sources: &Sources, spec: &Spec) -> Result<bool> {
    let locked = lockfile::read(&spec.lock_path())?
        .remove(&ImageKey::of(spec))
        .map(|lock| lock.stack);
    let table = session.table()?;
    let wants = resolve::wants_online(sources, spec, table);
    let stack = match (wants.and_then(|wants| solve(table, &wants)), locked) {
        (Ok(solution), _) => solution.stack,
        // A machine that only submits jobs may lack the wheel that the spec names.
        (Err(_), Some(locked)) => locked,
        (Err(error), None) => return Err(error),
    };
    Ok(stack.cuda.is_some())
}

fn is_index(sources: &Sources, given: &Reference) -> Result<bool> {
    let images = sources
        .images
        .read_all(&Location::Registry(given.clone()))?;
    Ok(images.len() > 1)
}

fn by_digest(
    sources: &Sources,
    given: &Reference,
    spec: &Spec,
    takes_index: bool,
) -> Result<Reference> {
    let location = Location::Registry(given.clone());
    let is_pushed_as_index = spec.has_twin() || spec.is_lazy();
    let digest = match given.digest {
        Some(digest) if takes_index || !is_pushed_as_index => digest,
        None if takes_index => sources.images.digest_of(given)?,
        _ => sources.images.read_same_platform(&location)?.digest(),
    };
    Ok(given.at(digest))
}

/// What the spec builds, in the repository of its first tag.
fn built(
    session: &Session,
    spec: &Spec,
    options: &JobOptions,
    takes_index: bool,
) -> Result<Reference> {
    let mut twins = lock_one_variant(session, spec, &Update::Needed)?;
    if !takes_index {
        twins.truncate(1);
    }
    let Naming { variables, labels } = &options.naming;
    for Variant { spec, lock } in &mut twins {
        spec.complete_labels(&lock.stack, labels, variables)?;
    }
    let variant = &twins[0];
    // The shell has made the file of `job >FILE` by now, and it was no part of the image.
    let outputs = ["/dev/stdout".into()];
    let assemble = |twin: &Variant| {
        session.attempt(Some(&twin.spec), |sources| {
            Ok(subject::assemble(sources, twin, &outputs, Unpack::OnFirstUse)?.image)
        })
    };
    let digest = || {
        let images: Vec<Image> = twins.iter().map(assemble).collect::<Result<_>>()?;
        anyhow::Ok(match takes_index {
            true => Manifest::of(&images).digest(),
            false => images[0].digest(),
        })
    };
    if options.platform.sif.is_some() {
        let unnamed: Reference = "image".parse()?;
        return Ok(unnamed.at(digest()?));
    }
    let tags = variant.spec.tags(&variant.lock.stack, &[], variables)?;
    let no_tag = Failure::usage("the spec has no tags, so its image has no place")
        .hint("add tags = [\"…\"] to [image], or pass --image REF, or for Slurm --sif FILE");
    let first = tags.first().context(no_tag)?;
    let place = first.at(digest()?);
    let look_up = |sources: &Sources| sources.images.digest_of(&place);
    if !session.options.offline
        && let Err(error) = session.attempt(Some(&variant.spec), look_up)
    {
        events::warn(format!(
            "{error:#}; push it with `imgforge build --push`, or --stage, before the job starts"
        ));
    }
    Ok(place)
}
