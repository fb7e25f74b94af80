//! `init`, and the stack that its spec solves to. Nothing here uses the network.

use crate::support::Project;
use crate::support::drafts::{Files, drafted, init, project};

#[test]
fn each_kind_of_file_gives_its_stack_and_stays_the_source() {
    let setup = "open('ran', 'w')\nNEEDS = [\n 'tensorflow==2.15.1',  # the 'last'\n \"pandas[excel]>=2\",\n]\nsetup(install_requires=NEEDS, python_requires='<3.11')";
    let pipfile_lock = r#"{"_meta": {"requires": {"python_version": "3.7"}}, "default": {"tensorflow": {"version": "==2.3.1"}}}"#;
    let pylock = "lock-version = '1.0'\nrequires-python = '==3.12.*'\n[[packages]]\nname = 'tensorflow'\nversion = '2.19.0'\n";
    for (file, text, stack) in [
        (
            "requirements.txt",
            "\u{feff}# pins\r\nTensorFlow[and-cuda] == 2.15.1\r\npandas[excel] >= 2  # tables\r\n",
            "2.15.1 3.11 12.2",
        ),
        (
            "requirements-gpu.txt",
            "tensorflow-gpu==2.4.1",
            "2.4.1 3.8 11.0",
        ),
        (
            "requirements/base.txt",
            "tensorflow~=2.9.0",
            "2.9.3 3.10 11.2",
        ),
        (
            "model/requirements.txt",
            "tensorflow-cpu==2.12.0",
            "2.12.0 3.11 cpu",
        ),
        (
            "requirements.txt",
            "tensorflow==2.13.0\ntensorflow-macos==2.13.0",
            "2.13.0 3.11 11.8",
        ),
        (
            "requirements.txt",
            "tensorflow-macos==2.9.0\ntensorflow-metal==0.5.0",
            "2.9.0 3.10 11.2",
        ),
        (
            "requirements.txt",
            "tensorflow==2.12.0\ntensorflow_intel==2.12.0",
            "2.12.0 3.11 11.8",
        ),
        (
            "requirements.txt",
            "# platform: linux-64\ntensorflow=2.11.0=pypi_0",
            "2.11.0 3.10 11.2",
        ),
        (
            "requirements.txt",
            "tensorflow-gpu==2.0.0b1",
            "2.0.0 3.7 10.0",
        ),
        ("requirements.txt", "tensorflow==1.12.0", "1.12.0 3.6 cpu"),
        (
            "requirements.txt",
            "tensorflow<2.16; python_version >= '3.11'",
            "2.15.1 3.11 12.2",
        ),
        (
            "environment.yml",
            "dependencies:\n  - python=3.7\n  - tensorflow-gpu==1.15",
            "1.15.0 3.7 10.0",
        ),
        (
            "environment.yml",
            "dependencies:\n- python=3.9\n- cudatoolkit=11.8\n- pip:\n  - tensorflow==2.10.1",
            "2.10.1 3.9 11.8",
        ),
        (
            "Pipfile",
            "[packages]\ntensorflow = \"==2.2.0\"",
            "2.2.0 3.8 10.1",
        ),
        ("Pipfile.lock", pipfile_lock, "2.3.1 3.7 10.1"),
        ("pylock.toml", pylock, "2.19.0 3.12 12.5"),
        (
            "pyproject.toml",
            "[project]\ndependencies = ['tensorflow==2.15.1']",
            "2.15.1 3.11 12.2",
        ),
        (
            "pyproject.toml",
            "[tool.poetry.dependencies]\npython = '~3.9'\ntensorflow = \"2.12.1\"",
            "2.12.1 3.9 11.8",
        ),
        (
            "pyproject.toml",
            "[project.optional-dependencies]\ntrain = [\"tensorflow==2.16.2\"]",
            "2.16.2 3.12 12.3",
        ),
        (
            "pyproject.toml",
            "[dependency-groups]\ngpu = [\"tensorflow==2.17.0\"]",
            "2.17.0 3.12 12.3",
        ),
        ("setup.py", setup, "2.15.1 3.10 12.2"),
        (
            "setup.cfg",
            "[options]\ninstall_requires =\n  tensorflow>=2.3,<2.5\n",
            "2.4.4 3.8 11.0",
        ),
    ] {
        let drafted = drafted(&[(file, text)]);
        assert_eq!(drafted.stack(), stack, "{text}");
        assert_eq!(drafted.list("pip", "requirements"), [file], "{text}");
    }
}

#[test]
fn a_file_as_powershell_writes_it_is_read() {
    let project = project(&[]);
    let units = "\u{feff}tensorflow==2.15.0\r\n".encode_utf16();
    project.write(
        "requirements.txt",
        units.flat_map(u16::to_le_bytes).collect::<Vec<_>>(),
    );
    assert_eq!(init(project).stack(), "2.15.0 3.11 12.2");
}

