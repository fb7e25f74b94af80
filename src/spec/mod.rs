//! The spec: read, checked at the edge, and turned into what the solver is asked.

mod folders;
mod image_keys;
mod keys;
mod matrix_keys;
mod merge;
mod parse;
mod pins;
mod platforms;
mod serving;
mod smoke_keys;
mod tags;
mod tasks;
mod texts;
mod values;
mod variants;

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use toml::Spanned;

pub use image_keys::Healthcheck;
pub use keys::{File, Index, Op, Run, Spec};
pub use serving::Server;
pub use smoke_keys::{Expected, Http};
pub use tasks::NOTEBOOK_PORT;
pub use values::{
    AptPackage, EnvName, ImagePath, ImagePlace, JobPlatform, Level, Period, Port, PortPair, Signal,
    Volume, WebUrl,
};

use crate::compat::{CompatTable, CudaFrom, Given, Limits, Wants};
use crate::layer::Packing;
use crate::oci::Format;
use crate::util::error::{Failure, Place};
use crate::util::text::{list, nearest};
use crate::util::text_file::read_text;

impl Run {
    /// A step of imgforge's own.
    pub(crate) fn of(command: String) -> Self {
        Self {
            command,
            network: false,
            secrets: Vec::new(),
        }
    }
}

impl Op {
    pub(crate) fn is_kernel(source: &Path) -> bool {
        [".cu", ".cu.cc"]
            .iter()
            .any(|ending| source.to_string_lossy().ends_with(ending))
    }

    pub(crate) fn has_kernels(&self) -> bool {
        self.sources.iter().any(|source| Self::is_kernel(source))
    }
}

impl Spec {
    /// Reads the spec at `path`, or the `spec.toml` in that folder.
    pub fn load(path: &Path) -> Result<Self> {
        let path = if path.is_dir() {
            path.join("spec.toml")
        } else {
            path.to_owned()
        };
        let text = read_text(&path)?;
        Self::from_text(path, text)
    }

    /// The spec that `text` would be at `path`.
    pub(crate) fn from_text(path: PathBuf, text: String) -> Result<Self> {
        let texts = texts::Texts::read(&path, text)?;
        let mut flavors = parse::parse(&texts)?;
        for spec in &mut flavors {
            spec.path = path.clone();
            spec.texts = texts.clone();
            spec.platform = spec.platforms()[0];
            spec.complete_serving()?;
            spec.check()?;
            spec.read_pins()?;
        }
        let first = flavors[0].clone();
        flavors.retain(|spec| spec.flavor.is_some());
        Ok(Self { flavors, ..first })
    }

    /// The rules that span more than one value.
    fn check(&self) -> Result<()> {
        if let (Some(debian), Some(image)) = (&self.base.debian, &self.base.image) {
            let failure = self
                .fault(debian, "the base is given twice", "")
                .at(self.place(image), "");
            bail!(failure.hint("keep one of `debian` and `image`"));
        }
        if let (Some(image), Some(from)) = (&self.stack.cuda_image, &self.stack.cuda_from)
            && *from.get_ref() != CudaFrom::Image
        {
            let failure = self.fault(from, "CUDA's source is given twice", "");
            bail!(
                failure
                    .at(self.place(image), "")
                    .hint("keep one of `cuda-from` and `cuda-image`")
            );
        }
        for file in &self.files {
            let own = file.get_ref();
            let is_download = own.url.is_some();
            if own.source.is_some() == is_download || is_download && own.sha256.is_none() {
                let message = "[[files]] needs either `source`, or `url` with `sha256`";
                bail!(self.fault(file, message, ""));
            }
            let has_rules = !own.include.is_empty() || !own.exclude.is_empty();
            let is_absolute = own.source.as_ref().is_some_and(|path| path.has_root());
            if own.image.is_some()
                && (!is_absolute || own.extract || has_rules || own.sha256.is_some())
            {
                let hint = "give its absolute path as `source`, and no `extract`, `sha256`, `include` or `exclude`";
                let failure = self.fault(
                    file,
                    "[[files]] takes a whole file or folder from an image",
                    "",
                );
                bail!(failure.hint(hint));
            }
        }
        for (index, line) in self.ops.iter().enumerate() {
            let op = line.get_ref();
            let has_sources = !op.sources.is_empty();
            let ways = [has_sources, op.build.is_some(), op.prebuilt.is_some()];
            if ways.iter().filter(|is_given| **is_given).count() != 1 {
                let message = "[[ops]] needs one of `sources`, `build` and `prebuilt`";
                bail!(self.fault(line, message, ""));
            }
            let mut earlier = self.ops[..index].iter();
            if earlier.any(|other| other.get_ref().name == op.name) {
                let message = format!("two ops are named `{}`", op.name);
                bail!(self.fault(line, message, "").hint("rename one"));
            }
        }
        if self.target.platform == Some(JobPlatform::Sagemaker) && self.app.command.is_empty() {
            bail!(
                Failure::usage("a SageMaker image needs a program for `train` to start")
                    .hint("add command = [\"python\", \"train.py\"] to [app]")
            );
        }
        if let Some(line) = self
            .smoke
            .http
            .iter()
            .find(|server| server.get_ref().command.is_empty() && self.app.command.is_empty())
        {
            bail!(
                self.fault(line, "[[smoke.http]] has no server to start", "")
                    .hint("give it, or [app], a `command`")
            );
        }
        self.check_lazy()?;
        self.check_compression()
    }

