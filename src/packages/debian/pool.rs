//! Gets locked `.deb` files, from this machine's mirror, their locked URLs or the snapshot archive.

use std::path::PathBuf;

use anyhow::{Context, Result};
use url::Url;

use super::archive::snapshot_urls;
use crate::fetch::Fetcher;
use crate::layer::{Access, Data, FileTree, Node};
use crate::lockfile::Package;
use crate::net::under;
use crate::util::image_paths::INPUTS;
use crate::util::parallel;
use crate::util::scheduler::DOWNLOADS;

/// The packages' files, where the step that installs them looks.
pub fn job_inputs(fetcher: &Fetcher, packages: &[Package]) -> Result<FileTree> {
    let paths = parallel::map(packages, DOWNLOADS, |package| fetch(fetcher, package))?;
    let mut inputs = FileTree::default();
    for (package, path) in packages.iter().zip(paths) {
        let data = Data::Host {
            path,
            size: package.size,
            modified: None,
        };
        inputs.insert(
            &format!("{INPUTS}/debs/{}.deb", package.name),
            Node::File {
                access: Access::FILE,
                data,
            },
        )?;
    }
    Ok(inputs)
}

fn fetch(fetcher: &Fetcher, package: &Package) -> Result<PathBuf> {
    let as_locked = || Ok(Vec::from_iter(package.url.clone()));
    let on_mirror = || mirror_urls(fetcher, package);
    let in_snapshot = || snapshot_urls(fetcher, package);
    let origin = package.url.as_ref().map(Url::origin);
    let is_from_spec = fetcher
        .mirrors
        .others
        .iter()
        .any(|url| Some(url.origin()) == origin);
    if is_from_spec {
        return fetcher.fetch(package, &[&as_locked, &on_mirror]);
    }
    fetcher.fetch(package, &[&on_mirror, &as_locked, &in_snapshot])
}

fn mirror_urls(fetcher: &Fetcher, package: &Package) -> Result<Vec<Url>> {
    let Some([main, security]) = &fetcher.mirrors.debian else {
        return Ok(Vec::new());
    };
    let locked = package.url.as_ref().map_or("", Url::path);
    let path = &locked[locked
        .rfind("pool/")
        .context("its URL is not in an archive's pool")?..];
    let archive = if path.starts_with("pool/updates/") {
        security
    } else {
        main
    };
    Ok(vec![under(archive, path)?])
}
