//! `imgforge build`: the whole pipeline.

use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use serde_json::json;

use super::output::{self, Output};
use super::{Global, SpecPath};
use crate::assemble::{Built, assemble};
use crate::error::Failure;
use crate::events::{self, size};
use crate::lock::{self, Update};
use crate::oci::Reference;
use crate::plan::Plan;
use crate::registry::Publisher;
use crate::smoke::{self, Report, Test};
use crate::sources::Forge;
use crate::spec::{Level, Spec};

#[derive(clap::Args)]
pub struct Build {
    #[command(flatten)]
    spec: SpecPath,
    /// Name the image, in place of the spec's tags
    #[arg(long, short, value_name = "REF")]
    tag: Vec<String>,
    /// Give a value for {{NAME}} in tags
    #[arg(long, value_name = "NAME=VALUE", value_parser = super::assignment)]
    var: Vec<(String, String)>,
    /// Push the image to its tags, if it passes the gate
    #[arg(long)]
    push: bool,
    /// Load the image into Docker or Podman
    #[arg(long)]
    load: bool,
    /// Write the image to oci:DIR, oci-archive:FILE or docker-archive:FILE
    #[arg(long, short, value_name = "PLACE")]
    output: Vec<Output>,
    /// What makes the layers
    #[arg(long, value_enum, default_value_t)]
    builder: Builder,
    /// How much of the smoke test must pass, in place of the spec's level
    #[arg(long, value_enum, value_name = "LEVEL")]
    smoke: Option<Level>,
    /// Fail if the lock is missing or stale
    #[arg(long)]
    locked: bool,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Builder {
    /// imgforge itself: the fastest, and the same digest every time
    #[default]
    Native,
    /// The engine, from the rendered Dockerfile
    Docker,
}

impl Build {
    pub fn run(&self, global: &Global) -> Result<()> {
        let (spec, matrix) = (self.spec.load()?, global.matrix()?);
        self.check(&spec)?;
        let forge = global.forge(Some(&spec))?;
        let lock =
            lock::refresh(&forge, &spec, &matrix, if self.locked { &Update::Forbidden } else { &Update::Needed })?;
        events::note(lock.stack.to_string());

        let (tags, level) = (spec.tags(&lock.stack, &self.tag, &self.var)?, self.smoke.unwrap_or(spec.smoke.level));
        smoke::foresee(level, lock.stack.cuda.is_some(), self.push)?;
        let publisher = self.push.then(|| Publisher::open(&forge.net, &tags, &forge.machine.insecure)).transpose()?;

        let outputs: Vec<_> = self.output.iter().map(|output| output.path().to_owned()).collect();
        let plan = Plan::new(&forge, &spec, &lock, &outputs)?;
        let built = match self.builder {
            Builder::Native => assemble(&plan, level != Level::None)?,
            Builder::Docker => crate::render::build_with_engine(&plan)?,
        };

        let test = Test { forge: &forge, matrix: &matrix, level: Some(level), timeout: None, reuse: true };
        let (report, _) = test.run(&built.image)?;
        let delivered = report.gate(level, self.push).and_then(|()| {
            let names = output::local_names(&spec, &tags);
            self.output.iter().try_for_each(|output| output.write(&forge.store, &built.image, &names))?;
            self.load.then(|| output::load(&forge.store, &built.image, &names)).transpose()?;
            publisher.map(|publisher| publisher.publish(&forge.store, &built.image)).transpose()
        });

        let pushed = if matches!(delivered, Ok(Some(()))) { &tags[..] } else { &[] };
        self.summarise(global, &forge, &spec, &built, &report, pushed)?;
        delivered.map(drop)
    }

    /// Refuses now what would otherwise fail after the build.
    fn check(&self, spec: &Spec) -> Result<()> {
        if self.push && self.tag.is_empty() && spec.image.tags.is_empty() {
            bail!(Failure::usage("--push needs a tag").hint("pass --tag REF, or add tags = [\"…\"] to [image]"));
        }
        self.load.then(crate::runtime::Engine::connect).transpose()?;
        self.output.iter().try_for_each(Output::check)
    }

    fn summarise(
        &self,
        global: &Global,
        forge: &Forge,
        spec: &Spec,
        Built { image, layers }: &Built,
        report: &Report,
        pushed: &[Reference],
    ) -> Result<()> {
        let summary = json!({
            "name": spec.name(),
            "digest": image.digest(),
            "ref": pushed.first().map(|tag| tag.at(image.digest()).to_string()),
            "tags": pushed.iter().map(Reference::to_string).collect::<Vec<_>>(),
            "size": image.size(),
            "layers": layers,
            "verdict": report.verdict,
            "checks": report.checks,
            "pushed": !pushed.is_empty(),
            "downloaded_bytes": forge.net.downloaded.load(Ordering::Relaxed),
            "uploaded_bytes": forge.net.uploaded.load(Ordering::Relaxed),
        });
        report.warnings.iter().for_each(events::warn);
        global.show(&summary, || {
            super::smoke::print_checks(report);
            let made = layers.iter().filter(|layer| !layer.cached).count();
            say!("{}: {} in {} layers, {made} of them new", spec.name(), size(image.size()), layers.len());
            say!("{}", image.digest());
            pushed.iter().for_each(|tag| say!("pushed {tag}"));
            if !self.push && !self.load && self.output.is_empty() && report.verdict != smoke::Verdict::Failed {
                say!(
                    "it is in the cache: use `imgforge run {}`, or add --load, --output or --push",
                    spec.path.display()
                );
            }
            say!("{}", report.verdict);
        })
    }
}
