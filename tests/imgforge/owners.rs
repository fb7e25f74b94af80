//! Layers keep owners and modes, and a job has at the gate the permissions that it has in Docker.

use serde_json::json;

use crate::support::layout::Layout;
use crate::support::made_up::{self, SITE};
use crate::support::remade::on_debian;
use crate::support::services::Loaded;
use crate::support::{OLD, PROGRAM, Project};

/// Makes the user `app`, who is also in the group `team`, and files of several kinds.
const SET_UP: &str = "useradd -m -u 1500 app; groupadd team; usermod -aG team app
    mkdir /own /roots /closed /shared /team /sticky; chown app /own; chmod 700 /closed
    chmod 777 /shared; chgrp team /team; chmod 2770 /team; chmod 1777 /sticky
    for folder in /own /roots /closed /shared /team /sticky; do echo text >$folder/file; done
    echo text >/roots/secret; chmod 600 /roots/secret
    cp /bin/true /roots/tool; chmod 744 /roots/tool
    cp /bin/true /roots/setuid; chmod 4755 /roots/setuid";

/// Each job of `app`, and whether it is allowed.
const JOBS: [(&str, bool); 25] = [
    ("echo new >/own/new", true),
    (
        "mkdir -p /own/a/b && echo new >/own/a/b/c && rm -r /own/a",
        true,
    ),
    (
        "echo new >/own/new && chmod 600 /own/new && cat /own/new",
        true,
    ),
    ("echo more >>/own/file", false),
    ("rm -f /own/file", true),
    ("echo new >~/new", true),
    ("echo new >/roots/new", false),
    ("mkdir /new", false),
    ("cd /roots && ln -s file link", false),
    ("mv /roots/file /tmp/file", false),
    ("chmod 666 /roots/file", false),
    ("touch /roots/file", false),
    ("test -w /roots", false),
    ("cat /roots/file", true),
    (
        "python -c \"import socket; socket.socket().bind(('', 80))\"",
        true,
    ),
    ("cat /roots/secret", false),
    ("cat /etc/shadow", false),
    ("/roots/tool", false),
    ("ls /closed", false),
    ("cat /closed/file", false),
    ("echo new >/shared/new && rm -f /shared/file", true),
    ("echo new >/team/new", true),
    ("rm -f /sticky/file", false),
    ("echo new >/tmp/new && chown root /tmp/new", false),
    ("python -c \"import os; open(os.__file__, 'a')\"", false),
];

fn step(command: &str) -> String {
    format!("[[run]]\ncommand = '''{command}'''\n")
}

/// The mode and the uid of each path in the layout `out`.
fn access<const N: usize>(project: &Project, paths: [&str; N]) -> [(u32, u64); N] {
    let files = project.files("out");
    paths.map(|path| (files[path].0, files[path].1))
}

