//! `init` on each kind of project: what it reads, what it installs, and what it runs or tries.

use crate::job_checks::QUICK;
use crate::support::Project;
use crate::support::drafts::{Drafted, drafted, init, project};

const PINNED: (&str, &str) = ("requirements.txt", "tensorflow==2.15.1\n");
const TOOL: &str = "import os\nif __name__ == '__main__':\n    pass\n";
const SETUP: (&str, &str) = (
    "setup.py",
    "from setuptools import setup\nsetup(name='own', packages=['own'])\n",
);

fn trial(drafted: &Drafted) -> String {
    let words = drafted.spec["smoke"]["job"]["command"].as_array().unwrap();
    Vec::from_iter(words.iter().map(|word| word.as_str().unwrap())).join(" ")
}

#[test]
fn code_that_is_newer_than_its_requirements_gets_a_release_that_has_its_names() {
    let project = project(&[("requirements.txt", "tensorflow>=1.2\n")]);
    let script = "commit() { git add -A; GIT_AUTHOR_DATE=$1T12:00:00Z git -c user.name=A -c user.email=a@example.com commit -qm .; }
        git init -q; commit 2017-08-01
        echo 'import tensorflow.compat.v1 as tf' > train.py; commit 2023-02-01";
    project.shell(script).ok();
    assert_eq!(init(project).solved()["tensorflow"], "2.11.0");
}

#[test]
fn a_name_in_a_fallback_caps_nothing() {
    let code = "import tensorflow as tf\ntry:\n    s = tf.compat.v1.Session\nexcept AttributeError:\n    s = tf.Session\n";
    let drafted = drafted(&[("train.py", code)]);
    assert_eq!(drafted.spec["stack"]["tensorflow"].as_str(), Some("latest"));
}

#[test]
fn a_conda_file_is_known_by_its_content() {
    let file = "name: lab\ndependencies:\n  - python=3.8\n  - tensorflow=2.4.1\n";
    let drafted = drafted(&[
        ("conda_environment/lab_gpu.yml", file),
        ("config.yml", "dependencies: 3\n"),
    ]);
    assert_eq!(drafted.solved()["tensorflow"], "2.4.1");
}

#[test]
fn lists_for_conda_and_for_pip_are_both_taken() {
    let drafted = drafted(&[
        ("conda-requirements.txt", "numpy\nscipy\npandas\nh5py\n"),
        (
            "pip-requirements.txt",
            "tensorflow==2.15.1\ntqdm\npyyaml\nclick\n",
        ),
    ]);
    assert_eq!(drafted.list("pip", "requirements").len(), 2);
}

#[test]
fn prose_beside_a_good_file_is_passed_over() {
    let drafted = drafted(&[
        (
            "prerequisites.txt",
            "You need a computer, and some patience.\n",
        ),
        (
            "pyproject.toml",
            "[project]\nname = 'a'\ndependencies = ['tensorflow==2.15.1']\n",
        ),
    ]);
    assert_eq!(drafted.list("pip", "requirements"), ["pyproject.toml"]);
}

#[test]
fn only_what_is_on_the_import_path_is_the_project_s_own() {
    let drafted = drafted(&[
        ("backends/keras/impl.py", "import keras, datasets\n"),
        ("datasets/__init__.py", ""),
    ]);
    assert_eq!(drafted.list("pip", "packages"), ["keras"]);
}

#[test]
fn with_no_command_what_most_scripts_import_is_added() {
    let both = "import cv2, pandas\n";
    let drafted = drafted(&[
        PINNED,
        ("a.py", both),
        ("b.py", both),
        ("c.py", "import flask\n"),
    ]);
    assert_eq!(
        drafted.list("pip", "packages"),
        ["opencv-python-headless", "pandas"]
    );
}

#[test]
fn a_tool_is_never_the_command() {
    for tool in ["proto/setup.py", "api_gen.py", "tools/helper.py"] {
        let alone = drafted(&[PINNED, (tool, TOOL)]);
        assert!(alone.list("app", "command").is_empty(), "{tool}");
        let beside = drafted(&[PINNED, (tool, TOOL), ("own/__main__.py", "")]);
        assert_eq!(beside.list("app", "command"), ["python", "-m", "own"]);
    }
}

#[test]
fn a_train_py_that_only_defines_things_is_no_command() {
    let code = "import tensorflow\nclass Trainer:\n    def run(self):\n        self.model.fit()\n";
    let drafted = drafted(&[PINNED, ("train.py", code)]);
    assert!(drafted.list("app", "command").is_empty());
    assert!(!drafted.spec.contains_key("smoke"));
}

#[test]
fn a_release_that_only_the_readme_names_is_taken_with_its_line() {
    for line in [
        "- TensorFlow 2.4",
        "pip install tensorflow-gpu==2.4.1",
        "Tested with Tensorflow r2.4.",
    ] {
        let readme = format!("# A TensorFlow 2.0 model\n\n{line}\n");
        let drafted = drafted(&[("README.md", &readme), ("train.py", "import tensorflow\n")]);
        assert_eq!(drafted.solved()["tensorflow"], "2.4.4", "{line}");
        drafted.said.says("README.md:3");
    }
}

#[test]
fn code_that_runs_nvcc_gets_a_warning() {
    let code = "import os\nos.system('nvcc -c a.cu')\n";
    drafted(&[PINNED, ("train.py", code)])
        .said
        .says("train.py runs nvcc");
}

