//! Seeded mutations of each kind of file that we parse. The program may refuse one, and may never
//! crash.

use proptest::prelude::*;

use crate::support::{GPU, Project, fixture, made_up};

const PIECES: [&str; 14] = [
    "\n",
    "\\\n",
    "\"",
    "[",
    "]",
    "=",
    "é",
    "\0",
    "-r ",
    " --",
    "${",
    "#",
    "99999999999999999999",
    "@",
];

fn mutated(mut bytes: Vec<u8>, edits: &[(prop::sample::Index, u8)]) -> Vec<u8> {
    for (place, choice) in edits {
        let at = place.index(bytes.len());
        match choice % 3 {
            0 => bytes[at] = *choice,
            1 => drop(bytes.splice(
                at..at,
                PIECES[usize::from(choice / 3) % PIECES.len()].bytes(),
            )),
            _ => drop(bytes.remove(at)),
        }
    }
    bytes
}

fn survives(project: &Project, line: &str) {
    let outcome = project.run(line);
    assert!(
        (0..=4).contains(&outcome.code) && !outcome.stderr.contains("panicked"),
        "{line}: {}",
        outcome.stderr
    );
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(5), failure_persistence: None, ..ProptestConfig::with_cases(
        std::env::var("PROPTEST_CASES").map_or(24, |cases| cases.parse().unwrap())) })]

    #[test]
    fn texts(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let spec = format!("{GPU}[target]\ngpus = ['T4']\n[pip]\npackages = ['a[b]>=1', './c']\nrequirements = ['r.txt']\n[matrix]\npython = [3.11]\n");
        let project = Project::new(&spec);
        let requirements = format!("-i https://example.com/é\nnumpy==1.26 \\\n --hash=sha256:{}\na @ git+https://example.com/a@v1 ; os_name == 'posix'\n", "0".repeat(64));
        for (file, text, line) in [
            ("r.txt", requirements, "solve"),
            ("spec.toml", spec, "solve"),
            ("job.log", std::fs::read_to_string(fixture("logs/messages.txt")).unwrap(), "doctor job.log"),
        ] {
            project.write(file, mutated(text.clone().into(), &edits));
            survives(&project, line);
            project.write(file, text);
        }
    }

    #[test]
    fn locks_wheels_and_libraries(edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4)) {
        let (file, bytes) = made_up::wheel("w", "1", "", &[("w-1.dist-info/entry_points.txt", b"[console_scripts]\nw = w:main\n")]);
        let project = made_up::project(vec![(file, mutated(bytes, &edits))]);
        survives(&project, "build --offline");
        project.write("spec.lock", mutated(project.read("spec.lock").into(), &edits));
        survives(&project, "build --offline");
        let library = mutated(include_bytes!(concat!(env!("OUT_DIR"), "/driver.so")).iter().copied().chain([0; 9]).collect(), &edits);
        let project = Project::new(&format!("{GPU}[base]\nimage = 'oci:base'\n"));
        made_up::base(&project, &[("lib64/libc.so.6", &library)]);
        survives(&project, "lock --offline");
    }
}
