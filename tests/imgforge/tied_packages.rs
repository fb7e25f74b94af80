//! A new minor of a package that TensorFlow is tied to waits until it has passed the gate.

use crate::support::Project;
use crate::support::made_up::{publish, wheel};
use crate::support::own_index::{self, release};

/// Its index has a patch of NumPy's minor 2.1, and a minor that no table knows.
fn project() -> Project {
    let project = own_index::project("Requires-Dist: numpy>=1.26\nRequires-Dist: untied\n");
    for version in ["2.1.0", "2.1.99", "2.999.0"] {
        release(&project, "numpy", version);
        release(&project, "untied", version);
    }
    project
}

#[test]
#[ignore = "needs the package registries"]
fn a_new_minor_is_not_taken_while_patches_and_other_packages_are() {
    let project = project();
    project.run("lock").ok();
    assert_eq!(project.locked()["numpy"], "2.1.99");
    assert_eq!(project.locked()["untied"], "2.999.0");
}

#[test]
#[ignore = "needs the package registries"]
fn why_and_an_update_say_what_is_held_back() {
    let project = project();
    project
        .run("lock --update")
        .ok()
        .says("held back numpy at 2.1.99, though there is 2.999.0");
    project
        .run("why numpy")
        .ok()
        .says("the newest with which TensorFlow 2.20 has passed the gate");
}

#[test]
#[ignore = "needs the package registries"]
fn a_pin_goes_past_the_table() {
    let project = project();
    project.append("packages = ['numpy>=2.999']\n");
    project.run("lock").ok().says("lock --update numpy");
    assert_eq!(project.locked()["numpy"], "2.999.0");
}

#[test]
#[ignore = "needs the package registries"]
fn a_package_that_needs_the_new_minor_gets_it() {
    let project = project();
    let needs = "Requires-Dist: numpy>=2.999\n";
    publish(&project, wheel("eager", "1.0", needs, &[]));
    project.append("packages = ['eager']\n");
    project.run("lock").ok();
    assert_eq!(project.locked()["numpy"], "2.999.0");
}
