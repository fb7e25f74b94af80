//! `doctor`. The lines have the forms that public bug reports show.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;

use crate::support::{Outcome, Project, fixture};

const LOADED: &str = "E0000 00:00:1.2 7665 cuda_dnn.cc:522] Loaded runtime CuDNN library: 9.1.0 but source was compiled with: 9.3.0.  CuDNN";
const MISSING: &str = "W dso_loader.cc:64] Could not load dynamic library 'libcublas.so.11'; dlerror: libcublas.so.11: cannot open";

fn doctor(log: impl AsRef<[u8]>, flags: &str) -> Outcome {
    let project = Project::new("");
    project.write("job.log", log);
    project.run(&format!("doctor job.log {flags}"))
}

#[derive(Debug, Deserialize)]
struct Finding {
    id: String,
    severity: String,
    cause: String,
    fix: String,
}

fn explain(log: &str) -> Vec<Finding> {
    let output = doctor(log, "--json").ok().json();
    serde_json::from_value(output["findings"].clone()).unwrap()
}

/// Each finding as `id severity`.
fn names(found: &[Finding]) -> String {
    let names = found.iter().map(|it| format!("{} {}", it.id, it.severity));
    names.collect::<Vec<_>>().join(", ")
}

fn findings(log: &str) -> String {
    names(&explain(log))
}

/// Each row of the fixture is what is expected and a log, in which `\n` ends a line. All are tried
/// before this fails, so that one run shows all that are wrong. Returns every finding.
fn check_rows(name: &str, holds: impl Fn(&str, &[Finding]) -> bool) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut wrong = String::new();
    for row in std::fs::read_to_string(fixture(name)).unwrap().lines() {
        let (expected, log) = row.split_once(" | ").unwrap();
        let found = explain(&log.replace("\\n", "\n"));
        if !holds(expected, &found) {
            wrong += &format!("{row}\n  got {found:?}\n");
        }
        all.extend(found);
    }
    assert!(wrong.is_empty(), "{wrong}");
    all
}

#[test]
fn every_message_is_found_alone() {
    let found = check_rows("logs/messages.txt", |expected, found| {
        names(found) == expected
    });
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/doctor");
    let mut text = std::fs::read_to_string(folder.join("messages.toml")).unwrap();
    for file in folder.join("messages").read_dir().unwrap() {
        text += &std::fs::read_to_string(file.unwrap().path()).unwrap();
    }
    let known: toml::Table = text.parse().unwrap();
    let messages = known["message"].as_array().unwrap();
    for message in messages {
        let id = message["id"].as_str().unwrap();
        let cause = message["cause"].as_str().unwrap();
        let opening = cause.split('{').next().unwrap();
        let is_its_own = |it: &Finding| it.id == id && it.cause.starts_with(opening);
        assert!(found.iter().any(is_its_own), "{id} has no sample: {cause}");
        let conditions = ["with", "unless"].iter().filter_map(|key| message.get(key));
        for name in conditions.flat_map(|names| names.as_array().unwrap()) {
            let is_sign = known["signs"].get(name.as_str().unwrap()).is_some();
            let is_message = messages.iter().any(|other| other["id"] == *name);
            assert!(is_sign || is_message, "{id} names {name}");
        }
    }
}

#[test]
fn the_first_finding_says_what_is_wrong() {
    check_rows("logs/causes.txt", |expected, found| {
        let words = found.first().map(|it| format!("{}; {}", it.cause, it.fix));
        words.is_some_and(|words| words.contains(expected))
    });
}

#[test]
fn a_fatal_line_is_quoted_unless_a_message_explains_it() {
    check_rows("logs/fatal.txt", |expected, found| {
        let unknown = found.iter().filter(|finding| finding.id == "unknown");
        match unknown.collect::<Vec<_>>()[..] {
            [] => expected == "-",
            [finding] => finding.cause.ends_with(&format!("know: {expected}")),
            _ => false,
        }
    });
}

#[test]
fn an_unknown_finding_has_its_line_and_hides_secrets() {
    let log = "start\nValueError: bad https://me:hunter2@example.com/a?sig=hunter2\n";
    let outcome = doctor(log, "--json").ok();
    assert!(!outcome.stdout.contains("hunter2"), "{}", outcome.stdout);
    let finding = &outcome.json()["findings"][0];
    assert_eq!(finding["id"], "unknown");
    assert_eq!(finding["severity"], "error");
    assert_eq!(finding["line"], 2);
}

