//! Finds the command that the image should run.

use anyhow::Result;

use super::Drafter;
use crate::project::code::Module;
use crate::project::is_aside;

/// The likeliest first.
const SCRIPTS: [&str; 6] = ["train", "main", "run", "app", "task", "server"];
/// Programs that pip installs, and that a Dockerfile may start.
pub const SERVERS: [&str; 5] = ["gunicorn", "uvicorn", "streamlit", "flask", "jupyter"];

impl Drafter<'_> {
    pub(super) fn choose_command(&mut self) -> Result<()> {
        if let Some(command) = self.dockerfile_command() {
            self.took(format!("the command of {}", self.dockerfile.name));
            self.outline.command = command;
            return Ok(());
        }
        if !self.dockerfile.command.is_empty() {
            let file = &self.dockerfile.name;
            self.left_out(format!(
                "the command of {file}, which needs a shell, its own paths or a secret"
            ));
        }
        let scripts = self.own_scripts();
        let command = match (scripts.first(), self.likely_script()) {
            (Some(script), _) => vec![script.clone()],
            (None, Some(script)) => self.command_for(script),
            (None, None) => {
                self.left_out(
                    "a command, since no script stands out; set `command` in [app]".into(),
                );
                return Ok(());
            }
        };
        self.guessed(format!("the command: {}", command.join(" ")));
        self.outline.command = command;
        Ok(())
    }

    /// One that starts a file of the project or a server, and needs no shell.
    fn dockerfile_command(&self) -> Option<Vec<String>> {
        let mut command = self.dockerfile.command.clone();
        let needs_shell = command
            .iter()
            .any(|word| word.contains(['$', '&', '|', '>']));
        let may_hold_secret = command.iter().any(|word| {
            let word = word.to_lowercase();
            ["://", "passw", "token", "secret", "key"]
                .iter()
                .any(|sign| word.contains(sign))
                && !word.ends_with(".py")
        });
        let program = command
            .first_mut()
            .filter(|_| !needs_shell && !may_hold_secret)?;
        if SERVERS.contains(&program.as_str()) {
            return Some(command);
        }
        if !program.rsplit('/').next()?.starts_with("python") {
            return None;
        }
        *program = "python".into();
        let has_script = command
            .iter()
            .any(|word| word == "-m" || self.folder.join(word).is_file());
        has_script.then_some(command)
    }

    fn likely_script(&self) -> Option<&Module> {
        let files = self.code.files.iter().filter(|file| !is_aside(&file.path));
        let files: Vec<&Module> = files.filter(|file| file.path.ends_with(".py")).collect();
        let rank = |file: &&Module| {
            let name = file.path.rsplit('/').next()?.trim_end_matches(".py");
            let depth = file.path.matches('/').count();
            let exact = SCRIPTS.iter().position(|script| *script == name);
            let near = SCRIPTS
                .iter()
                .position(|script| name.split('_').any(|word| word == *script));
            let near = near
                .filter(|_| file.has_main)
                .map(|rank| SCRIPTS.len() + rank);
            Some((depth, exact.or(near)?)).filter(|_| depth == 0 || depth < 3 && file.has_main)
        };
        let named = files
            .iter()
            .filter(|file| rank(file).is_some())
            .min_by_key(|file| rank(file));
        let mains: Vec<_> = files
            .iter()
            .filter(|file| file.has_main && file.path != "setup.py")
            .collect();
        let only = mains.first().copied().filter(|_| mains.len() == 1);
        named.or(only).copied()
    }

    fn command_for(&self, script: &Module) -> Vec<String> {
        let path = &script.path;
        let top = path.split_once('/').map(|(top, _)| top);
        // Its own folder is on the path when it is run as a file, and the top when as a module.
        let imports_top = top.is_some_and(|top| {
            let is_under_top = |name: &String| {
                let parts: Vec<&str> = name.split('.').take(2).collect();
                let module = self.folder.join(parts.join("/"));
                let exists = module.is_dir() || module.with_extension("py").is_file();
                parts.len() == 2 && parts[0] == top && exists
            };
            script.imports.iter().any(is_under_top)
                || top != "src" && self.folder.join(top).join("__init__.py").is_file()
        });
        let module = path.trim_end_matches(".py").replace('/', ".");
        let words = match script.imports.contains("streamlit") {
            true => vec!["streamlit", "run", path],
            false if imports_top || module.ends_with("task") => {
                vec!["python", "-m", &module]
            }
            false => vec!["python", path],
        };
        words.into_iter().map(String::from).collect()
    }

    /// The file that the command starts.
    pub(super) fn script(&self) -> Option<&str> {
        let is_named = |path: &&str| {
            let module = path.trim_end_matches(".py").replace('/', ".");
            self.outline.command.iter().skip(1).any(|word| {
                let name = word.split(':').next().unwrap_or(word);
                word.trim_start_matches("./") == *path || name == module
            })
        };
        self.code
            .files
            .iter()
            .map(|file| file.path.as_str())
            .find(is_named)
    }
}
