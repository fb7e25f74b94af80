//! `image.slim`.

use crate::support::Project;
use crate::support::made_up::{self, SITE, wheel};
use crate::support::remade::{edit_lock, for_gpu, package};

const CURAND: &str = "nvidia/curand/lib/libcurand.so.10";

fn curand() -> (String, Vec<u8>) {
    let files: [(&str, &[u8]); 2] = [
        (CURAND, &made_up::empty_library()),
        ("nvidia/curand/__init__.py", b""),
    ];
    wheel("nvidia-curand-cu12", "10", "", &files)
}

fn slim(wheels: Vec<(String, Vec<u8>)>) -> Project {
    let project = for_gpu([vec![curand()], wheels].concat());
    project.replace("[stack]", "[image]\nslim = true\n[stack]");
    project
}

fn has_curand(project: &Project) -> bool {
    project.run("build --smoke none -o oci:out").ok();
    project
        .files("out")
        .contains_key(&format!("{SITE}/{CURAND}"))
}

#[test]
fn a_library_goes_from_the_files_the_record_and_the_loader_s_cache_unless_something_may_open_it() {
    let project = slim(Vec::new());
    assert!(!has_curand(&project));
    let layout = crate::support::layout::Layout::open(&project, "out");
    let count = project.layout("out").0["layers"].as_array().unwrap().len();
    let mentions = |text: &str| {
        (0..count)
            .any(|index| memchr::memmem::find(&layout.layer(index), text.as_bytes()).is_some())
    };
    assert!(mentions("nvidia/curand/__init__.py,") && !mentions("libcurand.so"));

    project.replace("slim = true", "slim = false");
    assert!(has_curand(&project));
    assert!(has_curand(&slim(vec![wheel("cupy-cuda12x", "1", "", &[])])));
}

#[test]
fn the_gate_fails_an_image_in_which_a_package_is_linked_against_what_was_left_out() {
    let maker = Project::new("");
    let script = "cc -shared -nostdlib -xc /dev/null -Wl,-soname,libcurand.so.10 -o libcurand.so
                  cc -shared -nostdlib -xc /dev/null -Wl,--no-as-needed -L. -lcurand -o libuser.so";
    maker.shell(script).ok();
    let linked = std::fs::read(maker.path("libuser.so")).unwrap();
    let project = slim(vec![wheel(
        "user",
        "1",
        "",
        &[("user/libuser.so", &linked)],
    )]);
    let refused = project.run("build").exits(4);
    refused.says(
        "user needs libcurand.so, which image.slim leaves out; name nvidia-curand-cu12 in [pip]",
    );

    let code = b"ctypes.CDLL('libcurand.so.10')";
    let project = slim(vec![wheel("user", "1", "", &[("user/a.py", code)])]);
    project.run("build").says("user may open libcurand.so");
    let project = slim(vec![wheel(
        "user",
        "1",
        "Requires-Dist: nvidia_curand_cu12>=1\n",
        &[],
    )]);
    project.run("build").says("user may open libcurand.so");
}

/// A slim project whose TensorFlow has one real library, `libanswer.so`, which is beside the spec too.
fn with_symbols() -> Project {
    let project = made_up::project(Vec::new());
    let source = "static int hidden_answer(void) { return 42; } int answer(void) { return hidden_answer(); }";
    project.write("answer.c", source);
    project.shell("cc -shared -o libanswer.so answer.c").ok();
    let library = std::fs::read(project.path("libanswer.so")).unwrap();
    let files: [(&str, &[u8]); 3] = [
        (made_up::NATIVE_LIBRARY, &made_up::empty_library()),
        ("tensorflow/libanswer.so", &library),
        ("tensorflow/not_a_library.so", b"text"),
    ];
    let (file, bytes) = wheel("tensorflow-cpu", "2.20.0", "", &files);
    edit_lock(&project, |lock| {
        lock["pip"][0] = package(&project, "tensorflow-cpu", "2.20.0", &file, &bytes);
    });
    project.append("[image]\nslim = true\n");
    project
}

#[test]
fn in_zstd_tensorflow_s_libraries_lose_their_symbol_tables_and_still_link_and_load() {
    let project = with_symbols();
    let extract = |name: &str| {
        project.run("build -o oci:out").ok();
        let layers = project.layout("out").0["layers"].take();
        let stream = project.layer_stream("out", &layers[2]);
        tar::Archive::new(stream)
            .unpack(project.path(name))
            .unwrap();
    };
    extract("gzip");
    project.append("compression = 'zstd'\n");
    extract("zstd");
    project.write(
        "main.c",
        "int answer(void); int main(void) { return answer(); }",
    );
    let script = format!(
        "cmp libanswer.so gzip/{SITE}/tensorflow/libanswer.so
         folder=$PWD/zstd/{SITE}/tensorflow
         grep -q hidden_answer libanswer.so
         test $(grep -c hidden_answer $folder/libanswer.so) = 0
         grep -qx tensorflow/libanswer.so,,$(wc -c <$folder/libanswer.so) $folder*.dist-info/RECORD
         cc main.c -L$folder -Wl,-rpath,$folder -lanswer -o main
         ./main"
    );
    project.shell(&script).exits(42);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn a_slim_image_builds_its_op_passes_pip_s_check_and_has_no_file_changed() {
    let project = Project::example("custom-op");
    let op = "[[ops]]\nname = 'leaky_square'\ntest = 'ops/leaky_square_test.py'\nsources = ['ops/leaky_square.cc']\n";
    project.write(
        "spec.toml",
        format!("{}[image]\nslim = true\n{op}", crate::support::OLD),
    );
    project
        .run("build -o oci:slim")
        .ok()
        .says("leaky_square loads and passes its test");
    project
        .run("run -- pip check")
        .ok()
        .says("No broken requirements");
    project.write("spec.toml", crate::support::OLD);
    project.run("build --smoke none -o oci:whole").ok();

    let (slim, whole) = (project.files("slim"), project.files("whole"));
    let is_header =
        |path: &&String| path.contains("tensorflow_core/include/") && path.ends_with(".h");
    assert!(whole.keys().filter(is_header).count() > 1000);
    assert!(
        slim.keys()
            .filter(is_header)
            .all(|path| path.ends_with("/cuda_config.h"))
    );
    for (path, file) in whole
        .iter()
        .filter(|(path, _)| path.contains(".so") || path.ends_with(".py"))
    {
        assert_eq!(slim.get(path), Some(file), "{path}");
    }
}
