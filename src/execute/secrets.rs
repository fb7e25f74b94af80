//! The secrets that `[[run]]` steps may use, and must not keep.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Context, Result, bail};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::bytes::{Regex, RegexBuilder};

use crate::layer::{FileTree, Layer, Node};
use crate::runtime::StepFailed;
use crate::spec::Run;
use crate::store::Store;
use crate::util::error::Failure;
use crate::util::text::tail;

const LOG_LINES: usize = 60;
/// Bytes of a file that are searched at once.
const CHUNK: u64 = 1 << 20;
const LEAK_HINT: &str = "remove that file in the same step";

/// Each value by its name.
pub struct Secrets<'a>(BTreeMap<&'a str, String>);

impl<'a> Secrets<'a> {
    pub fn of(runs: &'a [Run]) -> Result<Self> {
        let mut secrets = BTreeMap::new();
        for run in runs {
            for name in run.secrets.iter().map(|name| name.0.as_str()) {
                let value = std::env::var(name).unwrap_or_default();
                if value.is_empty() {
                    let message = format!("`{}` needs the secret {name}", run.command);
                    bail!(Failure::usage(message).hint(format!("export {name} before the build")));
                }
                secrets.insert(name, value);
            }
        }
        Ok(Self(secrets))
    }

    pub fn names(&self) -> Vec<&str> {
        self.0.keys().copied().collect()
    }

    pub fn assignments(&self) -> impl Iterator<Item = String> {
        self.0.iter().map(|(name, value)| format!("{name}={value}"))
    }

    /// The log is cut only now, since a secret of several lines could be cut in two. Each of its
    /// lines is hidden by itself, since BuildKit puts a prefix before each line of a log.
    pub fn hidden_in(&self, mut error: anyhow::Error) -> anyhow::Error {
        if let Some(failed) = error.downcast_mut::<StepFailed>() {
            for (name, value) in &self.0 {
                let lines = value.lines().map(|line| line.trim().to_owned());
                for text in spellings(value).into_iter().chain(lines) {
                    if !text.is_empty() {
                        failed.log = failed.log.replace(&text, &format!("${{{name}}}"));
                    }
                }
            }
            failed.log = tail(&failed.log, LOG_LINES);
        }
        error
    }

    pub fn refuse_in_files(&self, files: &FileTree, run: &Run) -> Result<()> {
        for (name, value) in &self.0 {
            let search = Search::of(value)?;
            for (path, node) in files.iter() {
                let is_leak = match node {
                    _ if search.finds_in(path.as_bytes())? => true,
                    Node::Symlink(target) => search.finds_in(target.as_bytes())?,
                    Node::File { data, .. } => search.finds_in(data.open()?)?,
                    _ => false,
                };
                if is_leak {
                    let hide =
                        |path: String, text: &String| path.replace(text, &format!("${{{name}}}"));
                    let path = spellings(value).iter().fold(path.to_owned(), hide);
                    let command = &run.command;
                    let message = format!("`{command}` has written the secret {name} to /{path}");
                    bail!(Failure::failed(message).hint(LEAK_HINT));
                }
            }
        }
        Ok(())
    }

    /// For a layer that an engine has built.
    pub fn refuse_in_layer(&self, store: &Store, layer: &Layer) -> Result<()> {
        for (name, value) in &self.0 {
            if Search::of(value)?.finds_in(layer.tar(store)?)? {
                let message = format!("a [[run]] step has written the secret {name} to a file");
                let hint = format!("{LEAK_HINT}, and prune the engine's build cache");
                bail!(Failure::failed(message).hint(hint));
            }
        }
        Ok(())
    }
}

/// The secret as it is, as a URL holds it, and in base64 at each of the three offsets that it may
/// have in a longer text, such as `user:secret`.
fn spellings(value: &str) -> Vec<String> {
    /// A shorter text would be found in innocent files.
    const SHORTEST: usize = 8;
    let value = value.trim();
    let mut others = vec![utf8_percent_encode(value, NON_ALPHANUMERIC).to_string()];
    others.push(url::form_urlencoded::byte_serialize(value.as_bytes()).collect());
    for offset in 0..3 {
        let bytes = [&[0; 2][..offset], value.as_bytes()].concat();
        for alphabet in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
            // The letters at each end hold bits of the neighbours too.
            let own = (offset * 8).div_ceil(6)..bytes.len() * 8 / 6;
            others.extend(alphabet.encode(&bytes).get(own).map(String::from));
        }
    }
    others.retain(|text| text.len() >= SHORTEST);
    [vec![value.to_owned()], others].concat()
}

struct Search {
    pattern: Regex,
    /// The most bytes that a match can have.
    longest: usize,
}

impl Search {
    /// Programs differ in which bytes they escape, and `base64` breaks its lines.
    fn of(value: &str) -> Result<Self> {
        let plain_or_escaped = |byte: u8| format!(r"(?:\x{byte:02x}|%(?i:{byte:02x}))");
        let mut choices = vec![
            value
                .trim()
                .bytes()
                .map(plain_or_escaped)
                .collect::<String>(),
        ];
        for text in &spellings(value)[1..] {
            let letters: Vec<String> = text.bytes().map(|byte| format!(r"\x{byte:02x}")).collect();
            choices.push(letters.join(r"(?:\r?\n)?"));
        }
        let mut builder = RegexBuilder::new(&choices.join("|"));
        // The error would quote the pattern.
        let pattern = builder.unicode(false).size_limit(1 << 28).build().ok();
        Ok(Self {
            pattern: pattern.context("a secret is too long to search for")?,
            longest: 9 * value.len(),
        })
    }

    fn finds_in(&self, mut reader: impl Read) -> Result<bool> {
        let mut window = Vec::new();
        while reader.by_ref().take(CHUNK).read_to_end(&mut window)? > 0 {
            if self.pattern.is_match(&window) {
                return Ok(true);
            }
            // A match may lie across two chunks.
            window.drain(..window.len().saturating_sub(self.longest));
        }
        Ok(false)
    }
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::Search;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 32, rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_secret_is_found_in_base64_wherever_it_lies(
            before in "[ -~]{0,9}", secret in "[!-~]{8,30}", after in "[ -~]{0,4}"
        ) {
            let encode = |text: String| base64::engine::general_purpose::STANDARD.encode(text);
            let search = Search::of(&secret).unwrap();
            let with = encode(format!("{before}{secret}{after}"));
            let without = encode(format!("{before} {after}"));
            prop_assert!(search.finds_in(with.as_bytes()).unwrap());
            prop_assert!(!search.finds_in(without.as_bytes()).unwrap());
        }
    }
}
