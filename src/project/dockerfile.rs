//! What a Dockerfile says in its `FROM` tag and its plain pip, apt and `CMD` lines.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use jiff::civil::Date;
use lazy_regex::regex;
use parse_dockerfile::{Command, Instruction};
use regex::Captures;

use super::code::paths;
use super::is_aside;
use crate::compat::Given;
use crate::util::error::{Place, Source};
use crate::util::text_file::read_text;
use crate::util::version::Dotted;

/// Options of pip and apt that are followed by a value.
const WITH_VALUE: &str = "-i --index-url --extra-index-url -f --find-links -c --constraint -t --target \
    --trusted-host --timeout --default-timeout --retries --no-binary --only-binary --use-feature \
    --use-deprecated --upgrade-strategy --prefix --cache-dir --python -o -n --name -p --channel";

#[derive(Default)]
pub struct Dockerfile {
    pub name: String,
    /// The last image that it starts from.
    pub from: String,
    /// A release or a range, as `stack.tensorflow` takes it.
    pub tensorflow: Option<String>,
    pub python: Option<Dotted>,
    pub is_cpu: bool,
    /// The month of one of NVIDIA's images.
    pub day: Option<Date>,
    pub pip: Vec<Given<String>>,
    /// The names of the files that pip is given, less their folders.
    pub requirements: Vec<String>,
    /// Whether pip is told of another index.
    pub has_index: bool,
    pub conda: Vec<String>,
    pub apt: Vec<String>,
    pub command: Vec<String>,
}

impl Dockerfile {
    /// An empty one, where the project has none.
    pub fn find(folder: &Path) -> Result<Self> {
        let mut found: Vec<_> = paths(folder, 2)
            .into_iter()
            .filter_map(|path| Some((rank(&path)?, path)))
            .collect();
        found.sort();
        let mut files = found.iter().map(|(_, path)| Self::read(folder, path));
        let mut main = files.next().unwrap_or(Ok(Self::default()))?;
        // The one for a GPU may say `latest` where its sibling names the release.
        if let Some(other) = files.flatten().find(|other| other.tensorflow.is_some())
            && main.tensorflow.is_none()
            && main.from.contains("tensorflow")
        {
            (main.from, main.tensorflow) = (other.from, other.tensorflow);
        }
        Ok(main)
    }

    fn read(folder: &Path, name: &str) -> Result<Self> {
        let source = Arc::new(Source {
            name: name.into(),
            text: read_text(&folder.join(name))?,
        });
        let parsed =
            parse_dockerfile::parse(&source.text).with_context(|| format!("cannot read {name}"))?;
        let mut file = Self {
            name: name.into(),
            ..Self::default()
        };
        let mut variables = BTreeMap::new();
        let mut entry_point = Vec::new();
        for instruction in &parsed.instructions {
            match instruction {
                Instruction::Arg(line) => define(&mut variables, &line.arguments.value),
                Instruction::Env(line) => define(&mut variables, &line.arguments.value),
                Instruction::From(line) => file.start_from(&filled(&line.image.value, &variables)),
                Instruction::Run(line) => {
                    let documents = line.here_docs.iter().map(|document| &*document.value);
                    let lines = documents.collect::<String>().replace("\\\n", " ");
                    let mut words = words(&line.arguments);
                    for line in lines.lines() {
                        words.push("&&".into());
                        words.extend(split(line));
                    }
                    for command in words.split(|word| ["&&", "||", "|"].contains(&word.as_str())) {
                        file.run(&expanded(command, &mut variables), &source);
                    }
                }
                // A variable stays as it is written here, since it may hold a password.
                Instruction::Entrypoint(line) => entry_point = words(&line.arguments),
                Instruction::Cmd(line) => file.command = words(&line.arguments),
                _ => {}
            }
        }
        file.command.splice(0..0, entry_point);
        Ok(file)
    }

    fn start_from(&mut self, image: &str) {
        let image = image.split('@').next().unwrap_or(image);
        let (repository, tag) = image.rsplit_once(':').unwrap_or((image, ""));
        let version = Dotted::leading(tag)
            .ok()
            .filter(|version| version.parts().len() > 1);
        if repository.ends_with("nvidia/tensorflow") {
            self.tensorflow = Some(if tag.contains("tf2") { ">=2" } else { "<2" }.into());
            self.day = version.and_then(|month| {
                format!("20{}-{:02}-01", month.major(), month.minor())
                    .parse()
                    .ok()
            });
        } else if repository.ends_with("tensorflow/tensorflow") {
            self.is_cpu = !tag.contains("gpu");
            // Until 2.2, a tag without `py3` has Python 2.
            let is_old = version
                .as_ref()
                .is_some_and(|version| *version < Dotted::new(2, 2));
            self.python = (is_old && !tag.contains("py3")).then(|| Dotted::new(2, 7));
            self.tensorflow = version.map(|it| it.to_string());
        } else if repository.rsplit('/').next() == Some("python") {
            self.python = version.map(|version| version.major_minor());
        } else {
            return;
        }
        self.from = image.into();
    }

