//! Finds the user's files that look like credentials.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Result, bail};
use lazy_regex::regex;
use regex::{Regex, RegexSet};

use crate::layer::{Data, FileTree};
use crate::util::error::Failure;
use crate::util::text::list;

/// Bytes that are searched, of a list of packages and of any other file.
const MAX_LIST: u64 = 4 << 20;
const MAX_OTHER: u64 = 256 << 10;

/// The paths of files that are made to hold a secret.
static BY_PATH: LazyLock<Regex> = LazyLock::new(|| {
    let names = [
        r"\.env(\.[^/]*)?",
        r"[._]netrc",
        r"\.pypirc",
        r"\.pgpass",
        r"\.git-credentials",
        r"id_(rsa|dsa|ecdsa|ed25519)",
        r"kaggle\.json",
        r"\.aws/credentials",
    ];
    Regex::new(&format!("(^|/)({})$", names.join("|"))).unwrap()
});
/// What shows a secret in any file: a private key, and the tokens whose makers give them a prefix.
static BY_TEXT: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new([
        r"(?m)^[ \t]*-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----\s*(\z|^[ \t]*([A-Za-z0-9+/=]+\r?$|[A-Z][a-zA-Z-]+: ))",
        r"PRIVATE KEY-----(\\r)?\\n[A-Za-z0-9+/]{60}",
        r"(?im)^[ \t]*aws_secret_access_key[ \t]*=[ \t]*[A-Za-z0-9+/]{40}\r?$",
        r"(?m)^//\S+:_authToken=[^$\s]",
        r"\Ahf_[A-Za-z]{30,}\s*\z",
    ])
    .unwrap()
});
/// The keys that hold one in JSON, as Google's, Docker's and Azure's tools write it.
static IN_JSON: LazyLock<Regex> = LazyLock::new(|| {
    let secret =
        r#""(private_key|refresh_token|client_secret|clientSecret|identitytoken)"\s*:\s*"[^"$<]"#;
    let login = r#"(?s)"auths"\s*:.*"(auth|password)"\s*:\s*"[^"]"#;
    Regex::new(&format!("{secret}|{login}")).unwrap()
});

/// `what` is the files' name in a message, and `table` is the spec's table that could name them.
/// `lists` are files that list packages, beside those that are usually called so.
pub fn refuse(
    what: &str,
    table: &str,
    files: &FileTree,
    lists: &[PathBuf],
    is_named: impl Fn(&str) -> bool,
) -> Result<()> {
    let mut found = Vec::new();
    let mut has_logins = false;
    for (path, data) in files.files().filter(|(path, _)| !is_named(path)) {
        if is_credential(path, data)? {
            found.push(path);
        } else if may_hold_urls(path, lists) && has_login(&start_of(data, MAX_LIST)?) {
            found.push(path);
            has_logins = true;
        }
    }
    if found.is_empty() {
        return Ok(());
    }
    let named = list(&found);
    let mut failure = Failure::usage(format!(
        "{what} holds what looks like a credential: {named}"
    ));
    if has_logins {
        failure =
            failure.hint("in a file of requirements, write ${NAME} in place of a URL's password");
    }
    bail!(failure.hint(format!(
        "add exclude = {found:?} to {table}; or include = {found:?}, \
         if anyone who can pull the image may read it"
    )))
}

fn is_credential(path: &str, data: &Data) -> Result<bool> {
    let is_example = ["example", "sample", "template"]
        .iter()
        .any(|word| path.ends_with(word));
    if BY_PATH.is_match(path) && !is_example {
        return Ok(true);
    }
    let text = start_of(data, MAX_OTHER)?;
    Ok(BY_TEXT.is_match(&text) || path.ends_with(".json") && IN_JSON.is_match(&text))
}

fn start_of(data: &Data, limit: u64) -> Result<String> {
    let mut bytes = Vec::new();
    data.open()?.take(limit).read_to_end(&mut bytes)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
}

/// Whether a file lists packages, their indexes or a repository's remotes.
fn may_hold_urls(path: &str, lists: &[PathBuf]) -> bool {
    static USUAL: LazyLock<Regex> = LazyLock::new(|| {
        let pattern = concat!(
            r"(?i)(requirements|constraints).*\.(txt|in)$|\.lock$|(^|/)(env|conda)[^/]*\.ya?ml$",
            r"|(^|/)(Pipfile|pyproject\.toml|uv\.toml|pylock[^/]*\.toml|pip\.conf|setup\.py|setup\.cfg)$",
            r"|(^|/)(\.git/(.*/)?config|\.gitmodules|\.condarc)$",
        );
        Regex::new(pattern).unwrap()
    });
    let name = Path::new(path).file_name();
    USUAL.is_match(path) || lists.iter().any(|list| list.file_name() == name)
}

/// Whether it has a URL with a password, or with a token for its user, that is no placeholder. CI
/// systems give git theirs as a header.
fn has_login(text: &str) -> bool {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| {
        let in_url = r#"https?://(?:[^/\s"':@]*:([^/\s"'@]+)|([\w-]{20,}))@"#;
        Regex::new(&format!(
            r"{in_url}|(?i)extraheader\s*=\s*authorization: \w+ (\S+)"
        ))
        .unwrap()
    });
    let placeholder = regex!(r"^[$<{*]|^%s$|^[A-Z_]+$|^(pass|password|token)$");
    let mut secrets = LOGIN
        .captures_iter(text)
        .filter_map(|found| found.iter().skip(1).flatten().next());
    secrets.any(|secret| !placeholder.is_match(secret.as_str()))
}
