//! The launcher, and job definitions.

use serde_json::{Value, json};

use crate::support::services::Loaded;
use crate::support::{CPU, GPU, OLD, Outcome, Project, SMALL, fixture};

const TEXT: &str = "a \"b\" 'c' $(d) `e`\nf\\ é";

fn image() -> String {
    format!("example.com/a@sha256:{}", "ab".repeat(32))
}

fn job(platform: &str, lines: &str, flags: &str) -> Outcome {
    let spec = format!(
        "{GPU}[image]\nname = 'My Job'\n[target]\nplatform = '{platform}'\ngpus = ['H100']\n[app]\ncommand = ['a']\n[job]\n{lines}"
    );
    Project::new(&spec).run(&format!("job --json --offline --image {} {flags}", image()))
}

fn definitions(flags: &str) -> [Value; 4] {
    let own = format!("args = [{TEXT:?}]\nenv = {{ A = {TEXT:?} }}\n");
    let sagemaker = "identity = 'arn:aws:iam::123456789012:role/a'\noutput = 's3://a/b'\ninputs = { train = 's3://a/c' }";
    let lines = [
        (
            "vertex",
            "machine = 'a2-highgpu-2g'\nworkers = 3\noutput = 'gs://a'",
        ),
        ("sagemaker", sagemaker),
        (
            "kubernetes",
            &format!("gpu-count = 2\n{}", crate::cluster_jobs::RESOURCES),
        ),
        ("kubernetes", "workers = 2"),
    ];
    lines.map(|(platform, lines)| job(platform, &format!("{own}{lines}"), flags).ok().json())
}

#[test]
fn a_job_names_its_image_by_digest_and_its_text_stays_text() {
    let ([vertex, sagemaker, single, several], escaped) =
        (definitions(""), TEXT.replace('$', "$$"));
    let pools = &vertex["jobSpec"]["workerPoolSpecs"];
    assert_eq!(
        pools[0]["containerSpec"],
        json!({ "imageUri": image(), "args": [TEXT], "env": [{ "name": "A", "value": escaped }] })
    );
    assert_eq!(
        pools[1]["machineSpec"],
        json!({ "machineType": "a2-highgpu-2g", "acceleratorType": "NVIDIA_TESLA_A100", "acceleratorCount": 2 })
    );
    assert_eq!(
        (&pools[1]["replicaCount"], &vertex["displayName"]),
        (&json!(2), &json!("my-job-abababab"))
    );
    assert_eq!(
        sagemaker["AlgorithmSpecification"]["ContainerArguments"],
        json!(["train", TEXT])
    );
    let container = &single["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(
        (
            &container["args"],
            &container["resources"]["limits"]["nvidia.com/gpu"]
        ),
        (&json!([escaped]), &json!(2))
    );
    assert_eq!(
        several["spec"]["tfReplicaSpecs"]["Worker"]["template"]["spec"]["containers"][0]["name"],
        "tensorflow"
    );
    assert!(
        definitions("--smoke")
            .iter()
            .all(|job| job.to_string().contains("imgforge-smoke")
                && job.to_string().contains("--require-gpu"))
    );
    job("sagemaker", "", "").exits(2).says("needs job.identity");
    job("generic", "", "").exits(2).says("names no platform");
}