    fn run(&mut self, command: &[String], source: &Arc<Source>) {
        if command.iter().any(|word| word == "uninstall") {
            let is_removed = |line: &str| {
                command
                    .iter()
                    .any(|name| line.split(['=', '<', '>', '~']).next() == Some(name))
            };
            self.pip.retain(|line| !is_removed(&line.value));
        }
        let Some(verb) = command.iter().position(|word| word == "install") else {
            return;
        };
        let runs = |program: &str| {
            let mut before = command[..verb].iter();
            before.any(|word| {
                word.rsplit('/')
                    .next()
                    .is_some_and(|name| name.starts_with(program))
            })
        };
        let mut words = command[verb + 1..].iter();
        while let Some(word) = words.next() {
            self.has_index |= word == "-i" || word.contains("index-url");
            if ["-r", "--requirement"].contains(&word.as_str()) {
                let name = words.next().and_then(|path| path.rsplit('/').next());
                self.requirements.extend(name.map(String::from));
            } else if WITH_VALUE.split_whitespace().any(|option| option == word) {
                words.next();
            } else if word.starts_with(['>', '#']) || word.starts_with("2>") {
                break;
            } else if word.starts_with('-') {
                continue;
            } else if runs("pip") {
                self.pip.push(Given {
                    value: word.clone(),
                    place: Place::of(source, word),
                });
            } else if runs("conda") || runs("mamba") || runs("micromamba") {
                self.conda.push(word.clone());
            } else if runs("apt") {
                self.apt.push(word.clone());
            }
        }
    }
}

/// How likely a file is to be the main Dockerfile: the lower the better.
fn rank(path: &str) -> Option<impl Ord + use<>> {
    let lower = path.to_lowercase();
    let name = lower.strip_prefix("docker/").unwrap_or(&lower);
    let is_named = ["dockerfile", "containerfile"]
        .iter()
        .any(|word| name.contains(word));
    let is_other = name.contains('/') || name.ends_with("ignore") || is_aside(name);
    (is_named && !is_other).then(|| (!name.contains("gpu"), lower.len()))
}

/// `NAME=VALUE…`, or the older `NAME VALUE`.
fn define(variables: &mut BTreeMap<String, String>, line: &str) {
    let words = shlex::split(line).unwrap_or_default();
    match &words[..] {
        [name, value] if !name.contains('=') => {
            variables.insert(name.clone(), value.clone());
        }
        _ => {
            let pairs = words.iter().filter_map(|word| word.split_once('='));
            variables.extend(pairs.map(|(name, value)| (name.into(), value.into())));
        }
    }
}

/// A variable that has no value here stays as it is written.
fn filled(text: &str, variables: &BTreeMap<String, String>) -> String {
    let variable = regex!(r"\$(?:\{(\w+)(?::?-([^}]*))?\}|(\w+))");
    let value = |found: &Captures| {
        let group = |number| found.get(number).map(|group| group.as_str());
        let set = variables.get(group(1).or(group(3)).unwrap_or_default());
        let value = set.map(String::as_str).or(group(2));
        value.unwrap_or(&found[0]).to_owned()
    };
    variable.replace_all(text, value).into_owned()
}

/// The words of a shell's command, which may also set a variable for the next.
fn expanded(command: &[String], variables: &mut BTreeMap<String, String>) -> Vec<String> {
    if let [only] = command
        && let Some((name, value)) = only.split_once('=')
    {
        variables.insert(name.into(), value.into());
    }
    let words = command.iter().flat_map(|word| match word.starts_with('$') {
        true => split(&filled(word, variables)),
        false => vec![filled(word, variables)],
    });
    words.collect()
}

fn words(command: &Command) -> Vec<String> {
    match command {
        Command::Exec(words) => words
            .value
            .iter()
            .map(|word| word.value.to_string())
            .collect(),
        Command::Shell(script) => {
            let lines = script
                .value
                .lines()
                .filter(|line| !line.trim_start().starts_with('#'));
            let lines: Vec<&str> = lines
                .map(|line| line.trim_end().trim_end_matches('\\'))
                .collect();
            split(&lines.join(" "))
        }
        _ => Vec::new(),
    }
}

fn split(line: &str) -> Vec<String> {
    let joint = regex!(r"&&|;(\s|$)");
    shlex::split(&joint.replace_all(line, " && ")).unwrap_or_default()
}
