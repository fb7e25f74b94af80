//! imgforge turns a short spec into a TensorFlow container image that is known to work.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! use imgforge::{BuildRequest, Session, SessionOptions, Spec};
//!
//! let session = Session::open(SessionOptions::default())?;
//! let spec = Spec::load("spec.toml".as_ref())?;
//! for outcome in imgforge::build(&session, &spec, &BuildRequest::default(), |_| {})? {
//!     println!("{}: {}", outcome.name(), outcome.verdict());
//! }
//! # Ok(())
//! # }
//! ```

mod checks;
mod cli;
mod compat;
mod doctor;
mod execute;
mod export;
mod fetch;
mod gate;
mod images;
mod init;
mod jobs;
mod knowledge;
mod layer;
mod lockfile;
mod net;
mod oci;
mod packages;
mod pipeline;
mod plan;
mod probe;
mod project;
mod publish;
mod registry;
mod remedy;
mod resolve;
mod runtime;
mod spec;
mod store;
mod util;

/// The program's own way in, which is no part of the library's promise.
#[doc(hidden)]
pub use cli::main as command_line;
pub use pipeline::{
    BuildRequest, Delivery, Outcome, Output, RuntimeChoice, Session, SessionOptions, build,
};
pub use probe::Verdict;
pub use spec::{Level, Spec};
pub use util::error::{ErrorKind, describe, kind_of};
/// A build's progress, notes and warnings. Only the first listener of a process is kept.
pub use util::events::{Event, Stage, listen};
/// Removes the containers and Jobs of builds in progress, for a caller's own signal handler.
pub use util::interrupt::clean_up;
