//! Images as values, their names, and the folders and archives that hold them.

mod archive;
mod image;
mod index;
mod layout;
mod lineage;
mod reference;
mod soci;

pub use archive::{read_archive, write_docker_archive, write_oci_archive};
pub use image::{Format, Image, MANIFEST_TYPES, MAX_JSON, RunConfig};
pub use index::{Manifest, descriptor, pick_platform};
pub use layout::{check_layout, read_layout, write_layout};
pub use lineage::{DIGEST_LABEL, HISTORY_PREFIX, Lineage, STACK_LABEL};
pub use reference::{Location, Reference};
pub use soci::{SOCI_CONFIG, SOCI_V1_TYPE};
