//! Custom ops, against real releases.

use crate::support::made_up::SITE;
use crate::support::services::{Server, reply};
use crate::support::{OLD, Project};

const OP: &str = "[[ops]]\nname = 'leaky_square'\ntest = 'ops/leaky_square_test.py'\n";
const SOURCES: &str = "sources = ['ops/leaky_square.cc', 'ops/leaky_square.cu.cc']\n";

fn op(stack: &str, how: &str) -> Project {
    let project = Project::example("custom-op");
    project.write("spec.toml", format!("{stack}{OP}{how}"));
    project
}

/// The kind and the architecture of each entry of the CUDA fat binaries in a library.
fn gpu_code(library: &[u8]) -> Vec<String> {
    let number = |at: usize, size: usize| {
        library[at..at + size]
            .iter()
            .rev()
            .fold(0, |sum, byte| sum << 8 | usize::from(*byte))
    };
    let mut found = Vec::new();
    for start in memchr::memmem::find_iter(library, &[0x50, 0xed, 0x55, 0xba, 1, 0, 16, 0]) {
        let (mut at, end) = (start + 16, start + 16 + number(start + 8, 8));
        while at < end {
            found.push(format!(
                "{}_{}",
                if number(at, 2) == 1 { "compute" } else { "sm" },
                number(at + 28, 4)
            ));
            at += number(at + 4, 4) + number(at + 8, 8);
        }
    }
    found.sort();
    found.dedup();
    found
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_cuda_op_loads_and_has_machine_code_for_each_card_and_the_compiler_stays_out() {
    let project = Project::example("custom-op");
    project
        .run("build")
        .ok()
        .says("leaky_square loads and passes its test")
        .says("the ops' kernels")
        .says("cpu-verified");
    project
        .run("run --mount .:/out -- sh -ec 'cp $IMGFORGE_OPS_DIR/leaky_square.so /out; test ! -e /opt/compiler'")
        .ok();
    assert_eq!(
        gpu_code(&std::fs::read(project.path("leaky_square.so")).unwrap()),
        ["compute_90", "sm_75", "sm_80", "sm_90"]
    );
}

#[test]
#[ignore = "needs the package registries and a runtime, and takes minutes"]
fn slow_one_source_gives_the_right_answer_on_old_and_new_releases() {
    for release in ["1.4", "1.15", "2.8", "2.10", "2.22"] {
        op(
            &format!("[stack]\ntensorflow = {release}\ncuda = 'none'\n"),
            SOURCES,
        )
        .run("build")
        .ok()
        .says("leaky_square loads and passes its test");
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn an_error_has_the_users_paths_and_a_wrong_answer_fails_the_gate() {
    let project = op(OLD, SOURCES);
    project.write(
        "ops/leaky_square_test.py",
        project
            .read("ops/leaky_square_test.py")
            .replace("9.0", "8.0"),
    );
    assert_eq!(
        project
            .run("build --json")
            .exits(4)
            .says("AssertionError: [-2.0, 0.25, 9.0]")
            .checks("fail"),
        ["ops"]
    );
    project.write("ops/leaky_square.h", "#include <no such header>\n");
    project
        .run("build")
        .exits(1)
        .says("from ops/leaky_square.cc:5")
        .says("\nops/leaky_square.h:1:10: fatal error");
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn slow_a_script_gets_the_flags_and_a_prebuilt_op_with_the_wrong_abi_is_named() {
    let project = op(OLD, "build = 'sh compile.sh'\n");
    let script = "$CXX -shared ops/leaky_square.cc -o $OP_OUTPUT $TF_CFLAGS $TF_LFLAGS";
    for (name, flag) in [("right", ""), ("wrong", "-D_GLIBCXX_USE_CXX11_ABI=1")] {
        project.write("compile.sh", format!("{script} {flag}"));
        project
            .run(&format!(
                "run --mount .:/out -- cp /opt/ops/leaky_square.so /out/{name}.so"
            ))
            .ok();
    }
    project.replace("build = 'sh compile.sh'", "prebuilt = 'right.so'");
    project.run("build").ok().says("passes its test");
    project.replace("right.so", "wrong.so");
    project.run("build").exits(4).says(
        "wrong C++ ABI: it was built with _GLIBCXX_USE_CXX11_ABI=1, and TensorFlow 1.15.5 with 0",
    );
}

#[test]
#[ignore = "needs the package registries and a runtime, and takes minutes"]
fn slow_bazel_builds_an_op_and_stays_out_of_the_image() {
    let command = "printf '%s\\n' $TF_CFLAGS | sed -n '/^-[Ds]/s/^/build --cxxopt=/p' >.bazelrc; \
                   printf '%s\\n' $TF_LFLAGS | sed 's/^/build --linkopt=/' >>.bazelrc; \
                   bazel --batch build -c opt //:op.so; cp bazel-bin/op.so $OP_OUTPUT";
    let project = op(
        crate::support::CPU,
        &format!("build = {command:?}\n[build]\ntools = ['bazel 6.*']\n"),
    );
    let mut workspace = format!(
        "new_local_repository(name = 'tf', path = '/{SITE}/tensorflow/include', build_file_content = \"{}\")\n",
        "cc_library(name = 'tf', textual_hdrs = glob(['**']), includes = ['.'], visibility = ['//visibility:public'])"
    );
    // Bazel would fetch these two.
    for (language, rules) in [
        ("java", &["java_runtime", "java_import"][..]),
        ("cc", &["cc_library", "cc_toolchain", "cc_toolchain_suite"]),
    ] {
        let name = format!("rules_{language}");
        let define = |rule: &&str| format!("def {rule}(**all):\n    native.{rule}(**all)\n");
        project.write(
            format!("{name}/{language}/defs.bzl"),
            rules.iter().map(define).collect::<String>(),
        );
        project.write(format!("{name}/{language}/BUILD"), "");
        project.write(format!("{name}/WORKSPACE"), "");
        workspace += &format!("local_repository(name = '{name}', path = '{name}')\n");
    }
    project.write("WORKSPACE", workspace);
    project.write(
        "BUILD",
        "cc_binary(name = 'op.so', srcs = ['ops/leaky_square.cc', 'ops/leaky_square.h'], deps = ['@tf'], linkshared = 1)",
    );
    project
        .run("build")
        .ok()
        .says("leaky_square loads and passes its test");
    project.run("run -- sh -c '! command -v bazel'").ok();
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn an_op_s_build_has_the_network_only_when_it_asks() {
    let server = Server::start(|_| reply(200, &[], "fetched"));
    let fetch = format!(
        "import sys, urllib.request as u; sys.exit(u.urlopen('http://{}').read())",
        server.host
    );
    let project = op(OLD, "build = 'python fetch.py'\n");
    project.write("fetch.py", fetch);
    project.run("build").exits(1).says("URLError");
    project.append("network = true\n");
    project.run("build").exits(1).says("b'fetched'");
}
