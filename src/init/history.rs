//! When a project's files were last changed.

use std::path::Path;
use std::process::Command;

use jiff::civil::Date;

use crate::util::process::logged;

/// The day of the last commit to these paths by a person. A bot raises one pin and tests nothing.
/// A shallow clone gives none, since every file seems to be from its one commit.
pub fn last_change(folder: &Path, paths: &[String]) -> Option<Date> {
    let git = |arguments: &[&str], paths: &[String]| {
        let mut git = Command::new("git");
        // A repository's own settings could have a program run for each signature.
        git.args(["-c", "log.showSignature=false"])
            .args(arguments)
            .args(paths);
        let output = logged(git.current_dir(folder).env_remove("GIT_DIR"))
            .output()
            .ok()?;
        Some(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    if git(&["rev-parse", "--is-shallow-repository"], &[])?.trim() != "false" {
        return None;
    }
    let arguments = ["log", "--no-merges", "-200", "--format=%as %an", "--"];
    let log = git(&arguments, paths)?;
    let is_bot = |author: &str| {
        let author = author.to_lowercase();
        ["[bot]", "-bot", " bot"]
            .iter()
            .any(|end| author.ends_with(end))
    };
    let commits = log.lines().filter_map(|line| line.split_once(' '));
    let days = commits.filter(|(_, author)| !is_bot(author));
    days.filter_map(|(day, _)| day.parse().ok()).max()
}
