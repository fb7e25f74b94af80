//! The gpu stage against doubles: the real TensorFlow, a fake driver and CUDA, and device lines in
//! the forms of public logs. No real GPU takes part.

use crate::support::made_up::SITE;
use crate::support::services::Registry;
use crate::support::{GPU, Outcome, Project, fixture};

pub const ALL: [&str; 9] = [
    "device-created",
    "cublas",
    "matmul",
    "half-matmul",
    "conv",
    "solver",
    "xla",
    "nccl",
    "fit",
];

/// The driver has `gpus` cards, and TensorFlow logs a device line for `created` of them.
pub fn double(gpus: usize, created: Option<usize>) -> Project {
    let project = Project::real(&format!(
        "{GPU}cuda-from = 'base'\n[pip]\npackages = ['nvidia-cuda-nvcc-cu12']\n[[files]]\nsource = 'cuda'\ndest = '/usr/local/cuda'\n[[files]]\nsource = '{}'\ndest = '/{SITE}/'\n",
        fixture("gpu-double/sitecustomize.py").display()
    ));
    let script = format!(
        "mkdir -p driver cuda/lib64
         cc -shared -fPIC -o driver/libcuda.so.1 '{}'; cp driver/libcuda.so.1 driver/libnvidia-ml.so.1; echo {gpus} >driver/gpus
         for name in cu{{dart,blas,blasLt,sparse}}.so.12 cu{{fft,solver}}.so.11 curand.so.10 \
             cudnn{{,_graph,_ops,_cnn,_adv,_heuristic,_engines_precompiled,_engines_runtime_compiled}}.so.9; do
             cp driver/libcuda.so.1 cuda/lib64/lib$name
         done",
        fixture("gpu-double/double.c").display()
    );
    project.shell(&script).ok();
    if let Some(created) = created {
        let log = std::fs::read_to_string(fixture("logs/devices.log")).unwrap();
        project.write(
            "driver/device.log",
            log.split_inclusive('\n').take(created).collect::<String>(),
        );
    }
    project
}

fn stopped(project: &Project) -> Outcome {
    project.run("build --json").exits(4)
}

