//! What `[smoke.job]` mounts is for the trial, and stays out of the image.

use crate::support::made_up;

#[test]
fn a_folder_of_the_app_that_is_mounted_elsewhere_is_left_out() {
    let project = made_up::project(Vec::new());
    project.write("app/sample/patients.csv", "a");
    project.write("app/config/a.yaml", "a");
    project.append("[smoke.job]\nmounts = ['app/sample:/app/data:ro', 'app/config:/app/config']\n");
    project.run("build -o oci:image").ok();
    let files = project.files("image");
    assert!(files.contains_key("app/config/a.yaml"));
    assert!(!files.contains_key("app/sample/patients.csv"));
}
