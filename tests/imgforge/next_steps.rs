//! A download that fails names the next step that fits its cause.

use crate::support::made_up::{self, wheel};
use crate::support::services::{Server, reply};

/// The hints of a build that must get a locked wheel from `index`.
fn hints_from(index: &Server) -> String {
    let (file, bytes) = wheel("w", "1", "", &[]);
    let url = format!("http://{}/{file}", index.host);
    let project = made_up::project_on_index((file, bytes), &index.host, Some(&url));
    let failed = project.run("build").exits(1);
    let lines = failed.stderr.lines();
    let hints: Vec<&str> = lines.filter(|line| line.starts_with("hint:")).collect();
    assert_eq!(hints.len(), 1, "{}", failed.stderr);
    hints.concat()
}

#[test]
fn an_index_that_hangs_up_points_at_the_network() {
    let hints = hints_from(&Server::resetting(|| ()));
    assert!(hints.contains("--network-timeout"), "{hints}");
}

#[test]
fn an_index_that_wants_a_login_points_at_netrc() {
    let hints = hints_from(&Server::start(|_| reply(401, &[], "")));
    assert!(hints.contains("~/.netrc"), "{hints}");
}

#[test]
fn a_file_that_is_gone_points_at_a_new_lock() {
    let hints = hints_from(&Server::start(|_| reply(404, &[], "")));
    assert!(hints.contains("imgforge lock --update"), "{hints}");
}
