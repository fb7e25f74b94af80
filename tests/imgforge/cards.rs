//! The real TensorFlow on simulated cards.

use crate::support::made_up::SITE;
use crate::support::{GPU, Outcome, PROGRAM, Project, fixture};

const CARD: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/card.so"));
const DRIVER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/driver.so"));

fn rehearsal(built: &Outcome) -> String {
    let report = built.json();
    let mut checks = report["checks"].as_array().unwrap().iter();
    let check = checks.find(|check| check["id"] == "card-rehearsal");
    check.unwrap()["detail"].as_str().unwrap().into()
}

#[test]
fn a_card_gets_no_stack_that_is_known_to_fail_on_it() {
    let solve = |release: &str, card: &str| {
        let spec = format!("[stack]\ntensorflow = '{release}'\n[target]\ngpus = [{card}]\n");
        Project::new(&spec).run("solve --json")
    };
    assert_eq!(
        solve(">=2.21,<2.23", "'B200'").ok().text("tensorflow"),
        "2.21.0"
    );
    solve("2.22", "'B200'").exits(3).says("rule `b200-xla`");
    assert_eq!(solve("2.10", "'H100'").ok().text("cudnn"), "8.6");
    let listed = Project::new("[stack]\ntensorflow = '2.22'\n")
        .run("solve")
        .ok();
    assert!(
        listed
            .stdout
            .contains("sm_80, sm_89, compute_90  the code that the wheel holds; for sm_60, sm_70,")
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn every_part_passes_once_for_all_edits_and_a_job_that_insists_on_a_gpu_gets_one() {
    let project = Project::real(&format!(
        "{GPU}[app]\nsource = '.'\ncommand = ['python', 'train.py']\n"
    ));
    let script = "import numpy, tensorflow as tf\n\
                  assert tf.config.list_physical_devices('GPU'), 'this job needs a GPU'\n\
                  model = tf.keras.Sequential([tf.keras.layers.Dense(1)])\n\
                  model.compile('sgd', 'mse')\n\
                  model.fit(numpy.ones((4, 2)), numpy.ones(4))\n";
    project.write("train.py", script);
    let whole = "on a simulated T4, A100, H100: a device, a matmul, TensorFlow's kernels, XLA, a `fit`, two cards";
    let first = project.run("build --json").ok();
    let first = first.says("on a simulated T4, `python train.py` took a training step");
    assert_eq!(rehearsal(&first), whole);
    assert_eq!(first.text("verdict"), "cpu-verified");
    assert!(!first.stderr.contains("XLA warns"), "{}", first.stderr);

    project.write(
        "train.py",
        script.replace("model = ", "import yaml\nmodel = "),
    );
    let edited = project.run("build --json --verbose").exits(4);
    let edited = edited
        .says("smoke test, cpu stage")
        .says("No module named 'yaml'");
    assert_eq!(rehearsal(&edited), whole);
    assert!(!edited.stderr.contains("--rehearse"));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn each_part_fails_for_a_fault_of_the_image_and_not_for_one_of_the_simulation() {
    let project = Project::real(&format!(
        "{GPU}cuda = '12.5'\nallow = ['blackwell-kernels', 'cudnn-blackwell']\n\
         [target]\ngpus = ['T4', 'P100', 'P4', 'V100', 'A100', 'A10', 'H100', 'B200', 'RTX 5090']\n\
         [pip]\npackages = ['nvidia-cuda-nvcc-cu12==12.5.82']\n\
         [[ops]]\nname = 'early'\nprebuilt = 'early.so'\n\
         [[files]]\nsource = '{}'\ndest = '/{SITE}/'\n",
        fixture("cards/sitecustomize.py").display()
    ));
    let entries = [60, 70, 80, 90, 120].map(|it| format!("2, 32, 0, 0, 0, 0, 0, {it}"));
    let binary = format!(
        "unsigned code[] = {{0xba55ed50, 0x100001, 160, 0, {}}};",
        entries.join(", ")
    );
    project.write("early.c", binary);
    project.shell("cc -shared early.c -o early.so").ok();
    let built = project.run("build --json").exits(4);
    assert_eq!(built.checks("fail"), ["card-rehearsal"]);
    let detail = rehearsal(&built);
    for line in [
        "P100: a device failed: Ignoring visible gpu device",
        "P4: a matmul failed: Cannot assign a device",
        "V100: TensorFlow's kernels failed: a kernel has code only for sm_35",
        "B200: the ops' kernels failed: a kernel has code only for sm_60 sm_70 sm_80 sm_90 sm_120",
        "RTX 5090: XLA failed: ptxas",
        "A100: a `fit` failed: a kernel has code only for sm_35",
        "T4: two cards failed: a kernel has code only for sm_35",
    ] {
        assert!(detail.contains(line), "{line}\n{detail}");
    }
    assert!(
        !detail.contains("A10:") && !detail.contains("H100:"),
        "{detail}"
    );
    built.says("on a simulated H100, XLA warns: Invoking ptxas with version 12.5.82");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_the_gpu_stage_gets_as_far_as_its_numbers_and_never_passes() {
    let project = Project::real(GPU);
    project.write("card/card.so", CARD);
    let variables = "LD_PRELOAD=/card/card.so IMGFORGE_CARD=80 IMGFORGE_CARD_COUNT=2";
    let tested = project.run(&format!(
        "run --mount card:/card -- env {variables} imgforge-smoke --stage gpu"
    ));
    let said = tested.exits(4).stdout;
    // All but `device-created` compare numbers.
    for &check in &crate::gpu::ALL[1..] {
        let line = said
            .lines()
            .find(|line| line.split_whitespace().nth(1) == Some(check));
        assert!(
            line.is_some_and(|it| it.starts_with("fail") && it.contains("wrong numbers")),
            "{check}\n{said}"
        );
    }
    assert!(
        said.contains("GPU 0: imgforge stand-in, GPU 1: imgforge stand-in"),
        "{said}"
    );
}

#[test]
#[ignore = "needs Python 3.10 and bubblewrap"]
fn slow_the_script_for_a_real_card_runs_on_the_simulated_one() {
    let project = Project::new("");
    project.write("card.so", CARD);
    project.write("driver/libcuda.so.1", DRIVER);
    let variables =
        "LD_PRELOAD=$PWD/card.so IMGFORGE_CARD=90 IMGFORGE_CARD_COUNT=1 IMGFORGE_DRIVER_DIR=driver";
    // The sandbox gives a job none of this machine's variables, and the stand-in has no card without them.
    let wrapper = format!(
        "#!/bin/sh\nshift\nunset LD_PRELOAD\nexec '{PROGRAM}' run --env IMGFORGE_CARD --env IMGFORGE_CARD_COUNT \"$@\"\n"
    );
    project.write("imgforge", wrapper);
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/.ci/real_gpu.py");
    let command = format!(
        "chmod +x imgforge; {variables} IMGFORGE_CACHE_DIR=$PWD/cache IMGFORGE=$PWD/imgforge '{script}' --offline"
    );
    let rows = project.shell(&command).exits(1).stdout;
    for row in [
        "| imgforge stand-in | for CUDA 13.0 | The driver | pass | it lists a card of capability 9.0 |",
        "| `cublas` | fail |",
        "| The guard, in a CPU image | pass |",
        "| GPU access in the sandbox | pass |",
    ] {
        assert!(rows.contains(row), "{row}\n{rows}");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime, and takes minutes"]
fn slow_xla_finds_libdevice_in_the_releases_that_look_only_in_their_build_s_folder() {
    for release in ["2.4", "2.5"] {
        let built = Project::real(&format!("[stack]\ntensorflow = '{release}'\n"))
            .run("build --json")
            .ok();
        assert!(rehearsal(&built).contains("kernels, XLA, a `fit`"));
    }
}

#[test]
#[ignore = "needs the package registries and a runtime, and takes 20 GB and many minutes"]
fn slow_the_newest_stack_for_each_current_card_compiles_with_no_warning() {
    for card in ["H100", "B200", "RTX 5090"] {
        let spec = format!("[stack]\ntensorflow = 'latest'\n[target]\ngpus = ['{card}']\n");
        let built = Project::real(&spec).run("build --json").ok();
        assert!(rehearsal(&built).ends_with("XLA, a `fit`, two cards"));
        assert!(!built.stderr.contains("XLA warns"), "{}", built.stderr);
    }
}
