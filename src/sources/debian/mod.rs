//! Debian 12: its signed archive, the choice of packages, and a base made of them by dpkg.

mod apt;
mod archive;
mod bootstrap;
mod mirror;
mod resolve;

pub use apt::{INSTALL, choose, install};
pub use archive::snapshot_urls;
pub use bootstrap::{SCRIPT, bootstrap};
pub use mirror::{archives_in, security_beside};
pub use resolve::base_packages;
