//! The main job: lock, plan, build, test, gate and publish.

use anyhow::Result;

use super::targets::Target;
use super::{BuildRequest, Outcome, Session, outcome};
use crate::checks::CheckRequest;
use crate::export;
use crate::gate::{self, Approved};
use crate::oci::Manifest;
use crate::packages::Sources;
use crate::plan::{Inputs, Plan};
use crate::probe::{Candidate, Supplies};
use crate::publish::{Published, Publisher};
use crate::resolve::{self, SourcesOf, Variant};
use crate::spec::Spec;
use crate::util::events;

/// Builds each image of a spec, and gives each outcome to `on_each` as soon as it is known. One
/// image's failure is in its outcome, and does not stop the next.
pub fn build(
    session: &Session,
    spec: &Spec,
    request: &BuildRequest,
    on_each: impl FnMut(&Outcome),
) -> Result<Vec<Outcome>> {
    build_all(session, std::slice::from_ref(spec), request, on_each)
}

/// As `build`, for several specs. All are locked before any is built.
pub fn build_all(
    session: &Session,
    specs: &[Spec],
    request: &BuildRequest,
    mut on_each: impl FnMut(&Outcome),
) -> Result<Vec<Outcome>> {
    request.check(session, specs)?;
    let table = session.table()?;
    let mut variants = Vec::new();
    for spec in specs {
        let refresh =
            |sources: &SourcesOf| resolve::refresh(sources, spec, table, &request.update());
        variants.extend(session.attempt_variants(refresh)?);
    }
    let mut outcomes = Vec::new();
    for targets in request.targets(session, variants)? {
        let mut twins = Vec::from_iter(targets.iter().map(Outcome::new));
        let mut current = 0;
        let result = session.attempt_variants(|sources| {
            build_variant(session, sources, &targets, &mut twins, &mut current)
        });
        twins[current].take_counts(session);
        if let Err(error) = result {
            outcome::fail(&mut twins, current, error);
        }
        twins.iter().for_each(&mut on_each);
        outcomes.extend(twins);
    }
    Ok(outcomes)
}

/// Builds the image of each platform, and delivers them only once all have passed the gate.
/// `current` is kept at the one that is being worked on.
fn build_variant(
    session: &Session,
    sources_of: &SourcesOf,
    targets: &[Target],
    outcomes: &mut [Outcome],
    current: &mut usize,
) -> Result<()> {
    let first = &targets[0];
    let sources = &*sources_of(&first.variant.spec)?;
    gate::precheck(
        &first.policy,
        first.variant.lock.stack.cuda.is_some(),
        session.host,
    )?;
    let publisher = first.publisher(sources)?; // A wrong password shows now.
    let mut approved = Vec::new();
    for (index, target) in targets.iter().enumerate() {
        if index > 0 {
            outcomes[index - 1].take_counts(session);
        }
        *current = index;
        let own = &*sources_of(&target.variant.spec)?;
        approved.push(build_image(
            session,
            own,
            target,
            publisher.as_ref(),
            &mut outcomes[index],
        )?);
    }
    let manifest = Manifest::of(approved.iter().map(Approved::image));
    export::write_all(sources, &approved, &first.exports()?)?;
    let mut published = Published::default();
    let result = match publisher {
        Some(publisher) => {
            let mut parcels = Vec::new();
            for (target, approved) in targets.iter().zip(approved) {
                let lock = Some(&target.variant.lock);
                parcels.push(target.request.evidence.parcel(sources, approved, lock)?);
            }
            publisher.publish(&parcels, &mut published)
        }
        None => Ok(()),
    };
    for outcome in outcomes {
        outcome.index = manifest.is_index().then(|| manifest.digest());
        outcome.published = published.clone();
    }
    result
}

fn build_image(
    session: &Session,
    sources: &Sources,
    target: &Target,
    publisher: Option<&Publisher>,
    outcome: &mut Outcome,
) -> Result<Approved> {
    let Variant { spec, lock } = &target.variant;
    events::note(format!("{}: {}", outcome.name(), lock.stack));
    let inputs = Inputs::scan(spec, lock, &target.own_outputs)?;
    let plan = Plan::new(spec, lock, inputs)?;
    let built = target.execute(sources, &plan, publisher)?;
    let candidate = Candidate {
        image: built.image.clone(),
        settings: Some(plan.settings),
        supplies: Some(Supplies::of(spec)),
    };
    let report = session
        .checker(sources)?
        .run(&candidate, CheckRequest::at(target.policy.level))?;
    outcome.record(built, &report); // It is shown even if the gate refuses.
    gate::approve(candidate, vec![report], target.policy.clone())
}
