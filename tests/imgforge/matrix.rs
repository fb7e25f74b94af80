//! Matrices, shards, and the registry as a cache.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::support::services::Registry;
use crate::support::{Outcome, Project, made_up};

const AXES: &str = "[matrix]\ntensorflow = [2.15, 2.20]\npython = [3.10, 3.12]\n";

#[test]
fn an_impossible_variant_prints_the_line_that_excludes_it() {
    let project = Project::new(AXES);
    let said = project
        .run("matrix")
        .exits(3)
        .says("variant tf2.15-py3.12")
        .stderr;
    project.append(&format!(
        "{}\ninclude = [{{ tensorflow = 1.15, cuda = 'none' }}]\n",
        said.lines().last().unwrap()
    ));
    let names = json!([
        "tf2.15-py3.10",
        "tf2.20-py3.10",
        "tf2.20-py3.12",
        "tf1.15-cpu"
    ]);
    let of = |variants: &Value| {
        Value::from_iter(
            variants
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it["name"].clone()),
        )
    };
    assert_eq!(of(&project.run("matrix").ok().json()), names);
    assert_eq!(
        of(&project.run("matrix --format github").ok().json()["include"]),
        names
    );
    let gitlab: Value =
        yaml_serde::from_str(&project.run("matrix --format gitlab").ok().stdout).unwrap();
    assert_eq!(
        gitlab[".imgforge-matrix"]["parallel"]["matrix"][0]["IMGFORGE_ONLY"],
        names
    );
    assert_eq!(
        project.run("solve --json --only tf1.15-cpu").ok().json()["python"],
        "3.7"
    );
    project
        .run("build --only tf9")
        .exits(2)
        .says("it has tf2.15-py3.10");
    project.run("render").exits(2).says("pass --only");
    project
        .run("build -o oci-archive:a.tar")
        .exits(2)
        .says("holds one image");
    project.run("build --shard 0/3").exits(2);
}

#[test]
#[ignore = "needs the package registries, a runtime and docker-registry"]
fn slow_six_variants_make_and_upload_each_blob_once_and_three_shards_give_the_same_digests() {
    let (project, registry) = (Project::example("matrix"), Registry::start(None));
    project.replace("registry.example.com", &registry.host);
    project.append("[stack]\ncuda = 'none'\n[pip]\nbytecode = false\n");
    project
        .run("build --tag a:tf{{tensorflow}}")
        .exits(2)
        .says("both have the tag");
    let built = project
        .run("build --json --locked --push --smoke none --no-evidence")
        .ok()
        .lines();
    let layers: Vec<&Value> = built
        .iter()
        .flat_map(|it| it["layers"].as_array().unwrap())
        .collect();
    let made: Vec<_> = layers
        .iter()
        .filter(|it| it["cached"] == false)
        .map(|it| it["digest"].as_str())
        .collect();
    assert_eq!(made.len(), BTreeSet::from_iter(&made).len());
    // The registry also holds the manifests, which are not counted as uploads.
    let uploaded: u64 = built
        .iter()
        .map(|it| it["uploaded_bytes"].as_u64().unwrap())
        .sum();
    assert!(
        (registry.bytes() - 60_000..=registry.bytes()).contains(&uploaded),
        "{uploaded} of {}",
        registry.bytes()
    );
    assert_eq!(registry.tags("ml/base").len(), 6);

    let mut digests = Vec::new();
    for index in 1..=3 {
        let mut runner = project.command(&format!(
            "build --json --locked --smoke none --shard {index}/3"
        ));
        let shard = Outcome::of(runner.env(
            "IMGFORGE_CACHE_DIR",
            project.path(format!("../cache{index}")),
        ))
        .ok()
        .lines();
        assert_eq!(shard.len(), 2);
        digests.extend(shard.iter().map(|it| it["digest"].clone()));
    }
    assert_eq!(
        digests,
        built
            .iter()
            .map(|it| it["digest"].clone())
            .collect::<Vec<_>>()
    );

    let mut runner = project.command(&format!(
        "build --json --locked --smoke none --stage --only tf2.19-py3.11 --cache-from {}/ml/base",
        registry.host
    ));
    let runner = Outcome::of(runner.env("IMGFORGE_CACHE_DIR", project.path("../empty"))).ok();
    assert!(runner.made().is_empty() && runner.json()["digest"] == digests[1]);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_matrix_goes_on_past_a_failed_variant_and_reports_each() {
    let smoke = r#"commands = ['''python -c "import sys; sys.exit('<&>' if sys.version_info[0] == 2 else 0)"''']"#;
    let project = Project::real(&format!(
        "[stack]\ntensorflow = 1.1\ncuda = 'none'\n[matrix]\npython = [2.7, 3.6]\n[smoke]\n{smoke}\n"
    ));
    let outcome = Outcome::of(
        project
            .command("build --junit out/junit.xml")
            .env("GITHUB_STEP_SUMMARY", "summary.md"),
    );
    outcome
        .exits(4)
        .says("py2.7    failed")
        .says("py3.6    cpu-verified")
        .says("these variants failed: py2.7");
    assert!(
        project
            .read("summary.md")
            .contains("| py3.6 | cpu-verified |")
    );
    let failures = "python3 -c \"import xml.etree.ElementTree as x; print([it.get('failures') for it in x.parse('out/junit.xml').getroot()])\"";
    assert_eq!(project.shell(failures).ok().stdout, "['2', '0']\n");
}

#[test]
#[ignore = "needs docker-registry"]
fn a_runner_with_an_empty_cache_moves_only_the_app_and_mounts_the_rest() {
    let big = made_up::wheel(
        "big",
        "1",
        "",
        &[("big/data", &crate::support::noise(1, 6 << 20))],
    );
    let (mut project, registry) = (made_up::project(vec![big]), Registry::start(None));
    project
        .run(&format!("build --stage -t {}/first:1", registry.host))
        .ok();
    project.write("app/main.py", "edited");
    let warm = project.run("build --json").ok().digest();
    project.shell("rm -r packages").ok();
    project.cache.push("empty");
    let cold = project
        .run(&format!(
            "build --json --push --cache-from {0}/first -t {0}/second:1",
            registry.host
        ))
        .ok();
    let moved =
        ["downloaded_bytes", "uploaded_bytes"].map(|key| cold.json()[key].as_u64().unwrap());
    assert!(
        cold.digest() == warm
            && cold.made() == ["base", "app"]
            && moved.iter().sum::<u64>() < 50_000,
        "{moved:?}"
    );
    // The files come when something needs them.
    project
        .run(&format!(
            "build --cache-from {}/second -o oci:out",
            registry.host
        ))
        .ok();
    assert!(
        project
            .files("out")
            .keys()
            .any(|path| path.ends_with("big/data"))
    );
}
