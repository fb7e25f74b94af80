//! apt, files of requirements, projects, private indexes and run steps.

use crate::support::made_up::{publish, wheel};
use crate::support::services::Server;
use crate::support::{CPU, OLD, Outcome, Project};

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_opencv_is_stopped_with_the_apt_packages_that_mend_it_and_ffmpeg_runs() {
    let project = Project::real(&format!(
        "{CPU}[pip]\npackages = ['opencv-python==4.12.0.88']\n"
    ));
    project
        .run("build")
        .exits(4)
        .says("\"libgl1\"")
        .says("\"libglib2.0-0\"");
    project.append("[apt]\npackages = ['libgl1', 'libglib2.0-0', 'ffmpeg']\n[smoke]\ncommands = ['ffmpeg -f lavfi -i sine=d=1 /tmp/a.ogg']\n");
    project
        .run("build")
        .ok()
        .says("imported cv2")
        .says("each of 1 exited with 0");
}

#[test]
#[ignore = "needs the package registries, the sandbox, Docker and gpg"]
fn slow_a_signed_repository_is_installed_with_its_scripts_and_another_key_is_refused() {
    let project = Project::real(OLD);
    let script = r#"export GNUPGHOME=$PWD/gpg; mkdir -pm 700 gpg; mkdir -p deb/DEBIAN apt; chmod -R 755 deb
        for name in own other; do gpg -q --batch --passphrase '' --quick-gen-key $name ed25519; gpg -a --export =$name >$name.asc; done
        printf 'Package: server\nVersion: 1\nArchitecture: all\nDescription: made up\nMaintainer: none\n' >deb/DEBIAN/control
        printf '#!/bin/sh\necho configured >/etc/server; chown 7 /etc/server; rm /etc/issue\n' >deb/DEBIAN/postinst; chmod 755 deb/DEBIAN/postinst
        dpkg-deb -b deb apt/server.deb; cd apt
        sum() { sha256sum $1 | cut -c-64; }
        { cat ../deb/DEBIAN/control; printf 'Filename: ./server.deb\nSize: %s\nSHA256: %s\n' $(stat -c%s server.deb) $(sum server.deb); } >Packages
        printf 'Date: %s\nSHA256:\n %s %s Packages\n' "$(date -Ru)" $(sum Packages) $(stat -c%s Packages) | gpg -q -u =own --clearsign >InRelease
        gpgconf --kill all"#;
    project.shell(script).ok();
    let repository = Server::folder(project.path("apt"), None);
    project.append(&format!(
        "[apt]\npackages = ['server']\n[[apt.sources]]\nurl = 'http://{}'\nsuite = './'\nkey = 'other.asc'\n",
        repository.host
    ));
    project.run("lock").exits(1).says("cannot read or trust");
    project.replace("other.asc", "own.asc");
    assert_eq!(
        project
            .run("run -- sh -c 'cat /etc/server; test ! -e /etc/issue'")
            .ok()
            .stdout,
        "configured\n"
    );
    project.append("[[run]]\ncommand = 'rm -r /usr/share/doc; mkdir -p /opt/made; ln /etc/server /opt/made/link; chown 7 /opt/made'\n");
    project
        .run("verify --runtime docker --against spec.toml")
        .ok();
    project.replace("['server']", "['no-such-package']");
    project.run("lock").exits(3).says("no-such-package");
}

