//! Reads a project: the files that list its packages, its Dockerfile and its code. Nothing of the
//! project's is ever run.

mod adapt;
pub mod code;
mod conda;
pub mod dockerfile;
mod docs;
mod file_kind;
mod locked_files;
mod locks;
mod pin;
mod pins;
mod pipfile;
mod poetry;
mod pyproject;
mod reader;
mod requirements;
mod setup;
mod tables;

pub use docs::{installed_in_docs, tensorflow_in_readme};
pub use file_kind::{FileKind, is_aside, words};
pub use pin::{Origin, Pin, exact_version};
pub use pins::{Change, LockedFile, PackageSources, Pins};
pub use reader::{Reader, Role, pins_in, pins_of, scripts_of};