#[test]
fn a_finding_has_the_logs_own_values_and_hides_what_follows_from_it() {
    let log = format!("start\n{LOADED}\nFAILED_PRECONDITION: DNN library initialization failed.\n");
    let expected = "error: the image has cuDNN 9.1.0, and TensorFlow was compiled with 9.3.0 (cudnn-version, line 2)\n  \
                    fix: install cuDNN 9.3.0, and see that no other comes first on LD_LIBRARY_PATH; from cuDNN 7, a later minor of the same major will do. \
                    In a spec: remove `cudnn` from [stack] and any nvidia-cudnn pin from [pip]; torch and jax pin it too\n";
    assert_eq!(doctor(log, "").ok().stdout, expected);
    doctor(
        format!("{MISSING}\n{}\n{MISSING}", MISSING.replace("blas", "fft")),
        "",
    )
    .says("find libcublas.so.11, libcufft.so.11, so");
}

#[test]
fn logs_are_read_as_platforms_save_them() {
    let clean = doctor(MISSING, "").ok().stdout;
    for log in [
        format!("\u{feff}worker-0  | 2026-01-01T00:00:00Z stderr F {MISSING}\r\n"),
        format!(
            "\x1b[34m{}\x1b[0m",
            MISSING.replace("'libcublas", "\x1b[1m'libcublas")
        ),
        MISSING.replace(' ', "\u{a0}"),
        json!({ "textPayload": MISSING })
            .to_string()
            .replace('\'', "\\u0027"),
        format!("{}{MISSING}", "=".repeat((256 << 10) - 40)),
    ] {
        assert_eq!(doctor(log, "").ok().stdout, clean);
    }
    assert_eq!(
        doctor([b"caf\xe9 ", MISSING.as_bytes()].concat(), "")
            .ok()
            .stdout,
        clean
    );
    doctor(b"\xff\xfeW\0", "").exits(2).says("UTF-16");
    let mut piped = Project::new("").command("doctor -");
    assert_eq!(
        Outcome::of(
            piped
                .current_dir("/")
                .stdin(std::fs::File::open(fixture("logs/devices.log")).unwrap())
        )
        .ok()
        .stdout,
        ""
    );
}

#[test]
fn a_gpu_job_needs_a_device_line_and_a_clean_log_gets_no_word() {
    let (training, devices) = (
        "Epoch 1/3\n",
        std::fs::read_to_string(fixture("logs/devices.log")).unwrap(),
    );
    assert_eq!(findings(training), "");
    assert_eq!(
        findings(&format!(
            "SM_NUM_GPUS=1\nCould not find cuda drivers on your machine\n{devices}{training}"
        )),
        ""
    );
    doctor(training, "--gpu").ok().says("no-device-line");
}

#[test]
#[ignore = "needs the sandbox and Docker"]
fn the_machine_is_checked() {
    let project = Project::real("");
    project
        .run("doctor")
        .ok()
        .says("ok: the rootless sandbox works")
        .says("ok: the container engine")
        .says("no NVIDIA driver");
    Outcome::of(project.command("doctor").env(
        "DOCKER_HOST",
        format!("unix://{}", project.path("none").display()),
    ))
    .ok()
    .says("warning: cannot reach");
}

#[test]
fn a_log_in_any_archive_is_refused_and_not_read_as_clean() {
    for start in [
        &b"PK\x03\x04"[..],
        b"\xfd7zXZ\0",
        b"BZh91AY",
        b"\x28\xb5\x2f\xfd",
    ] {
        doctor(start, "").exits(2).says("compressed");
    }
}

#[test]
fn a_module_gets_a_remedy_only_if_its_package_is_known() {
    let finding = |module: &str| {
        let log = format!("ModuleNotFoundError: No module named '{module}'");
        doctor(log, "--json").ok().json()["findings"][0].clone()
    };
    assert_eq!(finding("yaml")["remedy"], json!([{ "add-pip": "pyyaml" }]));
    assert!(finding("tests").get("remedy").is_none());
    assert!(
        !finding("tests")["fix"]
            .as_str()
            .unwrap()
            .contains("\"tests\"")
    );
}