#[test]
#[ignore = "needs the package registries, the sandbox and docker-registry"]
fn every_check_passes_and_the_image_is_pushed_at_the_default_level() {
    let (project, registry) = (double(2, Some(2)), Registry::start(None));
    let built = project
        .run(&format!(
            "build --json --push --runtime sandbox --tag {}/a:b",
            registry.host
        ))
        .ok();
    assert!(built.checks("pass").ends_with(&ALL.map(String::from)) && !registry.is_empty());
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_every_check_passes_in_the_engine_and_the_report_names_the_cards() {
    let report = double(2, Some(2))
        .run("smoke --json --level gpu --runtime docker")
        .ok()
        .json();
    assert_eq!(
        [
            &report["verdict"],
            &report["gpus"][1]["name"],
            &report["driver"]
        ],
        ["gpu-verified", "Double T4", "555.42.06"]
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn wrong_numbers_fail_each_check_and_every_form_of_device_line_is_read() {
    let project = double(5, Some(5));
    project.write("driver/wrong", "1");
    let names = "GPU 0: GRID K520, GPU 1: Tesla K80, GPU 2: TITAN X (Pascal), GPU 3: Tesla T4, GPU 4: NVIDIA H100 80GB HBM3";
    let outcome = stopped(&project).says(names);
    assert_eq!(outcome.checks("fail"), ALL[1..]);
    assert_eq!(
        outcome.stderr.matches("wrong numbers").count(),
        8,
        "{}",
        outcome.stderr
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_matmul_at_the_speed_of_a_cpu_is_below_the_floor_of_a_card() {
    let project = double(1, Some(1));
    project.write("driver/clock", "15900000");
    assert_eq!(
        stopped(&project)
            .says("a matmul is too slow")
            .checks("fail"),
        ["matmul"]
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_gpu_that_tensorflow_does_not_take_fails() {
    assert_eq!(
        stopped(&double(2, Some(1)))
            .says("has 2 GPUs and TensorFlow created 1")
            .checks("fail"),
        ["device-created"]
    );
    // With no help, the real TensorFlow cannot make a device of the double.
    assert_eq!(stopped(&double(1, None)).checks("fail"), ["device-created"]);
    let project = double(1, Some(1));
    std::fs::remove_dir_all(project.path("driver")).unwrap();
    assert_eq!(
        project
            .run("smoke --json --level gpu")
            .exits(4)
            .says("no GPU")
            .checks("fail"),
        ["device-created"]
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_an_ops_test_and_the_model_run_on_the_gpu() {
    let project = double(1, Some(1));
    project
        .shell("echo 'int unused;' | cc -xc -shared -o empty.so -")
        .ok();
    let test = "import tensorflow as tf\nwith tf.device('/gpu:0'):\n    assert tf.sin(1.0) < 0.9\n";
    project.write("empty_test.py", test);
    let model = Project::example("simple-tensorflow-serving");
    project.append(&format!("[[ops]]\nname = 'empty'\nprebuilt = 'empty.so'\ntest = 'empty_test.py'\n[model]\npath = '{}'\n", model.path("saved_model").display()));
    let passed = project
        .run("build --json")
        .ok()
        .says("1 of them ran")
        .checks("pass");
    assert!(passed.ends_with(&["gpu-ops".into(), "gpu-model".into()]));
    project.write("driver/wrong", "1");
    assert!(
        stopped(&project)
            .checks("fail")
            .ends_with(&["gpu-ops".into(), "gpu-model".into()])
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_small_display_card_is_passed_over_and_a_card_that_needs_ptx_gets_time() {
    let project = double(2, Some(1));
    project.write("driver/small", "1");
    project.write("driver/major", "10");
    let report = project
        .run("build --json")
        .ok()
        .says("each check may take 2400 s")
        .json();
    assert_eq!(report["verdict"], "gpu-verified");
    assert_eq!(report["gpus"].as_array().unwrap().len(), 1);
}

#[test]
#[ignore = "needs the package registries and the sandbox"]
fn the_sandbox_has_the_hosts_choice_of_cards_and_its_nvidia_smi_after_a_fresh_boot() {
    let project = double(1, Some(1));
    project.write(
        "bin/nvidia-smi",
        "#!/bin/sh\necho cards $CUDA_VISIBLE_DEVICES\n",
    );
    project.write("bin/nvidia-modprobe", "#!/bin/sh\necho \"$@\" >asked\n");
    project.shell("chmod +x bin/*").ok();
    let run = |cards: &str| {
        let mut command = project.command("run --runtime sandbox -- sh -c nvidia-smi");
        command.env("PATH", format!("{}:/bin", project.path("bin").display()));
        Outcome::of(command.env("CUDA_VISIBLE_DEVICES", cards))
    };
    assert_eq!(run("MIG-7").ok().stdout, "cards MIG-7\n");
    let has_device = std::path::Path::new("/dev/nvidia-uvm").exists();
    assert!(has_device || project.read("asked") == "-u -c=0\n");
    run("-1").exits(127);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn after_a_timeout_the_guard_warns_and_lets_the_job_run() {
    let project = double(1, Some(1));
    project.write("driver/slow", "");
    project.append("[smoke]\ntimeout = 2\n[target]\nplatform = 'generic'\n[app]\ncommand = ['echo', 'trained']\n");
    let ran = project
        .run("run")
        .ok()
        .says("warning: TensorFlow has not taken the GPU in 2 s");
    assert_eq!(ran.stdout, "trained\n");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn with_no_temporary_folder_the_guard_warns_and_lets_the_job_run() {
    let project = double(1, Some(1));
    project.append("[target]\nplatform = 'generic'\n[app]\ncommand = ['echo', 'trained']\n");
    let start = "import sys, tempfile; tempfile.tempdir = \"/missing\"; \
                 sys.path.insert(0, \"/opt/imgforge\"); import launch; sys.exit(launch.main([]))";
    let ran = project
        .run(&format!("run -- python -c '{start}'"))
        .ok()
        .says("GPU unchecked: there is no writable temporary folder");
    assert_eq!(ran.stdout, "trained\n");
}
