//! A verdict comes from the checks that the image needs, and not from those that a report happens
//! to hold.

use crate::support::made_up::{self, wheel};
use crate::support::memory_registry::MemoryRegistry;
use crate::support::reports::{CPU_STAGE, CUDA_CPU_STAGE, GPU_STAGE, cpu_log, cuda_log};
use crate::support::{OLD, Outcome, Project, noise, remade};

/// An image that is in a registry by its digest alone.
struct Staged {
    registry: MemoryRegistry,
    built: Outcome,
}

impl Staged {
    /// With no runtime, any `level` but none runs the static stage alone. So the job is not tried.
    fn at(level: &str, project: Project) -> Self {
        project.replace("[smoke]\n", "[smoke]\napp = false\n");
        Self::with_its_job(level, project)
    }

    fn with_its_job(level: &str, project: Project) -> Self {
        let registry = MemoryRegistry::start();
        let stage = format!(
            "build --stage --smoke {level} --json -t {}/a:1",
            registry.host
        );
        let built = project.run_without_runtime(&stage).ok();
        Self { registry, built }
    }

    /// Promotes it on another machine, which has an empty cache and no runtime.
    fn promote(&self, log: &str) -> Outcome {
        let elsewhere = Project::new("");
        elsewhere.write("job.log", log);
        let image = self.built.text("ref");
        let host = &self.registry.host;
        elsewhere.run_without_runtime(&format!(
            "promote {image} --report job.log --json -t {host}/a:1"
        ))
    }

    /// The log of a job on a GPU in which all has passed, less the checks in `lacking`.
    fn gpu_log(&self, lacking: &[&str]) -> String {
        let mut checks = [&CUDA_CPU_STAGE[..], &GPU_STAGE].concat();
        checks.retain(|id| !lacking.contains(id));
        cuda_log(&self.built.digest(), &checks)
    }
}

#[test]
fn a_jobs_log_does_not_promote_an_image_that_fails_the_static_stage() {
    let project = remade::for_gpu(Vec::new());
    project
        .shell("rm cuda/lib64/libcufft.so.11 cuda/bin/ptxas")
        .ok();
    let staged = Staged::at("none", project);
    staged
        .promote(&staged.gpu_log(&[]))
        .exits(4)
        .says("libraries")
        .says("xla-tools");
    assert!(staged.registry.tags("a").is_empty());
}

#[test]
fn a_jobs_log_promotes_a_sound_image_that_was_staged_untested() {
    let staged = Staged::at("none", remade::for_gpu(Vec::new()));
    let promoted = staged.promote(&staged.gpu_log(&[])).ok();
    assert_eq!(promoted.text("verdict"), "gpu-verified");
    assert_eq!(staged.registry.tags("a"), ["1"]);
}

#[test]
fn a_jobs_log_does_not_stand_in_for_the_trial() {
    let staged = Staged::with_its_job("none", remade::for_gpu(Vec::new()));
    let promoted = staged.promote(&staged.gpu_log(&[]));
    promoted.exits(4).says("`job` has not run");
}

#[test]
fn the_attached_report_spares_promote_the_pull_of_the_layers() {
    let project = remade::for_gpu(Vec::new());
    project.write("cuda/large", noise(1, 100_000).repeat(60));
    let staged = Staged::at("cpu", project);
    let layers = staged.built.json()["layers"].as_array().unwrap().clone();
    let largest = layers.iter().max_by_key(|it| it["size"].as_u64()).unwrap();
    let largest = largest["digest"].as_str().unwrap();

    staged.promote(&staged.gpu_log(&[])).ok();
    let pulls = staged
        .registry
        .count(|it| it.method == "GET" && it.url.ends_with(largest));
    assert_eq!(pulls, 0);
}

#[test]
fn a_report_that_lacks_a_check_of_a_cuda_image_is_refused() {
    let staged = Staged::at("none", remade::for_gpu(Vec::new()));
    for lacking in ["train-step", "cudnn-load", "conv", "solver", "xla"] {
        let outcome = staged.promote(&staged.gpu_log(&[lacking]));
        assert_eq!(outcome.code, 4, "without {lacking}: {outcome:?}");
    }
    assert!(staged.registry.tags("a").is_empty());
}

#[test]
fn a_report_that_lacks_the_specs_own_commands_is_refused() {
    let project = made_up::project(Vec::new());
    project.replace("level = \"none\"", "commands = ['true']");
    let staged = Staged::at("none", project);
    let digest = staged.built.digest();
    staged.promote(&cpu_log(&digest, &CPU_STAGE)).exits(4);
    assert!(staged.registry.tags("a").is_empty());

    let all = [&CPU_STAGE[..], &["commands"]].concat();
    staged.promote(&cpu_log(&digest, &all)).ok();
}

#[test]
fn with_no_target_gpus_their_architecture_is_not_listed() {
    let project = remade::for_gpu(Vec::new());
    let report = project.run_without_runtime("smoke --json").ok();
    assert!(report.checks("pass").contains(&"libraries".to_owned()));
    assert!(
        !report.stdout.contains("gpu-architecture"),
        "{}",
        report.stdout
    );

    project.append("[target]\ngpus = ['T4']\n");
    remade::edit_lock(&project, |lock| remade::request(lock, "target.gpus", "t4"));
    let report = project.run_without_runtime("smoke --json").ok();
    assert!(
        report
            .checks("pass")
            .contains(&"gpu-architecture".to_owned())
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn imports_of_packages_with_no_modules_is_no_pass_and_no_hindrance() {
    let (file, bytes) = wheel("only-data", "1", "", &[("only_data/table.txt", b"1 2 3")]);
    let project = Project::real(&format!("{OLD}[pip]\npackages = ['./{file}']\n"));
    project.write(file, bytes);
    let report = project.run("smoke --json").ok().json();
    let checks = report["checks"].as_array().unwrap();
    let imports = checks.iter().find(|it| it["id"] == "imports").unwrap();
    assert_eq!(imports["status"], "not-run");
    assert_eq!(imports["applies"], false);
    assert_eq!(report["verdict"], "cpu-verified");
}
