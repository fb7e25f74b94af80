//! Drives the real program. The tests that are ignored need the package registries or a service, and `.ci/run`
//! runs them.

mod doctor;
mod gate;
mod gpu;
mod image;
mod init;
mod layers;
mod lock;
mod old_stacks;
mod push;
mod solve;
mod spec;
mod support;
