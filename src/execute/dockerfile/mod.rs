//! The plan as a Dockerfile and its context, which plain `docker build` builds.

mod builder;
mod template;

use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::Executor;
use super::actions::{give_app, landed};
use super::user_files::chown_command;
use crate::layer::folder::CONTEXT_MARK;
use crate::layer::{FileTree, Node, write_tar, write_tar_to_add, write_tree};
use crate::lockfile::Package;
use crate::oci::Location;
use crate::packages::pypi;
use crate::plan::{Action, StepId};
use crate::runtime::Dialect;
use crate::store;
use crate::util::error::Failure;
use crate::util::image_paths::APP;
use crate::util::scheduler::DOWNLOADS;
use crate::util::text::slug;
use crate::util::{digest, parallel, scripts};
use template::Stage;

const INSTALL: &str = include_str!("../../../templates/install_wheels.py");

/// Which wheels go into the context. The build fetches the others.
#[derive(Clone, Copy, PartialEq)]
pub enum Vendor {
    All,
    /// Those that were built here, or that lie behind a password.
    Private,
}

/// Where the installer finds a wheel.
struct WheelPlace {
    url: String,
    /// Its name and file, if it goes into the context.
    vendored: Option<(String, Node)>,
}

impl Executor<'_> {
    /// Writes the context into `folder`, in place of one that is there.
    pub fn render(&self, folder: &Path, vendor: Vendor, dialect: Dialect) -> Result<()> {
        let has_secrets = self.plan.spec.run.iter().any(|run| !run.secrets.is_empty());
        if has_secrets && dialect == Dialect::Legacy {
            let hint = "use the native builder, Podman, or Docker 23 with its buildx plugin";
            bail!(Failure::usage("Docker's legacy builder cannot pass secrets").hint(hint));
        }
        clear(folder)?;
        let from = self.render_base(folder)?;
        let mut context = FileTree::default();
        let mut stages: Vec<Stage> = Vec::new();
        for (id, step) in self.plan.steps.iter().enumerate() {
            let mut stage = Stage {
                id: self.stage_id(id),
                ..Stage::default()
            };
            match &step.action {
                Action::Wheels(packages) => {
                    for place in parallel::map(packages, DOWNLOADS, |package| {
                        self.wheel_place(package, vendor)
                    })? {
                        if let Some((name, node)) = place.vendored {
                            stage.vendored = true;
                            context.insert(&format!("wheels/{}/{name}", stage.id), node)?;
                        }
                        stage.wheels.push(place.url);
                    }
                    let cut = self.plan.slim.cut(packages);
                    let left_out = cut.paths.iter().map(|glob| format!("--leave-out={glob}"));
                    stage.wheels.extend(left_out);
                    let kept = cut.except.iter().map(|glob| format!("--keep={glob}"));
                    stage.wheels.extend(kept);
                    let stripped = cut.symbols.iter().map(|glob| format!("--strip={glob}"));
                    stage.wheels.extend(stripped);
                }
                // The standard library comes first in the plan and last here: each partition is
                // then compiled, as in the native builder, by a Python that has no bytecode of its
                // own.
                Action::Bytecode(packages) => {
                    let names = packages
                        .iter()
                        .map(|package| package.name.clone())
                        .collect();
                    if let Some(earlier) =
                        stages.last_mut().filter(|stage| !stage.compile.is_empty())
                    {
                        earlier.compile.insert(0, names);
                        continue;
                    }
                    stage.compile.push(names);
                }
                Action::Run(run) => {
                    stage.secrets = run.secrets.iter().map(|name| name.0.clone()).collect();
                    stage.offline = !run.network && dialect == Dialect::Modern;
                    stage.run = reading_secrets(&stage.secrets);
                    stage.run.extend(self.run_command(run)?);
                }
                Action::Python => {
                    write_tar(&self.files(id)?, layer_file(folder, "python")?)?;
                    continue;
                }
                Action::Owners(sources) => stage.run = shell(self.chown_step(sources)?.command),
                Action::Links => {
                    stages.extend(self.removal_stage()?);
                    write_tar_to_add(&self.link_files(id)?, layer_file(folder, &stage.id)?)?;
                }
                Action::Ready(files, owner) => {
                    stages.extend(self.render_ready(folder, stage, files, owner.as_deref())?);
                    continue;
                }
                _ => write_tar(&self.files(id)?, layer_file(folder, &stage.id)?)?,
            }
            stages.push(stage);
        }
        let config = self.plan.config(&self.env.base()?.image);
        context.insert(
            "tools/ca-certificates.crt",
            Node::text(self.certificates()?),
        )?;
        context.insert("tools/install_wheels.py", Node::text(INSTALL))?;
        context.insert(
            "tools/compile_bytecode.py",
            Node::text(scripts::COMPILE_BYTECODE),
        )?;
        context.insert(
            "Dockerfile",
            Node::text(template::text(self.plan, from, &stages, &config)?),
        )?;
        write_tree(&context, folder)
    }

    /// `ADD` can remove nothing.
    fn removal_stage(&self) -> Result<Option<Stage>> {
        let paths = self.replaced_paths()?;
        let mut run = ["rm", "-rf", "--"].map(String::from).to_vec();
        run.extend(paths.iter().map(|path| path.display().to_string()));
        Ok((!paths.is_empty()).then(|| Stage {
            run,
            ..Stage::default()
        }))
    }

    /// No step has run yet, so an owner that the base lacks is left to `chown`.
    fn render_ready(
        &self,
        folder: &Path,
        stage: Stage,
        files: &FileTree,
        owner: Option<&str>,
    ) -> Result<Vec<Stage>> {
        let base = self.env.base_files()?;
        let mut files = files.clone();
        let file = layer_file(folder, &stage.id)?;
        let mut stages = vec![stage];
        match owner.map(|name| (name, base.owner(name))) {
            Some((_, Ok(owner))) => give_app(&mut files, owner),
            Some((name, Err(_))) => stages.push(Stage {
                run: shell(chown_command(name, APP)),
                ..Stage::default()
            }),
            None => {}
        }
        write_tar_to_add(&landed(&base, files)?, file)?;
        Ok(stages)
    }

    /// Gives the name for `FROM`, or puts the base in the context. BuildKit cannot name an engine's
    /// image by its ID.
    fn render_base(&self, folder: &Path) -> Result<Option<String>> {
        let base = &self.plan.lock.base;
        let location: Option<Location> = base.image.as_deref().map(str::parse).transpose()?;
        let is_bare = base.apt.is_empty();
        match (location, base.digest) {
            (Some(Location::Registry(reference)), Some(pin)) if is_bare => {
                return Ok(Some(reference.at(pin).to_string()));
            }
            (None, _) if is_bare => {
                let mut tar = self.env.base_layers()?[0].tar(self.env.sources.store())?;
                let mut file = layer_file(folder, "base")?;
                digest::copy(&mut tar, &mut file)?;
                file.flush()?;
            }
            _ => write_tar(
                &self.env.base_files()?.flatten("")?,
                layer_file(folder, "base")?,
            )?,
        }
        Ok(None)
    }

    /// The installer trusts what this machine trusts. The bundle stays in its stage, and out of the
    /// image.
    fn certificates(&self) -> Result<Vec<u8>> {
        if let Some(path) = crate::net::certificate_bundle() {
            return Ok(fs_err::read(path)?);
        }
        let bundle = self
            .env
            .base_files()?
            .read("/etc/ssl/certs/ca-certificates.crt");
        bundle.context("there is no CA bundle; set SSL_CERT_FILE")
    }

    /// A name for a stage and its file, of the letters that Docker allows.
    fn stage_id(&self, id: StepId) -> String {
        let step = &self.plan.steps[id];
        let name = slug(&step.name);
        match step.action {
            Action::Files(_) => format!("{name}-{id}"),
            Action::Wheels(_) => format!("pip-{name}"),
            _ => name,
        }
    }

    fn wheel_place(&self, package: &Package, vendor: Vendor) -> Result<WheelPlace> {
        let is_public = |url: &&url::Url| {
            let with_login = self.env.sources.mirrors().with_credentials((*url).clone());
            url.scheme() != "file"
                && !crate::util::url_secrets::lacks_token(url)
                && with_login == **url
                && with_login.username().is_empty()
                && crate::net::netrc(url).is_none()
        };
        if vendor == Vendor::Private
            && package.build.is_empty()
            && let Some(url) = package.url.as_ref().filter(is_public)
        {
            return Ok(WheelPlace {
                url: format!("{url}#sha256={}", package.sha256.hex()),
                vendored: None,
            });
        }
        let (file, path) = pypi::wheel_of(self.env, package)?;
        let sha256 = path.file_name().unwrap_or_default().to_string_lossy();
        Ok(WheelPlace {
            url: format!("/wheels/{file}#sha256={sha256}"),
            vendored: Node::from_host(&path)?.map(|node| (file, node)),
        })
    }
}

