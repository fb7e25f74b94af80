//! Python packages: the index, the solvers, sdists, and where a wheel's files go.

mod direct;
mod index;
mod inspect;
mod links;
mod offer;
mod old_pip;
mod project_files;
mod resolution;
mod sdist;
mod sdist_log;
mod sdist_needs;
mod sdist_tools;
mod solver;
mod strip;
mod stub;
mod tags;
mod task;
mod uv;
mod wheel;

pub use direct::{direct, local};
pub use index::{IndexFile, files};
pub use inspect::{facts_at, facts_of, listing, requirements_of};
pub use links::is_linked;
pub use offer::{Index, Offer, OfferScope, installable};
pub use project_files::{dependency_files, project_key};
pub use resolution::{PipRequest, PipResolution, TensorFlowForBuilds, resolve};
pub use sdist::wheel_of;
pub use sdist_log::Unbuilt;
pub use solver::{Answer, Conflict, PipSolver, Solved, solve_within_ceilings};
#[cfg(test)]
pub use solver::{Pinned, Supply};
pub use stub::dist_info;
pub use tags::WheelName;
pub use task::{PipTarget, PipTask, Strategy, Versions, versions_of};
pub use uv::Uv;
pub use wheel::{installed, installed_without};
