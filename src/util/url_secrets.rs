//! Tokens in the path or the query of a URL. A lock, a Dockerfile or a message gets a placeholder,
//! and a request gets the token. The placeholder is `${NAME}` where a variable gave the token alone.

use std::collections::BTreeMap;
use std::sync::{LazyLock, RwLock};

use lazy_regex::regex;
use regex::Regex;
use url::Url;

/// A shorter value would be found in innocent text.
const SHORTEST: usize = 6;
/// A variable with one of these words in its name says which file is meant, and so belongs in a lock.
const PUBLIC: [&str; 7] = ["VERSION", "TAG", "BRANCH", "REF", "REV", "COMMIT", "SHA"];
/// Stands for a token that has no variable of its own.
const PLACEHOLDER: &str = "-secret-";

static SECRET_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new("(?i)token|key|secret|pass|auth|credential|sig").unwrap());

/// The names of variables, by each spelling of their values.
static NAMES: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());
/// Whole URLs from settings and variables. Any part of one may be a token.
static SETTINGS: RwLock<Vec<Url>> = RwLock::new(Vec::new());

/// Notes a variable whose value is a part of a URL's path or query.
pub fn remember(name: &str, value: &str) {
    let is_version = value.contains('.') && value.parse::<pep440_rs::Version>().is_ok();
    let is_public = is_version || name.split('_').any(|word| PUBLIC.contains(&word));
    let is_secret = SECRET_NAME.is_match(name) || (!is_public && value.len() >= SHORTEST);
    if !is_secret || value.is_empty() {
        return;
    }
    let mut url = Url::parse("http://host").expect("it is a URL");
    url.set_path(value);
    url.set_query(Some(value));
    let in_path = url.path().trim_start_matches('/');
    let mut names = NAMES.write().unwrap();
    for spelling in [value, in_path, url.query().unwrap_or(value)] {
        names.insert(spelling.into(), name.into());
    }
}

/// Notes the URL of an index or a mirror, or one that a variable holds whole.
pub fn remember_setting(url: &Url) {
    let mut settings = SETTINGS.write().unwrap();
    if url.scheme() != "file" && !settings.contains(url) {
        settings.push(url.clone());
    }
}

/// Whether a part of a path is anything but a word, a name with a version, a time or a file's name.
fn may_be_token(segment: &str) -> bool {
    static ORDINARY: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"[+_]?[a-z]{1,14}([-_.][a-z]{1,14})*",
            r"[a-z]{0,8}-?\d{1,3}(\.\d{1,3})*",
            r"\d{8}T\d{6}Z",
            r".+\.(whl|zip|gz|bz2|html|git)(@.*)?",
        ];
        Regex::new(&format!("^({})$", kinds.join("|"))).unwrap()
    });
    let says_so = ["token", "secret"]
        .iter()
        .any(|word| segment.contains(word));
    let is_ordinary = ORDINARY.is_match(segment) && (segment.contains('.') || !says_so);
    segment.len() >= SHORTEST && !is_ordinary
}

/// The parts of a setting's path that `PLACEHOLDER` stands for.
fn tokens_of(setting: &Url) -> Vec<String> {
    let path = conceal_variables(setting.path());
    let segments = path.split('/').filter(|segment| !segment.contains("${"));
    let tokens = segments.filter(|segment| may_be_token(segment));
    tokens.map(String::from).collect()
}

/// Replaces `value` where it is a whole part of a path, or a whole value in a query.
fn replace_whole(text: &str, value: &str, replacement: &str) -> String {
    let is_part_of_word = |letter: char| letter.is_ascii_alphanumeric() || "-_".contains(letter);
    let mut replaced = String::new();
    let mut copied = 0;
    for (start, _) in text.match_indices(value) {
        let end = start + value.len();
        if text[..start].ends_with(['/', '=']) && !text[end..].starts_with(is_part_of_word) {
            replaced += &text[copied..start];
            replaced += replacement;
            copied = end;
        }
    }
    replaced + &text[copied..]
}

fn conceal_variables(text: &str) -> String {
    let mut text = text.to_owned();
    for (value, name) in NAMES.read().unwrap().iter() {
        let variable = format!("${{{name}}}");
        text = match value.len() < SHORTEST {
            true => replace_whole(&text, value, &variable),
            false => text.replace(value, &variable),
        };
    }
    text
}

