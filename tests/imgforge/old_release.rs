//! The specs, locks and reports of earlier releases still open. `fixtures/release-0.1.0/README.md` says how each file
//! was made.

use crate::support::memory_registry::MemoryRegistry;
use crate::support::{Project, fixture};

/// The made-up image's.
const DIGEST: &str = "sha256:2c5e2102c412f45717a15e24843695334c7e33ad72221efb9b5a1077ae79e162";

/// A project that holds these files of the release.
fn project_with(names: &[&str]) -> Project {
    let project = Project::new("");
    for name in names {
        let bytes = std::fs::read(fixture("release-0.1.0").join(name)).unwrap();
        project.write(name, bytes);
    }
    project
}

/// A copy of each release's spec and lock, with the shared cache.
fn each_release() -> [Project; 2] {
    ["release-0.1.0", "release-89f16c5"].map(|release| {
        let project = Project::real("");
        for name in ["spec.toml", "spec.lock", "requirements.txt"] {
            if let Ok(bytes) = std::fs::read(fixture(release).join(name)) {
                project.write(name, bytes);
            }
        }
        project
    })
}

#[test]
fn each_lock_is_up_to_date_and_stays_as_it_is() {
    for project in each_release() {
        let before = project.read("spec.lock");
        project.run("lock --check --offline").ok();
        project.run("lock --offline").ok();
        assert_eq!(project.read("spec.lock"), before);
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_each_lock_builds_while_the_mirror_has_its_debian_packages() {
    for project in each_release() {
        project.run("build --locked").ok().says("cpu-verified");
    }
}

#[test]
fn its_lock_is_read_by_sbom_and_diff() {
    let project = project_with(&["spec.toml", "spec.lock"]);
    project
        .run("sbom --offline")
        .ok()
        .says("pkg:pypi/tensorflow@1.15.5")
        .says("pkg:deb/debian/adduser");
    let lock = project.read("spec.lock");
    project.write("same.lock", &lock);
    project.write(
        "other.lock",
        lock.replace("name = \"gast\"", "name = \"ghost\""),
    );
    let same = project.run("diff spec.lock same.lock --json").ok();
    assert_eq!(same.json()["same"], true);
    let other = project
        .run("diff spec.lock other.lock --json")
        .says("ghost");
    assert_eq!(other.json()["same"], false);
}

#[test]
fn a_report_and_a_probe_s_log_of_the_first_release_still_promote() {
    let project = project_with(&["image.tar", "report.json", "probe.log"]);
    let registry = MemoryRegistry::start();
    let repository = format!("{}/a", registry.host);
    project
        .run(&format!("push oci-archive:image.tar {repository}:scratch"))
        .ok();
    // The log has no static stage, and takes that from the report which is attached by then.
    for (report, tag) in [("report.json", 1), ("probe.log", 2)] {
        let promote = format!("promote {repository}@{DIGEST} --report {report} --smoke cpu");
        let promoted = project.run(&format!("{promote} -t {repository}:{tag} --json"));
        assert_eq!(promoted.ok().text("verdict"), "cpu-verified", "{report}");
    }
    assert_eq!(registry.tags("a"), ["1", "2", "scratch"]);
}
