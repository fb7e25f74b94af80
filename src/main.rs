//! imgforge turns a short spec into a TensorFlow container image that is known to work.

mod compat;
mod digest;
mod elf;
mod error;
mod events;
mod layer;
mod net;
mod oci;
mod parallel;
mod registry;
mod runtime;
mod spec;
mod store;
mod version;

fn main() {}