fn conceal_known(text: &str) -> String {
    let mut text = conceal_variables(text);
    for token in SETTINGS.read().unwrap().iter().flat_map(tokens_of) {
        text = replace_whole(&text, &token, PLACEHOLDER);
    }
    text
}

/// `query` starts with its `?`, or is a text that may hold URLs.
fn conceal_parameters(query: &str) -> String {
    let parameter = regex!(r#"([?&][\w-]+)=([^&#\s"'$][^&#\s"']*)"#);
    let concealed = parameter.replace_all(query, |found: &regex::Captures| {
        match SECRET_NAME.is_match(&found[1]) {
            true => format!("{}={PLACEHOLDER}", &found[1]),
            false => found[0].to_owned(),
        }
    });
    concealed.into_owned()
}

pub fn conceal(text: &str) -> String {
    let text = conceal_known(text);
    match text.contains("://") {
        true => conceal_parameters(&text),
        false => text,
    }
}

pub fn concealed(mut url: Url) -> Url {
    url.set_path(&conceal_known(url.path()));
    if let Some(query) = url.query() {
        let query = conceal_parameters(&conceal_known(&format!("?{query}")));
        url.set_query(Some(&query[1..]));
    }
    url
}

/// Whether a URL cannot be fetched as it stands.
pub fn lacks_token(url: &Url) -> bool {
    url.as_str().contains(PLACEHOLDER)
}

/// Fills in only the variables that the project's own files use. Otherwise an edited lock could send
/// any secret of this machine to its own URL.
fn reveal_variables(text: &str) -> String {
    let mut text = text.to_owned();
    for name in NAMES.read().unwrap().values() {
        let value = std::env::var(name).unwrap_or_default();
        for spelling in [format!("${{{name}}}"), format!("$%7B{name}%7D")] {
            text = text.replace(&spelling, &value);
        }
    }
    text
}

/// Takes the tokens from that setting for the same server which is most like `url`. They thus go to
/// no other server, whatever a lock says.
fn reveal_path(url: &Url) -> String {
    let shared_parts = |setting: &Url| {
        let setting = concealed(setting.clone());
        let pairs = setting.path().split('/').zip(url.path().split('/'));
        pairs.take_while(|(own, other)| own == other).count()
    };
    let mut settings = SETTINGS.read().unwrap().clone();
    settings.retain(|setting| {
        (setting.scheme(), setting.host(), setting.port()) == (url.scheme(), url.host(), url.port())
    });
    let nearest = settings.iter().rev().max_by_key(|it| shared_parts(it));
    let mut path = url.path().to_owned();
    for token in nearest.map(tokens_of).unwrap_or_default() {
        path = path.replacen(PLACEHOLDER, &token, 1);
    }
    path
}

pub fn revealed(mut url: Url) -> Url {
    if lacks_token(&url) {
        url.set_path(&reveal_path(&url));
    }
    url.set_path(&reveal_variables(url.path()));
    url.set_query(url.query().map(reveal_variables).as_deref());
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_told_from_the_usual_parts_of_an_index_s_path() {
        for part in [
            "simple",
            "pypi-remote",
            "rocm6.1",
            "cu128",
            "20240101T000000Z",
            "a-1.whl",
        ] {
            assert!(!may_be_token(part), "{part}");
        }
        for part in [
            "48151623",
            "Zx81kLm0",
            "abcdefghijklmnopq",
            "my-token",
            "eyJhbGci.eyJzdWIi.c2ln",
        ] {
            assert!(may_be_token(part), "{part}");
        }
    }

    #[test]
    fn a_token_comes_back_only_for_its_own_server() {
        let url = |text: &str| Url::parse(text).unwrap();
        remember_setting(&url("https://one.example/Tk0aaaaa/red/simple"));
        remember_setting(&url("https://one.example/Tk1bbbbb/blue/simple"));
        let file = url("https://one.example/Tk1bbbbb/blue/files/a.whl");
        let locked = concealed(file.clone());
        assert_eq!(locked.path(), "/-secret-/blue/files/a.whl");
        assert_eq!(revealed(locked), file);
        let elsewhere = url("https://two.example/-secret-/blue/files/a.whl");
        assert_eq!(revealed(elsewhere.clone()), elsewhere);
    }
}
