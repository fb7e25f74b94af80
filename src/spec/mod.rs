//! The spec: its keys as types, read and checked at the edge.

mod draft;
mod parse;
mod tags;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use serde::Deserialize;
use toml::Spanned;

pub use draft::draft;
pub use parse::read_text;
pub use values::{BaseImage, EnvName, ImagePath, Level, Pin, Python, Size, Time, WebUrl};

use crate::compat::{CudaFrom, CudaWanted, Given, Matrix, Releases, Wants};
use crate::digest::Digest;
use crate::error::{Failure, Place, Source, nearest};
use crate::oci::Format;
use crate::version::{Dotted, list};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Spec {
    #[serde(skip)]
    pub path: PathBuf,
    #[serde(skip)]
    source: Arc<Source>,
    /// Checked before the rest is read, since a later imgforge may have keys that this one lacks.
    #[serde(rename = "requires-imgforge")]
    _requires_imgforge: Option<String>,
    #[serde(default)]
    pub image: Image,
    pub stack: Stack,
    #[serde(default)]
    pub base: Base,
    #[serde(default)]
    pub target: Target,
    #[serde(default)]
    pub pip: Pip,
    #[serde(default)]
    pub conda: Conda,
    #[serde(default)]
    pub files: Vec<Spanned<File>>,
    #[serde(default)]
    pub app: App,
    #[serde(default)]
    pub smoke: Smoke,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Image {
    pub name: Option<String>,
    pub tags: Vec<Spanned<String>>,
    pub format: Format,
    pub user: Option<String>,
    pub env: BTreeMap<EnvName, String>,
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Stack {
    pub tensorflow: Spanned<Releases>,
    pub python: Option<Spanned<Python>>,
    pub cuda: Option<Spanned<CudaWanted>>,
    pub cudnn: Option<Spanned<Dotted>>,
    pub cuda_from: Option<Spanned<CudaFrom>>,
    #[serde(default)]
    pub allow: Vec<Spanned<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Base {
    pub debian: Option<Spanned<String>>,
    pub image: Option<Spanned<BaseImage>>,
    pub mirror: Option<WebUrl>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Target {
    pub gpus: Vec<Spanned<String>>,
    pub driver: Option<Spanned<Dotted>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Pip {
    pub packages: Vec<Spanned<Pin>>,
    pub index_url: Option<WebUrl>,
    pub extra_index_urls: Vec<WebUrl>,
    pub exclude_newer: Option<Time>,
    pub bytecode: Option<bool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Conda {
    /// A mirror of conda-forge.
    pub channel: Option<WebUrl>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct File {
    pub source: Option<PathBuf>,
    pub url: Option<WebUrl>,
    pub sha256: Option<Digest>,
    pub dest: ImagePath,
    #[serde(default)]
    pub extract: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct App {
    pub source: Option<Spanned<PathBuf>>,
    pub include: Vec<Spanned<String>>,
    pub exclude: Vec<Spanned<String>>,
    pub max_size: Option<Size>,
    pub writable: Vec<ImagePath>,
    pub command: Vec<String>,
    pub args: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Smoke {
    pub level: Level,
    pub min_tflops: Option<f64>,
    /// Seconds for each check.
    pub timeout: Option<std::num::NonZeroU32>,
    pub commands: Vec<String>,
}

impl Spec {
    /// Reads the spec at `path`, or the `spec.toml` in that folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { path.join("spec.toml") } else { path.to_owned() };
        let source = Arc::new(Source { name: path.display().to_string(), text: read_text(&path)? });
        let spec = Self { path, source: source.clone(), ..parse::parse(&source)? };
        spec.check()?;
        Ok(spec)
    }

    /// The rules that span more than one value.
    fn check(&self) -> Result<()> {
        if let (Some(debian), Some(image)) = (&self.base.debian, &self.base.image) {
            let failure = self.fault(debian, "the base is given twice", "").at(self.place(image), "");
            bail!(failure.hint("keep one of `debian` and `image`"));
        }
        if let Some(debian) =
            self.base.debian.as_ref().filter(|it| !["12", "bookworm"].contains(&&*it.get_ref().to_lowercase()))
        {
            let failure = self.fault(debian, "imgforge bootstraps Debian 12 alone", "");
            bail!(failure.hint("use debian = \"12\", or name another release with image = \"debian:13\""));
        }
        for file in &self.files {
            match file.get_ref() {
                File { source: Some(_), url: None, .. } | File { source: None, url: Some(_), sha256: Some(_), .. } => {}
                _ => bail!(self.fault(file, "[[files]] needs either `source`, or `url` with `sha256`", "")),
            }
        }
        Ok(())
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."))
    }

    pub fn lock_path(&self) -> PathBuf {
        self.path.with_extension("lock")
    }

    pub fn name(&self) -> String {
        let folder = || Some(self.folder().canonicalize().ok()?.file_name()?.to_string_lossy().into_owned());
        self.image.name.clone().or_else(folder).unwrap_or_else(|| "image".into())
    }

    pub fn place<T>(&self, value: &Spanned<T>) -> Place {
        Place { source: self.source.clone(), span: value.span() }
    }

    pub fn fault<T>(&self, value: &Spanned<T>, message: impl Into<String>, label: &str) -> Failure {
        Failure::usage(message).at(self.place(value), label)
    }

    /// A path that the spec names, which must exist.
    pub fn existing<T>(&self, value: &Spanned<T>, path: &Path) -> Result<PathBuf> {
        let full = self.folder().join(path);
        if !full.exists() {
            bail!(
                self.fault(value, format!("{} does not exist", full.display()), "")
                    .hint("paths are relative to the spec")
            );
        }
        Ok(full)
    }

    /// What the spec asks of the solver.
    pub fn wants(&self, matrix: &Matrix) -> Result<Wants> {
        let stack = &self.stack;
        let card = |name: &Spanned<String>| match matrix.capability(name.get_ref()) {
            Some(capability) => Ok(Given { value: (name.get_ref().clone(), capability), place: self.place(name) }),
            None => {
                let guess = matrix.nearest_card(name.get_ref()).map(|card| format!("did you mean `{card}`?"));
                let failure = self.fault(name, format!("unknown GPU `{}`", name.get_ref()), &guess.unwrap_or_default());
                Err(failure.hint("name its compute capability, as in \"sm_86\""))
            }
        };
        let rules = || matrix.rules.iter().map(|rule| rule.name.as_str());
        if let Some(name) = stack.allow.iter().find(|name| !rules().any(|rule| rule == name.get_ref())) {
            let guess = nearest(name.get_ref(), rules()).map(|rule| format!("did you mean `{rule}`?"));
            let failure = self.fault(name, format!("unknown rule `{}`", name.get_ref()), &guess.unwrap_or_default());
            bail!(failure.hint(format!("the rules are {}", list(rules()))));
        }
        let pin =
            |pin: &Spanned<Pin>| Some(Given { value: pin.get_ref().requirement()?.clone(), place: self.place(pin) });
        Ok(Wants {
            tensorflow: self.given(&stack.tensorflow),
            wheel: None,
            python: stack
                .python
                .as_ref()
                .map(|python| Given { value: python.get_ref().0.clone(), place: self.place(python) }),
            cuda: stack.cuda.as_ref().map(|cuda| self.given(cuda)),
            cudnn: stack.cudnn.as_ref().map(|cudnn| self.given(cudnn)),
            cuda_from: stack.cuda_from.as_ref().map(|from| self.given(from)),
            gpus: self.target.gpus.iter().map(card).collect::<Result<_, _>>()?,
            driver: self.target.driver.as_ref().map(|driver| self.given(driver)),
            pins: self.pip.packages.iter().filter_map(pin).collect(),
            allow: stack.allow.iter().map(|name| name.get_ref().clone()).collect(),
        })
    }

    fn given<T: Clone>(&self, value: &Spanned<T>) -> Given<T> {
        Given { value: value.get_ref().clone(), place: self.place(value) }
    }
}
