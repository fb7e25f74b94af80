//! Compiles what runs inside images: the stand-in driver, once with a GPU and once with none, and
//! the program that starts a job in the sandbox.

use std::path::PathBuf;

fn main() {
    for gpus in [0, 1] {
        let flags = [
            "-shared",
            "-Wl,--hash-style=both",
            &format!("-DGPUS={gpus}"),
        ];
        compile(
            "templates/stand-in/driver.c",
            &format!("driver-{gpus}.so"),
            &flags,
        );
    }
    compile("templates/start.c", "start", &["-static"]);
}

fn compile(source: &str, name: &str, flags: &[&str]) {
    println!("cargo::rerun-if-changed={source}");
    let variable = |name| std::env::var(name).expect("cargo sets it");
    let runs_images =
        variable("CARGO_CFG_TARGET_OS") == "linux" && variable("CARGO_CFG_TARGET_ARCH") == "x86_64";
    let output = PathBuf::from(variable("OUT_DIR")).join(name);
    if !runs_images {
        // This host's compiler cannot make it. The checks that need it are reported as not run.
        std::fs::write(output, "").expect("OUT_DIR is writable");
        return;
    }
    let mut compiler = cc::Build::new()
        .opt_level(1)
        .debug(false)
        .get_compiler()
        .to_command();
    // With no libc, it works in any base.
    compiler.args(["-nostdlib", "-ffreestanding", "-fno-stack-protector"]);
    let status = compiler
        .args(flags)
        .arg(source)
        .arg("-o")
        .arg(output)
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot compile {source}"
    );
}
