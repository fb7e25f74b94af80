//! Debian 12: its signed archive, the choice of packages, and a base made of them by dpkg.

mod archive;
mod bootstrap;
mod resolve;

pub use archive::snapshot_urls;
pub use bootstrap::{SCRIPT, bootstrap};
pub use resolve::base_packages;
