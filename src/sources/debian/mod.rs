//! Debian 12: its signed archive, the choice of packages, and a base made of them by dpkg.

mod apt;
mod archive;
mod bootstrap;
mod resolve;

pub use apt::{INSTALL, choose, install};
pub use archive::snapshot_urls;
pub use bootstrap::{SCRIPT, bootstrap};
pub use resolve::base_packages;
