//! A package comes from where the project's files say, and the lock keeps no token of that place.

use crate::support::made_up::{self, publish, wheel};
use crate::support::own_index::{release, requiring};
use crate::support::remade::unique_comment;
use crate::support::services::Server;
use crate::support::{CPU, Outcome, Project, sha256};

/// A wheel that the shared cache cannot have yet.
fn private_wheel(name: &str, version: &str) -> (String, Vec<u8>) {
    wheel(
        name,
        version,
        "",
        &[("private.py", unique_comment().as_bytes())],
    )
}

/// Serves an index with `private` 1.0 below `/TOKEN`, and gives its URL.
fn index_behind(project: &Project, token: &str) -> String {
    let index = Project::new("");
    publish(&index, private_wheel("private", "1.0"));
    std::fs::create_dir_all(project.path("served")).unwrap();
    std::fs::rename(index.path("index"), project.path("served").join(token)).unwrap();
    let server = Server::folder(project.path("served"), None);
    format!("http://{}/{token}", server.host)
}

/// `line` and the variable's value may have `INDEX` for the index's URL, and `HOST` for its start.
fn assert_token_stays_out(token: &str, line: &str, (name, value): (&str, &str)) {
    let project = requiring("requirements.txt", "");
    let url = index_behind(&project, token);
    let host = url.strip_suffix(token).unwrap();
    let fill = |text: &str| text.replace("INDEX", &url).replace("HOST/", host);
    project.write("requirements.txt", fill(line));
    let run = |line: &str| {
        let said = Outcome::of(project.command(line).env(name, fill(value))).ok();
        assert!(!said.stderr.contains(token), "{}", said.stderr);
    };
    run("lock --verbose");
    assert_eq!(project.locked()["private"], "1.0");
    assert!(!project.read("spec.lock").contains(token));
    std::fs::remove_file(project.wheel("private")).ok();
    run("render --locked --verbose --out context");
    assert!(!project.read("context/Dockerfile").contains(token));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_token_in_an_index_that_a_variable_holds_whole_stays_out_of_the_lock() {
    let line = "--extra-index-url ${URL}\nprivate";
    assert_token_stays_out("Zx81kLm0Qw", line, ("URL", "INDEX"));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_token_in_pip_s_own_variable_stays_out_of_the_lock() {
    assert_token_stays_out("Zx81kLm0Qw", "private", ("PIP_EXTRA_INDEX_URL", "INDEX"));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_token_in_a_wheel_s_url_that_a_variable_holds_whole_stays_out_of_the_lock() {
    let url = "INDEX/private/private-1.0-py3-none-any.whl";
    assert_token_stays_out("Zx81kLm0Qw", "private @ ${URL}", ("URL", url));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_token_of_digits_stays_out_of_the_lock() {
    let line = "--extra-index-url HOST/${ACCESS}\nprivate";
    assert_token_stays_out("481516234299", line, ("ACCESS", "481516234299"));
}

/// The index has toolz 1.0 and cytoolz 1.0, and the folder `wheels` has toolz 0.0.1.
fn with_no_index(packages: &str) -> Project {
    let lines = format!("--no-index\n--find-links wheels\n{packages}");
    let project = requiring("requirements.txt", lines);
    release(&project, "toolz", "1.0");
    release(&project, "cytoolz", "1.0");
    let (file, bytes) = wheel("toolz", "0.0.1", "", &[]);
    project.write(format!("wheels/{file}"), bytes);
    project
}

#[test]
#[ignore = "needs the package registries"]
fn under_no_index_the_linked_wheel_wins_over_a_newer_one() {
    let project = with_no_index("toolz");
    project.run("lock").ok();
    assert_eq!(project.locked()["toolz"], "0.0.1");
    assert!(
        project
            .read("spec.lock")
            .contains("path = \"wheels/toolz-0.0.1")
    );
}

#[test]
#[ignore = "needs the package registries"]
fn under_no_index_a_package_that_only_the_index_has_is_refused() {
    with_no_index("toolz\ncytoolz")
        .run("lock")
        .exits(3)
        .says("no --find-links has cytoolz");
}

#[test]
#[ignore = "needs the package registries"]
fn a_new_wheel_among_the_links_makes_the_lock_stale() {
    let project = with_no_index("toolz");
    project.run("lock").ok();
    project.run("lock --check").ok();
    let (file, bytes) = private_wheel("toolz", "0.0.1");
    project.write(format!("wheels/{file}"), &bytes);
    project.run("lock --check").exits(1).says("stale");
    project.run("lock").ok();
    assert!(project.read("spec.lock").contains(&sha256(bytes)));
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn no_binary_takes_the_sdist() {
    let project = Project::real(&format!(
        "{CPU}[pip]\nrequirements = ['requirements.txt']\n"
    ));
    project.write("requirements.txt", "--no-binary toolz\ntoolz==0.12.1\n");
    project.run("lock").ok();
    assert!(project.read("spec.lock").contains("toolz-0.12.1.tar.gz"));
}

#[test]
fn no_binary_for_all_is_refused() {
    requiring("requirements.txt", "--no-binary :all:\n")
        .run("lock --offline")
        .exits(2)
        .says("requirements.txt:1")
        .says("comes only as a wheel");
}

#[test]
#[ignore = "needs the package registries"]
fn a_pylock_s_private_wheel_is_taken_though_the_index_has_its_name() {
    let project = requiring("pylock.toml", "");
    release(&project, "private", "1.0");
    let (file, bytes) = private_wheel("private", "1.0");
    project.write(format!("served/{file}"), &bytes);
    let host = Server::folder(project.path("served"), None).host;
    let hash = sha256(bytes);
    let pylock = format!(
        "lock-version = '1.0'\n[[packages]]\nname = 'private'\nversion = '1.0'\n\
         wheels = [{{ url = 'http://{host}/{file}', hashes = {{ sha256 = '{hash}' }} }}]\n"
    );
    project.write("pylock.toml", pylock);
    project.run("lock").ok();
    let lock = project.read("spec.lock");
    assert!(lock.contains(&hash) && lock.contains(&host), "{lock}");
}

#[test]
#[ignore = "needs the package registries"]
fn the_hashes_of_other_tools_are_checked() {
    let (file, bytes) = wheel("tool", "1.0", "", &[]);
    let poetry = "[tool.poetry.dependencies]\ntool = '*'\n";
    let poetry_lock = format!(
        "[[package]]\nname = 'tool'\nversion = '1.0'\nfiles = [{{ file = '{file}', hash = 'sha256:HASH' }}]"
    );
    let pipenv_lock = r#"{"default": {"tool": {"version": "==1.0", "hashes": ["sha256:HASH"]}}}"#;
    for (name, text) in [
        ("poetry.lock", &*poetry_lock),
        ("Pipfile.lock", pipenv_lock),
    ] {
        let project = requiring(name, text.replace("HASH", &sha256("another file")));
        project.write("pyproject.toml", poetry);
        release(&project, "tool", "1.0");
        project.run("lock").exits(3).says("not among the hashes");
        project.write(name, text.replace("HASH", &sha256(&bytes)));
        project.run("lock").ok();
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_change_to_a_local_project_s_file_of_requirements_makes_the_lock_stale() {
    let project = Project::real(&format!("{CPU}[pip]\npackages = ['./mine']\n"));
    let setup = "import setuptools\n\
        setuptools.setup(name='mine', version='1', packages=[], \
        install_requires=open('requirements/base.txt').read().split())\n";
    project.write("mine/setup.py", setup);
    project.write("mine/requirements/base.txt", "six\n");
    project.run("lock").ok();
    project.write("mine/code.py", "");
    project.run("lock --check").ok();
    project.write("mine/requirements/base.txt", "six\ntoolz\n");
    project.run("lock --check").exits(1).says("stale");
    project.run("lock").ok();
    assert!(project.locked().contains_key("toolz"));
}

#[test]
#[ignore = "needs the package registries"]
fn a_comment_in_latin_1_is_passed_over() {
    let project = requiring(
        "requirements.txt",
        b"# d\xe9pendances\ntool  # d\xe9j\xe0\n",
    );
    release(&project, "tool", "1.0");
    project.run("lock").ok();
    assert_eq!(project.locked()["tool"], "1.0");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_the_log_of_a_failed_sdist_outlasts_the_cache_s_tidying() {
    let project = Project::new(&format!("{CPU}[pip]\npackages = ['./broken-1.tar.gz']\n"));
    let backend = "print('a line\\n' * 200)\nraise SystemExit('the first cause')\n";
    let pyproject =
        "[build-system]\nrequires = []\nbuild-backend = 'backend'\nbackend-path = ['.']\n";
    let files = [
        ("broken-1/backend.py", backend),
        ("broken-1/pyproject.toml", pyproject),
    ];
    project.write(
        "broken-1.tar",
        made_up::tar(&files.map(|(name, text)| (name, text.as_bytes()))),
    );
    project.shell("gzip broken-1.tar").ok();
    let failed = Outcome::of(project.command("build").env("IMGFORGE_CACHE_SIZE", "1kB")).exits(1);
    let mut words = failed.stderr.split_whitespace();
    let log = words
        .find(|word| word.ends_with(".log"))
        .expect(&failed.stderr);
    assert!(
        std::fs::read_to_string(log)
            .unwrap()
            .contains("the first cause")
    );
}
