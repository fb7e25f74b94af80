//! Apptainer's own program reads our archives and our SIF.

use crate::support::remade::on_debian;
use crate::support::{Project, made_up};

fn project() -> Project {
    let project = on_debian(made_up::project(Vec::new()), Vec::new());
    project.replace(
        "[stack]",
        "[image]\ncompression = 'zstd'\nenv = { TEXT = \"a 'b' $(c)\" }\n[stack]",
    );
    project.write("app/first", "one file");
    project
}

/// Unpacks a SIF's squashfs into a folder.
fn unpack(project: &Project, file: &str, folder: &str) {
    let script = format!(
        "id=$(apptainer sif list {file} | awk '/Squashfs/ {{ print $1 }}')
         apptainer sif dump $id {file} >{folder}.squashfs
         unsquashfs -quiet -no-progress -no-xattrs -dest {folder} {folder}.squashfs"
    );
    project.shell(&script).ok();
}

#[test]
#[ignore = "needs the package registries, a runtime and Apptainer"]
fn slow_apptainer_converts_both_archives() {
    let project = project();
    for kind in ["oci-archive", "docker-archive"] {
        project.run(&format!("build -o {kind}:{kind}.tar")).ok();
        let convert =
            format!("APPTAINER_CACHEDIR=$PWD/cached apptainer build {kind}.sif {kind}:{kind}.tar");
        project.shell(&convert).ok();
        unpack(&project, &format!("{kind}.sif"), kind);
        assert_eq!(project.read(&format!("{kind}/app/first")), "one file");
    }
}

#[test]
#[ignore = "needs the package registries, a runtime and Apptainer"]
fn a_sif_has_the_image_s_files_and_settings_and_the_same_bytes_each_time() {
    let project = project();
    let digest = project
        .run("build --json -o sif:a.sif -o oci:out")
        .ok()
        .digest();
    let mut on_one_core = std::process::Command::new("taskset");
    on_one_core.args([
        "--cpu-list",
        "0",
        crate::support::PROGRAM,
        "build",
        "-o",
        "sif:b.sif",
    ]);
    on_one_core
        .current_dir(project.path(""))
        .env("IMGFORGE_CACHE_DIR", &project.cache);
    crate::support::Outcome::of(on_one_core.env("TZ", "Asia/Tokyo")).ok();
    project.shell("cmp a.sif b.sif").ok();
    let labels = project.shell("apptainer inspect --labels a.sif").ok();
    labels.says(&format!("imgforge.digest: {digest}"));
    project
        .shell("apptainer inspect --runscript a.sif")
        .ok()
        .says("exec python main.py");

    unpack(&project, "a.sif", "tree");
    let files = project.files("out");
    for (path, (mode, _, content)) in &files {
        use std::os::unix::fs::PermissionsExt;
        let own = project.path("tree").join(path);
        let metadata = own.symlink_metadata().unwrap();
        // Apptainer runs a job as whoever starts it, so all is open to them.
        let open = match mode {
            0o1777 => 0o1777,
            _ if metadata.is_symlink() => 0o777,
            _ if mode & 0o100 != 0 => 0o755,
            _ => 0o644,
        };
        assert_eq!(metadata.permissions().mode() & 0o7777, open, "{path}");
        if metadata.is_symlink() {
            assert_eq!(own.read_link().unwrap().to_str().unwrap(), content);
        } else if metadata.is_file() {
            assert_eq!(
                crate::support::sha256(std::fs::read(own).unwrap()),
                *content,
                "{path}"
            );
        }
    }
    assert!(files.contains_key("usr/local/bin/imgforge-smoke"));
    let added = project.shell("cd tree; find * -type f").ok().stdout;
    let added: Vec<_> = added
        .lines()
        .filter(|path| !files.contains_key(*path))
        .collect();
    assert!(
        added
            .iter()
            .all(|path| ["etc/hosts", "etc/resolv.conf"].contains(path)),
        "{added:?}"
    );
    let text = project
        .shell(". tree/.singularity.d/env/10-*.sh; echo \"$TEXT\"")
        .ok();
    assert_eq!(text.stdout, "a 'b' $(c)\n");
}
