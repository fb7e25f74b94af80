//! Small things that are done to text, for messages and names.

use std::fmt;

use lazy_regex::regex;

/// Items as a sentence lists them, separated by commas.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items
        .into_iter()
        .map(|item| item.to_string())
        .collect::<Vec<_>>()
        .join(", ")
}

/// A size in decimal units, as registries show them.
pub fn size(bytes: u64) -> String {
    match bytes as f64 {
        n if n >= 1e9 => format!("{:.2} GB", n / 1e9),
        n if n >= 1e6 => format!("{:.1} MB", n / 1e6),
        n if n >= 1e3 => format!("{:.1} kB", n / 1e3),
        n => format!("{n} B"),
    }
}

/// Takes the secrets out of every URL.
pub fn redact(text: &str) -> String {
    super::url_secrets::conceal(&star_out_logins(text))
}

/// The length stays, so that places in the text still hold.
pub fn star_out_logins(text: &str) -> String {
    let credentials = regex!(r#"://([^/\s"']+)@"#);
    if !text.contains("://") {
        return text.to_owned();
    }
    credentials
        .replace_all(text, |found: &regex::Captures| {
            format!("://{}@", "*".repeat(found[1].len()))
        })
        .into_owned()
}

/// The candidate that `word` is most likely a slip for.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let scored = candidates
        .into_iter()
        .map(|other| (strsim::jaro_winkler(&word, &other.to_lowercase()), other));
    scored
        .filter(|(score, _)| *score > 0.75)
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, other)| other)
}

/// The last lines of a program's output.
pub fn tail(text: &str, lines: usize) -> String {
    let all: Vec<&str> = text.trim_end().lines().collect();
    all[all.len().saturating_sub(lines)..].join("\n")
}

/// The letters and digits of a name in lower case, with a dash for each run of anything else.
pub fn slug(name: &str) -> String {
    let words = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("-").to_lowercase()
}

/// Text as one word for a shell.
pub fn shell_word(text: &str) -> String {
    match shlex::try_quote(text) {
        Ok(quoted) => quoted.into_owned(),
        // No program's argument or variable can hold what follows a NUL byte.
        Err(_) => shell_word(text.split('\0').next().unwrap_or_default()),
    }
}

/// As `a, b and 3 more`, with at most `shown` of the items.
pub fn list_first<T: std::fmt::Display>(
    shown: usize,
    items: impl IntoIterator<Item = T>,
) -> String {
    let mut items = items.into_iter();
    let first = list(items.by_ref().take(shown));
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
