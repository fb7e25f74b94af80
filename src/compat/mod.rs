//! The compatibility matrix, and the solver that picks a stack from it.

mod check;
pub mod facts;
mod gpu;
mod matrix;
mod refusal;
mod rules;
mod solution;
mod solve;
mod stack;
mod wants;

#[cfg(test)]
mod tests;

pub use check::Comparison;
pub use gpu::{Fit, Target};
pub use matrix::{Matrix, Release, Series};
pub use rules::Rule;
pub use solution::Solution;
pub use solve::solve;
pub use stack::{Cuda, CudaFrom, Needs, Stack};
pub use wants::{CudaWanted, Given, Releases, Wants};
