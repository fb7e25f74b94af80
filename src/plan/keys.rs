//! The key of everything that goes into an image. Each image's history holds its layers' keys, so
//! a change here changes digests.

use pep440_rs::Version;
use serde::Serialize;

use super::Cut;
use crate::layer::{FileTree, LayerKey};
use crate::lockfile::{Base, Package, identities};
use crate::spec::Run;
use crate::store::{CacheKey, KeyInputs};
use crate::util::digest::Digest;
use crate::util::scripts;
use crate::util::version::Dotted;

/// The base without its `[apt]` packages.
pub struct BareBase<'a> {
    pub base: &'a Base,
}

impl KeyInputs for BareBase<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        (
            self.base.digest,
            identities(&self.base.packages),
            scripts::BOOTSTRAP,
        )
    }
}

/// The C library of a bootstrapped base, which is in the layers of a job and in no image.
pub struct CLibrary<'a> {
    pub base: &'a Base,
}

impl KeyInputs for CLibrary<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("C library", identities(&self.base.packages))
    }
}

/// The base with its `[apt]` packages, which is the key of their layer too.
pub struct WholeBase<'a> {
    pub base: &'a Base,
}

impl KeyInputs for WholeBase<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        let base = self.base;
        let scripts = (!base.apt.is_empty()).then_some((scripts::APT_INSTALL, scripts::CHANGES));
        (BareBase { base }.key(), identities(&base.apt), scripts)
    }
}

/// Python's conda packages.
pub struct Python<'a> {
    pub packages: &'a [Package],
}

impl KeyInputs for Python<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("python", identities(self.packages))
    }
}

/// A conda package of CUDA.
pub struct CondaCuda<'a> {
    pub package: &'a Package,
}

impl KeyInputs for CondaCuda<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("cuda", self.package.identity())
    }
}

/// Python packages, with what those that are built here are built on.
#[derive(Clone, Copy)]
pub struct Distributions<'a> {
    pub base: &'a Base,
    pub python: &'a [Package],
    pub packages: &'a [Package],
}

impl Distributions<'_> {
    fn python_key(&self) -> LayerKey {
        Python {
            packages: self.python,
        }
        .key()
    }

    fn digest(&self) -> Digest {
        let any_is_built = self
            .packages
            .iter()
            .any(|package| !package.build.is_empty());
        let built_on =
            any_is_built.then(|| (WholeBase { base: self.base }.key(), self.python_key()));
        Digest::of_json(&(identities(self.packages), built_on))
    }
}

/// Installed wheels.
pub struct Wheels<'a> {
    pub python: &'a Dotted,
    pub distributions: Distributions<'a>,
}

impl KeyInputs for Wheels<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("wheels", self.python, self.distributions.digest())
    }
}

/// Installed wheels, less what `image.slim` leaves out.
pub struct SlimWheels {
    pub whole: LayerKey,
    pub cut: Cut,
}

impl KeyInputs for SlimWheels {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("slim wheels", self.whole, &self.cut)
    }
}

/// What a slim layer leaves out, which is in the layers of a job and in no image.
pub struct LeftOutFiles {
    pub slim: LayerKey,
}

impl KeyInputs for LeftOutFiles {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("left out", self.slim)
    }
}

/// Installed projects that link to the app, which is given by its fingerprint.
pub struct Projects {
    pub wheels: LayerKey,
    pub app: Digest,
}

impl KeyInputs for Projects {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("projects", self.wheels, self.app)
    }
}

/// The bytecode of some distributions; with none, of the standard library.
pub struct Bytecode<'a> {
    pub distributions: Distributions<'a>,
}

impl KeyInputs for Bytecode<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        (
            scripts::COMPILE_BYTECODE,
            self.distributions.python_key(),
            self.distributions.digest(),
        )
    }
}

/// One distribution's bytecode, as the digest and size of a tar file. It is made as a layer's is.
pub struct BytecodeTar<'a> {
    pub bytecode: Bytecode<'a>,
}

impl KeyInputs for BytecodeTar<'_> {
    const VERSION: u32 = Bytecode::VERSION;
    type Value = (Digest, u64);

    fn hashed(&self) -> impl Serialize {
        self.bytecode.hashed()
    }
}

/// The base, and the steps so far that may have given a folder an owner or a mode.
pub struct Ground {
    pub base: LayerKey,
    pub steps: Vec<LayerKey>,
}

