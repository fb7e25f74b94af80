//! Chooses versions and keeps old ones. Nothing after it chooses a version.

mod additions;
mod attempt;
mod base;
mod ceilings;
mod compiler;
mod conflicts;
mod cuda;
mod nvidia;
mod origins;
mod packages;
mod prune;
mod python;
mod refresh;
mod request;
mod search;
mod stack;
mod survey;
mod updater;
mod why;

pub use additions::additions;
pub use cuda::cudnn_doubt;
pub use refresh::{Update, Variant, refresh};
pub use stack::{cuda_to_bring, wants, wants_online};
pub use why::{Why, why};
