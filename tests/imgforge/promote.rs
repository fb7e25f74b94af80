//! The gate across machines: stage, smoke and promote.

use serde_json::{Value, json};

use crate::support::services::Registry;
use crate::support::{Project, made_up};

/// This is also the proof that a report of format 1 still opens.
fn report(digest: &str, status: &str) -> Value {
    let check = |id, status| json!({ "id": id, "status": status, "detail": "as it was seen" });
    let others = [
        "one-tensorflow",
        "libraries",
        "train-step",
        "saved-model",
        "entry-point",
        "job",
        "app-imports",
    ];
    let mut checks = Vec::from(others.map(|id| check(id, "pass")));
    checks.push(check("import", status));
    json!({
        "format": 1, "digest": digest, "verdict": "gpu-verified", "cuda": false, "gpus": [], "driver": null, "warnings": [],
        "checks": checks,
    })
}

#[test]
#[ignore = "needs docker-registry"]
fn each_refusal_leaves_the_tags_alone() {
    let (project, registry) = (made_up::project(Vec::new()), Registry::start(None));
    project.append(&format!(
        "[image]\ntags = ['{}/a:tf{{{{tensorflow}}}}']\n",
        registry.host
    ));
    project
        .run("build --stage-tag tf2.20")
        .exits(2)
        .says("one of the image's own tags");
    let staged = project.run("build --json --stage-tag scratch").ok();
    let (digest, image) = (staged.digest(), staged.text("ref"));
    let promote = |text: String, flags: &str| {
        project.write("report", text);
        project.run(&format!(
            "promote {image} --spec spec.toml --report report {flags}"
        ))
    };
    let passed = report(&digest, "pass").to_string();
    promote(report(&digest, "fail").to_string(), "")
        .exits(4)
        .says("failed import");
    promote(format!("{passed}\n{}", report(&digest, "fail")), "")
        .exits(4)
        .says("failed import");
    promote(passed.replace(&digest[7..], &"0".repeat(64)), "")
        .exits(4)
        .says("for another digest");
    promote(report(&digest, "not-run").to_string(), "--smoke cpu")
        .exits(4)
        .says("is untested, and must be cpu-verified");
    promote(passed.clone(), "--smoke gpu")
        .exits(4)
        .says("is cpu-verified, and must be gpu-verified");
    promote("Epoch 1/3".into(), "")
        .exits(4)
        .says("holds no smoke report");
    promote(passed.replace("\"format\":1", "\"format\":9"), "")
        .exits(2)
        .says("upgrade imgforge");
    project
        .run(&format!(
            "promote {}/a:scratch --spec spec.toml --report report",
            registry.host
        ))
        .exits(2)
        .says("names no digest");
    assert_eq!(registry.tags("a"), ["scratch"]);
    assert_eq!(
        promote(passed, "--smoke cpu --json").ok().json()["verdict"],
        "cpu-verified"
    );
    assert_eq!(registry.tags("a"), ["scratch", "tf2.20"]);
}

#[test]
#[ignore = "needs the package registries, a runtime and docker-registry"]
fn a_staged_image_is_promoted_from_a_report_and_from_a_jobs_log() {
    let (project, registry) = (crate::gpu::double(1, Some(1)), Registry::start(None));
    project.append(&format!(
        "[target]\ngpus = ['T4', 'A100']\nplatform = 'kubernetes'\n[image]\ntags = ['{}/a:1']\n",
        registry.host
    ));
    let staged = project.run("build --json --stage --smoke cpu").ok();
    let image = staged.text("ref");
    project.write("staged.json", &staged.stdout);
    project
        .run(&format!(
            "promote {image} --report staged.json --spec spec.toml"
        ))
        .exits(4)
        .says("must be gpu-verified");
    assert!(registry.tags("a").is_empty());

    project
        .run(&format!("smoke {image} --report gpu.json"))
        .ok()
        .says("gpu-verified");
    project
        .run(&format!(
            "promote {image} --report gpu.json --spec spec.toml"
        ))
        .ok()
        .says("no report covers these of target.gpus: a100\n");

    let job = project.run("job --smoke --json").ok().json();
    let container = &job["spec"]["template"]["spec"]["containers"][0];
    let words = ["command", "args"]
        .iter()
        .flat_map(|key| container[key].as_array().unwrap())
        .map(|word| word.as_str().unwrap());
    let log = project
        .run(&format!(
            "run {} -- {}",
            container["image"].as_str().unwrap(),
            words.collect::<Vec<_>>().join(" ")
        ))
        .ok()
        .stdout;
    project.write(
        "job.log",
        log.lines()
            .map(|line| format!("{}\r\n", json!({ "textPayload": line })))
            .collect::<String>(),
    );
    let before = registry.bytes();
    project
        .run(&format!(
            "promote {image} --report job.log --tag {}/b:2",
            registry.host
        ))
        .ok()
        .says("gpu-verified");
    assert!(
        registry.tags("a") == ["1"]
            && registry.tags("b") == ["2"]
            && registry.bytes() - before < 100_000
    );

    project.write("driver/wrong", "1");
    project.run(&format!("smoke {image}")).exits(4);
    project
        .run(&format!(
            "promote {image} --report gpu.json --spec spec.toml"
        ))
        .says("when it last ran on a GPU here");
}

#[test]
#[ignore = "needs the package registries, a runtime and docker-registry"]
fn push_takes_any_image_through_the_gate() {
    let (project, registry) = (Project::real(crate::support::OLD), Registry::start(None));
    made_up::base(&project, &[("etc/os-release", b"")]);
    project
        .run(&format!("push oci:base {}/a:1", registry.host))
        .exits(4);
    assert!(registry.is_empty());
    let digest = project.run("build --json -o oci:out").ok().digest();
    assert_eq!(
        project
            .run(&format!("push oci:out {}/a:1 --json", registry.host))
            .ok()
            .digest(),
        digest
    );
}
