//! The kinds of file that list a project's packages, and what a file's name says of it.

use std::path::Path;

/// Words in the names of files and extras that are for another job or another system.
const ASIDE: &str = "dev develop development test tests testing doc docs lint ci build extra extras optional \
    example examples m1 mac macos osx apple metal win windows arm jetson rpi pi legacy old rocm";

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    UvLock,
    PoetryLock,
    PipfileLock,
    Pylock,
    /// pip's format, or the output of `conda list`.
    Requirements,
    Pyproject,
    Pipfile,
    CondaEnvironment,
    SetupCfg,
    SetupPy,
    PythonVersion,
}

impl FileKind {
    /// A file with an unknown name is taken to be pip's.
    pub fn of(path: impl AsRef<Path>) -> Self {
        let path = path.as_ref();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        match (&*name, &*extension.to_lowercase()) {
            ("uv.lock", _) => Self::UvLock,
            ("poetry.lock", _) => Self::PoetryLock,
            ("Pipfile.lock", _) => Self::PipfileLock,
            ("Pipfile", _) => Self::Pipfile,
            (".python-version" | "runtime.txt", _) => Self::PythonVersion,
            (_, "toml") if name.starts_with("pylock.") => Self::Pylock,
            (_, "toml") => Self::Pyproject,
            (_, "yml" | "yaml") => Self::CondaEnvironment,
            (_, "py") => Self::SetupPy,
            (_, "cfg") => Self::SetupCfg,
            _ => Self::Requirements,
        }
    }

    pub fn is_lock(self) -> bool {
        self.needs_pyproject() || matches!(self, Self::PipfileLock | Self::Pylock)
    }

    /// These locks only bound the versions of what the pyproject.toml beside them asks for.
    pub fn needs_pyproject(self) -> bool {
        matches!(self, Self::UvLock | Self::PoetryLock)
    }
}

pub fn words(name: &str) -> impl Iterator<Item = String> {
    name.split(['/', '-', '_', '.']).map(str::to_lowercase)
}

/// Whether a file or an extra seems to be for tests, docs or another system.
pub fn is_aside(name: &str) -> bool {
    words(name).any(|word| ASIDE.split_whitespace().any(|aside| aside == word))
}
