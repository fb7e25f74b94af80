//! Real images: what they can do, and that they are the same however they are made.

use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::job_checks::QUICK;
use crate::support::services::{Loaded, Registry};
use crate::support::{Outcome, PROGRAM, Project, SMALL};

#[test]
#[ignore = "needs the package registries, Docker and docker-registry"]
fn slow_the_quickstart_is_pushed_and_trains_under_any_uid_with_a_read_only_root() {
    let (project, registry) = (Project::example("quickstart"), Registry::start(None));
    let image = Loaded(format!("{}/quickstart:1", registry.host));
    let built = project
        .run(&format!(
            "build --json --push --smoke cpu --tag {}",
            image.0
        ))
        .ok();
    assert_eq!(built.json()["verdict"], "cpu-verified");
    assert!(built.checks("pass").contains(&"gpu-rehearsal".to_owned()));
    assert_eq!(
        built.checks("not-run"),
        [
            "device-created",
            "cublas",
            "matmul",
            "half-matmul",
            "conv",
            "solver",
            "xla",
            "fit"
        ]
    );
    let docker = |options: &str, command: &str| {
        project
            .shell(&format!("docker run --rm {options} {} {command}", image.0))
            .ok()
    };
    docker("", "").says("Epoch 3/3").says("saved");
    docker("--user 54321:54321 --read-only --tmpfs /tmp", "--epochs 1").says("saved");
    docker("--entrypoint pip", "check").says("No broken requirements");
    docker(
        "--entrypoint imgforge-smoke --env LD_LIBRARY_PATH=/elsewhere",
        "",
    )
    .says("loaded cuDNN 9.3");
}

