//! `image.lazy`.

use std::io::Read;

use serde_json::Value;

use crate::engines::run_in_each_engine;
use crate::support::made_up::{self, wheel};
use crate::support::memory_registry::{Conduct, MemoryRegistry};
use crate::support::remade::{edit_lock, request};
use crate::support::services::{Registry, reply};
use crate::support::{GPU, Project, noise, sha256, twins};

const V1: &str = "application/vnd.amazon.soci.index.v1+json";
const V2: &str = "application/vnd.amazon.soci.index.v2+json";
const LAZY: &str = "[image]\nlazy = true\n";

/// One of its wheels is large enough to be read lazily.
fn large() -> Project {
    let text = hex::encode(noise(1, 9 << 20));
    let files: [(&str, &[u8]); 3] = [
        ("a/1.txt", text.as_bytes()),
        ("a/2.stored", &noise(2, 1 << 20)),
        ("a/__init__.py", b""),
    ];
    made_up::project(vec![wheel("a", "1", "", &files)])
}

fn lazy() -> Project {
    let project = large();
    project.append(LAZY);
    project
}

fn blob(project: &Project, folder: &str, descriptor: &Value) -> Vec<u8> {
    let name = descriptor["digest"].as_str().unwrap().replace(':', "/");
    let bytes = std::fs::read(project.path(format!("{folder}/blobs/{name}"))).unwrap();
    assert_eq!(descriptor["size"], bytes.len());
    assert!(name.ends_with(&sha256(&bytes)));
    bytes
}

fn document(project: &Project, folder: &str, descriptor: &Value) -> Value {
    serde_json::from_slice(&blob(project, folder, descriptor)).unwrap()
}

/// The entries of the index that a layout has as its one image.
fn entries(project: &Project, folder: &str) -> Vec<Value> {
    let top: Value = serde_json::from_str(&project.read(&format!("{folder}/index.json"))).unwrap();
    let index = document(project, folder, &top["manifests"][0]);
    index["manifests"].as_array().unwrap().clone()
}

#[test]
fn a_lazy_image_has_the_ordinary_files_and_the_later_form_of_the_index() {
    let project = large();
    project.run("build -o oci:ordinary").ok();
    project.append(LAZY);
    project.run("build -o oci:lazy").ok();

    let [image, soci] = &entries(&project, "lazy")[..] else {
        panic!("the index has the image and its SOCI index")
    };
    let manifest = document(&project, "lazy", image);
    let config = document(&project, "lazy", &manifest["config"]);
    assert_eq!(config["rootfs"], project.layout("ordinary").1["rootfs"]);
    assert_eq!(
        manifest["annotations"]["com.amazon.soci.index-digest"],
        soci["digest"]
    );
    assert_eq!(
        soci["annotations"]["com.amazon.soci.image-manifest-digest"],
        image["digest"]
    );
    assert_eq!(soci["artifactType"], V2);
    assert_eq!(soci["platform"], image["platform"]);

    let index = document(&project, "lazy", soci);
    assert_eq!(index["config"]["mediaType"], V2);
    assert_eq!(blob(&project, "lazy", &index["config"]), b"{}");
    assert!(index.get("subject").is_none());
    let [ztoc] = &index["layers"].as_array().unwrap()[..] else {
        panic!("only the large layer has a ztoc")
    };
    assert!(!blob(&project, "lazy", ztoc).is_empty());
    let layers = manifest["layers"].as_array().unwrap();
    let own = &ztoc["annotations"]["com.amazon.soci.image-layer-digest"];
    let place = layers.iter().position(|it| it["digest"] == *own).unwrap();
    let mut first_member = Vec::new();
    flate2::read::GzDecoder::new(&blob(&project, "lazy", &layers[place])[..])
        .read_to_end(&mut first_member)
        .unwrap();
    let diff_id = format!("sha256:{}", sha256(first_member));
    assert_eq!(config["rootfs"]["diff_ids"][place], diff_id);
}

#[test]
fn the_image_and_its_index_are_the_same_on_any_cache_and_number_of_cores() {
    let mut project = lazy();
    let first = project.run("build --json --jobs 1").ok();
    project.cache.set_file_name("another");
    let second = project.run("build --json --jobs 7").ok();
    assert_eq!(first.digest(), second.digest());
    assert_eq!(first.text("index"), second.text("index"));
}

