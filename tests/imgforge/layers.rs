//! The native builder, on made-up packages.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use proptest::prelude::*;
use serde_json::json;

use crate::support::made_up::{SITE, project, tar, wheel};
use crate::support::{Outcome, PROGRAM, Project, sha256};

fn tool() -> (String, Vec<u8>) {
    let files: [(&str, &[u8]); 5] = [
        ("tool/__init__.py", b"def main(): pass\n"),
        ("tool/table.stored", b"1 2 3"),
        ("tool-1.0.data/scripts/helper", b"#!python\nprint(1)\n"),
        ("tool-1.0.data/data/share/tool.txt", b"text"),
        (
            "tool-1.0.dist-info/entry_points.txt",
            b"[console_scripts]\ntool = tool:main\n",
        ),
    ];
    wheel("tool", "1.0", "", &files)
}

/// A change here changes the digest of every user's image, so it must be a decision.
#[test]
fn one_lock_gives_one_literal_digest() {
    for (umask, zone, jobs) in [("022", "UTC", 1), ("077", "Asia/Tokyo", 7)] {
        let project = project(vec![tool()]);
        std::fs::set_permissions(
            project.path("app/main.py"),
            PermissionsExt::from_mode(0o600 + jobs * 8),
        )
        .unwrap();
        let mut command = Command::new("sh");
        command.args([
            "-c",
            &format!(
                "umask {umask}; exec \"$0\" build --locked --offline --json -j {jobs} -t t{jobs}"
            ),
            PROGRAM,
        ]);
        command
            .current_dir(project.path(""))
            .env("TZ", zone)
            .env("IMGFORGE_CACHE_DIR", &project.cache);
        assert_eq!(
            Outcome::of(command.env_remove("SOURCE_DATE_EPOCH"))
                .ok()
                .digest(),
            "sha256:d0cb59b66ba4bb1af8a21b4ccc38c4354692310b58915ba5dec9b8c84ee93317"
        );
    }
}

#[test]
fn a_wheel_is_installed_as_its_format_says() {
    let project = project(vec![tool()]);
    project.run("build --output oci:out").ok();
    let files = project.files("out");
    assert_eq!(
        files["opt/python/bin/helper"],
        (0o755, 0, sha256("#!/opt/python/bin/python\nprint(1)\n"))
    );
    assert_eq!(
        files["opt/python/share/tool.txt"],
        (0o644, 0, sha256("text"))
    );
    assert_eq!(
        files[&format!("{SITE}/tool/table.stored")].2,
        sha256("1 2 3")
    );
    assert_eq!(files["opt/python/bin/tool"].0, 0o755);
    assert!(files.contains_key(&format!("{SITE}/tool-1.0.dist-info/INSTALLER")));
}

#[test]
fn an_edit_makes_only_the_app_layer_and_a_comment_makes_none() {
    let project = project(vec![tool()]);
    let first = project.run("build --json").ok();
    project.append("# a comment\n[image]\ntags = [\"example.com/a:b\"]\n");
    let second = project.run("build --json --locked").ok();
    assert_eq!(
        (second.digest(), second.made()),
        (first.digest(), Vec::new())
    );
    project.write("app/main.py", "print('edited')\n");
    assert_eq!(project.run("build --json").ok().made(), ["app"]);
}

#[test]
fn the_config_has_the_specs_settings_and_the_bases() {
    let project = project(Vec::new());
    project.append(
        "args = [\"$(x) y\"]\n[image]\nuser = 1000\nformat = \"docker\"\nenv = { A = \"b\\nc\" }\n",
    );
    Outcome::of(
        project
            .command("build --output oci:out")
            .env("SOURCE_DATE_EPOCH", "86400"),
    )
    .ok();
    let (manifest, config) = project.layout("out");
    assert_eq!(
        manifest["mediaType"],
        "application/vnd.docker.distribution.manifest.v2+json"
    );
    assert_eq!(config["created"], "1970-01-02T00:00:00Z");
    let config = &config["config"];
    assert_eq!(
        [&config["User"], &config["WorkingDir"], &config["Cmd"]],
        [&json!("1000"), &json!("/app"), &json!(["$(x) y"])]
    );
    assert!(
        ["A=b\nc", "FROM_BASE=1"]
            .iter()
            .all(|entry| config["Env"].as_array().unwrap().contains(&json!(entry)))
    );
}

#[test]
fn each_output_reads_back_as_the_same_image() {
    let project = project(Vec::new());
    let digest = project
        .run("build --json -o oci:a -o oci-archive:b.tar -o docker-archive:new/c.tar")
        .ok()
        .digest();
    for image in ["oci:a", "oci-archive:b.tar", "docker-archive:new/c.tar"] {
        assert_eq!(
            project
                .run(&format!("smoke {image} --level none --json"))
                .ok()
                .digest(),
            digest
        );
    }
    project
        .run("build -o oci:app")
        .exits(2)
        .says("holds other files");
}