fn shell(command: String) -> Vec<String> {
    vec!["/bin/sh".into(), "-ec".into(), command]
}

/// The start of a command that gives the rest the secrets that BuildKit has mounted.
fn reading_secrets(names: &[String]) -> Vec<String> {
    if names.is_empty() {
        return Vec::new();
    }
    let start = ["/bin/sh", "-ec", scripts::WITH_SECRETS, "sh"].map(String::from);
    [&start, names, &["--".into()]].concat()
}

/// Empties a context that `render` wrote, and refuses any other folder that is in use.
fn clear(folder: &Path) -> Result<()> {
    let is_ours = folder.join(CONTEXT_MARK).exists();
    if !is_ours && folder.exists() && fs_err::read_dir(folder)?.next().is_some() {
        let message = format!(
            "{} is not empty, and `render` did not write it",
            folder.display()
        );
        bail!(Failure::usage(message).hint("name a new folder with --out"));
    }
    for name in ["layers", "wheels", "tools", "Dockerfile", CONTEXT_MARK] {
        store::remove(&folder.join(name))?;
    }
    fs_err::create_dir_all(folder.join("layers"))?;
    let notice = "imgforge wrote this folder, and replaces its files at each render.\n";
    Ok(fs_err::write(folder.join(CONTEXT_MARK), notice)?)
}

fn layer_file(folder: &Path, id: &str) -> Result<impl Write + use<>> {
    Ok(BufWriter::new(fs_err::File::create(
        folder.join(format!("layers/{id}.tar")),
    )?))
}
