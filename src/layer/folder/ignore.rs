//! Patterns as `.dockerignore` has them: from the top of the folder, and the last one that matches
//! decides.

use std::path::Path;

use anyhow::{Result, anyhow};
use regex::Regex;

const SPECIAL: [char; 4] = ['*', '?', '[', '\\'];

#[derive(Clone, Default)]
pub struct Patterns(Vec<Pattern>);

#[derive(Clone)]
struct Pattern {
    text: String,
    regex: Regex,
    keeps: bool,
}

impl Patterns {
    /// A `!` in front turns `keeps` round.
    pub fn add(&mut self, line: &str, keeps: bool) -> Result<()> {
        let (text, keeps) = match line.trim().strip_prefix('!') {
            Some(rest) => (rest.trim(), !keeps),
            None => (line.trim(), keeps),
        };
        let text = cleaned(text);
        if text.is_empty() || line.starts_with('#') {
            return Ok(());
        }
        let regex = Regex::new(&format!("(?s)^{}$", as_regex(&text)));
        let regex =
            regex.map_err(|_| anyhow!("`{text}` is not a pattern; write \\[ for a bracket"))?;
        self.0.push(Pattern { text, regex, keeps });
        Ok(())
    }

    /// These patterns, and then `later`.
    pub(super) fn followed_by(mut self, later: &Self) -> Self {
        self.0.extend(later.0.iter().cloned());
        self
    }

    /// Whether the path is kept, if a pattern matches it or a folder above it.
    pub fn verdict(&self, path: &str) -> Option<bool> {
        let matches = |pattern: &&Pattern| {
            let mut places = Path::new(path).ancestors().filter_map(Path::to_str);
            places.any(|place| !place.is_empty() && pattern.regex.is_match(place))
        };
        self.0.iter().rfind(matches).map(|pattern| pattern.keeps)
    }

    /// Whether a pattern that keeps matches this very path, and spells out its last name.
    pub fn names(&self, path: &str) -> bool {
        self.0.iter().any(|pattern| {
            let name = pattern.text.rsplit('/').next().unwrap_or_default();
            pattern.keeps && !name.contains(['*', '?']) && pattern.regex.is_match(path)
        })
    }

    /// As `names`, for a path that may have lost folders at its start.
    pub fn names_ending(&self, path: &str) -> bool {
        let mut keeping = self.0.iter().filter(|pattern| pattern.keeps);
        self.names(path) || keeping.any(|pattern| Path::new(&pattern.text).ends_with(path))
    }

    /// Whether something below a folder that is left out could still be kept.
    pub fn may_keep_below(&self, folder: &str) -> bool {
        let folder = format!("{folder}/");
        let mut keeping = self.0.iter().filter(|pattern| pattern.keeps);
        keeping.any(|pattern| {
            let start = pattern.text.split(SPECIAL).next().unwrap_or_default();
            start.starts_with(&folder) || folder.starts_with(start)
        })
    }
}

/// Without `.`, empty parts, and each `..` that follows a name.
fn cleaned(pattern: &str) -> String {
    let mut parts = Vec::new();
    for part in pattern.split('/') {
        match part {
            "" | "." => {}
            ".." if parts.last().is_some_and(|last| *last != "..") => drop(parts.pop()),
            name => parts.push(name),
        }
    }
    parts.join("/")
}

fn as_regex(pattern: &str) -> String {
    // Docker takes `**` before plain text for any start, so `**.log` matches at each depth.
    if let Some(ending) = pattern.strip_prefix("**")
        && !ending.starts_with('/')
        && !ending.contains(SPECIAL)
    {
        return format!(".*{}", regex::escape(ending));
    }
    let mut regex = String::new();
    let mut letters = pattern.chars().peekable();
    let mut is_in_class = false;
    while let Some(letter) = letters.next() {
        match letter {
            '\\' => regex += &regex::escape(&letters.next().unwrap_or('\\').to_string()),
            '[' | ']' if is_in_class == (letter == ']') => {
                is_in_class = !is_in_class;
                regex.push(letter);
            }
            '^' | '-' if is_in_class => regex.push(letter),
            '*' if !is_in_class && letters.next_if_eq(&'*').is_some() => {
                letters.next_if_eq(&'/');
                regex += letters.peek().map_or(".*", |_| "(.*/)?");
            }
            '*' if !is_in_class => regex += "[^/]*",
            '?' if !is_in_class => regex += "[^/]",
            _ => regex += &regex::escape(&letter.to_string()),
        }
    }
    regex
}

#[cfg(test)]
mod tests {
    use super::Patterns;

    fn patterns(lines: &[&str]) -> Patterns {
        let mut patterns = Patterns::default();
        for line in lines {
            patterns.add(line, false).unwrap();
        }
        patterns
    }

    #[test]
    fn the_last_pattern_that_matches_decides() {
        let patterns = patterns(&["# note", "/data/", "!data/small.csv", ""]);
        assert_eq!(patterns.verdict("data/big.csv"), Some(false));
        assert_eq!(patterns.verdict("data/small.csv"), Some(true));
        assert_eq!(patterns.verdict("# note"), None);
        assert!(patterns.may_keep_below("data"));
        assert!(!patterns.may_keep_below("other"));
    }

    #[test]
    fn patterns_match_as_in_docker() {
        for (pattern, matched, unmatched) in [
            ("*.log", "a.log", "sub/a.log"),
            ("**.log", "a/b/c.log", "a/log"),
            ("**/*.ckpt", "c.ckpt", "a/ckpt"),
            ("**/tmp", "a/b/tmp/c", "a/atmp"),
            ("a/**", "a/b/c", "a"),
            ("a/**/z", "a/z", "a/bz"),
            ("a**z", "a/b/z", "abz"),
            ("a/../b", "b", "a/b"),
            ("[^a-c]?", "dx", "bx"),
            ("[!a]", "a", "b"),
            ("{a,b}", "{a,b}", "a"),
            (r"a\*", "a*", "ab"),
        ] {
            let patterns = patterns(&[pattern]);
            assert_eq!(patterns.verdict(matched), Some(false), "{pattern}");
            assert_eq!(patterns.verdict(unmatched), None, "{pattern}");
        }
    }
}