#[test]
fn the_app_leaves_out_what_it_should_and_stops_at_a_credential_or_its_size() {
    let project = project(Vec::new());
    [
        "app/.git/HEAD",
        "app/data/big",
        "app/a.log",
        "app/keep.log",
        "app/.env",
    ]
    .iter()
    .for_each(|name| project.write(name, [0; 900]));
    project.write("app/.dockerignore", "*.log\r\n!keep.log\r\n");
    project
        .run("build")
        .exits(2)
        .says("looks like a credential: .env");
    project.append("exclude = [\".env\"]\nwritable = [\"/app/out\"]\n");
    project.run("build -o oci:out").ok();
    let files = project.files("out");
    let app: Vec<&str> = files
        .keys()
        .filter_map(|path| path.strip_prefix("app/"))
        .collect();
    assert_eq!(
        (app, files["app/out"].0),
        (
            vec![
                ".dockerignore",
                "data",
                "data/big",
                "keep.log",
                "main.py",
                "out"
            ],
            0o1777
        )
    );
    project.append("max-size = \"1kB\"\n");
    project.run("build").exits(2).says("data (900 B)");
}

#[test]
fn files_are_copied_or_extracted_into_at_most_forty_layers() {
    let project = project(Vec::new());
    project.write("cuda.tar", tar(&[("cuda/lib64/libcudnn.so.6", b"library")]));
    project.append("[[files]]\nsource = \"cuda.tar\"\ndest = \"/usr/local\"\nextract = true\n");
    (0..50).for_each(|index| {
        project.append(&format!(
            "[[files]]\nsource = \"app/main.py\"\ndest = \"/opt/{index}\"\n"
        ))
    });
    assert_eq!(project.run("build -o oci:out --json").ok().made().len(), 40);
    let files = project.files("out");
    assert_eq!(
        files["usr/local/cuda/lib64/libcudnn.so.6"].2,
        sha256("library")
    );
    assert!(files.contains_key("opt/49") && files.contains_key("etc/ld.so.cache"));
}

#[test]
fn two_packages_that_write_one_path_are_reported() {
    let wheels = ["one", "two"].map(|name| {
        wheel(
            name,
            "1",
            "",
            &[("same.py", b""), ("shared.py", name.as_bytes())],
        )
    });
    assert!(
        !project(wheels.into())
            .run("build")
            .ok()
            .says("different bytes to")
            .says("shared.py;")
            .stderr
            .contains("same.py")
    );
}

#[test]
fn a_wheel_that_is_not_the_locked_one_or_leads_outside_is_refused() {
    let changed = project(vec![tool()]);
    changed.write("packages/tool-1.0-py3-none-any.whl", "other bytes");
    changed
        .run("build")
        .exits(1)
        .says("tool-1.0-py3-none-any.whl")
        .says("expected sha256:");
    project(vec![wheel("bad", "1", "", &[("../../x", b"")])])
        .run("build")
        .exits(1)
        .says("leads outside");
}

#[test]
fn prune_keeps_what_is_in_use_unless_told() {
    let project: Project = project(Vec::new());
    let held = || {
        project.run("cache info --json").ok().json()["bytes"]
            .as_u64()
            .unwrap()
    };
    let (digest, before) = (project.run("build --json").ok().digest(), held());
    project.run("cache prune").ok();
    assert!(before > 0 && held() == before);
    assert_eq!(
        (
            project.run("cache prune --all --json").ok().json()["freed_bytes"].as_u64(),
            held()
        ),
        (Some(before), 0)
    );
    assert_eq!(project.run("build --json").ok().digest(), digest);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_spliced_layer_holds_the_bytes_of_its_wheel(
        members in prop::collection::btree_map(
            "[a-zé ]{1,120}(\\.py|\\.stored)",
            (prop::collection::vec(any::<u8>(), 0..600), prop::sample::select(vec![1, 1, 2, 512, 3000])),
            1..6,
        )
    ) {
        let members: Vec<_> = members.iter().map(|(name, (bytes, times))| (format!("p/{name}"), bytes.repeat(*times))).collect();
        let listed: Vec<(&str, &[u8])> = members.iter().map(|(name, bytes)| (&name[..], &bytes[..])).collect();
        let project = project(vec![wheel("p", "1", "", &listed)]);
        project.run("build -o oci:out").ok();
        let files = project.files("out");
        for (name, bytes) in &members {
            prop_assert_eq!(&files[&format!("{SITE}/{name}")].2, &sha256(bytes));
        }
    }
}
