//! The one list of checks, which of them an image needs, and the verdict that their results give.

use serde::{Deserialize, Serialize};

use super::{Check, ProbeSettings, Status, Verdict};
use crate::compat::Needs;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Static,
    Cpu,
    Gpu,
}

/// Which images a check is for.
enum For {
    All,
    /// Every image for a GPU.
    Cuda,
    CudaWhere(fn(&Needs) -> bool),
    Settings(fn(&ProbeSettings) -> bool),
}

pub const JOB: &str = "job";
pub const APP_IMPORTS: &str = "app-imports";
/// These run the user's code, so imgforge gives them a container of their own, with no network. An
/// image's own probe never runs them.
pub const TRIAL: [&str; 2] = [JOB, APP_IMPORTS];
pub const CARD_REHEARSAL: &str = "card-rehearsal";
const GPU_REHEARSAL: &str = "gpu-rehearsal";
/// These need the stand-in, which only imgforge brings.
const REHEARSALS: [&str; 2] = [GPU_REHEARSAL, CARD_REHEARSAL];
const DEVICE_CREATED: &str = "device-created";
/// These run imgforge's own code on the installed packages, and nothing that the spec gives.
pub const OF_THE_STACK: [&str; 10] = [
    "import",
    "cublas-load",
    "cudnn-load",
    GPU_REHEARSAL,
    "train-step",
    "saved-model",
    "gcs",
    "imports",
    "torch",
    "jax",
];

/// In the order in which they are shown.
const CHECKS: [(&str, Stage, For); 40] = [
    ("one-tensorflow", Stage::Static, For::All),
    ("libraries", Stage::Static, For::All),
    ("cudnn-version", Stage::Static, For::Cuda),
    (
        "gpu-architecture",
        Stage::Static,
        For::Settings(|own| own.cuda.is_some() && !own.gpus.is_empty()),
    ),
    (
        "xla-tools",
        Stage::Static,
        For::CudaWhere(|needs| needs.xla_tools),
    ),
    (
        "torch-build",
        Stage::Static,
        For::Settings(|own| own.cuda.is_some() && own.has_framework("torch")),
    ),
    (
        "jax-build",
        Stage::Static,
        For::Settings(|own| own.cuda.is_some() && own.has_framework("jax")),
    ),
    ("import", Stage::Cpu, For::All),
    ("cublas-load", Stage::Cpu, For::Cuda),
    ("cudnn-load", Stage::Cpu, For::Cuda),
    (
        GPU_REHEARSAL,
        Stage::Cpu,
        For::CudaWhere(|needs| !needs.linked),
    ),
    (
        CARD_REHEARSAL,
        Stage::Cpu,
        For::Settings(|own| own.cuda.is_some()),
    ),
    ("train-step", Stage::Cpu, For::All),
    ("saved-model", Stage::Cpu, For::All),
    ("gcs", Stage::Cpu, For::All),
    (
        "imports",
        Stage::Cpu,
        For::Settings(|own| !own.imports.is_empty()),
    ),
    (
        "entry-point",
        Stage::Cpu,
        For::Settings(|own| own.app.is_some()),
    ),
    (JOB, Stage::Cpu, For::Settings(ProbeSettings::has_job)),
    (
        APP_IMPORTS,
        Stage::Cpu,
        For::Settings(ProbeSettings::has_job),
    ),
    (
        "torch",
        Stage::Cpu,
        For::Settings(|own| own.has_framework("torch")),
    ),
    (
        "jax",
        Stage::Cpu,
        For::Settings(|own| own.has_framework("jax")),
    ),
    ("ops", Stage::Cpu, For::Settings(|own| !own.ops.is_empty())),
    (
        "model",
        Stage::Cpu,
        For::Settings(|own| own.model.is_some()),
    ),
    (
        "serve",
        Stage::Cpu,
        For::Settings(|own| own.serve.is_some()),
    ),
    (
        "health-check",
        Stage::Cpu,
        For::Settings(|own| !own.health_check.is_empty()),
    ),
    (
        "http",
        Stage::Cpu,
        For::Settings(|own| !own.http.is_empty()),
    ),
    (
        "commands",
        Stage::Cpu,
        For::Settings(|own| !own.commands.is_empty()),
    ),
    (DEVICE_CREATED, Stage::Gpu, For::Cuda),
    ("cublas", Stage::Gpu, For::Cuda),
    ("matmul", Stage::Gpu, For::Cuda),
    ("half-matmul", Stage::Gpu, For::Cuda),
    ("conv", Stage::Gpu, For::Cuda),
    (
        "solver",
        Stage::Gpu,
        For::CudaWhere(|needs| needs.libraries.contains_key("cusolver")),
    ),
    ("xla", Stage::Gpu, For::CudaWhere(|needs| needs.xla_tools)),
    ("nccl", Stage::Gpu, For::Cuda),
    ("fit", Stage::Gpu, For::Cuda),
    (
        "gpu-ops",
        Stage::Gpu,
        For::Settings(|own| own.cuda.is_some() && !own.ops.is_empty()),
    ),
    (
        "gpu-model",
        Stage::Gpu,
        For::Settings(|own| own.cuda.is_some() && own.model.is_some()),
    ),
    (
        "torch-gpu",
        Stage::Gpu,
        For::Settings(|own| own.cuda.is_some() && own.has_framework("torch")),
    ),
    (
        "jax-gpu",
        Stage::Gpu,
        For::Settings(|own| own.cuda.is_some() && own.has_framework("jax")),
    ),
];