#[test]
fn the_index_goes_along_through_a_remote_cache_an_archive_a_layout_and_promote() {
    let (mut project, registry) = (lazy(), MemoryRegistry::start());
    let host = &registry.host;
    let staged = project
        .run(&format!(
            "build --json --stage --stage-tag s -t {host}/a:1 -o oci:out -o oci-archive:a.tar"
        ))
        .ok();
    let (image, index) = (staged.digest(), staged.text("index"));
    assert!(registry.attached("a", &image).contains(V1));

    let tags = Conduct::Reply(reply(200, &[], r#"{"tags": ["s"]}"#));
    registry.always(tags, |request| request.url.contains("/tags/list"));
    let lines = [
        (
            "b",
            format!("promote {host}/a@{index} --report report.json --smoke none --tag"),
        ),
        ("c", format!("build --push --cache-from {host}/a --tag")),
        ("d", "push oci:out --smoke none".into()),
        ("e", "push oci-archive:a.tar --smoke none".into()),
    ];
    project.write("report.json", &staged.stdout);
    for (repository, line) in lines {
        project.cache.set_file_name(format!("for-{repository}"));
        let pushed = project
            .run(&format!("{line} {host}/{repository}:1 --json"))
            .ok();
        assert_eq!(pushed.text("ref"), format!("{host}/{repository}@{index}"));
        assert!(registry.attached(repository, &image).contains(V1), "{line}");
        if repository == "c" {
            assert!(!pushed.made().contains(&"wheels 3".into()));
        }
    }
}

#[test]
fn a_copy_that_has_lost_its_ztoc_is_not_pushed() {
    let (mut project, registry) = (lazy(), MemoryRegistry::start());
    project.run("build -o oci:out").ok();
    let index = document(&project, "out", &entries(&project, "out")[1]);
    let ztoc = index["layers"][0]["digest"]
        .as_str()
        .unwrap()
        .replace(':', "/");
    std::fs::remove_file(project.path(format!("out/blobs/{ztoc}"))).unwrap();
    project.cache.set_file_name("another");
    project
        .run(&format!("push oci:out {}/a:1 --smoke none", registry.host))
        .exits(1)
        .says("lacks its SOCI index");
    assert!(registry.tags("a").is_empty());
}

#[test]
fn a_lazy_base_that_has_lost_its_ztoc_is_indexed_again() {
    let mut project = lazy();
    project.run("build -o oci:out").ok();
    let index = document(&project, "out", &entries(&project, "out")[1]);
    let ztoc = index["layers"][0]["digest"]
        .as_str()
        .unwrap()
        .replace(':', "/");
    let image = entries(&project, "out").remove(0);
    let count = document(&project, "out", &image)["layers"]
        .as_array()
        .unwrap()
        .len();
    project
        .shell(&format!("rm -r base out/blobs/{ztoc}; mv out base"))
        .ok();
    let digest = image["digest"].as_str().unwrap();
    edit_lock(&project, |lock| {
        request(lock, "base", &format!("oci:base {digest}"));
        lock["base"]["digest"] = digest.into();
        lock["base"]["layers"] = (count as i64).into();
    });
    project.cache.set_file_name("another");
    project.run("build -o oci:out").ok();
    let index = document(&project, "out", &entries(&project, "out")[1]);
    assert_eq!(index["layers"].as_array().unwrap().len(), 2);
}

#[test]
fn a_job_names_the_index_and_a_smoke_job_the_image_that_its_report_is_for() {
    let (project, registry) = (lazy(), MemoryRegistry::start());
    let tag = format!("{}/a:1", registry.host);
    project.append(&format!(
        "tags = ['{tag}']\n[target]\nplatform = 'kubernetes'\n"
    ));
    let pushed = project.run("build --json --push").ok();
    for given in [String::new(), format!("--image {}", pushed.text("ref"))] {
        let job = project.run(&format!("job {given}"));
        job.ok().says(&pushed.text("index"));
        let smoke = project.run(&format!("job --smoke {given}")).ok();
        assert!(!smoke.stdout.contains(&pushed.text("index")));
        smoke.says(&pushed.digest());
    }
    project.replace("'kubernetes'", "'slurm'");
    let image = project.run("build --json").ok().digest();
    project
        .run("job --sif a.sif")
        .ok()
        .says(&image["sha256:".len()..]);
}

#[test]
fn each_architecture_has_its_own_index_after_all_the_images() {
    let project = twins::project("lazy = true");
    project.write("app/large.bin", noise(1, 17 << 20));
    project.run("build -o oci:out").ok();
    let listed = entries(&project, "out").into_iter().map(|entry| {
        let architecture = entry["platform"]["architecture"].as_str().unwrap();
        format!("{architecture} {}", entry["artifactType"] == V2)
    });
    assert_eq!(
        Vec::from_iter(listed),
        ["amd64 false", "arm64 false", "amd64 true", "arm64 true"]
    );
}

#[test]
fn lazy_is_refused_with_zstd_and_with_docker_s_format() {
    for (line, words) in [
        ("compression = 'zstd'", "SOCI reads only gzip"),
        ("format = 'docker'", "cannot name a SOCI index"),
    ] {
        let project = Project::new(&format!("{GPU}{LAZY}{line}"));
        project
            .run("solve")
            .exits(2)
            .says(words)
            .says("leave out `lazy`");
    }
}

/// Lists each file with all that a layer says of it, and then the hash of each.
const INVENTORY: &str = r"cd /
find app etc opt srv usr var ! -type d -printf '%p %y %m %U:%G %s %n %T@ %l\n' -o -printf '%p %m %U:%G\n' | sort
find app etc opt srv usr var -type f -print0 | sort -z | xargs -0 sha256sum
";

/// Runs a script on an empty node that has the registry's images, as `registry.test`.
fn on_node(project: &Project, registry: &Registry, script: &str) -> String {
    project.write("node.sh", script);
    let node = format!(
        "{}/.ci/empty-node {}/node {} sh -e node.sh",
        env!("CARGO_MANIFEST_DIR"),
        env!("CARGO_TARGET_TMPDIR"),
        registry.storage().display()
    );
    let as_root = if rustix::process::getuid().is_root() {
        ""
    } else {
        "sudo"
    };
    project.shell(&format!("{as_root} {node}")).ok().stdout
}

#[test]
#[ignore = "needs the package registries, docker-registry, FUSE, root, Docker, .ci/second-docker and Podman"]
fn the_snapshotter_starts_an_image_without_pulling_it_and_each_engine_runs_it_too() {
    let (project, registry) = (Project::small(""), Registry::start(None));
    let host = &registry.host;
    // A base of another builder's, with what our own layers never hold.
    let script = format!(
        "mkdir -p more/srv; cd more/srv; mkfifo pipe; ln ../../large.bin {long}; ln {long} twin
         cd ..; tar --create --format posix --owner 3000000 --group 7 --mtime @1700000000.25 --file ../more.tar srv",
        long = "long".repeat(40)
    );
    project.write("large.bin", noise(1, 17 << 20));
    project.shell(&script).ok();
    project.run("build --smoke none -o oci:debian").ok();
    let debian = crate::support::layout::Layout::open(&project, "debian").layer(0);
    let more = std::fs::read(project.path("more.tar")).unwrap();
    made_up::base_of(&project, vec![debian, more]);
    project.write("app/inventory.sh", INVENTORY);
    project.append("[base]\nimage = 'oci:base'\n[app]\nsource = 'app'\n");
    project
        .run(&format!("build --smoke none --push -t {host}/a:ordinary"))
        .ok();
    project.append(LAZY);
    let built = project.run(&format!(
        "build --json --smoke none --push -t {host}/a:lazy"
    ));
    let size = built.ok().json()["size"].as_u64().unwrap();

    let name = format!("imgforge-test-{}", std::process::id());
    let script = format!(
        "soci image rpull registry.test/a:lazy >/dev/null
         ctr run --rm --snapshotter soci registry.test/a:lazy {name} python -c 'print(6 * 7)'
         awk '/lo:/ {{ print $2 }}' /proc/net/dev
         grep -c fuse.rawBridge /proc/mounts
         ctr run --rm --snapshotter soci registry.test/a:lazy {name} sh /app/inventory.sh >lazy.txt
         ctr images pull registry.test/a:ordinary >/dev/null
         ctr run --rm registry.test/a:ordinary {name} sh /app/inventory.sh >ordinary.txt"
    );
    let said = on_node(&project, &registry, &script);
    let numbers = Vec::from_iter(said.lines().map(|line| line.parse::<u64>().unwrap()));
    let [answer, fetched, mounts] = numbers[..] else {
        panic!("{said}")
    };
    assert_eq!(answer, 42);
    assert!(fetched < size / 2, "it fetched {fetched} of {size}");
    project.run("build --smoke none -o oci:lazy").ok();
    let index = document(&project, "lazy", &entries(&project, "lazy")[1]);
    // The snapshotter pulls whole, without a word, each layer that it cannot mount.
    assert_eq!(mounts as usize, index["layers"].as_array().unwrap().len());
    project.shell("diff ordinary.txt lazy.txt").ok();
    let files = project.read("lazy.txt");
    assert!(files.contains("srv/twin f 644 3000000:7 17825792 2 1700000000.25"));
    assert!(files.contains("tensorflow/__init__.py"));

    let job = "python -c 'import tensorflow; print(tensorflow.__version__)'";
    for said in run_in_each_engine(&project, &format!("{host}/a:lazy"), job) {
        assert_eq!(said, "1.1.0\n");
    }
}