impl KeyInputs for Ground {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("ground", self.base, &self.steps)
    }
}

/// The entries of `[[files]]` whose owners the steps have made.
pub struct Owners {
    pub ground: LayerKey,
}

impl KeyInputs for Owners {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("owners", self.ground)
    }
}

/// Entries of `[[files]]`, each by its own hash.
pub struct Files {
    pub ground: LayerKey,
    /// Whether an owner that the base lacks is left to a later layer.
    pub has_runs: bool,
    pub sources: Vec<Digest>,
}

impl KeyInputs for Files {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("files", self.ground, self.has_runs, &self.sources)
    }
}

/// The links and the loader's cache.
pub struct Links<'a> {
    pub ground: LayerKey,
    /// The layers of Python packages, where the base may have packages that they replace.
    pub over_base: Vec<LayerKey>,
    pub python: &'a Dotted,
    pub has_cuda: bool,
    pub aliases: Vec<(&'a String, &'a Version)>,
    pub listed: Vec<LayerKey>,
}

impl KeyInputs for Links<'_> {
    const VERSION: u32 = 3;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        (
            "links",
            self.ground,
            &self.over_base,
            self.python,
            self.has_cuda,
            &self.aliases,
            &self.listed,
        )
    }
}

/// One op's library, as the digest of its blob.
pub struct OpLibrary<'a> {
    pub base: LayerKey,
    pub compiler: &'a [Package],
    pub runs_in: Vec<LayerKey>,
    pub job_files: Digest,
}

impl KeyInputs for OpLibrary<'_> {
    const VERSION: u32 = 1;
    type Value = Digest;

    fn hashed(&self) -> impl Serialize {
        let tools = Digest::of_json(&(self.base, identities(self.compiler)));
        ("op", tools, &self.runs_in, self.job_files)
    }
}

/// The ops: for each, the key of its library unless it is prebuilt, and the hash of its other
/// files.
pub struct Ops<'a> {
    pub python: &'a Dotted,
    pub ops: Vec<(Option<CacheKey<Digest>>, Digest)>,
}

impl KeyInputs for Ops<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        let library =
            |key: &Option<CacheKey<Digest>>| key.map(|key| key.digest()).unwrap_or_default();
        let ops: Vec<_> = self
            .ops
            .iter()
            .map(|(key, files)| (library(key), files))
            .collect();
        (scripts::OPS_MODULE, self.python, ops)
    }
}

/// A `[[run]]` step.
pub struct RunStep<'a> {
    pub run: &'a Run,
    pub env: Vec<(&'a String, &'a String)>,
    pub base: LayerKey,
    pub below: Vec<LayerKey>,
}

impl KeyInputs for RunStep<'_> {
    const VERSION: u32 = 2;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        let Self {
            run,
            env,
            base,
            below,
        } = self;
        (
            "run",
            scripts::CHANGES,
            scripts::RUN_STEP,
            &run.command,
            run.network,
            Vec::from_iter(run.secrets.iter().map(|name| &name.0)),
            env,
            base,
            below,
        )
    }
}

/// Files that are at hand.
pub struct Ready<'a> {
    pub ground: LayerKey,
    pub fingerprint: Digest,
    pub owner: Option<&'a str>,
}

impl KeyInputs for Ready<'_> {
    const VERSION: u32 = 1;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("ready", self.ground, self.fingerprint, self.owner)
    }
}

/// The compilers, which are in the layers of a job and in no image.
pub struct Compiler<'a> {
    pub packages: &'a [Package],
}

impl KeyInputs for Compiler<'_> {
    const VERSION: u32 = 3;
    type Value = FileTree;

    fn hashed(&self) -> impl Serialize {
        ("compiler", identities(self.packages))
    }
}

/// The wheel of an sdist, as its file name and the digest of its blob.
pub struct BuiltWheel<'a> {
    pub base: &'a Base,
    pub python: &'a [Package],
    pub sdist: &'a Package,
}

impl KeyInputs for BuiltWheel<'_> {
    const VERSION: u32 = 1;
    type Value = (String, Digest);

    fn hashed(&self) -> impl Serialize {
        let base = WholeBase { base: self.base }.key();
        let python = Python {
            packages: self.python,
        }
        .key();
        ("built wheel", base, python, self.sdist.identity())
    }
}
