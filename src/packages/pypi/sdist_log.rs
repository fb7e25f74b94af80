//! What is shown of an sdist that fails to build.

use std::path::Path;
use std::sync::LazyLock;

use lazy_regex::regex;
use pep508_rs::Requirement;
use regex::Regex;

use crate::runtime::StepFailed;
use crate::util::text::tail;

const SHOWN_LINES: usize = 6;

/// The name of a package of the index whose sdist did not build.
#[derive(Debug, thiserror::Error)]
#[error("{0} has no wheel for this Python")]
pub struct Unbuilt(pub pep508_rs::PackageName);

/// Moves the log of a failed build to `file`, and leaves its cause in the error.
pub(super) fn shorten(mut error: anyhow::Error, file: &Path) -> anyhow::Error {
    if let Some(failed) = error.downcast_mut::<StepFailed>()
        && fs_err::write(file, &failed.log).is_ok()
    {
        let cause = cause_in(&failed.log);
        failed.log = format!("{cause}\nthe whole log is in {}", file.display());
    }
    error
}

/// The requirement that setuptools has tried to fetch for `setup_requires`, with no network.
pub(super) fn unfetched(log: &str) -> Option<Requirement> {
    static UNFETCHED: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = r"(?:No matching distribution found for |Requirement\.parse\(')([^\s']+)";
        Regex::new(pattern).unwrap()
    });
    UNFETCHED.captures(log)?[1].parse().ok()
}

/// The first errors that are not pip's own account of having failed.
fn cause_in(log: &str) -> String {
    let error = regex!(r"(?i)^[\w.]*(error|exception)\b|\berror:|CMake Error|: not found$");
    static PIP: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = "subprocess-exited|metadata-generation-failed|Failed (building|cleaning|to build)\
                       |Command errored out|failed-wheel-build|legacy-install";
        Regex::new(pattern).unwrap()
    });
    let mut shown: Vec<&str> = Vec::new();
    for line in log.lines().map(str::trim) {
        if error.is_match(line) && !PIP.is_match(line) && !shown.contains(&line) {
            shown.push(line);
        }
    }
    if shown.is_empty() {
        return tail(log, 2 * SHOWN_LINES);
    }
    shown.truncate(SHOWN_LINES);
    shown.join("\n")
}
