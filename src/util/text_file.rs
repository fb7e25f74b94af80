//! Reads and rewrites a text file that a user wrote.

use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Result, bail};

use super::error::Failure;

/// Reads a small file that a person wrote, with every kind of line end as `\n`.
pub fn read_text(path: &Path) -> Result<String> {
    read_text_up_to(path, 1)
}

/// The text is UTF-8, unless it starts with the mark of UTF-16.
pub fn read_text_up_to(path: &Path, mebibytes: u64) -> Result<String> {
    read(path, mebibytes, |line| line)
}

/// As `read_text`, for a file whose comments start with `#`. They may be in any encoding.
pub fn read_with_comments(path: &Path) -> Result<String> {
    read(path, 1, |line| line.split('#').next().unwrap_or(line))
}

/// `meaningful` gives the part of a line that must be readable.
fn read(path: &Path, mebibytes: u64, meaningful: fn(&str) -> &str) -> Result<String> {
    let unreadable = |why: String| Failure::usage(format!("cannot read {}: {why}", path.display()));
    let limit = mebibytes << 20;
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(limit + 1).read_to_end(&mut bytes));
    match read {
        Ok(size) if size as u64 > limit => {
            bail!(unreadable(format!("it is larger than {mebibytes} MiB")))
        }
        Ok(_) => {}
        Err(error) => bail!(unreadable(error.to_string()).hint("`imgforge init` writes a spec")),
    }
    let (text, _, has_errors) = encoding_rs::UTF_8.decode(&bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let is_garbled = |line| has_errors && meaningful(line).contains(char::REPLACEMENT_CHARACTER);
    if let Some(index) = text.lines().position(is_garbled) {
        let why = format!("it is not UTF-8 text, in line {}", index + 1);
        bail!(unreadable(why).hint("save it as UTF-8"));
    }
    Ok(text)
}

/// Replaces a file in one step, so that it is never half written. It keeps its mode and its kind of
/// line end, and a link to it stays a link.
pub fn replace_file(path: &Path, text: &str) -> Result<()> {
    let path = std::path::absolute(path.canonicalize().unwrap_or(path.to_owned()))?;
    let old = std::fs::read(&path).unwrap_or_default();
    let text = match old.windows(2).any(|pair| pair == b"\r\n") {
        true => text.replace('\n', "\r\n"),
        false => text.to_owned(),
    };
    let file = tempfile::Builder::new()
        .permissions(std::fs::Permissions::from_mode(0o666))
        .tempfile_in(path.parent().unwrap_or(&path))?;
    super::interrupt::remove_on_interrupt(file.path());
    fs_err::write(file.path(), text)?;
    if let Ok(metadata) = path.metadata() {
        file.as_file().set_permissions(metadata.permissions())?;
    }
    file.as_file().sync_all()?;
    file.persist(&path)?;
    Ok(())
}
