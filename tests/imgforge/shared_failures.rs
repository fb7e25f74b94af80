//! A failure is met once by all the threads that wait for the work, and does not spread to other
//! work.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use toml::{Table, Value};

use crate::support::made_up::{self, wheel};
use crate::support::remade::{self, edit_lock};
use crate::support::services::{Server, reply};
use crate::support::{Outcome, Project};

/// A project with several steps that compile bytecode, each of which needs the base and a runtime.
fn project_with_bytecode() -> Project {
    let project = made_up::project(vec![wheel("tool", "1", "", &[("tool.py", b"")])]);
    project.replace("bytecode = false", "bytecode = true");
    project
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_failing_apt_install_runs_once() {
    let project = remade::on_debian(project_with_bytecode(), Vec::new());
    project.append("[apt]\npackages = ['broken']\n");
    let broken = remade::package(&project, "broken", "1", "broken_1_all.deb", b"no archive");
    edit_lock(&project, |lock| {
        remade::request(lock, "apt.packages", "broken");
        let base = lock["base"].as_table_mut().unwrap();
        base.insert("apt".into(), vec![broken].into());
    });
    let failed = project.run("build --locked -j 4 --verbose").exits(1);
    assert_eq!(
        failed.stderr.matches("run in the ").count(),
        1,
        "{}",
        failed.stderr
    );
}

/// Makes the project a matrix of two, whose first variant has one more wheel, which `index` lacks.
fn add_a_variant_with_a_lost_wheel(project: &Project, index: &Server) {
    project.replace("tensorflow = \"2.20\"\n", "");
    project.replace(
        "[pip]",
        &format!("[pip]\nindex-url = 'http://{}'", index.host),
    );
    project.append("[matrix]\ntensorflow = ['2.19', '2.20']\n");
    let file = "lost-1-py3-none-any.whl";
    let mut lost = remade::package(project, "lost", "1", file, b"never seen");
    let entry = lost.as_table_mut().unwrap();
    entry.remove("path");
    entry.insert("url".into(), format!("http://{}/{file}", index.host).into());
    edit_lock(project, |lock| {
        let mut sound = std::mem::take(lock);
        lock.extend(["format", "base"].map(|key| sound.remove_entry(key).unwrap()));
        let mut broken = sound.clone();
        remade::request(&mut broken, "stack.tensorflow", "2.19");
        broken["pip"].as_array_mut().unwrap().push(lost);
        let mut variants = Table::new();
        variants.insert("tf2.19".into(), broken.into());
        variants.insert("tf2.20".into(), sound.into());
        lock.insert("variant".into(), Value::Table(variants));
    });
}

#[test]
#[ignore = "needs the package registries and the sandbox"]
fn one_variants_404_does_not_fail_the_next() {
    let mut project = remade::on_debian(made_up::project(Vec::new()), Vec::new());
    // The layers are at hand, and the sandbox's own program is not: it is being fetched when the
    // 404 comes.
    project.cache = project.path("../own-cache");
    project.run("build").ok();
    project.replace("bytecode = false", "bytecode = true");
    add_a_variant_with_a_lost_wheel(&project, &Server::start(|_| reply(404, &[], "")));

    let built = project
        .run("build --locked --json --runtime sandbox")
        .exits(1);
    let variants = built.lines();
    assert!(
        variants[0]["error"].as_str().unwrap().contains("404"),
        "{built:?}"
    );
    assert_eq!(variants[1]["error"], serde_json::Value::Null);
}

/// An engine that fails to load any image. It gives the method and path of each request.
fn engine_that_loads_nothing() -> (Server, Arc<Mutex<Vec<String>>>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let seen = log.clone();
    let engine = Server::threaded(move |mut stream: TcpStream| {
        let mut line = String::new();
        let mut reader = BufReader::new(stream.try_clone().unwrap());
        let _ = reader.read_line(&mut line);
        seen.lock().unwrap().push(line.clone());
        // The rest ends with a pause. For a load, that is also the time for another thread to come
        // and wait.
        let pause = if line.contains("/images/load") {
            1000
        } else {
            50
        };
        stream
            .set_read_timeout(Some(Duration::from_millis(pause)))
            .unwrap();
        let _ = reader.read_to_end(&mut Vec::new());
        let json = [("Content-Type", "application/json")];
        let answer = match () {
            () if line.contains("/version") => reply(200, &json, r#"{"ApiVersion": "1.43"}"#),
            () if line.contains("/images/load") => {
                reply(500, &json, r#"{"message": "the disk is full"}"#)
            }
            () if line.starts_with("GET") && line.contains("s/json") => reply(200, &json, "[]"),
            () => reply(404, &json, r#"{"message": "No such image"}"#),
        };
        let _ = stream.write_all(&answer);
    });
    (engine, log)
}

#[test]
fn no_container_is_created_from_an_image_that_the_engine_did_not_load() {
    let project = project_with_bytecode();
    let (engine, log) = engine_that_loads_nothing();
    let mut build = project.command("build --runtime docker -j 2");
    build.env("DOCKER_HOST", format!("tcp://{}", engine.host));
    let failed = Outcome::of(&mut build).exits(1);

    let log = log.lock().unwrap();
    assert!(
        log.iter().any(|it| it.contains("/images/load")),
        "{failed:?}"
    );
    assert!(
        !log.iter().any(|it| it.contains("/containers/create")),
        "{log:#?}"
    );
}
