//! Compiles what runs inside images: the stand-in driver, the simulated card, and the program that
//! starts a job in the sandbox.

use std::path::PathBuf;

const DRIVER: [&str; 3] = [
    "templates/stand-in/devices.c",
    "templates/stand-in/driver.c",
    "templates/stand-in/kernels.c",
];
const BEYOND_THE_DRIVER: [&str; 3] = [
    "templates/stand-in/libraries.c",
    "templates/stand-in/lookup.c",
    "templates/stand-in/runtime.c",
];

fn main() {
    println!("cargo::rerun-if-changed=templates/stand-in");
    println!("cargo::rerun-if-changed=templates/start.c");
    // The card is preloaded into every program, and is bound lazily since some lack libdl.
    let library = ["-shared", "-Wl,--hash-style=both,-z,lazy,-Bsymbolic"];
    compile(&DRIVER, "driver.so", &library);
    compile(
        &[DRIVER, BEYOND_THE_DRIVER].concat(),
        "card.so",
        &[&library[..], &["-Wl,-soname,libcuda.so.1"]].concat(),
    );
    compile(&["templates/start.c"], "start", &["-static"]);
}

fn compile(sources: &[&str], name: &str, flags: &[&str]) {
    let variable = |name| std::env::var(name).expect("cargo sets it");
    let runs_images =
        variable("CARGO_CFG_TARGET_OS") == "linux" && variable("CARGO_CFG_TARGET_ARCH") == "x86_64";
    let output = PathBuf::from(variable("OUT_DIR")).join(name);
    if !runs_images {
        // This host's compiler cannot make it. The checks that need it are reported as not run.
        std::fs::write(output, "").expect("OUT_DIR is writable");
        return;
    }
    // From this level a last call is a jump, which the card's `dlsym` needs.
    let mut compiler = cc::Build::new()
        .opt_level(2)
        .debug(false)
        .get_compiler()
        .to_command();
    // With no libc, it works in any base.
    compiler.args(["-nostdlib", "-ffreestanding", "-fno-stack-protector"]);
    let status = compiler
        .args(flags)
        .args(sources)
        .arg("-o")
        .arg(output)
        .status();
    assert!(
        status.is_ok_and(|status| status.success()),
        "cannot compile {name}"
    );
}
