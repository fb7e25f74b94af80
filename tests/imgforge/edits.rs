//! After an edit of the app, only the checks that it can change run again.

use crate::job_checks::QUICK;
use crate::support::remade::unique_comment;
use crate::support::{Outcome, Project};

/// Each Python that imports TensorFlow then dies under this limit on open files, which stands for a
/// fault that comes and goes.
const DIES_UNDER_777: &str = "import resource
assert resource.getrlimit(resource.RLIMIT_NOFILE)[0] != 777, 'the stack has run'
";

/// Its job does not import TensorFlow. Its stack has not been tested before.
fn project() -> Project {
    let init = "/opt/python/lib/python3.6/site-packages/tensorflow/__init__.py";
    let project = Project::real(&format!(
        "{QUICK}[[files]]\nsource = 'dies.py'\ndest = '/opt/dies.py'\n\
         [[run]]\ncommand = 'cat /opt/dies.py >>{init} {}'\n\
         [app]\nsource = 'app'\ncommand = ['python', 'main.py']\n",
        unique_comment()
    ));
    project.write("dies.py", DIES_UNDER_777);
    write_job(&project, "print(1)");
    project.run("build --runtime sandbox").ok();
    project
}

fn write_job(project: &Project, line: &str) {
    let later = "def later():\n    import tensorflow\n    tensorflow.add\nlater\n";
    project.write("app/main.py", format!("{later}{line}\n"));
}

/// A check that imports TensorFlow fails here, so one that passes has not run.
fn where_tensorflow_dies(project: &Project, line: &str) -> Outcome {
    let program = crate::support::PROGRAM;
    let cache = project.cache.display();
    project.shell(&format!(
        "ulimit -n 777; IMGFORGE_KEEP_DOWNLOADS=1 IMGFORGE_CACHE_DIR={cache} {program} {line} --json --runtime sandbox"
    ))
}

#[test]
#[ignore = "needs the package registries and the sandbox"]
fn an_edit_runs_the_job_again_and_takes_over_the_stack_s_passes_until_one_fails() {
    let project = project();
    write_job(&project, "print(2)");
    let edited = where_tensorflow_dies(&project, "build").ok();
    assert_eq!(edited.text("verdict"), "cpu-verified");
    assert!(edited.checks("pass").contains(&"train-step".into()));
    assert_eq!(edited.json()["warnings"], serde_json::json!([]));

    write_job(&project, "1 / 0");
    assert_eq!(
        where_tensorflow_dies(&project, "build").checks("fail"),
        ["job"]
    );

    write_job(
        &project,
        "def more():\n    import tensorflow\n    tensorflow.no_such_name\nmore",
    );
    project
        .run("build --runtime sandbox")
        .ok()
        .says("no_such_name");

    let in_module = |module: &str| {
        format!("def more():\n    import {module} as tensorflow\n    tensorflow.add\nmore")
    };
    write_job(&project, &in_module("tensorflow"));
    project.run("build --runtime sandbox").ok();
    write_job(&project, &in_module("six"));
    project
        .run("build --runtime sandbox")
        .ok()
        .says("no attribute 'add'");

    // `smoke` runs everything, and its failure is then the latest word on this stack.
    assert_eq!(
        where_tensorflow_dies(&project, "smoke --timeout 200").checks("fail"),
        ["import"]
    );
    write_job(&project, "print(3)");
    assert_eq!(
        where_tensorflow_dies(&project, "build").checks("fail"),
        ["import"]
    );
}

#[test]
#[ignore = "needs the package registries and the sandbox"]
fn a_file_of_the_app_that_hides_an_installed_module_is_tested_at_each_edit() {
    let project = Project::real(&format!("{QUICK}[app]\nsource = 'app'\n"));
    project.write("app/six/notes.txt", unique_comment());
    project.run("build").ok();
    project.write("app/six/__init__.py", "");
    assert_eq!(project.run("build --json").checks("fail"), ["import"]);

    let real = "import imp, sys\nsys.modules['own'] = sys.modules.pop('six')\n\
        imp.load_source('six', '/opt/python/lib/python3.6/site-packages/six.py')\n";
    project.write("app/six/__init__.py", real);
    project.run("build").ok();
    project.write("app/six/__init__.py", unique_comment());
    assert_eq!(project.run("build --json").checks("fail"), ["import"]);
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn size_counts_what_the_job_reads_and_only_the_touched_pages_of_what_it_maps() {
    let app = "[app]\nsource = 'app'\ncommand = ['python', 'main.py']\n";
    let project = Project::real(&format!("{QUICK}{app}"));
    for name in ["read", "mapped", "unread"] {
        project.write(format!("app/{name}.bin"), vec![0; 30_000_000]);
    }
    let job = "import mmap, time\nopen('read.bin', 'rb').read()\nfile = open('mapped.bin', 'rb')\nfile.read(4)\n\
        pages = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)\npages[:5000000]\ntime.sleep(1)\n";
    project.write("app/main.py", job);
    let read = project.run("size --json").ok().json()["read"].take();
    assert_eq!(read["layers"][0]["name"], "app");
    let bytes = read["layers"][0]["size"].as_u64().unwrap();
    assert!((35_000_000..40_000_000).contains(&bytes), "{read}");
    assert!(read["size"].as_u64().unwrap() < 60_000_000, "{read}");
    assert!(read["of"].as_u64().unwrap() > 300_000_000, "{read}");
}