#[test]
#[ignore = "needs the platforms' SDKs for python3"]
fn each_job_is_accepted_by_its_platforms_own_types() {
    let (project, validate) = (
        Project::new(""),
        format!(
            "python3 '{}' <job.json",
            fixture("validate_job.py").display()
        ),
    );
    let waiting = [job("vertex", "", "").ok().json()];
    for job in definitions("")
        .iter()
        .chain(&definitions("--smoke"))
        .chain(&waiting)
        .chain(&crate::serving::registrations())
    {
        project.write("job.json", job.to_string());
        project.shell(&validate).ok();
    }
    for job in definitions("") {
        project.write(
            "job.json",
            job.to_string()
                .replace("\"env\"", "\"envs\"")
                .replace("\"Environment\"", "\"Env\""),
        );
        project.shell(&validate).exits(1);
    }
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_sagemaker_trains_alone_and_on_two_containers_and_writes_its_failure() {
    let (project, image) = (Project::example("sagemaker"), Loaded::named("sagemaker"));
    project.run("build").ok().says("cpu-verified");
    // The same job without gigabytes of CUDA to load into the engine.
    project.replace("gpus = [\"T4\"]", "");
    project.replace("[stack]", "[stack]\ncuda = 'none'");
    project
        .run(&format!("build --smoke none --load --tag {}", image.0))
        .ok();
    project.write(
        "ml/input/config/hyperparameters.json",
        r#"{"steps": "200", "learning-rate": "0.2", "sagemaker_region": "\"x\""}"#,
    );
    project.write("ml/input/data/train/data.csv", "0,1\n1,3\n-1,-1\n");
    let train = |folder: &str, options: &str| {
        format!(
            "timeout 200 docker run --rm --init=false -v $PWD/{folder}:/opt/ml {options} {} train",
            image.0
        )
    };
    project
        .shell(&format!(
            "mkdir ml/model ml/output; cp -r ml ml1; cp -r ml ml2; {}",
            train("ml", "")
        ))
        .ok()
        .says("y = 2.00 x + 1.00, from 1");
    assert!(
        project.path("ml/model/line.npy").exists() && !project.path("ml/output/failure").exists()
    );
    project
        .shell(&format!(
            "rm ml/input/data/train/data.csv; {}",
            train("ml", "")
        ))
        .exits(1);
    assert!(
        project
            .read("ml/output/failure")
            .contains("data.csv not found")
    );

    for index in [1, 2] {
        project.write(
            format!("ml{index}/input/config/resourceconfig.json"),
            json!({ "current_host": format!("algo-{index}"), "hosts": ["algo-1", "algo-2"] })
                .to_string(),
        );
    }
    let network = format!("imgforge-test-{}", std::process::id());
    let [first, second] = [1, 2].map(|index| {
        train(
            &format!("ml{index}"),
            &format!("--network {network} --network-alias algo-{index}"),
        )
    });
    let both = project.shell(&format!("docker network create --internal {network}; trap 'docker network rm {network}' EXIT; {first} & {second}; wait $!")).ok();
    assert_eq!(
        both.stdout
            .matches("y = 2.00 x + 1.00, from 2 replicas")
            .count(),
        2
    );
}

#[test]
#[ignore = "needs the package registries and Docker"]
fn slow_the_launcher_keeps_text_signals_and_the_status_on_python_2_and_3() {
    for stack in [OLD, SMALL] {
        let script = "printf '%s|' \"$@\" \"$SM_HP_K\"; [ $# = 0 ] || exit 7; exec sleep 600";
        let project = Project::real(&format!(
            "{stack}[target]\nplatform = 'sagemaker'\n[app]\ncommand = ['sh', '-c', {script:?}, 'sh']\nargs = [{TEXT:?}]\n"
        ));
        project.write(
            "ml/input/config/hyperparameters.json",
            json!({ "k": TEXT }).to_string(),
        );
        assert_eq!(
            project.run("run --mount ml:/opt/ml").exits(7).stdout,
            format!("{TEXT}|-k|{TEXT}|{TEXT}|")
        );
        let image = Loaded::named("launcher");
        project.replace("sagemaker", "kubernetes");
        project.replace(&format!("args = [{TEXT:?}]"), "");
        project
            .run(&format!("build --smoke none --load --tag {}", image.0))
            .ok();
        let stop = format!(
            "id=$(docker run -d {}); trap 'docker rm -f $id' EXIT; until docker logs $id | grep -q . || docker top $id | grep -q 'sleep 600$'; do sleep 0.2; done; docker stop -t 60 $id; exit $(docker wait $id)",
            image.0
        );
        project.shell(&stop).exits(143);
    }
}

#[test]
#[ignore = "needs the package registries and a runtime"]
fn the_guard_stops_a_job_that_cannot_use_its_gpu() {
    let (project, app) = (
        crate::gpu::double(1, Some(1)),
        "[target]\nplatform = 'vertex'\n[app]\ncommand = ['echo', 'trained']\n",
    );
    project.append(app);
    assert_eq!(project.run("run").ok().stdout, "trained\n");
    project.write("driver/device.log", "");
    assert_eq!(
        project
            .run("run")
            .exits(4)
            .says(
                "a GPU that TensorFlow cannot use: the driver has 1 GPUs and TensorFlow created 0"
            )
            .stdout,
        ""
    );
    assert_eq!(
        project.run("run --env IMGFORGE_GUARD=off").ok().stdout,
        "trained\n"
    );
    project.write("spec.toml", format!("{CPU}{app}"));
    project.run("run").ok();
    project
        .run("run --mount driver:/usr/local/nvidia/lib64 --env LD_LIBRARY_PATH=/usr/local/nvidia/lib64")
        .exits(4)
        .says("this is a CPU image");
}