#[test]
fn of_many_scripts_one_that_trains_is_tried_and_none_is_the_command() {
    let trains = "import tensorflow as tf\ntf.keras.Sequential().fit()\n";
    let drafted = drafted(&[
        PINNED,
        ("a/plot.py", "import tensorflow\n"),
        ("b/gan.py", trains),
    ]);
    assert_eq!(trial(&drafted), "python b/gan.py");
    assert!(drafted.list("app", "command").is_empty());
}

/// On the quickest stack, which the project's own files would not choose.
fn quick(drafted: Drafted) -> Project {
    let (_, lines) = QUICK.split_once('\n').unwrap();
    let spec = drafted.project.read("spec.toml");
    let stack = regex::Regex::new(r"(?s)\[stack\]\n.*?\n\n").unwrap();
    let spec = stack.replace(&spec, format!("[stack]\n{lines}"));
    drafted.project.write("spec.toml", &*spec);
    let mut project = drafted.project;
    project.cache = Project::real("").cache;
    project
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_library_is_installed_and_tried_by_its_tests() {
    let drafted = drafted(&[
        SETUP,
        ("own/__init__.py", "import tensorflow\n"),
        ("examples/train.py", TOOL),
        (
            "tests/test_own.py",
            "import own\ndef test_it():\n    import yaml\n",
        ),
    ]);
    assert_eq!(drafted.list("pip", "packages"), [".", "pytest"]);
    assert!(drafted.list("app", "command").is_empty());
    let built = quick(drafted).run("build --fix").ok();
    built
        .says("tests/test_own.py:3: ModuleNotFoundError")
        .says("-q tests` ran to its end");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_project_of_notebooks_has_jupyter_and_is_tried_by_one() {
    let code = "import tensorflow as tf\n%time x = tf.Variable(1.0)\nif x is not None:\n    import yaml\n\
                train = tf.train.GradientDescentOptimizer(0.1).minimize(x * x)\n\
                session = tf.Session()\nsession.run(x.initializer)\nsession.run(train)";
    let cell = serde_json::json!({ "cell_type": "code", "source": code, "metadata": {}, "outputs": [], "execution_count": null });
    let kernel =
        serde_json::json!({ "kernelspec": { "name": "only-mine", "display_name": "Mine" } });
    let notebook = serde_json::json!({ "cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 2 });
    let drafted = drafted(&[("My model.ipynb", &notebook.to_string())]);
    assert_eq!(drafted.list("app", "command")[..2], ["jupyter", "notebook"]);
    let built = quick(drafted).run("build --fix").ok();
    built.says("add \"pyyaml\"").says("reached: step");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_dockerfile_s_package_that_debian_lacks_is_left_out_of_the_lock() {
    let dockerfile = "FROM ubuntu\nRUN apt-get install -y unrar ed\n";
    let project = quick(drafted(&[("Dockerfile", dockerfile)]));
    project.run("lock").ok().says("left out unrar");
    assert!(project.read("spec.lock").contains("name = \"ed\""));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_an_op_is_built_to_where_the_code_loads_it_on_python_2_too() {
    let example = Project::example("custom-op");
    let code = "import os, tensorflow as tf\n\
                tf.load_op_library(os.path.join(os.path.dirname(__file__), 'leaky_square_so.so')).leaky_square\n";
    let drafted = drafted(&[
        ("requirements.txt", "tensorflow==1.15.0\n"),
        (
            "tf_ops/square/leaky_square.cc",
            &example.read("ops/leaky_square.cc"),
        ),
        (
            "tf_ops/square/leaky_square.cu.cc",
            &example.read("ops/leaky_square.cu.cc"),
        ),
        (
            "tf_ops/square/leaky_square.h",
            &example.read("ops/leaky_square.h"),
        ),
        ("tf_ops/square/load.py", code),
        (
            "train.py",
            "execfile('tf_ops/square/load.py', {'__file__': 'tf_ops/square/load.py'})\nprint 'loaded'\n",
        ),
    ]);
    let op = &drafted.spec["ops"][0];
    assert_eq!(
        op["dest"].as_str(),
        Some("/app/tf_ops/square/leaky_square_so.so")
    );
    assert_eq!(op["sources"].as_array().unwrap().len(), 2);
    assert_eq!(drafted.solved()["python"], "2.7");
    let mut project = drafted.project;
    project.cache = example.cache.clone();
    project.replace("# cuda = ", "cuda = ");
    project
        .run("build")
        .ok()
        .says("leaky_square loads")
        .says("reached: exit");
}

#[test]
fn a_spec_is_never_overwritten() {
    let project = Project::new("mine");
    project.run("init").exits(2).says("exists");
    assert_eq!(project.read("spec.toml"), "mine");
}

#[test]
fn a_dockerfile_s_secrets_and_private_packages_stay_out_of_the_spec() {
    let text = "FROM a\nENV PASS=hunter2\nRUN pip install -i https://example.com/simple pandas our-models https://example.com/a-1-py3-none-any.whl?t=hunter2\n\
                CMD python app.py --pin $PASS";
    let drafted = drafted(&[("Dockerfile", text), ("app.py", "")]);
    assert_eq!(drafted.list("pip", "packages"), ["pandas"]);
    let said = drafted.said.says("our-models").says("index-url").stdout;
    assert!(!(drafted.project.read("spec.toml") + &said).contains("hunter2"));
}