#[test]
fn an_edit_to_the_file_moves_the_stack() {
    let drafted = drafted(&[
        ("requirements.txt", "tensorflow==2.10.0"),
        (".python-version", "3.9.18\n"),
    ]);
    assert_eq!(drafted.stack(), "2.10.0 3.9 11.2");
    drafted
        .project
        .write("requirements.txt", "tensorflow==2.18.0");
    drafted.project.write(".python-version", "3.11");
    assert_eq!(drafted.stack(), "2.18.0 3.11 12.5");
}

#[test]
fn a_dockerfile_gives_its_stack_packages_and_command() {
    let text = "ARG TF=1.14.0\nFROM tensorflow/tensorflow:${TF}-gpu-py3\n\
                RUN apt-get update && apt-get install -y --no-install-recommends \\\n  # tools\n  git=1:2.17 python3-pip; touch ran\n\
                RUN pip install --no-cache-dir -U pip 'scipy<1.4' $EXTRA git+https://me:hunter2@example.com/a\nCMD python3 serve.py --port 80\n";
    let gpu = drafted(&[("Dockerfile", text), ("serve.py", "")]);
    assert_eq!(gpu.stack(), "1.14.0 3.7 10.0");
    assert_eq!(gpu.list("pip", "packages"), ["scipy<1.4"]);
    assert_eq!(gpu.list("apt", "if-available"), ["git"]);
    assert_eq!(
        gpu.list("app", "command"),
        ["python", "serve.py", "--port", "80"]
    );
    assert!(!gpu.said.says("$EXTRA").stdout.contains("hunter2"));
    assert_eq!(
        drafted(&[("Dockerfile", "FROM tensorflow/tensorflow:1.14.0")]).stack(),
        "1.14.0 2.7 cpu"
    );
}

#[test]
fn the_code_dates_a_project_whose_pins_do_not() {
    for (pins, code, release) in [
        (
            "numpy==1.14.3",
            "import tensorflow as tf\ncell = tf.contrib.rnn.LSTMCell(2)",
            "1.",
        ),
        ("tensorflow", "from tensorflow import placeholder", "1."),
        ("tensorflow\nkeras==2.2.4", "", "1."),
        ("tensorflow-gpu>=2.9.1", "", "2.11."),
        (
            "tensorflow",
            "from keras.layers import Conv2D\nConv2D(2, 5, 5, subsample=(2, 2))",
            "1.",
        ),
        ("tensorflow", "model.predict_classes(x)", "2.5."),
        (
            "tensorflow",
            "import xgboost\nxgboost.XGBRegressor(subsample=0.5)",
            "2.22.",
        ),
        (
            "tensorflow>=1.2.1",
            "from keras.models import Sequential",
            "2.15.",
        ),
        ("tensorflow", "from tensorflow import keras", "2.15."),
        (
            "tensorflow",
            "from keras.layers.advanced_activations import PReLU",
            "2.8.",
        ),
        (
            "tensorflow",
            "import tensorflow.compat.v1 as tf\ntf.layers.dense(tf.placeholder('float'), 1)",
            "2.15.",
        ),
        ("tensorflow", "import keras\nkeras.ops.sum([1])", "2.22."),
        (
            "tensorflow",
            "import tensorflow as tf\n# tf.contrib\nprint('tf.placeholder')",
            "2.22.",
        ),
    ] {
        let stack = drafted(&[("requirements.txt", pins), ("model.py", code)]).stack();
        assert!(stack.starts_with(release), "{stack} for {code}");
    }
    let notebook = r#"{"cells": [{"cell_type": "code", "source": ["%matplotlib inline\n", "import tensorflow as tf\n", "tf.Session()"]}]}"#;
    assert!(
        drafted(&[("a.ipynb", notebook)])
            .stack()
            .starts_with("1.15.")
    );
    let old = drafted(&[(
        "main.py",
        "import tensorflow as tf\nprint 'hi', tf.Session()",
    )]);
    assert_eq!(old.solved()["python"], "2.7");
}

#[test]
fn code_that_its_pinned_release_cannot_run_gets_a_warning() {
    let files = [
        ("requirements.txt", "tensorflow==2.11.1"),
        ("net.py", "import tensorflow.contrib.slim"),
    ];
    drafted(&files)
        .said
        .says("net.py has tensorflow.contrib")
        .says("overrides = [\"tensorflow<2\"]");
}