    fn check_lazy(&self) -> Result<()> {
        let Some(line) = self.image.lazy.as_ref().filter(|_| self.is_lazy()) else {
            return Ok(());
        };
        let mut compression = self.image.compression.iter();
        if let Some(zstd) = compression.find(|line| *line.get_ref() == Packing::Zstd) {
            let failure = self.fault(
                zstd,
                "a lazy image cannot be in zstd",
                "SOCI reads only gzip",
            );
            bail!(failure.hint("use compression = \"gzip\", or leave out `lazy`"));
        }
        if self.image.format == Format::Docker {
            let failure = self.fault(
                line,
                "a manifest in Docker's format cannot name a SOCI index",
                "",
            );
            bail!(failure.hint("use format = \"oci\", or leave out `lazy`"));
        }
        Ok(())
    }

    fn check_compression(&self) -> Result<()> {
        let compression = self.image.compression.as_ref();
        let Some(line) = compression.filter(|_| self.packing() == Packing::Zstd) else {
            return Ok(());
        };
        let why = if self.image.format == Format::Docker {
            "a manifest in Docker's format cannot name a zstd layer"
        } else if self.target.platform == Some(JobPlatform::Sagemaker) {
            "SageMaker does not promise to pull zstd layers"
        } else {
            return Ok(());
        };
        bail!(self.fault(line, why, "").hint("use compression = \"gzip\""))
    }

    pub(crate) fn text(&self) -> &str {
        &self.texts.0[0].source.text
    }

    /// Its own file, and those that it extends.
    pub(crate) fn own_files(&self) -> impl Iterator<Item = PathBuf> {
        self.texts
            .0
            .iter()
            .map(|text| text.source.name.clone().into())
    }

    /// Whether its base or its files may hold CUDA's libraries.
    fn may_bring_cuda(&self) -> bool {
        let sign = lazy_regex::regex!(r"(?i)cud|nvidia|\blib");
        let may_have_it = |file: &File| {
            let source = file.source.as_deref().unwrap_or(Path::new(""));
            file.extract || sign.is_match(&file.dest.0) || sign.is_match(&source.to_string_lossy())
        };
        self.base.image.is_some() || self.files.iter().any(|file| may_have_it(file.get_ref()))
    }

    pub(crate) fn is_lazy(&self) -> bool {
        self.image.lazy.as_ref().is_some_and(|line| *line.get_ref())
    }

    pub(crate) fn packing(&self) -> Packing {
        if self.is_lazy() {
            return Packing::Lazy;
        }
        let given = self.image.compression.as_ref();
        given.map(|line| *line.get_ref()).unwrap_or_default()
    }

    pub(crate) fn folder(&self) -> &Path {
        self.path
            .parent()
            .filter(|folder| *folder != Path::new(""))
            .unwrap_or(Path::new("."))
    }

