//! What a step leaves in its home is kept, and a secret or private data is kept nowhere.

use std::io::Read;

use crate::support::made_up::{self, wheel};
use crate::support::remade::{on_debian, unique_comment};
use crate::support::services::{Server, reply};
use crate::support::{CPU, OLD, Outcome, Project};

const SECRET: &str = "hf_MadeUpSecret0123456789";

fn with_secret(project: &Project, line: &str) -> Outcome {
    let outcome = Outcome::of(project.command(line).env("HF_TOKEN", SECRET));
    assert!(
        !outcome.stdout.contains(SECRET) && !outcome.stderr.contains(SECRET),
        "{outcome:?}"
    );
    outcome
}

/// Searches every file of the project, and within the layers of its OCI layouts.
fn assert_is_nowhere(project: &Project) {
    let entries = walkdir::WalkDir::new(project.path("")).into_iter();
    for entry in entries
        .map(Result::unwrap)
        .filter(|entry| entry.file_type().is_file())
    {
        let mut bytes = std::fs::read(entry.path()).unwrap();
        if bytes.starts_with(&[0x1f, 0x8b]) {
            let packed = std::mem::take(&mut bytes);
            flate2::read::MultiGzDecoder::new(&packed[..])
                .read_to_end(&mut bytes)
                .unwrap();
        }
        let found = memchr::memmem::find(&bytes, SECRET.as_bytes());
        assert!(found.is_none(), "{}", entry.path().display());
    }
}