#[test]
fn the_day_is_that_of_the_last_change_by_a_person() {
    let project = project(&[("requirements.txt", "tensorflow\npillow")]);
    let script = "commit() { git add -A; GIT_AUTHOR_DATE=$2T12:00:00Z git -c user.name=\"$1\" -c user.email=a@example.com commit -qm .; }
        git init -q; commit Author 2020-03-01
        echo six >>requirements.txt; commit 'dependabot[bot]' 2023-01-01
        touch README; commit Author 2024-01-01";
    project.shell(script).ok();
    let drafted = init(project);
    assert_eq!(drafted.as_of(), Some("2020-03-01"));
    assert_eq!(drafted.stack(), "2.1.0 3.7 10.1");
}

#[test]
fn of_several_files_the_one_with_tensorflow_is_taken_and_the_rest_are_named() {
    let drafted = drafted(&[
        ("requirements.txt", "pandas\nflask\ntqdm"),
        ("requirements-gpu.txt", "tensorflow-gpu==2.8.0"),
        ("requirements-dev.txt", "pytest\ntensorflow==2.20.0"),
    ]);
    assert_eq!(
        drafted.list("pip", "requirements"),
        ["requirements.txt", "requirements-gpu.txt"]
    );
    drafted.said.says("left out  requirements-dev.txt");
}

#[test]
fn what_a_freeze_has_of_its_own_machine_is_named() {
    let freeze = "absl-py @ file:///croot/absl-py_1700000000000/work\npywin32==306\nconda==23.1.0\nos\nsklearn\ntensorflow==2.15.0";
    drafted(&[("requirements.txt", freeze)])
        .said
        .says("names a path of another machine: absl-py")
        .says("another system: pywin32")
        .says("conda's own packages: conda")
        .says("parts of Python: os")
        .says("taken as scikit-learn");
}

#[test]
fn the_command_s_imports_are_added_where_their_packages_are_known() {
    let drafted = drafted(&[
        (
            "requirements.txt",
            "tensorflow==2.15.0\nopencv-contrib-python",
        ),
        ("apt.txt", "# tools\nffmpeg\n"),
        (
            "train.py",
            "import os, cv2, yaml\nimport helpers.data\ntry:\n    import wandb\nexcept ImportError:\n    pass",
        ),
        (
            "helpers/data.py",
            "from sklearn import metrics\nimport rare_thing",
        ),
        ("plot.py", "import seaborn"),
    ]);
    assert_eq!(drafted.list("app", "command"), ["python", "train.py"]);
    assert_eq!(drafted.list("pip", "packages"), ["pyyaml", "scikit-learn"]);
    assert!(drafted.list("apt", "packages").contains(&"libgl1"));
    assert_eq!(drafted.list("apt", "if-available"), ["ffmpeg"]);
    drafted.said.says("rare_thing");
}

#[test]
fn a_project_with_scripts_is_installed() {
    let text =
        "[project]\nname = 'tool'\ndependencies = ['tensorflow']\nscripts = { tool = 'tool:main' }";
    let drafted = drafted(&[("pyproject.toml", text)]);
    assert_eq!(drafted.list("pip", "packages"), ["."]);
    assert_eq!(drafted.list("app", "command"), ["tool"]);
}

#[test]
fn a_rule_that_much_code_gets_by_against_gives_way_to_the_project_s_pins() {
    let drafted = drafted(&[("requirements.txt", "tensorflow==2.3.1\nh5py==3.1.0")]);
    assert_eq!(drafted.list("stack", "allow"), ["h5py-3"]);
}

#[test]
fn a_broken_main_file_is_an_error_with_its_line() {
    let project = project(&[("requirements.txt", "tensorflow\npip install numpy\n")]);
    project.run("init").exits(2).says("requirements.txt:2");
    assert!(!project.path("spec.toml").exists());
}

#[test]
fn a_day_bounds_the_release() {
    let solved = |spec: &str| Project::new(spec).run("solve --json");
    let release = |spec: &str| solved(spec).ok().text("tensorflow");
    assert_eq!(
        release("[stack]\ntensorflow = '1.15'\n[pip]\nexclude-newer = '2020-04-01'"),
        "1.15.2"
    );
    assert_eq!(
        release("[stack]\ntensorflow = 'latest'\nas-of = '2021-06-01'"),
        "2.5.0"
    );
    assert_eq!(
        release("[stack]\ntensorflow = '2.10'\nas-of = '2021-06-01'"),
        "2.10.0"
    );
    solved("[stack]\ntensorflow = '2.10'\n[pip]\nexclude-newer = '2021-06-01'")
        .exits(3)
        .says("2.10.0 is from 2022-09-06");
}

