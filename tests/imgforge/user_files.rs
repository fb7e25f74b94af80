//! Which of the user's files go into an image: not what git ignores, no credential, and no link
//! that dangles.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use crate::support::{Project, made_up, sha256};

const FOLDER: &str = "[[files]]\nsource = 'extra'\ndest = '/extra'\n";

/// The files below a folder of the image, less its folders whose names have no dot.
fn built_files(project: &Project, folder: &str) -> String {
    project.run("build -o oci:out").ok();
    let paths = project.files("out").into_keys();
    let names = paths.filter_map(|path| Some(path.strip_prefix(folder)?.to_owned()));
    let names: Vec<_> = names.filter(|name| name.contains('.')).collect();
    names.join(" ")
}

#[test]
fn what_git_ignores_stays_out_with_no_key_in_the_spec() {
    let project = made_up::project(Vec::new());
    for name in [".aws/credentials", "kaggle.json", ".envrc"] {
        project.write(format!("app/{name}"), "x");
    }
    project.write("app/.gitignore", ".aws/\nkaggle.json\n.envrc\n");
    project.run("build").ok().says("git ignores").says(".envrc");
    assert_eq!(built_files(&project, "app/"), ".gitignore main.py");
}

#[test]
fn an_ignored_file_goes_in_if_it_is_tracked_or_asked_for() {
    let project = made_up::project(Vec::new());
    for name in ["data/patients.csv", "data/sample.csv", "weights.h5"] {
        project.write(format!("app/{name}"), "x");
    }
    project.write("app/.gitignore", "data/*.csv\n*.h5\n");
    project.shell("git init -q; git add -f app/weights.h5").ok();
    project.append("include = ['data/sample.csv']\n");
    assert_eq!(
        built_files(&project, "app/"),
        ".gitignore data/sample.csv main.py weights.h5"
    );
    project.append("gitignore = false\n");
    assert!(built_files(&project, "app/").contains("patients"));
}

#[test]
fn git_s_rules_hold_in_a_submodule_past_dockerignore_and_under_a_repository_that_ignores_all() {
    let project = made_up::project(Vec::new());
    project.replace("source = \"app\"", "source = 'all/work/app'");
    let script = "git init -q; echo '*' >.gitignore; mkdir -p all/work; mv app all/work; cd all/work/app
        git init -q lib; echo wandb >lib/.gitignore; mkdir lib/wandb data; touch lib/wandb/log lib/code.py data/a.csv
        echo '*.csv' >data/.gitignore; printf '*\\n!lib\\n!data\\n!main.py\\n' >.dockerignore";
    project.shell(script).ok();
    project.run("build -o oci:out").ok();
    let files = project.files("out");
    assert!(files.contains_key("app/main.py") && files.contains_key("app/lib/code.py"));
    assert!(!files.contains_key("app/lib/wandb/log") && !files.contains_key("app/data/a.csv"));
}

#[test]
fn a_folder_of_files_follows_the_app_s_rules() {
    let project = made_up::project(Vec::new());
    project.append(FOLDER);
    project.append("exclude = ['*.bak']\n");
    for name in ["kept.txt", "old.bak", "private.csv", "run.log"] {
        project.write(format!("extra/{name}"), "x");
    }
    project.write("extra/.gitignore", "*.csv\n");
    project.write("extra/.dockerignore", "*.log\n.*ignore\n");
    assert_eq!(built_files(&project, "extra/"), "kept.txt");
}

#[test]
#[ignore = "needs git, and root or sudo"]
fn a_checkout_that_another_uid_owns_gives_the_same_digest() {
    let project = made_up::project(Vec::new());
    project.write("app/labels.csv", "cat,dog\n");
    project.write("app/.gitignore", "*.csv\n");
    project.shell("cd app; git init -q; git add -f .").ok();
    let digest = project.run("build --json").ok().digest();
    let give = |owner: &str| {
        let chown = format!("$([ $(id -u) = 0 ] || echo sudo) chown -R {owner} app");
        project.shell(&chown).ok();
    };
    give("4321");
    let built = project.run("build --json -o oci:out");
    give("$(id -u)");
    assert_eq!(built.ok().digest(), digest);
    assert!(project.files("out").contains_key("app/labels.csv"));
}