#[test]
#[ignore = "needs the package registries, the sandbox and Docker"]
fn the_gate_and_docker_agree_on_what_a_user_may_do() {
    let project = Project::small(&format!("[image]\nuser = 'app'\n{}", step(SET_UP)));
    let image = Loaded::named("agreement");
    let load = format!("build --runtime sandbox --smoke none --load -t {}", image.0);
    project.run(&load).ok();
    let commands = JOBS.map(|(job, is_allowed)| match is_allowed {
        true => job.to_owned(),
        false => format!("! ({job})"),
    });
    project.append(&format!("[smoke]\ncommands = {}\n", json!(commands)));
    let passed = format!("each of {} exited with 0", JOBS.len());
    project.run("build --runtime sandbox").ok().says(&passed);

    for command in commands {
        let command = shlex::try_quote(&command).unwrap();
        let docker = format!("docker run --rm --network none {} sh -c {command}", image.0);
        assert_eq!(project.shell(&docker).code, 0, "{command}");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_job_writes_to_a_folder_only_if_a_step_has_given_it_away() {
    let project = Project::small(&format!(
        "[image]\nuser = 'app'\n[smoke]\ncommands = ['touch /data/model']\n{}",
        step("useradd -m app && mkdir /data && chown app /data")
    ));
    project.run("build").ok().says("cpu-verified");
    project.replace(" && chown app /data", "");
    project.run("build").exits(4).says("Permission denied");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn the_modes_of_a_step_and_of_debian_are_kept() {
    let project = Project::small(&step(SET_UP));
    project.run("build --smoke none -o oci:out").ok();
    let paths = ["roots/secret", "shared", "roots/setuid", "team", "own"];
    assert_eq!(
        access(&project, paths),
        [
            (0o600, 0),
            (0o777, 0),
            (0o4755, 0),
            (0o2770, 0),
            (0o755, 1500)
        ]
    );
    assert_eq!(
        access(&project, ["etc/shadow", "usr/bin/passwd", "root"]),
        [(0o640, 0), (0o4755, 0), (0o700, 0)]
    );
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_base_s_user_and_private_folder_outlast_a_step_that_writes_there() {
    let base = on_debian(made_up::project(Vec::new()), Vec::new());
    base.append(&step(
        "useradd -u 1500 app; install -d -m 700 -o app /private",
    ));
    base.run("build -o oci:out").ok();
    let mut layout = Layout::open(&base, "out");
    layout.config["config"]["User"] = "app".into();
    layout.save();

    let project = Project::real(&format!(
        "{OLD}[base]\nimage = 'oci:{}'\n[[files]]\nsource = 'notes'\ndest = '/private/'\n{}",
        base.path("out").display(),
        step("echo text >/private/file")
    ));
    project.write("notes", "text");
    project.run("build --smoke none -o oci:out").ok();
    assert_eq!(access(&project, ["private"]), [(0o700, 1500)]);
    let job = project.run("run oci:out -- sh -c 'id -un; cat /private/file'");
    assert_eq!(job.ok().stdout, "app\ntext\n");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_nginx_finds_the_folder_of_its_logs() {
    let project = Project::real(&format!("{OLD}[apt]\npackages = ['nginx-light']\n"));
    project.run("build --smoke none -o oci:out").ok();
    project.run("run --rm --offline -- nginx -t").ok();
    assert!(!project.files("out").contains_key("var/log/dpkg.log"));
}

#[test]
fn the_app_and_files_take_an_owner_and_files_a_mode() {
    let project = made_up::project(Vec::new());
    project.write("conf/inner/settings", "text");
    project.append("owner = 1000\n");
    project
        .append("[[files]]\nsource = 'conf'\ndest = '/etc/conf'\nowner = '7:8'\nmode = '0640'\n");
    project.run("build -o oci:out").ok();
    assert_eq!(
        access(&project, ["app", "app/main.py", SITE]),
        [(0o755, 1000), (0o644, 1000), (0o755, 0)]
    );
    assert_eq!(
        access(
            &project,
            ["etc", "etc/conf/inner", "etc/conf/inner/settings"]
        ),
        [(0o755, 0), (0o750, 7), (0o640, 7)]
    );
    project.replace("'0640'", "'rw'");
    project.run("build").exits(2).says("is not a mode");
}

#[test]
fn a_folder_that_is_made_for_a_file_gets_its_owner_but_not_its_mode() {
    let project = made_up::project(Vec::new());
    project.write("settings", "text");
    for dest in ["/etc/new/", "/etc/"] {
        project.append(&format!(
            "[[files]]\nsource = 'settings'\ndest = '{dest}'\nowner = 7\nmode = '0600'\n"
        ));
    }
    project.run("build -o oci:out").ok();
    assert_eq!(
        access(&project, ["etc", "etc/new", "etc/new/settings"]),
        [(0o755, 0), (0o755, 7), (0o600, 7)]
    );
}

#[test]
fn an_owner_that_the_image_lacks_is_named() {
    let project = made_up::project(Vec::new());
    project.append("owner = 'nemo'\n");
    project.run("build").exits(2).says("has no `nemo`");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn files_go_to_a_user_that_a_step_has_made() {
    let project = on_debian(made_up::project(Vec::new()), Vec::new());
    project.write("conf/settings", "text");
    project.append("owner = 'app'\n[[files]]\nsource = 'conf'\ndest = '/conf'\nowner = 'app'\n");
    project.append(&step("useradd -u 1500 app"));
    project.run("build -o oci:out").ok();
    assert_eq!(
        access(&project, ["conf", "conf/settings", "app/main.py"]),
        [(0o755, 1500), (0o644, 1500), (0o644, 1500)]
    );
}

#[test]
#[ignore = "needs the package registries, the sandbox, Docker, and root or sudo"]
fn slow_root_and_another_uid_give_one_digest_in_the_sandbox_and_in_docker() {
    let project = Project::small(&format!(
        "[apt]\npackages = ['nginx-light']\n{}",
        step(SET_UP)
    ));
    project.run("lock").ok();
    let script = format!(
        r#"as_root=$([ "$(id -u)" = 0 ] || echo sudo -E)
        cp '{PROGRAM}' imgforge
        chmod -R a+rX ..
        for uid in 0 4321; do for runtime in sandbox docker; do
            mkdir -m 777 home
            HOME=$PWD/home IMGFORGE_CACHE_DIR=$PWD/home/cache $as_root setpriv --reuid $uid --regid $uid \
                --groups "$(stat -Lc %g /var/run/docker.sock)" \
                ./imgforge build --locked --smoke none --json --runtime $runtime
            $as_root rm -rf home
        done; done"#
    );
    let builds = project.shell(&script).ok().lines();
    let digests: Vec<_> = builds.iter().map(|build| &build["digest"]).collect();
    assert_eq!(digests, [digests[0]; 4]);
}