#[test]
fn a_release_is_found_in_the_forms_that_hide_it() {
    let poetry = (
        "pyproject.toml",
        "[tool.poetry.dependencies]\ntensorflow-macos = '^2.9'",
    );
    let poetry_lock = (
        "poetry.lock",
        "[[package]]\nname = \"tensorflow-macos\"\nversion = \"2.9.2\"\n",
    );
    let two_lists = "dev = open('requirements-dev.txt').read()\nmain = open('requirements.txt').read()\nsetup(install_requires=main.split())";
    let cases: &[(Files, &str)] = &[
        (&[poetry, poetry_lock], "2.9.2"),
        (
            &[(
                "requirements.txt",
                "tensorflow @ file:///tensorflow-2.7.0-cp37-cp37m-linux_x86_64.whl",
            )],
            "2.7.0",
        ),
        (
            &[(
                "requirements.txt",
                "tensorflow @ https://example.com/tensorflow-2.8.2%2Bzzzcolab2022-cp37-cp37m-linux_x86_64.whl",
            )],
            "2.8.2 3.7",
        ),
        (
            &[(
                "requirements.txt",
                "tensorflow==2.8.0\ntensorflow-macos==2.13.0\ntensorboard==2.8.0",
            )],
            "2.8.0",
        ),
        (
            &[
                ("requirements.txt", "-r more.cfg"),
                ("more.cfg", "tensorflow==2.8.0"),
                ("poetry.lock", ""),
            ],
            "2.8.0",
        ),
        (
            &[
                ("requirements.txt", "flask"),
                ("src/requirements.txt", "tensorflow==2.8.0"),
            ],
            "2.8.0",
        ),
        (
            &[
                ("requirements.txt", "tensorflow"),
                (
                    "setup.py",
                    "setup(install_requires=[], python_requires='<3.9')",
                ),
            ],
            "2.13.1 3.8",
        ),
        (
            &[(
                "requirements.txt",
                "# Name Version Build\npython 3.6.8 h0\ntensorflow 1.14.0 <pip>",
            )],
            "1.14.0 3.6",
        ),
        (
            &[(
                "environment.yml",
                "dependencies:\n- tensorflow=2.1\n- pip:\n  - tensorflow-gpu",
            )],
            "2.1.",
        ),
        (
            &[
                ("environment.yml", "dependencies:\n- pip:\n  - -r file:pins"),
                ("pins", "tensorflow==2.8.0"),
            ],
            "2.8.0",
        ),
        (
            &[(
                "Pipfile.lock",
                r#"{"_meta": {"x": null}, "default": {"tensorflow": {"version": "==2.3.1"}}}"#,
            )],
            "2.3.1",
        ),
        (
            &[(
                "setup.py",
                "setup(extras_require={\":sys_platform=='linux'\": ['tensorflow==2.8.0']})",
            )],
            "2.8.0",
        ),
        (
            &[(
                "setup.py",
                "R = []\nR = ['tensorflow==2.8.0']\nsetup(install_requires=R)",
            )],
            "2.8.0",
        ),
        (
            &[
                ("setup.py", two_lists),
                ("requirements-dev.txt", "tensorflow==2.9.0"),
                ("requirements.txt", "tensorflow==2.8.0"),
            ],
            "2.8.0",
        ),
        (
            &[(
                "Dockerfile",
                "FROM tensorflow/tensorflow:${TF:-2.4.1}-gpu@sha256:00",
            )],
            "2.4.1",
        ),
        (
            &[("Dockerfile", "FROM nvcr.io/nvidia/tensorflow:20.12-tf2-py3")],
            "2.3.1",
        ),
        (
            &[(
                "Dockerfile",
                "FROM a\nRUN pip install tensorflow==2.4.1; pip uninstall -y tensorflow; pip install tensorflow-gpu==2.3.0",
            )],
            "2.3.0",
        ),
        (
            &[(
                "Dockerfile",
                "FROM a\nRUN <<EOF\nset -e\npip install \\\n tensorflow==2.3.0\nEOF\n",
            )],
            "2.3.0",
        ),
        (
            &[(
                "Dockerfile",
                "FROM a\nRUN GET=\"python -m pip install\" && $GET tensorflow==2.3.0",
            )],
            "2.3.0",
        ),
        (
            &[(
                "Dockerfile",
                "FROM a\nRUN conda install -y tensorflow-gpu=2.1",
            )],
            "2.1.",
        ),
        (
            &[
                ("Dockerfile", "FROM a\nRUN pip install -r ml.txt"),
                ("ml.txt", "tensorflow==2.3.0"),
            ],
            "2.3.0",
        ),
    ];
    for (files, start) in cases {
        let stack = drafted(files).stack();
        assert!(stack.starts_with(start), "{stack} for {files:?}");
    }
}