#[test]
fn two_stars_in_a_dockerignore_match_at_any_depth() {
    let project = made_up::project(Vec::new());
    project.write("app/.dockerignore", "**.log\n");
    project.write("app/top.log", "x");
    project.write("app/a/b/deep.log", "x");
    assert_eq!(built_files(&project, "app/"), ".dockerignore main.py");
}

#[test]
fn a_pattern_lets_no_credential_in_but_its_name_does() {
    let project = made_up::project(Vec::new());
    project.write("app/src/.env", "KEY=1");
    project.write("app/.dockerignore", "*\n!src/**\n");
    project.run("build").exits(2).says("credential: src/.env");
    project.append("include = ['src/.env']\n");
    assert_eq!(built_files(&project, "app/"), "src/.env");
}

#[test]
fn each_kind_of_credential_stops_the_app_and_a_folder_of_files() {
    let block = |kind: &str| format!("-----BEGIN {kind}-----\nTWFkZVVw\n-----END {kind}-----\n");
    let pem = block("CERTIFICATE") + &block("PRIVATE KEY");
    for (name, text) in [
        (".env", "KEY=1"),
        ("id_rsa", "x"),
        ("server.pem", &pem),
        (
            "client_secret.json",
            r#"{"installed": {"client_secret": "made-up"}}"#,
        ),
        (
            ".docker/config.json",
            r#"{"auths": {"example.com": {"auth": "bWU6eA=="}}}"#,
        ),
    ] {
        for folder in ["app", "extra"] {
            let project = made_up::project(Vec::new());
            project.append(FOLDER);
            project.write("extra/ca.pem", block("CERTIFICATE"));
            project.write(format!("{folder}/{name}"), text);
            let refusal = format!("looks like a credential: {name}\n");
            project.run("build").exits(2).says(&refusal);
        }
    }
}

#[test]
fn a_token_in_a_repository_s_config_never_goes_in() {
    let project = made_up::project(Vec::new());
    project.append(FOLDER);
    project.write("extra/code.py", "");
    let clone = "cd extra; git init -q; git remote add origin https://me:hunter2@example.com/a";
    project.shell(clone).ok();
    assert_eq!(built_files(&project, "extra/"), "code.py");
    project.append("include = ['.git']\n");
    project
        .run("build")
        .exits(2)
        .says("credential: .git/config");
}

#[test]
fn a_link_out_of_the_folder_gives_way_to_its_file() {
    let project = made_up::project(Vec::new());
    project.append("[[files]]\nsource = 'hub/snapshots/main'\ndest = '/model'\n");
    project.write("shared/config.yaml", "rate: 1");
    project.write("hub/blobs/0a1b", "weights");
    let links = "ln -s ../shared/config.yaml app; ln -s main.py app/alias.py
        mkdir -p hub/snapshots/main; ln -s ../../blobs/0a1b hub/snapshots/main/model.h5";
    project.shell(links).ok();
    project.run("build -o oci:out").ok();
    let files = project.files("out");
    assert_eq!(files["app/config.yaml"].2, sha256("rate: 1"));
    assert_eq!(files["model/model.h5"].2, sha256("weights"));
    assert_eq!(files["app/alias.py"].2, "main.py");
}

#[test]
fn a_link_that_would_dangle_is_refused_unless_the_spec_names_it() {
    for (target, why) in [
        ("missing", "leads nowhere"),
        ("/mnt/data", "has an absolute path"),
        ("big.log", "leads to a file that is left out"),
    ] {
        let project = made_up::project(Vec::new());
        project.write("app/big.log", "x");
        project.append("exclude = ['*.log']\n");
        project.shell(&format!("ln -s {target} app/data")).ok();
        project
            .run("build")
            .exits(2)
            .says("the link data")
            .says(why);
        project.append("include = ['data']\n");
        project.run("build -o oci:out").ok();
        assert_eq!(project.files("out")["app/data"].2, target);
    }
}

#[test]
fn a_name_in_latin_1_is_refused_only_if_it_would_go_in() {
    let project = made_up::project(Vec::new());
    project.write(OsStr::from_bytes(b"app/r\xe9sum\xe9.doc"), "x");
    project.run("build").exits(2).says("rename it");
    project.write("app/.dockerignore", b"# pas les r\xe9sum\xe9s\n*.doc\n");
    assert_eq!(built_files(&project, "app/"), ".dockerignore main.py");
}
