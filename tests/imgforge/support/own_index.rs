//! A project that is locked against an index of made-up packages, with a made-up TensorFlow.

use super::Project;
use super::made_up::{publish, wheel};
use super::services::Server;

/// `needs` holds more lines for TensorFlow's METADATA. The spec ends in its `[pip]` table.
pub fn project(needs: &str) -> Project {
    let file = "tensorflow_cpu-2.20.0-cp311-cp311-manylinux_2_27_x86_64.whl";
    let project = Project::real(&format!("[stack]\ntensorflow = '{file}'\n"));
    project.write(file, wheel("tensorflow-cpu", "2.20.0", needs, &[]).1);
    release(&project, "pip", "25.0");
    let index = Server::folder(project.path("index"), None);
    project.append(&format!("[pip]\nindex-url = 'http://{}'\n", index.host));
    project
}

/// With a file of requirements.
pub fn requiring(file: &str, text: impl AsRef<[u8]>) -> Project {
    let project = project("");
    project.append(&format!("requirements = ['{file}']\n"));
    project.write(file, text);
    project
}

/// Adds an empty wheel to the project's index.
pub fn release(project: &Project, name: &str, version: &str) {
    publish(project, wheel(name, version, "", &[]));
}
