//! What the hosts of GPU jobs do to an image.

use crate::support::{CPU, GPU, Project};

#[test]
#[ignore = "needs the package registries and a runtime"]
fn the_guard_takes_only_the_cards_that_slurm_or_apptainer_has_given() {
    let project = Project::real(&format!(
        "{CPU}[target]\nplatform = 'slurm'\n[app]\ncommand = ['echo', 'trained']\n"
    ));
    project.write("nvidia0", "");
    for (variables, status) in [
        ("", 4),
        ("-e SLURM_JOB_ID=1", 0),
        ("-e APPTAINER_CONTAINER=a.sif", 0),
        (
            "-e SLURM_JOB_ID=1 -e APPTAINER_CONTAINER=a.sif -e CUDA_VISIBLE_DEVICES=0",
            4,
        ),
    ] {
        project
            .run(&format!("run --mount nvidia0:/dev/nvidia0 {variables}"))
            .exits(status);
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn after_nvidia_s_hook_a_job_loads_the_libraries_that_the_gate_did_and_all_of_the_driver() {
    let project = Project::real(GPU);
    project.write("000_cuda.conf", "/toolkit\n");
    let libraries = "mkdir toolkit driver
        cc -shared -xc /dev/null -o toolkit/libcublas.so.12
        cp toolkit/libcublas.so.12 driver/libnvidia-gpucomp.so.580.65.06";
    project.shell(libraries).ok();
    let mounts = "-m toolkit:/toolkit -m 000_cuda.conf:/etc/ld.so.conf.d/000_cuda.conf -m driver:/usr/local/nvidia/lib64";
    project.write(
        "toolkit/job.sh",
        "unset LD_LIBRARY_PATH\n\
         python -c 'import ctypes; ctypes.CDLL(\"libnvidia-gpucomp.so.580.65.06\")'\n\
         ldconfig -X -C /tmp/cache; ldconfig -p -C /tmp/cache | grep libcublas.so.12\n",
    );
    let found = project
        .run(&format!("run --rm {mounts} -- sh -e /toolkit/job.sh"))
        .ok()
        .stdout;
    let found = Vec::from_iter(found.lines());
    assert!(
        found[0].contains("/nvidia/cublas/") && found[1].contains("/toolkit/"),
        "{found:?}"
    );
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_an_engine_gets_one_copy_of_a_driver_with_two_names() {
    let project = crate::gpu::double(1, Some(1));
    project.shell("ln -s libcuda.so.1 driver/libcuda.so").ok();
    let same = "test /usr/local/nvidia/lib64/libcuda.so -ef /usr/local/nvidia/lib64/libcuda.so.1";
    project
        .run(&format!("run --runtime docker --rm -- {same}"))
        .ok();
}
