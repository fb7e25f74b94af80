//! Folders import in one direction, and the pure ones stay pure.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

/// Any folder may import these from the rows below its own.
const COMMON: [&str; 10] = [
    "remedy",
    "knowledge",
    "project",
    "util",
    "store",
    "layer",
    "oci",
    "compat",
    "spec",
    "lockfile",
];

/// From the top down: each folder, and what else it may import.
const FOLDERS: [(&str, &str); 29] = [
    ("cli", "pipeline probe doctor init"),
    (
        "pipeline",
        "publish export gate checks jobs doctor execute resolve packages fetch images registry \
         runtime plan probe net",
    ),
    ("init", ""),
    ("publish", "gate probe images registry net"),
    ("export", "gate packages"),
    ("gate", "probe"),
    ("checks", "probe images runtime jobs doctor"),
    ("jobs", ""),
    ("doctor", "runtime"),
    ("execute", "plan packages images runtime net"),
    ("resolve", "packages"),
    ("packages", "plan fetch images runtime net"),
    ("fetch", "net"),
    ("images", "registry runtime net"),
    ("registry", "net"),
    ("runtime", "net"),
    ("plan", "probe"),
    ("probe", ""),
    ("lockfile", ""),
    ("spec", ""),
    ("project", ""),
    ("knowledge", ""),
    ("compat", ""),
    ("net", ""),
    ("oci", ""),
    ("layer", ""),
    ("store", ""),
    ("util", ""),
    ("remedy", ""),
];

fn source() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

/// The path and text of each Rust file in a folder.
fn files(folder: &str) -> Vec<(PathBuf, String)> {
    let paths = walkdir::WalkDir::new(source().join(folder))
        .into_iter()
        .map(|entry| entry.unwrap().into_path());
    let rust = paths.filter(|path| path.extension().is_some_and(|ending| ending == "rs"));
    rust.map(|path| (path.clone(), std::fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn each_folder_imports_only_what_it_may_from_below() {
    let entries = std::fs::read_dir(source()).unwrap().map(Result::unwrap);
    let on_disk: BTreeSet<String> = entries
        .map(|entry| entry.file_name().into_string().unwrap())
        .filter(|name| name != "lib.rs" && name != "main.rs")
        .collect();
    assert_eq!(
        on_disk,
        FOLDERS.iter().map(|(name, _)| name.to_string()).collect()
    );

    let import = regex::Regex::new(r"\bcrate::(\w+|\{[^}]*\})").unwrap();
    for (row, (folder, extra)) in FOLDERS.into_iter().enumerate() {
        let below = FOLDERS[row + 1..].iter().map(|(name, _)| *name);
        let is_allowed =
            |name: &&str| COMMON.contains(name) || extra.split(' ').any(|own| own == *name);
        let allowed: Vec<&str> = below.filter(is_allowed).chain([folder]).collect();
        for (path, text) in files(folder) {
            for found in import.captures_iter(&text) {
                for name in found[1].trim_matches(['{', '}']).split(',').map(str::trim) {
                    assert!(allowed.contains(&name), "{} imports {name}", path.display());
                }
            }
            assert!(
                !text.contains("super::super::"),
                "{} hides an import",
                path.display()
            );
        }
    }
}

#[test]
fn only_the_command_line_owns_flags_signals_and_the_program() {
    for (folder, _) in &FOLDERS[1..] {
        for (path, text) in files(folder) {
            for word in ["clap::", "signal_hook::", "current_exe", "process::exit"] {
                assert!(!text.contains(word), "{} uses {word}", path.display());
            }
        }
    }
}

#[test]
fn the_pure_folders_use_no_store_and_no_environment() {
    let store = regex::Regex::new(r"\bStore\b").unwrap();
    for (path, text) in ["plan", "probe", "gate", "jobs"]
        .into_iter()
        .flat_map(files)
    {
        assert!(!store.is_match(&text), "{} uses the store", path.display());
        let is_scan = path.ends_with("plan/inputs.rs");
        assert!(
            is_scan || !text.contains("std::env"),
            "{} reads the environment",
            path.display()
        );
    }
}
