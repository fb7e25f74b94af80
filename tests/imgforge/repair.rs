//! `build --fix` and `upgrade`. Each remedy makes a job that has died run.

use crate::job_checks::QUICK;
use crate::support::{Outcome, Project};

const FIT: &str = "model.compile('sgd', 'mse')\nmodel.fit(tf.ones((2, 3)), tf.ones((2, 1)))\n";

fn job(stack: &str, packages: &[&str], code: &str) -> Project {
    let project = Project::real(&format!(
        "{stack}[pip]\nbytecode = false\npackages = {packages:?}\n\
         [app]\nsource = '.'\ncommand = ['python', 'train.py']\n"
    ));
    project.write("train.py", code);
    project
}

fn cpu(tensorflow: &str) -> String {
    format!("[stack]\ntensorflow = '{tensorflow}'\npython = '3.11'\ncuda = 'none'\n")
}

/// The spec and its lock must then pass as they are.
fn mend(project: &Project, reached: &str) -> Outcome {
    let fixed = project.run("build --fix").ok();
    let built = project.run("build --locked --json").ok();
    built.says(&format!("\"reached\":\"{reached}\""));
    fixed
}

#[track_caller]
fn assert_has(project: &Project, words: &str) {
    let spec = project.read("spec.toml");
    assert!(spec.contains(words), "no `{words}` in\n{spec}");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn modules_a_path_a_library_and_a_program_are_added_each_with_its_reason() {
    let code = "import ctypes, subprocess\nimport yaml\nimport helper\n\
                ctypes.CDLL('libyaml-0.so.2')\nsubprocess.check_call(['ed', '--version'])\n\
                open('data.csv')\nimport tqdm\n";
    let project = job(QUICK, &[], code);
    project.write("lib/helper.py", "");
    project.write("spec.toml", project.read("spec.toml").replace('\n', "\r\n"));
    mend(&project, "input").says("edited spec.toml");
    assert_has(&project, "# pyyaml: train.py:2: ModuleNotFoundError");
    assert_has(&project, "packages = [\"pyyaml\", \"tqdm\"]\r\n");
    assert_has(&project, "PYTHONPATH = \"/app/lib\"");
    assert_has(&project, "packages = [\"libyaml-0-2\", \"ed\"]");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_fault_that_nothing_mends_leaves_the_spec_as_it_was() {
    let project = job(QUICK, &[], "import toolz\n");
    let before = project.read("spec.toml");
    project
        .run("build --fix")
        .exits(4)
        .says("the package that has `toolz`");
    assert_eq!(project.read("spec.toml"), before);
    // The project's own word makes the name a known one.
    project.write("README.md", "Run `pip install toolz` first.\n");
    mend(&project, "exit");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_lost_name_gets_the_newest_version_that_has_it_even_against_the_project_s_pin() {
    let project = job(
        QUICK,
        &["markupsafe==2.0.1"],
        "from markupsafe import _compat\n",
    );
    mend(&project, "exit");
    assert_eq!(project.locked()["markupsafe"], "1.1.1");
    assert_has(&project, "overrides = [\"markupsafe<2\"]");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_fault_that_names_no_package_gets_an_earlier_day() {
    let code = "import tqdm\nif tqdm.__version__ >= '4.20':\n    a, b = 1, 2, 3\n";
    let project = job(&format!("{QUICK}as-of = '2018-06-01'\n"), &["tqdm"], code);
    mend(&project, "exit");
    assert_has(&project, "as-of = \"2018-03-01\"");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_python_2_code_gets_python_2() {
    let project = job(QUICK, &[], "print 'a'\n");
    mend(&project, "exit");
    assert_has(&project, "python = \"2.7\"");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn an_sdist_that_downloads_as_it_builds_is_left_out() {
    let project = job(QUICK, &["chromedriver-binary==96.0.4664.45.0"], "");
    project
        .run("lock")
        .exits(1)
        .says("use exclude = [\"chromedriver-binary\"] in [pip]");
    mend(&project, "exit");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_an_app_past_its_size_and_a_package_that_the_job_does_without_are_let_through() {
    let project = job(QUICK, &["./broken"], "");
    project.write(
        "broken/setup.py",
        "import setuptools\nsetuptools.setup(name='broken', py_modules=['broken'])\n",
    );
    project.write("broken/broken.py", "raise RuntimeError('no camera')\n");
    project.append("max-size = '10B'\n");
    mend(&project, "exit");
    assert_has(&project, "skip-imports = [\"broken\"]");
    assert_has(&project, "max-size = \"100MB\"");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_job_that_is_denied_a_folder_gets_it() {
    let project = job(QUICK, &[], "import os\nos.makedirs('out/logs')\n");
    project.append("[image]\nuser = '1000'\n");
    mend(&project, "exit");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_tensorflow_1_code_gets_its_release_and_upgrade_names_the_line_that_holds_it_there() {
    let project = job(
        "[stack]\ntensorflow = '2.0'\ncuda = 'none'\n",
        &[],
        "import tensorflow as tf\ntf.Session()\n",
    );
    mend(&project, "exit");
    assert_eq!(project.locked_stack(), "1.15.5 3.7 cpu");
    project.replace("\"<2\"", "'1.14'");
    let upgraded = project.run("upgrade --to 2.0").exits(4);
    upgraded
        .says("to 1.15.5")
        .says("2.0 is held back by train.py:2: AttributeError");
    assert_eq!(project.locked_stack(), "1.15.5 3.7 cpu");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_hub_layer_gets_keras_2() {
    let code = format!(
        "import tensorflow as tf, tensorflow_hub as hub\n\
         layers = [hub.KerasLayer(tf.function(tf.abs)), tf.keras.layers.Dense(1)]\n\
         model = tf.keras.Sequential(layers)\n{FIT}"
    );
    let project = job(&cpu("2.17.0"), &["tensorflow-hub"], &code);
    mend(&project, "step");
    assert_has(&project, "TF_USE_LEGACY_KERAS");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_probability_layer_gets_keras_2() {
    let code = format!(
        "import tensorflow as tf, tensorflow_probability as tfp\n\
         model = tf.keras.Sequential([tfp.layers.DenseFlipout(1)])\n{FIT}"
    );
    let project = job(
        &cpu("2.18.0"),
        &["tensorflow-probability==0.24.0", "tf-keras"],
        &code,
    );
    mend(&project, "step");
    assert_has(&project, "TF_USE_LEGACY_KERAS");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_package_that_swallows_its_error_gets_the_dependency_that_works() {
    let code = "import tensorflow_datasets as tfds\ntfds.features.Text()\n";
    let project = job(&cpu("2.18.0"), &["tensorflow-datasets"], code);
    mend(&project, "exit");
    assert_has(&project, "tensorflow-metadata<");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_summaries_get_tensorboard_and_hub_gets_its_setuptools() {
    let code = "import tensorflow as tf, tensorflow_hub\n\
                with tf.summary.create_file_writer('logs').as_default():\n    tf.summary.scalar('a', 1, step=0)\n";
    let project = job(&cpu("2.21.0"), &["tensorflow-hub"], code);
    mend(&project, "exit");
    assert_has(&project, "\"tensorboard\"");
    assert_has(&project, "setuptools<82");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_mediapipe_gets_the_last_version_with_its_solutions() {
    let project = job(
        &cpu("2.19"),
        &["mediapipe"],
        "import mediapipe as mp\nmp.solutions.hands\n",
    );
    mend(&project, "exit");
    assert_eq!(project.locked()["mediapipe"], "0.10.21");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_mediapipe_and_cairosvg_get_their_libraries() {
    let code = "import cairosvg, numpy, mediapipe as mp\n\
                mp.Image(mp.ImageFormat.SRGB, numpy.zeros((2, 2, 3), 'uint8'))\n";
    let project = job(&cpu("2.19"), &["mediapipe", "cairosvg"], code);
    mend(&project, "exit");
    for package in ["libcairo2", "libegl1", "libgles2"] {
        assert_has(&project, package);
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_tf2onnx_gets_another_onnx() {
    let project = job(&cpu("2.18.0"), &["tf2onnx"], "import tf2onnx\n");
    let fixed = mend(&project, "exit");
    assert!(!fixed.stderr.contains("jax"));
    assert_has(&project, "\"onnx<");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_class_that_transformers_has_dropped_comes_back() {
    let project = job(
        &cpu("2.20"),
        &["transformers>=5"],
        "from transformers import TFBertModel\n",
    );
    mend(&project, "exit");
    assert_has(&project, "transformers<5");
}
