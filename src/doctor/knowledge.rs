//! The signs, messages and fatal lines of `messages.toml` and `messages/`, ready to match.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use regex::bytes::{Regex, RegexBuilder, RegexSet, RegexSetBuilder};
use serde::Deserialize;

use super::Severity;
use crate::remedy::Remedy;

const TEXT: &str = concat!(
    include_str!("messages.toml"),
    include_str!("messages/libraries.toml"),
    include_str!("messages/driver.toml"),
    include_str!("messages/kernels.toml"),
    include_str!("messages/limits.toml"),
    include_str!("messages/containers.toml"),
    include_str!("messages/distributed.toml"),
    include_str!("messages/python.toml"),
    include_str!("messages/keras.toml"),
    include_str!("messages/frameworks.toml"),
    include_str!("messages/models.toml"),
    include_str!("messages/storage.toml"),
    include_str!("messages/alarms.toml"),
);
/// Bytes for the states of the set's automaton. It is many times slower once they run out.
const AUTOMATON_SIZE: usize = 64 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Tables {
    signs: BTreeMap<String, String>,
    fatal: Vec<FatalLine>,
    message: Vec<Message>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FatalLine {
    patterns: Vec<String>,
    pub fix: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Message {
    pub id: String,
    pub severity: Severity,
    #[serde(default)]
    pub patterns: Vec<String>,
    #[serde(default)]
    pub with: Vec<String>,
    #[serde(default)]
    pub unless: Vec<String>,
    #[serde(default)]
    pub general: bool,
    #[serde(default)]
    pub goes_on: bool,
    pub cause: String,
    pub fix: String,
    pub spec: Option<String>,
    #[serde(default)]
    pub remedies: Vec<Remedy>,
}

/// What a pattern stands for. Messages and fatal lines go by their place in `Knowledge`.
pub enum Meaning {
    Sign(String),
    Message(usize),
    Fatal(usize),
}

pub struct Pattern {
    pub meaning: Meaning,
    text: String,
    /// A log matches few patterns, so each is compiled when it is first needed.
    regex: OnceLock<Regex>,
}

pub struct Knowledge {
    pub messages: Vec<Message>,
    pub fatal_lines: Vec<FatalLine>,
    patterns: Vec<Pattern>,
    set: RegexSet,
}

pub static KNOWLEDGE: LazyLock<Knowledge> = LazyLock::new(Knowledge::load);

impl Knowledge {
    fn load() -> Self {
        let tables: Tables = toml::from_str(TEXT).expect("our messages are valid");
        let mut patterns = Vec::new();
        for (name, text) in tables.signs {
            patterns.push(Pattern::new(Meaning::Sign(name), &text));
        }
        for (index, message) in tables.message.iter().enumerate() {
            for text in &message.patterns {
                patterns.push(Pattern::new(Meaning::Message(index), text));
            }
        }
        for (index, fatal) in tables.fatal.iter().enumerate() {
            for text in &fatal.patterns {
                patterns.push(Pattern::new(Meaning::Fatal(index), text));
            }
        }
        let set = RegexSetBuilder::new(patterns.iter().map(|pattern| &pattern.text))
            .unicode(false)
            .dfa_size_limit(AUTOMATON_SIZE)
            .build()
            .expect("our patterns are valid");
        Self {
            messages: tables.message,
            fatal_lines: tables.fatal,
            patterns,
            set,
        }
    }

    /// The patterns that match a line. Those of general messages give way to any other message.
    pub fn matching(&self, line: &str) -> Vec<&Pattern> {
        if !self.set.is_match(line.as_bytes()) {
            return Vec::new();
        }
        let indexes = self.set.matches(line.as_bytes()).into_iter();
        let mut matching: Vec<&Pattern> = indexes.map(|index| &self.patterns[index]).collect();
        let is_general = |pattern: &Pattern| match pattern.meaning {
            Meaning::Message(index) => Some(self.messages[index].general),
            _ => None,
        };
        if matching
            .iter()
            .any(|message| is_general(message) == Some(false))
        {
            matching.retain(|message| is_general(message) != Some(true));
        }
        matching
    }
}

impl Message {
    /// Whether a job dies of it.
    pub fn is_deadly(&self) -> bool {
        self.severity == Severity::Error && !self.goes_on
    }
}

impl Pattern {
    fn new(meaning: Meaning, text: &str) -> Self {
        Self {
            meaning,
            text: text.to_owned(),
            regex: OnceLock::new(),
        }
    }

    /// For each match in the line, the groups that took part in it.
    pub fn groups(&self, line: &str) -> impl Iterator<Item = Vec<String>> {
        let regex = self.regex.get_or_init(|| {
            let regex = RegexBuilder::new(&self.text).unicode(false).build();
            regex.expect("our patterns are valid")
        });
        regex.captures_iter(line.as_bytes()).map(|found| {
            let groups = found.iter().skip(1).flatten();
            groups
                .map(|group| String::from_utf8_lossy(group.as_bytes()).into_owned())
                .collect()
        })
    }
}
