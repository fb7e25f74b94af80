//! What a spec says of the user's folders.

use std::path::PathBuf;

use anyhow::Result;
use toml::Spanned;

use super::{File, Spec};
use crate::layer::folder::{Patterns, Rules};

impl Spec {
    pub(crate) fn app_rules(&self) -> Result<Rules> {
        let app = &self.app;
        Ok(Rules {
            table: "[app]",
            patterns: self.patterns(&app.exclude, &app.include)?,
            keeps_ignored: app.gitignore == Some(false),
            top: None,
        })
    }

    /// For the sources of projects and ops, which may lie in the app's folder.
    pub(crate) fn source_rules(&self) -> Result<Rules> {
        let source = self.app.source.as_ref().map(Spanned::get_ref);
        let top = self.folder().join(source.cloned().unwrap_or_default());
        Ok(Rules {
            top: Some(top.canonicalize().unwrap_or(top)),
            ..self.app_rules()?
        })
    }

    pub(crate) fn file_rules(&self, file: &File) -> Result<Rules> {
        Ok(Rules {
            table: "its [[files]]",
            patterns: self.patterns(&file.exclude, &file.include)?,
            keeps_ignored: file.gitignore == Some(false),
            top: None,
        })
    }

    /// The files of requirements and constraints that it names.
    pub(crate) fn lists(&self) -> Vec<PathBuf> {
        let lines = self.pip.requirements.iter().chain(&self.pip.constraints);
        lines.map(|line| line.get_ref().clone()).collect()
    }

    fn patterns(
        &self,
        exclude: &[Spanned<String>],
        include: &[Spanned<String>],
    ) -> Result<Patterns> {
        let mut patterns = Patterns::default();
        for (lines, keeps) in [(exclude, false), (include, true)] {
            for line in lines {
                patterns
                    .add(line.get_ref(), keeps)
                    .map_err(|error| self.fault(line, error.to_string(), ""))?;
            }
        }
        Ok(patterns)
    }
}
