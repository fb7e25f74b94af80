//! An index in uv's folder, which uv asks before any other. A package that has a page here is taken
//! from nowhere else, so each page decides which files uv sees.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use html_escape::{encode_double_quoted_attribute as attribute, encode_text};
use pep508_rs::PackageName;

use super::WorkDir;
use crate::packages::Sources;
use crate::packages::pypi::index::{IndexFile, files, on_merged_indexes};
use crate::packages::pypi::links;
use crate::util::error::Failure;
use crate::util::parallel;
use crate::util::scheduler::DOWNLOADS;
use crate::util::urls::without_credentials;

impl WorkDir<'_> {
    pub(super) fn write_restricted_pages(&mut self) -> Result<()> {
        for name in restricted(self.sources)? {
            self.write_page(&name, files(self.sources, &name)?)?;
        }
        Ok(())
    }

    /// pip chooses among the files of all its indexes, and uv among those of the first that has the
    /// package. So each of these packages that an extra index has gets one page with all its files.
    pub(super) fn merge_pages<'n>(
        &mut self,
        names: impl IntoIterator<Item = &'n PackageName>,
    ) -> Result<()> {
        let sources = self.sources;
        if sources.mirrors().limits.merged_indexes.is_empty() {
            return Ok(());
        }
        let restricted = restricted(sources)?;
        let mut names = Vec::from_iter(names);
        names.retain(|name| !self.merged.contains(name) && !restricted.contains(name));
        let listed = parallel::map(&names, DOWNLOADS, |name| {
            match on_merged_indexes(sources, name)?.is_empty() {
                true => Ok(Vec::new()),
                false => files(sources, name),
            }
        })?;
        for (name, mut files) in names
            .into_iter()
            .zip(listed)
            .filter(|(_, it)| !it.is_empty())
        {
            if let Some(cutoff) = self.task.cutoffs.of(name) {
                files.retain(|file| file.uploaded.is_none_or(|time| time <= cutoff));
            }
            self.write_page(name, files)?;
            self.merged.insert(name.clone());
        }
        Ok(())
    }

    fn write_page(&mut self, name: &PackageName, files: Vec<IndexFile>) -> Result<()> {
        let mut page = String::new();
        for file in files {
            let mut url = self.sources.mirrors().with_credentials(file.url);
            self.has_secrets |= without_credentials(&url) != url;
            let hash = file.sha256.map(|digest| format!("sha256={}", digest.hex()));
            url.set_fragment(hash.as_deref());
            let python = file.requires_python.unwrap_or_default();
            let (href, python) = (attribute(url.as_str()), attribute(&python));
            page += &format!("<a href=\"{href}\" data-requires-python=\"{python}\"");
            page += &file
                .size
                .map(|size| format!(" data-size=\"{size}\""))
                .unwrap_or_default();
            page += if file.yanked { " data-yanked>" } else { ">" };
            page += &format!("{}</a>\n", encode_text(&file.name));
        }
        let folder = self.path("private").join(name.as_ref());
        fs_err::create_dir_all(&folder)?;
        Ok(fs_err::write(folder.join("index.html"), page)?)
    }
}

/// The packages that no public index may be asked for, or not for all of their files.
fn restricted(sources: &Sources) -> Result<BTreeSet<PackageName>> {
    let mirrors = sources.mirrors();
    let mut names = mirrors.limits.no_binary.clone();
    names.extend(mirrors.limits.placed().into_keys());
    for index in &mirrors.private {
        for name in index.packages() {
            let message = format!(
                "the index `{}` has no package `{name}`",
                index.settings.name
            );
            ensure!(
                !files(sources, &name)?.is_empty(),
                Failure::unsatisfiable(message).hint("check its name, and the index's URL")
            );
            names.insert(name);
        }
    }
    if mirrors.limits.no_index.is_some() {
        names.extend(links::linked(sources)?.iter().filter_map(links::package_of));
    }
    Ok(names)
}