#[test]
#[ignore = "needs the package registries and Docker, and takes 30 GB and many minutes"]
fn slow_both_builders_give_the_same_files_of_a_cuda_image() {
    both_builders_agree(&Project::example("quickstart"));
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_both_builders_give_the_same_files_and_pass_the_gate() {
    let app = "[app]\nsource = 'app'\ncommand = ['python', 'train.py']\nargs = ['1']\n";
    let project = Project::real(&format!("{QUICK}{app}"));
    project.write("app/train.py", "import tensorflow\n");
    both_builders_agree(&project);
}

fn both_builders_agree(project: &Project) {
    project.run("build -o oci:native").ok().says("cpu-verified");
    project
        .run("build --builder docker -o oci:docker")
        .ok()
        .says("cpu-verified");
    let (native, docker) = (project.files("native"), project.files("docker"));
    let differing: Vec<_> = native
        .keys()
        .chain(docker.keys())
        .filter(|path| native.get(*path) != docker.get(*path))
        .collect();
    assert!(
        differing.is_empty(),
        "{} differ: {:?}",
        differing.len(),
        &differing[..differing.len().min(20)]
    );
    for key in ["Entrypoint", "Cmd", "WorkingDir", "Labels"] {
        assert_eq!(
            project.layout("native").1["config"][key],
            project.layout("docker").1["config"][key]
        );
    }
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_plain_docker_builds_the_rendered_context_and_text_stays_text() {
    let (project, image) = (Project::small(""), Loaded::named("rendered"));
    let text = r#"a "b" $(c) $HOME \d `e`"#;
    project.append(&format!(
        "[image]\nenv = {{ TEXT = '{text}' }}\n[app]\ncommand = ['printenv', 'TEXT']\n"
    ));
    project.run("render --vendor --out context").ok();
    project
        .shell(&format!(
            "docker build --force-rm --network none -t {} context",
            image.0
        ))
        .ok();
    assert_eq!(
        project
            .shell(&format!("docker run --rm {}", image.0))
            .ok()
            .stdout
            .trim_end(),
        text
    );
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker, and takes minutes"]
fn slow_one_lock_gives_one_digest_in_both_runtimes_on_python_3_10() {
    let spec = "[stack]\ntensorflow = 2.15\npython = 3.10\ncuda = 'none'\n[pip]\npackages = ['docopt']\n[app]\nsource = '.'\n";
    let (first, second) = (Project::new(spec), Project::new(spec));
    let digest = first
        .run("build --json --smoke none --runtime docker --jobs 1")
        .ok()
        .digest();
    second.write("spec.lock", first.read("spec.lock"));
    std::fs::copy(PROGRAM, second.path("../imgforge")).unwrap();
    second.shell("chmod -R a+rwX ..").ok();
    let mut command = Command::new("sh");
    command.args([
        "-c",
        "umask 077; ../imgforge build --locked --json --smoke none --runtime sandbox --jobs 5",
    ]);
    command
        .current_dir(second.path(""))
        .env("TZ", "Asia/Tokyo")
        .env("IMGFORGE_CACHE_DIR", &second.cache);
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534).env("HOME", "/nonexistent");
    }
    assert_eq!(Outcome::of(&mut command).ok().digest(), digest);
}

#[test]
#[ignore = "needs the package registries and the sandbox"]
fn slow_forty_layers_run_from_a_cache_with_a_long_path() {
    let mut project = Project::new(SMALL);
    project
        .cache
        .push("c".repeat(149 - project.cache.as_os_str().len()));
    for index in 0..40 {
        project.write(index.to_string(), index.to_string());
        project.append(&format!(
            "[[files]]\nsource = '{index}'\ndest = '/opt/files/'\n"
        ));
    }
    let built = project.run("build --json --runtime sandbox").ok();
    assert_eq!(
        (built.made().len(), project.cache.as_os_str().len()),
        (40, 150)
    );
    assert_eq!(built.json()["verdict"], "cpu-verified");
    assert_eq!(
        project
            .run("run --runtime sandbox -- cat /opt/files/0 /opt/files/39")
            .ok()
            .stdout,
        "039"
    );
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn run_mounts_sets_variables_and_keeps_the_status_in_both_runtimes() {
    let (project, loaded) = (Project::small(""), Loaded::named("loaded"));
    project.write("data/in", "given ");
    for runtime in ["sandbox", "docker"] {
        let script = "cat /data/in; echo $A; echo made >/data/$A; exit 7";
        let ran = project.run(&format!(
            "run spec.toml --runtime {runtime} --mount data:/data --env A={runtime} -- sh -c '{script}'"
        ));
        assert_eq!(ran.exits(7).stdout, format!("given {runtime}\n"));
        assert_eq!(project.read(&format!("data/{runtime}")), "made\n");
    }
    project
        .run(&format!("build --load --runtime docker --tag {}", loaded.0))
        .ok()
        .says("cpu-verified");
    project
        .shell(&format!(
            "docker run --rm {} python -c 'import tensorflow'",
            loaded.0
        ))
        .ok();
}

#[test]
#[ignore = "needs the package registries and a runtime, and takes 20 GB and many minutes"]
fn slow_each_example_gives_the_same_digest_from_an_empty_cache() {
    for name in [
        "custom-op",
        "vertex-trainer",
        "sagemaker",
        "tensorboard",
        "serving",
    ] {
        let project = Project::example(name);
        project.run("lock").ok();
        project.run("verify").ok().says("the same digest");
    }
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_the_dockerfile_builder_gives_the_same_files_for_every_part_of_a_job() {
    let (project, text) = (
        Project::example("simple-tensorflow-serving"),
        "a \"b\" $(c) `d` \\e\n'f'",
    );
    let op = std::fs::read(Project::example("custom-op").path("ops/leaky_square.h")).unwrap();
    project.write("ops/a $(b) 'c'.cc", op);
    project.write(format!("app/{text}"), "");
    project.replace("[app]", "[app]\nsource = 'app'\nwritable = ['/app/out']");
    project.append(&format!("[target]\nplatform = 'generic'\n[apt]\npackages = ['less']\n[[ops]]\nname = 'a'\nsources = [\"ops/a $(b) 'c'.cc\"]\n\
        [[files]]\nsource = {:?}\ndest = '/opt/'\n[[run]]\ncommand = {:?}\n", format!("app/{text}"), format!("cat >/opt/text <<'END'\n{text}\nEND")));
    project.run("build --smoke none -o oci:native").ok();
    project
        .run("build --builder docker -o oci:docker")
        .ok()
        .says("cpu-verified");
    let (native, docker) = (project.files("native"), project.files("docker"));
    let differing: Vec<_> = native
        .keys()
        .chain(docker.keys())
        .filter(|path| native.get(*path) != docker.get(*path))
        .collect();
    assert!(
        differing.is_empty(),
        "{} differ: {:?}",
        differing.len(),
        &differing[..differing.len().min(20)]
    );
    assert_eq!(
        docker["opt/text"].2,
        crate::support::sha256(format!("{text}\n"))
    );
}
