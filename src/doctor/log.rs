//! Reads a log as a stream, and matches its lines against the messages that we know.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, Read};

use anyhow::{Result, bail};
use lazy_regex::regex;
use regex::Captures;

use super::Finding;
use super::fatal::Fatal;
use super::knowledge::{KNOWLEDGE, Meaning, Message, Pattern};
use super::wording::{fill, fill_remedy, quote};
use crate::remedy::Remedy;
use crate::util::error::Failure;

/// A longer line is read in pieces, which overlap by more than any message is long.
const PIECE: u64 = 256 << 10;
const OVERLAP: usize = 2 << 10;
/// Causes that are kept of one message, such as the libraries that are missing.
const MAX_CAUSES: usize = 12;
/// The sign that the command line can give in place of the log.
const GPU_JOB: &str = "gpu-job";
/// How UTF-16 of either byte order starts, and how gzip, zip, xz, bzip2 and zstd do.
const NOT_UTF8: [&[u8]; 7] = [
    b"\xff\xfe",
    b"\xfe\xff",
    b"\x1f\x8b",
    b"PK\x03\x04",
    b"\xfd7zXZ",
    b"BZh",
    b"\x28\xb5\x2f\xfd",
];

/// What a log has shown so far.
#[derive(Default)]
struct Seen {
    /// Signs, and the ids of messages.
    names: BTreeSet<&'static str>,
    /// By the message's place in the knowledge.
    messages: BTreeMap<usize, Sighting>,
    fatal: Fatal,
}

struct Sighting {
    first_line: u64,
    /// The groups of each match that differs.
    causes: Vec<Vec<String>>,
}

/// The findings, the gravest first. `gpu_job` says that the job was given a GPU, which its log may
/// not show.
pub fn explain(log: impl BufRead, gpu_job: bool) -> Result<Vec<Finding>> {
    let mut seen = read(log)?;
    if gpu_job {
        seen.names.insert(GPU_JOB);
    }
    let found = seen.found();
    let is_death_known = found.iter().any(|(message, _)| message.is_deadly());
    let mut findings = Vec::from_iter(seen.fatal.finding(is_death_known));
    findings.splice(..0, found.into_iter().map(|(_, finding)| finding));
    findings.sort_by_key(|finding| finding.severity);
    Ok(findings)
}

/// The findings of known messages only, for a caller that shows the failure itself.
pub fn explain_text(text: &str) -> Vec<Finding> {
    let found = read(text.as_bytes()).unwrap_or_default().found();
    found.into_iter().map(|(_, finding)| finding).collect()
}

fn read(mut log: impl BufRead) -> Result<Seen> {
    let starts_with = |mark: &&[u8]| log.fill_buf().is_ok_and(|start| start.starts_with(mark));
    if NOT_UTF8.iter().any(starts_with) {
        bail!(
            Failure::usage("the log is compressed, or in UTF-16")
                .hint("give it as plain UTF-8 text")
        );
    }
    let mut seen = Seen::default();
    let mut piece = Vec::new();
    let mut number = 1;
    while log.by_ref().take(PIECE).read_until(b'\n', &mut piece)? > 0 {
        for line in plain(&String::from_utf8_lossy(&piece)).split(['\n', '\r']) {
            seen.look(line, number);
        }
        if piece.ends_with(b"\n") {
            number += 1;
            piece.clear();
        } else {
            piece.drain(..piece.len().saturating_sub(OVERLAP));
        }
    }
    Ok(seen)
}

/// Undoes what platforms do to a line: JSON's escapes, colour codes, which SageMaker writes with
/// `#033`, and the no-break spaces of a web console.
fn plain(line: &str) -> Cow<'_, str> {
    let escape = regex!(r#"\\(?:u[0-9a-fA-F]{4}|["\\/nrt])"#);
    let colour = regex!(r"(?:\x1b|#033)\[[0-9;]*[A-Za-z]");
    let unescape = |found: &Captures| {
        serde_json::from_str::<String>(&format!("\"{}\"", &found[0])).unwrap_or_default()
    };
    let plain = match escape.replace_all(line, unescape) {
        Cow::Borrowed(line) => colour.replace_all(line, ""),
        Cow::Owned(line) => colour.replace_all(&line, "").into_owned().into(),
    };
    if plain.contains('\u{a0}') {
        plain.replace('\u{a0}', " ").into()
    } else {
        plain
    }
}

impl Seen {
    fn look(&mut self, line: &str, number: u64) {
        let line = line.trim_start_matches('\u{feff}');
        let mut messages = Vec::new();
        for pattern in KNOWLEDGE.matching(line) {
            match &pattern.meaning {
                Meaning::Sign(name) => {
                    self.names.insert(name);
                }
                Meaning::Message(index) => {
                    messages.push(&KNOWLEDGE.messages[*index]);
                    self.note(*index, pattern, line, number);
                }
                Meaning::Fatal(rank) => {
                    if let Some(words) = pattern.groups(line).flatten().next() {
                        self.fatal.note_crash(&words, number, *rank);
                    }
                }
            }
        }
        self.fatal.read(line, number, &messages);
    }

    fn note(&mut self, index: usize, pattern: &Pattern, line: &str, number: u64) {
        self.names.insert(&KNOWLEDGE.messages[index].id);
        let sighting = self.messages.entry(index).or_insert(Sighting {
            first_line: number,
            causes: Vec::new(),
        });
        for groups in pattern.groups(line) {
            let groups: Vec<String> = groups.iter().map(|group| quote(group)).collect();
            if sighting.causes.len() < MAX_CAUSES && !sighting.causes.contains(&groups) {
                sighting.causes.push(groups);
            }
        }
    }

    /// One finding for each id. The gravest come first, and of errors those that end a job.
    fn found(&self) -> Vec<(&'static Message, Finding)> {
        let shows = |name: &String| self.names.contains(name.as_str());
        let mut found: Vec<(&Message, Finding)> = Vec::new();
        for (index, message) in KNOWLEDGE.messages.iter().enumerate() {
            let sighting = self.messages.get(&index);
            let is_matched = sighting.is_some() || message.patterns.is_empty();
            let holds = message.with.iter().all(shows) && !message.unless.iter().any(shows);
            let is_new = found.iter().all(|(other, _)| other.id != message.id);
            if is_matched && holds && is_new {
                found.push((message, message.finding(sighting)));
            }
        }
        found.sort_by_key(|(message, _)| (message.severity, !message.is_deadly()));
        found
    }
}

impl Message {
    fn finding(&self, sighting: Option<&Sighting>) -> Finding {
        let causes = sighting.map_or(&[][..], |sighting| &sighting.causes);
        let remedies = self
            .remedies
            .iter()
            .filter_map(|it| fill_remedy(it, causes));
        let remedies = Vec::from_iter(remedies);
        let as_edits = (!remedies.is_empty()).then(|| Remedy::one_of(&remedies));
        let fix = match as_edits.or(self.spec.clone()) {
            Some(spec) => format!("{}. In a spec: {spec}", self.fix),
            None => self.fix.clone(),
        };
        Finding {
            id: self.id.clone(),
            severity: self.severity,
            cause: fill(&self.cause, causes),
            fix: fill(&fix, causes),
            line: sighting.map(|sighting| sighting.first_line),
            remedies,
            is_general: self.general,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_gets_no_unknown_finding() {
        assert!(super::explain_text("ValueError: bad\nSegmentation fault").is_empty());
    }
}
