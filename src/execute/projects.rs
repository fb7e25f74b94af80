//! Installs projects whose code is in the app too, as pip's editable mode would.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Executor;
use crate::layer::folder::credentials;
use crate::layer::{Data, FileTree, Node, Zip};
use crate::lockfile::Package;
use crate::packages::pypi;
use crate::util::image_paths::site_packages;

impl Executor<'_> {
    pub(super) fn projects(&self, packages: &[Package], app: &FileTree) -> Result<FileTree> {
        let site = format!("{}/", &site_packages(&self.plan.lock.stack.python)[1..]);
        self.refuse_credentials(packages)?;
        let mut files = pypi::installed(self.env, packages)?;
        let mut links = Vec::new();
        // Code may look for a built file beside its own real path, so such a package stays a copy.
        let mut built = BTreeSet::new();
        for (path, data) in files.files() {
            let Some(module) = path.strip_prefix(&site) else {
                continue;
            };
            let top = module.split('/').next().unwrap_or(module).to_owned();
            match twin(app, module, data)? {
                Some(twin) => links.push((top, path.to_owned(), format!("/{twin}"))),
                None => {
                    built.insert(top);
                }
            }
        }
        for (_, path, target) in links.into_iter().filter(|(top, ..)| !built.contains(top)) {
            files.insert(&path, Node::Symlink(target))?;
        }
        Ok(files)
    }

    /// Looks at what the user's own projects install, which is less than their folders hold.
    pub(super) fn refuse_credentials(&self, packages: &[Package]) -> Result<()> {
        let spec = self.plan.spec;
        let rules = spec.source_rules()?;
        for package in packages {
            let Some(folder) = package.folder() else {
                continue;
            };
            let (_, wheel) = pypi::wheel_of(self.env, package)?;
            let files = Zip::open(&wheel)?.contents()?;
            // The wheel has lost the folders, such as `src`, that a pattern starts with.
            let is_named = |path: &str| rules.patterns.names_ending(path);
            let what = format!("the project {}", folder.display());
            credentials::refuse(&what, rules.table, &files, &[], is_named)?;
        }
        Ok(())
    }
}

/// The app's file with the same bytes, and the same path from its package on.
fn twin<'a>(app: &'a FileTree, module: &str, data: &Data) -> Result<Option<&'a str>> {
    let ending = format!("/{module}");
    let alike = app
        .files()
        .filter(|(path, other)| path.ends_with(&ending) && other.size() == data.size());
    // What an earlier build left in build/lib lies deeper.
    let nearest = alike.min_by_key(|(path, _)| path.len());
    Ok(match nearest {
        Some((path, other)) if other.digest()? == data.digest()? => Some(path),
        _ => None,
    })
}