#[test]
#[ignore = "needs the package registries, Hugging Face and a runtime"]
fn slow_a_model_is_baked_in_with_a_secret_and_fine_tuned_offline_by_another_user() {
    let project = Project::example("fine-tune");
    project.write(".gitignore", "image\n");
    with_secret(&project, "build --verbose --junit image.xml -o oci:image")
        .ok()
        .says("cpu-verified");
    project.write(
        "image/sbom.json",
        with_secret(&project, "sbom oci:image").ok().stdout,
    );
    with_secret(&project, "render --out image/context").ok();
    assert!(
        project
            .read("image/context/Dockerfile")
            .contains("--mount=type=secret,id=HF_TOKEN")
    );
    assert_is_nowhere(&project);
    let said = project
        .run("run oci:image --offline -v tuned:/app/out -- --epochs 8")
        .ok()
        .stdout;
    let numbers: Vec<f64> = said
        .split_whitespace()
        .filter_map(|word| word.parse().ok())
        .collect();
    assert!(
        matches!(numbers[..], [first, last, 8.0] if last < first),
        "{said}"
    );
    assert!(project.path("tuned/tf_model.h5").exists());
    assert_eq!(project.run("run oci:image -- id -u").ok().stdout, "1000\n");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_step_has_its_secret_and_may_not_write_or_show_it() {
    let step = |command: &str| {
        let project = on_debian(made_up::project(Vec::new()), Vec::new());
        project.append(&format!(
            "[[run]]\ncommand = '{command} {}'\nsecrets = ['HF_TOKEN']\n",
            unique_comment()
        ));
        project
    };
    let project = step("test ${#HF_TOKEN} = 25; echo used >/used");
    Outcome::of(project.command("build").env_remove("HF_TOKEN"))
        .exits(2)
        .says("export HF_TOKEN");
    project.append("[[run]]\ncommand = 'test -z \"${HF_TOKEN:-}\"'\n");
    let digest = with_secret(&project, "build --json -o oci:out")
        .ok()
        .digest();
    assert_is_nowhere(&project);
    let other = Outcome::of(project.command("build --json").env("HF_TOKEN", "another"));
    assert_eq!(other.ok().digest(), digest);
    let written = step("head -c 1048570 /dev/zero >~/token; echo $HF_TOKEN >>~/token");
    with_secret(&written, "build")
        .exits(1)
        .says("the secret HF_TOKEN to /root/token");
    with_secret(&step("echo it is $HF_TOKEN; false"), "build")
        .exits(1)
        .says("it is ${HF_TOKEN}");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_step_may_not_write_its_secret_in_base64_or_percent_encoded() {
    for command in [
        "printf me:%s \"$HF_TOKEN\" | base64 --wrap 20 >/login",
        "echo \"$HF_TOKEN\" | sed s/_/%5F/ >/login",
    ] {
        let project = on_debian(made_up::project(Vec::new()), Vec::new());
        project.append(&format!(
            "[[run]]\ncommand = '{command}'\nsecrets = ['HF_TOKEN']\n"
        ));
        with_secret(&project, "build")
            .exits(1)
            .says("the secret HF_TOKEN to /login");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_step_s_home_is_kept_less_pip_s_cache_and_any_user_finds_it() {
    let command = "mkdir -p ~/.cache/pip ~/.cache/huggingface; echo a >~/.cache/pip/a; echo weights >~/.cache/huggingface/model";
    let project = Project::real(&format!("{OLD}[[run]]\ncommand = '{command}'\n"));
    let read = "import os; hub = os.environ.get('HF_HOME', os.path.expanduser('~/.cache/huggingface')); \
                open(hub + '/lock', 'w'); print(open(hub + '/model').read(), os.path.exists('/root/.cache/pip'))";
    for flags in ["", "-u 4321", "-u 4321 -e HOME=/home/me -v home:/home/me"] {
        project
            .run(&format!("run {flags} -- python -c \"{read}\""))
            .ok()
            .says("weights\n False");
    }
    assert_eq!(std::fs::read_dir(project.path("home")).unwrap().count(), 0);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_mounted_home_adds_packages_and_shadows_none() {
    let project = Project::real(OLD);
    for name in ["six", "mine"] {
        project.write(
            format!("home/.local/lib/python3.7/site-packages/{name}.py"),
            "",
        );
    }
    let said =
        project.run("run -v home:/root -- python -c 'import six, mine; print(six.__file__)'");
    assert!(said.ok().stdout.starts_with("/opt/python/"));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_variable_in_a_url_stays_a_name_but_in_the_request() {
    let (file, bytes) = wheel(
        "private",
        "1.0",
        "",
        &[("private.py", unique_comment().as_bytes())],
    );
    let wanted = format!("/{SECRET}/{file}?key={SECRET}");
    let server = Server::start(move |request| match request.url == wanted {
        true => reply(200, &[], &bytes),
        false => reply(404, &[], ""),
    });
    let project = Project::real(&format!(
        "{CPU}[pip]\nrequirements = ['requirements.txt']\n"
    ));
    let line = format!(
        "http://{}/${{HF_TOKEN}}/{file}?key=${{HF_TOKEN}}",
        server.host
    );
    project.write("requirements.txt", line.replace("1.0", "2.0"));
    with_secret(&project, "lock --verbose")
        .exits(1)
        .says("HF_TOKEN");
    project.write("requirements.txt", line);
    with_secret(&project, "lock").ok();
    assert!(project.read("spec.lock").contains("key=${HF_TOKEN}"));
    std::fs::remove_file(project.wheel("private")).unwrap();
    with_secret(&project, "render --out context").ok();
    assert_is_nowhere(&project);
    Outcome::of(
        project
            .command("lock --check")
            .env("HF_TOKEN", "a-rotated-one"),
    )
    .ok();
}

#[test]
fn a_password_in_the_app_s_requirements_stops_the_build() {
    let project = made_up::project(Vec::new());
    project.write(
        "app/requirements/gpu.txt",
        "--extra-index-url https://me:hunter2@example.com/simple\n",
    );
    let said = project
        .run("build")
        .exits(2)
        .says("requirements/gpu.txt")
        .stderr;
    assert!(!said.contains("hunter2"));
    project.write(
        "app/requirements/gpu.txt",
        "--extra-index-url https://me:${PASS}@example.com/simple\ngit+ssh://git@example.com/a\n# https://USER:PASSWORD@example.com\n",
    );
    project.run("build").ok();
}

#[test]
#[ignore = "needs the package registries, a runtime and git"]
fn a_repository_by_a_url_with_a_variable_is_installed_without_what_git_ignores() {
    let project = Project::real(&format!(
        "{OLD}[pip]\nrequirements = ['requirements.txt']\n"
    ));
    let script = format!(
        "for name in {SECRET} mine; do mkdir -p $name/pkg_${{#name}}; touch $name/pkg_${{#name}}/{{__init__,local}}.py
         echo \"import setuptools; setuptools.setup(name='p${{#name}}', version='1', packages=['pkg_${{#name}}'])\" >$name/setup.py; done
         echo local.py >mine/.gitignore
         cd {SECRET}; git init -q; git add -A; git -c user.name=a -c user.email=a@example.com commit -qm ."
    );
    project.shell(&script).ok();
    let lines = format!(
        "./mine\ngit+file://{}${{HF_TOKEN}}",
        project.path("").display()
    );
    project.write("requirements.txt", lines);
    with_secret(
        &project,
        "run -- python -c 'import pkg_25.local, pkg_4; import pkg_4.local'",
    )
    .exits(1)
    .says("No module named 'pkg_4.local'");
    assert!(!project.read("spec.lock").contains(SECRET));
}