    pub(crate) fn lock_path(&self) -> PathBuf {
        self.path.with_extension("lock")
    }

    pub(crate) fn name(&self) -> String {
        let folder = self.folder().canonicalize().unwrap_or_default();
        let folder = folder.file_name().map(|name| name.display().to_string());
        self.image.name.clone().or(folder).unwrap_or("image".into())
    }

    /// The variant's name in a table, and the image's otherwise.
    pub(crate) fn title(&self) -> String {
        self.variant.clone().unwrap_or_else(|| self.name())
    }

    pub(crate) fn place<T>(&self, value: &Spanned<T>) -> Place {
        self.texts.place(value.span())
    }

    pub(crate) fn fault<T>(
        &self,
        value: &Spanned<T>,
        message: impl Into<String>,
        label: &str,
    ) -> Failure {
        Failure::usage(message).at(self.place(value), label)
    }

    /// A path that the spec names, which must exist.
    pub(crate) fn existing<T>(&self, value: &Spanned<T>, path: &Path) -> Result<PathBuf> {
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
    pub(crate) fn wants(&self, table: &CompatTable) -> Result<Wants> {
        let stack = &self.stack;
        let card = |name: &Spanned<String>| match table.capability(name.get_ref()) {
            Some(capability) => Ok(Given {
                value: (name.get_ref().clone(), capability),
                place: self.place(name),
            }),
            None => {
                let guess = table
                    .nearest_card(name.get_ref())
                    .map(|card| format!("did you mean `{card}`?"));
                let failure = self.fault(
                    name,
                    format!("unknown GPU `{}`", name.get_ref()),
                    &guess.unwrap_or_default(),
                );
                Err(failure.hint("name its compute capability, as in \"sm_86\""))
            }
        };
        let rules = || table.rules.iter().map(|rule| rule.name.as_str());
        if let Some(name) = stack
            .allow
            .iter()
            .find(|name| !rules().any(|rule| rule == name.get_ref()))
        {
            let guess =
                nearest(name.get_ref(), rules()).map(|rule| format!("did you mean `{rule}`?"));
            let failure = self.fault(
                name,
                format!("unknown rule `{}`", name.get_ref()),
                &guess.unwrap_or_default(),
            );
            bail!(failure.hint(format!("the rules are {}", list(rules()))));
        }

        let limits = Limits {
            pythons: Vec::new(),
            as_of: stack.as_of.as_ref().map(|day| day.0),
            exclude_newer: self.pip.exclude_newer.as_ref().map(|time| Given {
                value: time.get_ref().0,
                place: self.place(time),
            }),
        };
        let wants = Wants {
            platform: self.platform,
            has_twin: self.has_twin(),
            limits,
            tensorflow: self.given(&stack.tensorflow),
            wheel: None,
            python: stack.python.as_ref().map(|python| Given {
                value: python.get_ref().0.clone(),
                place: self.place(python),
            }),
            cuda: stack.cuda.as_ref().map(|cuda| self.given(cuda)),
            cudnn: stack.cudnn.as_ref().map(|cudnn| self.given(cudnn)),
            cuda_from: match (&stack.cuda_image, &stack.cuda_from) {
                (Some(image), _) => Some(Given {
                    value: CudaFrom::Image,
                    place: self.place(image),
                }),
                (None, from) => from.as_ref().map(|from| self.given(from)),
            },
            has_cuda_image: stack.cuda_image.is_some(),
            may_bring_cuda: self.may_bring_cuda(),
            gpus: self
                .target
                .gpus
                .iter()
                .map(card)
                .collect::<Result<_, _>>()?,
            driver: self.target.driver.as_ref().map(|driver| self.given(driver)),
            pins: Vec::new(),
            allow: stack
                .allow
                .iter()
                .map(|name| name.get_ref().clone())
                .collect(),
        };
        Ok(self.pins.narrow(wants, table))
    }

    fn given<T: Clone>(&self, value: &Spanned<T>) -> Given<T> {
        Given {
            value: value.get_ref().clone(),
            place: self.place(value),
        }
    }
}
