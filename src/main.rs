//! imgforge turns a short spec into a TensorFlow container image that is known to work.

mod assemble;
mod cli;
mod compare;
mod compat;
mod digest;
mod doctor;
mod elf;
mod error;
mod events;
mod evidence;
mod folder;
mod interrupt;
mod job;
mod layer;
mod lock;
mod net;
mod oci;
mod parallel;
mod plan;
mod probe;
mod registry;
mod render;
mod runtime;
mod smoke;
mod sources;
mod spec;
mod store;
mod text;
mod version;

fn main() -> std::process::ExitCode {
    cli::main()
}