#[test]
#[ignore = "needs the package registries, a runtime and git"]
fn requirements_are_read_as_pip_reads_them() {
    let project = Project::real(&format!(
        "{CPU}[pip]\nbytecode = false\nrequirements = ['requirements.txt']\n"
    ));
    let releases = [("made-a", "1.0"), ("made-a", "2.0"), ("made-b", "1.0")]
        .map(|(name, version)| wheel(name, version, "", &[]));
    let hash = crate::support::sha256(&releases[2].1);
    releases
        .into_iter()
        .for_each(|release| publish(&project, release));
    for name in ["local", "cloned"] {
        project.write(
            format!("{name}/setup.py"),
            format!("import setuptools\nsetuptools.setup(name='{name}', version='3', py_modules=['{name}'])"),
        );
        project.write(format!("{name}/{name}.py"), "");
    }
    project.shell("cd cloned; git init -q; git add .; git -c user.name=a -c user.email=a@example.com commit -qm a; git tag v3").ok();
    let root = project.path("").display().to_string();
    let lines = format!(
        "\u{feff}--extra-index-url file://{root}/index\r\n-r more/inner.txt\r\nTensorFlow==2.20.*\r\nMade_A  # any\r\n-e ./local\r\n\
        cloned @ git+file://{root}/cloned@v3\r\nnowhere; sys_platform == 'win32'\r\n"
    );
    project.write("requirements.txt", lines);
    project.write("more/limits.txt", "made-a<2");
    project.write(
        "more/inner.txt",
        format!(
            "-c limits.txt\nmade-b==1.0 \\\n  --hash=sha256:{}",
            "0".repeat(64)
        ),
    );
    project
        .run("lock")
        .exits(3)
        .says("more/inner.txt:2")
        .says("not among the hashes of made-b");
    project.write(
        "more/inner.txt",
        project
            .read("more/inner.txt")
            .replace(&"0".repeat(64), &hash),
    );
    project.run("run -- python -c 'import local, cloned'").ok();
    let locked = project.locked();
    assert_eq!(
        ["made-a", "made-b", "local", "cloned"].map(|name| &*locked[name]),
        ["1.0", "1.0", "3", "3"]
    );
    assert!(!locked.contains_key("tensorflow") && project.read("spec.lock").contains("commit = "));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_setup_py_that_imports_tensorflow_builds_its_extension() {
    let project = Project::real(&format!(
        "{OLD}[pip]\npackages = ['./native']\n[smoke]\ncommands = ['python -c \"import native; assert native.major == 1\"']\n"
    ));
    let setup = "import setuptools, tensorflow as tf\nsetuptools.setup(name='native', version='1', \
        ext_modules=[setuptools.Extension('native', ['native.cc'], extra_compile_args=tf.sysconfig.get_compile_flags())])";
    project.write("native/setup.py", setup);
    let source = r#"#include <Python.h>
        #include "tensorflow/core/public/version.h"
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
        PyMODINIT_FUNC PyInit_native() { auto it = PyModule_Create(&definition); PyModule_AddIntConstant(it, "major", TF_MAJOR_VERSION); return it; }"#;
    project.write("native/native.cc", source);
    project.run("lock").exits(1).says("build-with-tensorflow");
    project.replace("[smoke]", "build-with-tensorflow = ['native']\n[smoke]");
    project.run("build").ok().says("cpu-verified");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_private_index_serves_its_packages_alone_and_its_password_is_written_nowhere() {
    let project = Project::real(OLD);
    let index = Server::folder(project.path("index"), Some("Basic bWU6aHVudGVyMg=="));
    // The public index has a later docopt, and this one a later six that nobody asked it for.
    [("docopt", "0.0.1"), ("six", "99")]
        .into_iter()
        .for_each(|(name, version)| publish(&project, wheel(name, version, "", &[])));
    project.append(&format!(
        "[pip]\npackages = ['docopt']\n[[pip.indexes]]\nname = 'own'\nurl = 'http://{}'\npackages = ['docopt']\n",
        index.host
    ));
    project.run("lock").exits(1).says("401");
    let mut said = String::new();
    for line in ["build --smoke none -o oci:out", "render --out context"] {
        let outcome = Outcome::of(project.command(line).envs([
            ("IMGFORGE_INDEX_OWN_USERNAME", "me"),
            ("IMGFORGE_INDEX_OWN_PASSWORD", "hunter2"),
        ]))
        .ok();
        said += &(outcome.stdout + &outcome.stderr);
    }
    assert!(
        project.locked()["docopt"] == "0.0.1"
            && project.locked()["six"] != "99"
            && !said.contains("hunter2")
    );
    project
        .shell("find context/wheels -name 'docopt*' | grep .")
        .ok();
    project.shell("grep -rl hunter2 spec.lock context").exits(1);
    project
        .shell(
            "for blob in out/blobs/sha256/*; do if zgrep -qa hunter2 $blob; then exit 1; fi; done",
        )
        .ok();
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_run_step_has_the_images_variables_and_no_network_unless_it_asks() {
    let project = Project::real(&format!("{OLD}[image]\nenv = {{ WORD = '$(a) b' }}\n"));
    let server = Server::folder(project.path("site"), None);
    project.write("site/file", "fetched ");
    project.append(&format!("[[run]]\ncommand = '''python -c \"from urllib.request import *; urlretrieve('http://{}/file', '/file')\"\necho \"$WORD\" >>/file'''\n", server.host));
    project.run("build").exits(1).says("network = true");
    project.append("network = true\n");
    assert_eq!(
        project.run("run -- cat /file").ok().stdout,
        "fetched $(a) b\n"
    );
    project.append("[[run]]\ncommand = 'date +%N >/time'\n");
    project
        .run("verify")
        .exits(1)
        .says("the first file that differs is /time");
}