#[derive(Clone, Serialize, Deserialize)]
pub struct PlannedCheck {
    pub id: String,
    pub stage: Stage,
    /// It may leave no result, where there is nothing for it to test. A failure still counts.
    pub optional: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct CheckPlan(Vec<PlannedCheck>);

impl CheckPlan {
    pub fn new(settings: &ProbeSettings) -> Self {
        Self::of(settings, |images| match images {
            For::All => true,
            For::Cuda => settings.cuda.is_some(),
            For::CudaWhere(applies) => settings.cuda.as_ref().is_some_and(applies),
            For::Settings(applies) => applies(settings),
        })
    }

    /// The least that an image needs which carries no settings.
    pub fn of_foreign_image(is_for_gpu: bool) -> Self {
        Self::of(&ProbeSettings::default(), |images| match images {
            For::All => true,
            For::Cuda => is_for_gpu,
            _ => false,
        })
    }

    fn of(settings: &ProbeSettings, applies: impl Fn(&For) -> bool) -> Self {
        let planned = CHECKS
            .iter()
            .filter(|(.., images)| applies(images))
            .map(|(id, stage, _)| PlannedCheck {
                id: (*id).into(),
                stage: *stage,
                // `nccl` needs several GPUs.
                optional: *id == "nccl" || *id == "gcs" && !settings.gcs,
            });
        Self(planned.collect())
    }

    /// The stage of any result. One that nobody here knows counts as needing no GPU.
    pub fn stage_of(&self, id: &str) -> Stage {
        let planned = self
            .0
            .iter()
            .find(|check| check.id == id)
            .map(|check| check.stage);
        let known = CHECKS
            .iter()
            .find(|(known, ..)| *known == id)
            .map(|(_, stage, _)| *stage);
        planned.or(known).unwrap_or(Stage::Cpu)
    }

    pub fn has(&self, id: &str) -> bool {
        self.0.iter().any(|check| check.id == id)
    }

    pub fn is_optional(&self, id: &str) -> bool {
        self.0.iter().any(|check| check.id == id && check.optional)
    }

    /// The checks of a stage that must give a result.
    pub fn required(&self, stage: Stage) -> Vec<&str> {
        let required = self
            .0
            .iter()
            .filter(|check| check.stage == stage && !check.optional);
        required.map(|check| check.id.as_str()).collect()
    }

    /// The checks of a stage that the image needs, or that `results` name, and that nothing
    /// settles.
    pub fn unsettled<'a>(&'a self, stage: Stage, results: &'a [Check]) -> Vec<&'a str> {
        let is_settled = |id: &str| {
            results
                .iter()
                .any(|result| result.id == id && result.is_settled())
        };
        let mut ids = self.required(stage);
        for result in results
            .iter()
            .filter(|result| self.stage_of(&result.id) == stage)
        {
            if !ids.contains(&result.id.as_str()) {
                ids.push(&result.id);
            }
        }
        // A real GPU that TensorFlow has taken shows more than a rehearsal would.
        ids.retain(|id| !(is_settled(id) || REHEARSALS.contains(id) && is_settled(DEVICE_CREATED)));
        ids
    }

    /// Whether the probe that an image carries can run a check by itself, as it does in a job.
    pub fn runs_in_image(&self, id: &str) -> bool {
        self.stage_of(id) != Stage::Static && !REHEARSALS.contains(&id) && !TRIAL.contains(&id)
    }

    /// `results` may come from several runs. One failure outweighs any number of passes.
    pub fn verdict(&self, results: &[Check]) -> Verdict {
        let has_passed = |stage| {
            let has_a_pass = results
                .iter()
                .any(|result| result.status == Status::Pass && self.stage_of(&result.id) == stage);
            has_a_pass && self.unsettled(stage, results).is_empty()
        };
        if results.iter().any(|result| result.status == Status::Fail) {
            Verdict::Failed
        } else if !has_passed(Stage::Static) || !has_passed(Stage::Cpu) {
            Verdict::Untested
        } else if self.has(DEVICE_CREATED) && has_passed(Stage::Gpu) {
            Verdict::GpuVerified
        } else {
            Verdict::CpuVerified
        }
    }
}

pub(super) fn sort(results: &mut [Check]) {
    results.sort_by_key(|result| {
        CHECKS
            .iter()
            .position(|(id, ..)| *id == result.id)
            .unwrap_or(usize::MAX)
    });
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn passes(plan: &CheckPlan) -> Vec<Check> {
        let ids = [Stage::Static, Stage::Cpu, Stage::Gpu]
            .map(|stage| plan.required(stage))
            .concat();
        ids.into_iter()
            .map(|id| Check::of(id, Ok(String::new())))
            .collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: prop::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..Default::default()
        })]

        #[test]
        fn any_lost_result_weakens_the_verdict(place in any::<prop::sample::Index>(), gpu: bool) {
            let plan = CheckPlan::of_foreign_image(gpu);
            let mut results = passes(&plan);
            let whole = if gpu { Verdict::GpuVerified } else { Verdict::CpuVerified };
            prop_assert_eq!(plan.verdict(&results), whole);

            let lost = results.remove(place.index(results.len()));
            let on_gpu = plan.stage_of(&lost.id) == Stage::Gpu;
            let weaker = if on_gpu { Verdict::CpuVerified } else { Verdict::Untested };
            prop_assert_eq!(plan.verdict(&results), weaker);

            results.push(Check::of(&lost.id, Err(String::new())));
            results.push(lost);
            prop_assert_eq!(plan.verdict(&results), Verdict::Failed);
        }
    }
}
