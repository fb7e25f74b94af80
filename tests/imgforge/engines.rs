//! The same short course on each engine.

use std::path::PathBuf;
use std::process::Command;

use crate::support::remade::{on_debian, unique_comment};
use crate::support::services::Registry;
use crate::support::{Outcome, Project, made_up, twins};

const SECRET: &str = "a-value-that-no-layer-may-hold";

struct Engine {
    /// Its program, and its name for `--runtime`.
    name: &'static str,
    /// Set for `.ci/second-docker`.
    folder: Option<PathBuf>,
}

impl Engine {
    fn output(&self, project: &Project, command: &mut Command) -> Outcome {
        if let Some(folder) = &self.folder {
            let plugins = folder.join("usr/libexec/docker/cli-plugins");
            let config = serde_json::json!({ "cliPluginsExtraDirs": [plugins] });
            project.write("docker/config.json", config.to_string());
            let path = std::env::var("PATH").unwrap();
            command.env("PATH", format!("{}/usr/bin:{path}", folder.display()));
            command.env(
                "DOCKER_HOST",
                format!("unix://{}/docker.sock", folder.display()),
            );
            command.env("DOCKER_CONFIG", project.path("docker"));
        }
        // Podman's builder asks for more open files than some machines allow.
        let limits = "[containers]\ndefault_ulimits = ['nofile=1024:1024', 'nproc=4096:4096']";
        project.write("containers.conf", limits);
        command.env("CONTAINERS_CONF_OVERRIDE", project.path("containers.conf"));
        Outcome::of(command.env("TOKEN", SECRET).current_dir(project.path("")))
    }

    fn imgforge(&self, project: &Project, line: &str) -> Outcome {
        let line = format!("--runtime {} {line}", self.name);
        self.output(project, &mut project.command(&line))
    }

    fn call(&self, project: &Project, line: &str) -> Outcome {
        let words = shlex::split(line).unwrap();
        self.output(project, Command::new(self.name).args(words))
    }

    /// What `pull` needs for a registry on loopback.
    fn plain_http(&self) -> &str {
        if self.name == "podman" {
            "--tls-verify=false"
        } else {
            ""
        }
    }

    fn inventory(&self, project: &Project) -> [String; 3] {
        [
            "images --format {{.Repository}}:{{.Tag}}",
            "ps --all --quiet",
            "volume ls --quiet",
        ]
        .map(|line| self.call(project, line).ok().stdout)
    }

    fn builds_tests_loads_and_runs(&self) {
        let project = Project::small("[image]\ncompression = 'zstd'\nslim = true\n");
        let name = format!("imgforge-test-{}:1", std::process::id());
        let before = self.inventory(&project);
        project.append(&format!(
            "[[run]]\ncommand = 'echo made >/opt/made {}'\n",
            unique_comment()
        ));

        self.imgforge(&project, &format!("build --load --tag {name}"))
            .ok()
            .says("cpu-verified");
        let ran = self.call(
            &project,
            &format!("run --rm --pull never --network none {name} cat /opt/made"),
        );
        let tested = self.imgforge(&project, &format!("smoke docker-daemon:{name}"));
        self.call(&project, &format!("rmi {name}")).ok();
        assert_eq!(ran.ok().stdout, "made\n");
        tested.ok().says("cpu-verified");

        let ran = self.imgforge(
            &project,
            "run --mount out:/out -- sh -c 'cp /opt/made /out; exit 7'",
        );
        ran.exits(7);
        assert_eq!(project.read("out/made"), "made\n");
        assert_eq!(self.inventory(&project), before);
    }

    fn loads_both_archives_under_their_name(&self) {
        let project = made_up::project(Vec::new());
        let name = format!("imgforge-archive-{}:1", std::process::id());
        project.replace("[stack]", "[image]\ncompression = 'zstd'\n[stack]");
        for kind in ["oci-archive", "docker-archive"] {
            project
                .run(&format!("build --tag {name} -o {kind}:image.tar"))
                .ok();
            self.call(&project, "load --input image.tar").ok();
            self.call(&project, &format!("rmi {name}")).ok();
        }
    }

    fn picks_each_image_from_an_index(&self) {
        let (project, registry) = (twins::project(""), Registry::start(None));
        let name = format!("{}/twins:1", registry.host);
        project.run(&format!("build --push --tag {name}")).ok();
        let plain_http = self.plain_http();
        for (flag, arch) in [("", "amd64"), ("--platform linux/arm64", "arm64")] {
            self.call(&project, &format!("pull {plain_http} {flag} {name}"))
                .ok();
            let pulled = self.call(
                &project,
                &format!("image inspect --format {{{{.Architecture}}}} {name}"),
            );
            self.call(&project, &format!("rmi {name}")).ok();
            assert_eq!(pulled.ok().stdout.trim(), arch);
        }
    }

