//! Reads requirements.txt as pip does.

use anyhow::{Context, Result, bail};
use lazy_regex::regex;
use toml::Spanned;

use super::conda;
use super::reader::{File, Reader, Role};
use super::{FileKind, Origin, Pin};
use crate::util::error::{Failure, Place, located};
use crate::util::url_secrets;
use crate::util::urls::web_url;

/// Options that change nothing here: imgforge always prefers wheels, checks hashes, and accepts an
/// index on plain HTTP.
const IGNORED: [&str; 5] = [
    "--prefer-binary",
    "--only-binary",
    "--require-hashes",
    "--trusted-host",
    "--use-feature",
];

impl Reader<'_> {
    pub(super) fn requirements(&mut self, file: &File) -> Result<()> {
        let lines = lines(&file.source.text).into_iter().map(|line| {
            let place = Place {
                source: file.source.clone(),
                span: line.span(),
            };
            (line.into_inner(), place)
        });
        let lines: Vec<(String, Place)> = lines.collect();
        if conda::is_list(&file.source.text) {
            return self.conda_list(&lines);
        }
        for (line, place) in lines {
            self.pip_line(&line, file, &place)?;
        }
        Ok(())
    }

    /// One line, with no comment.
    pub(super) fn pip_line(&mut self, line: &str, file: &File, place: &Place) -> Result<()> {
        self.line(line, file, place)
            .map_err(|error| located(error, place.clone()))
    }

    fn line(&mut self, line: &str, file: &File, place: &Place) -> Result<()> {
        let File { beside, role, .. } = file;
        let option_pattern = regex!(r"^(--[\w-]+|-\w)[\s=]*(.*)$");
        let line = expand(line)?;
        let Some(found) = option_pattern.captures(&line) else {
            return self.pin(&line, *role, place);
        };
        let option = &found[1];
        let rest = &found[2];
        if ["-e", "--editable"].contains(&option) {
            return self.pin(rest.trim_matches(['"', '\'']), *role, place);
        }
        let words = shlex::split(rest).context("a quote is not closed")?;
        let mut words = words.into_iter().peekable();
        let value = words.next_if(|word| !word.starts_with('-'));
        let value = || {
            value
                .clone()
                .with_context(|| format!("{option} needs a value"))
        };
        match option {
            // conda once needed `file:` before the path.
            "-r" | "--requirement" => {
                self.read(&beside.join(value()?.trim_start_matches("file:")), *role)?
            }
            "-c" | "--constraint" => self.read(&beside.join(value()?), Role::Constraint)?,
            "-i" | "--index-url" => self.pins.sources.index = Some(web_url(&value()?)?),
            "--extra-index-url" => {
                let url = web_url(&value()?)?;
                // In uv's settings, the option keeps the meaning that it has to uv.
                if FileKind::of(&file.source.name) != FileKind::Pyproject {
                    self.pins.sources.merged_indexes.push(url.clone());
                }
                self.pins.sources.extra_indexes.push(url);
            }
            "-f" | "--find-links" => {
                let link = match Origin::parse(&value()?)? {
                    Origin::Path(folder) => Origin::Path(beside.join(folder)),
                    page => page,
                };
                self.pins.sources.find_links.push(link);
            }
            "--pre" => self.pins.prereleases = true,
            "--no-index" => self.pins.sources.no_index = Some(place.clone()),
            "--no-binary" => self.no_binary(&value()?)?,
            _ if IGNORED.contains(&option) => {}
            _ => bail!(
                Failure::usage(format!(
                    "pip has no option {option} for a file of requirements"
                ))
                .hint("remove the line")
            ),
        }
        let remaining: Vec<String> = words.collect();
        match shlex::try_join(remaining.iter().map(String::as_str))? {
            more if more.starts_with('-') => self.line(&more, file, place),
            more if more.is_empty() => Ok(()),
            more => {
                bail!(
                    Failure::usage(format!("`{more}` follows the value of {option}"))
                        .hint("put a path with spaces in quotes")
                )
            }
        }
    }

    fn no_binary(&mut self, names: &str) -> Result<()> {
        for name in names.split(',') {
            match name.trim() {
                ":none:" => self.pins.sources.no_binary.clear(),
                ":all:" => bail!(
                    Failure::usage(
                        "TensorFlow comes only as a wheel, so `--no-binary :all:` cannot be met"
                    )
                    .hint(
                        "name the packages to build from source, as in `--no-binary lxml,psycopg2`"
                    )
                ),
                name => drop(self.pins.sources.no_binary.insert(name.parse()?)),
            }
        }
        Ok(())
    }

    fn pin(&mut self, line: &str, role: Role, place: &Place) -> Result<()> {
        let options = regex!(r"\s+--");
        let mut parts = options.split(line);
        let requirement = parts.next().unwrap_or_default();
        for option in parts {
            let hash = option.strip_prefix("hash").with_context(|| {
                Failure::usage(format!("imgforge cannot pass --{option} to one package"))
                    .hint("remove it")
            })?;
            let digest = hash.trim_matches(['=', ' ', '\t']).parse()?;
            let pin = Pin::parse(requirement)?;
            let name = match &pin {
                Pin::Direct {
                    name: None, origin, ..
                } => origin.file_name(),
                named => named.name().map(ToString::to_string).unwrap_or_default(),
            };
            let hashes = self.pins.sources.hashes.entry(name).or_default();
            hashes.push(digest);
        }
        self.add(requirement, role, place)
    }
}

/// The lines that say something, joined where they end in a backslash and without their comments.
fn lines(text: &str) -> Vec<Spanned<String>> {
    let comment = regex!(r"(^|\s)#.*");
    let mut lines = Vec::new();
    let mut joined = String::new();
    let mut start = 0;
    let mut offset = 0;
    for raw in text.split_inclusive('\n').chain(["\n"]) {
        let line = comment.replace(raw.trim_end(), "");
        if joined.is_empty() {
            start = offset;
        }
        joined.push_str(line.trim_end_matches('\\'));
        if !line.ends_with('\\') {
            let end = (offset + line.len()).min(text.len());
            let whole = std::mem::take(&mut joined).trim().to_owned();
            if !whole.is_empty() {
                lines.push(Spanned::new(start..end, whole));
            }
        }
        offset += raw.len();
    }
    lines
}

/// Fills in each `${NAME}`, which is how passwords are kept out of these files.
pub(super) fn expand(line: &str) -> Result<String> {
    let variable_pattern = regex!(r"\$\{([A-Z0-9_]+)\}");
    let mut expanded = line.to_owned();
    for found in variable_pattern.captures_iter(line) {
        let name = &found[1];
        let value = std::env::var(name).map_err(|_| {
            Failure::usage(format!("the variable {name} is not set")).hint("export it")
        })?;
        // A host is no secret, and the lock needs it. A login is kept out of a lock anyway.
        let before = &line[..found.get(0).map_or(0, |whole| whole.start())];
        let after_scheme = before.rsplit_once("://").map(|(_, rest)| rest);
        let is_past_host = after_scheme.is_some_and(|rest| rest.contains(['/', '?']));
        if let Some(url) = value.parse().ok().filter(|_| value.contains("://")) {
            url_secrets::remember_setting(&url);
        } else if is_past_host || before.ends_with('}') || before.contains("}/") {
            url_secrets::remember(name, &value);
        }
        expanded = expanded.replace(&found[0], &value);
    }
    Ok(expanded)
}