    fn builds_the_dockerfile_with_a_secret_and_no_network(&self) {
        let project = Project::small("");
        let before = self.inventory(&project);
        let command = format!(
            "echo ${{#TOKEN}} $(grep -c : /proc/net/route) $(wc -l </proc/net/route) >/opt/seen {}",
            unique_comment()
        );
        project.append(&format!(
            "[image]\nslim = true\ncompression = 'zstd'\n[[run]]\ncommand = '{command}'\nsecrets = ['TOKEN']\n"
        ));
        self.imgforge(
            &project,
            "build --smoke none --builder docker -o oci:engine",
        )
        .ok();
        self.imgforge(&project, "build --smoke none -o oci:native")
            .ok();
        let (engine, native) = (project.files("engine"), project.files("native"));
        assert_eq!(
            engine["opt/seen"].2,
            crate::support::sha256(format!("{} 0 1\n", SECRET.len()))
        );
        let paths = native.keys().chain(engine.keys());
        let differing: Vec<_> = paths
            .filter(|path| native.get(*path) != engine.get(*path))
            .take(20)
            .collect();
        assert!(differing.is_empty(), "{differing:?}");
        project.replace("echo ${#TOKEN}", "echo $TOKEN");
        let leaking = self.imgforge(&project, "build --smoke none --builder docker");
        leaking.exits(1).says("has written the secret TOKEN");
        assert_eq!(self.inventory(&project)[1..], before[1..]);
        assert!(!self.inventory(&project)[0].contains("imgforge-build"));
    }
}

const MACHINE_S_DOCKER: Engine = Engine {
    name: "docker",
    folder: None,
};
const PODMAN: Engine = Engine {
    name: "podman",
    folder: None,
};

fn second_docker() -> Engine {
    let folder = std::env::var_os("SECOND_DOCKER")
        .expect("SECOND_DOCKER is the folder of .ci/second-docker");
    Engine {
        name: "docker",
        folder: Some(folder.into()),
    }
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn the_machine_s_docker_builds_tests_loads_and_runs() {
    MACHINE_S_DOCKER.builds_tests_loads_and_runs();
}

#[test]
#[ignore = "needs the package registries and .ci/second-docker"]
fn docker_on_containerd_builds_tests_loads_and_runs() {
    second_docker().builds_tests_loads_and_runs();
    second_docker().loads_both_archives_under_their_name();
}

#[test]
#[ignore = "needs the package registries and Podman"]
fn podman_builds_tests_loads_and_runs() {
    PODMAN.builds_tests_loads_and_runs();
    PODMAN.loads_both_archives_under_their_name();
}

#[test]
#[ignore = "needs docker-registry, Docker and Podman"]
fn docker_and_podman_pick_each_image_from_an_index() {
    MACHINE_S_DOCKER.picks_each_image_from_an_index();
    PODMAN.picks_each_image_from_an_index();
}

/// Pulls an image from a registry on loopback, and gives what the command prints in each engine.
pub fn run_in_each_engine(project: &Project, name: &str, command: &str) -> [String; 3] {
    [MACHINE_S_DOCKER, second_docker(), PODMAN].map(|engine| {
        let pull = format!("pull {} {name}", engine.plain_http());
        engine.call(project, &pull).ok();
        let ran = engine.call(
            project,
            &format!("run --rm --network none {name} {command}"),
        );
        engine.call(project, &format!("rmi {name}")).ok();
        ran.ok().stdout
    })
}

#[test]
#[ignore = "needs the package registries and .ci/second-docker"]
fn buildkit_builds_the_dockerfile() {
    second_docker().builds_the_dockerfile_with_a_secret_and_no_network();
}

#[test]
#[ignore = "needs the package registries and Podman"]
fn slow_podman_builds_the_dockerfile() {
    PODMAN.builds_the_dockerfile_with_a_secret_and_no_network();
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn a_step_s_hard_links_are_stored_once_in_both_runtimes() {
    for runtime in ["sandbox", "docker"] {
        let project = on_debian(made_up::project(Vec::new()), Vec::new());
        let command = "head -c 3000000 /dev/urandom >/opt/b; ln /opt/b /opt/a; ln /opt/b /opt/c";
        project.append(&format!(
            "[[run]]\ncommand = '{command} {}'\n",
            unique_comment()
        ));
        let built = project
            .run(&format!("build --json --runtime {runtime} -o oci:out"))
            .ok()
            .json();
        let layers = built["layers"].as_array().unwrap();
        let step = layers
            .iter()
            .find(|layer| layer["name"] == "run 1")
            .unwrap();
        assert!(
            (3_000_000..3_400_000).contains(&step["size"].as_u64().unwrap()),
            "{step}"
        );
        let counted = project
            .run("run -- stat --format %h /opt/a /opt/b /opt/c")
            .ok();
        assert_eq!(counted.stdout, "3\n3\n3\n");
    }
}
