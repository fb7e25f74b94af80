//! What a job asks of Kubernetes, and the machines of Vertex AI.

use serde_json::{Value, json};

use crate::support::{GPU, Outcome, Project};

pub const RESOURCES: &str = "cpus = 6\nmemory = '32GiB'\nvolumes = ['datasets:/data:ro', '/mnt/ssd:/scratch']\nsecrets = ['hf-token']\n";

fn job(platform: &str, gpus: &str, lines: &str, template: Option<&str>) -> Outcome {
    let project = Project::new(&format!(
        "{GPU}[target]\nplatform = '{platform}'\ngpus = [{gpus}]\n[job]\n{lines}"
    ));
    let flag = template.map_or("", |_| "--pod-template pod.yml");
    project.write("pod.yml", template.unwrap_or_default());
    project.run(&format!(
        "job --json --offline --image example.com/a@sha256:{} {flag}",
        "ab".repeat(32)
    ))
}

fn pod(gpus: &str, lines: &str, template: Option<&str>) -> Value {
    job("kubernetes", gpus, lines, template).ok().json()["spec"]["template"]["spec"].take()
}

/// By Kubernetes' rule: all the expressions of any one term.
fn fits(pod: &Value, labels: &Value) -> bool {
    let terms = &pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
        ["nodeSelectorTerms"];
    let holds = |expression: &Value| {
        let own = &labels[expression["key"].as_str().unwrap()];
        match expression["operator"].as_str().unwrap() {
            "In" => expression["values"].as_array().unwrap().contains(own),
            _ => own.is_null(),
        }
    };
    let mut terms = terms.as_array().unwrap().iter();
    terms.any(|term| {
        term["matchExpressions"]
            .as_array()
            .unwrap()
            .iter()
            .all(holds)
    })
}

#[test]
fn a_pod_keeps_to_the_cards_of_the_spec_however_a_cluster_labels_them() {
    let pod = pod("'T4', 'sm_80'", "", None);
    let found = |major: &str, minor: &str| json!({ "nvidia.com/gpu.compute.major": major, "nvidia.com/gpu.compute.minor": minor });
    for (labels, expected) in [
        (found("7", "5"), true),
        (found("8", "0"), true),
        (found("7", "0"), false),
        (
            json!({ "cloud.google.com/gke-accelerator": "nvidia-a100-80gb" }),
            true,
        ),
        (
            json!({ "cloud.google.com/gke-accelerator": "nvidia-l4" }),
            false,
        ),
        (json!({ "karpenter.k8s.aws/instance-gpu-name": "t4" }), true),
        (
            json!({ "eks.amazonaws.com/instance-gpu-name": "a10g" }),
            false,
        ),
        (json!({}), true),
    ] {
        assert_eq!(fits(&pod, &labels), expected, "{labels}");
    }
    assert_eq!(pod["tolerations"][0]["key"], "nvidia.com/gpu");
}

#[test]
fn a_pod_gets_its_resources_beside_all_of_its_template() {
    let template = "spec:
  tolerations: [{key: spot, operator: Exists}]
  volumes: [{name: own, emptyDir: {}}]
  containers:
    - env: [{name: FIRST, value: a}, {name: B, value: old}]
      volumeMounts: [{name: own, mountPath: /own}]
      resources: {requests: {cpu: 2}}
    - {name: sidecar, image: b}";
    let pod = pod(
        "",
        &format!("{RESOURCES}gpu-count = 2\nenv = {{ B = 'new' }}"),
        Some(template),
    );
    let all = |list: &Value, key: &str| {
        Value::from_iter(
            list.as_array()
                .unwrap()
                .iter()
                .map(|item| item[key].clone()),
        )
    };
    let container = &pod["containers"][0];
    assert_eq!(
        all(&pod["containers"], "name"),
        json!(["tensorflow", "sidecar"])
    );
    assert_eq!(
        all(&pod["tolerations"], "key"),
        json!(["spot", "nvidia.com/gpu"])
    );
    assert_eq!(all(&container["env"], "value"), json!(["a", "new"]));
    assert_eq!(
        all(&container["volumeMounts"], "mountPath"),
        json!(["/own", "/data", "/scratch", "/dev/shm"])
    );
    assert_eq!(
        all(&container["volumeMounts"], "name"),
        all(&pod["volumes"], "name")
    );
    assert_eq!(
        pod["volumes"][1]["persistentVolumeClaim"]["claimName"],
        "datasets"
    );
    assert_eq!(pod["volumes"][2]["hostPath"]["path"], "/mnt/ssd");
    assert_eq!(
        container["envFrom"],
        json!([{ "secretRef": { "name": "hf-token" } }])
    );
    assert_eq!(
        container["resources"],
        json!({ "requests": { "cpu": 2, "memory": "32768Mi" }, "limits": { "memory": "32768Mi", "nvidia.com/gpu": 2 } })
    );
}

#[test]
fn what_a_template_settles_is_not_contradicted() {
    let template = "spec:
  nodeSelector: {cloud.google.com/gke-accelerator: nvidia-l4}
  containers: [{volumeMounts: [{name: own, mountPath: /data}], resources: {limits: {cpu: 2, memory: 8Gi}}}]";
    let pod = pod("'T4'", RESOURCES, Some(template));
    let container = &pod["containers"][0];
    assert!(pod["affinity"].is_null() && container["resources"]["requests"].is_null());
    assert_eq!(container["volumeMounts"].as_array().unwrap().len(), 2);
}

#[test]
fn what_a_platform_would_not_use_is_refused() {
    job("kubernetes", "", "secrets = ['HF_TOKEN']", None)
        .exits(2)
        .says("cannot be the name of a Secret");
    job("kubernetes", "", "volumes = ['./data:/data']", None)
        .exits(2)
        .says("volume claim");
    job("vertex", "", RESOURCES, None)
        .exits(2)
        .says("job.cpus is for Kubernetes and Slurm");
    job("vertex", "", "", Some("spec: {}"))
        .exits(2)
        .says("--pod-template is for");
}

#[test]
fn vertex_gets_only_machines_that_it_has() {
    for (gpus, lines, expected) in [
        (
            "",
            "machine = 'g2-standard-24'",
            "g2-standard-24 2 NVIDIA_L4",
        ),
        (
            "",
            "machine = 'g2-standard-32'",
            "g2-standard-32 1 NVIDIA_L4",
        ),
        ("'L4'", "gpu-count = 8", "g2-standard-96 8 NVIDIA_L4"),
        (
            "'A100'",
            "gpu-count = 16",
            "a2-megagpu-16g 16 NVIDIA_TESLA_A100",
        ),
        (
            "",
            "machine = 'a2-ultragpu-4g'",
            "a2-ultragpu-4g 4 NVIDIA_A100_80GB",
        ),
        (
            "'V100'",
            "machine = 'n1-standard-16'\ngpu-count = 2",
            "n1-standard-16 2 NVIDIA_TESLA_V100",
        ),
        ("'H100'", "", "a3-highgpu-1g 1 NVIDIA_H100_80GB FLEX_START"),
        (
            "'H100'",
            "gpu-count = 8",
            "a3-highgpu-8g 8 NVIDIA_H100_80GB",
        ),
    ] {
        let made = job("vertex", gpus, lines, None).ok().json()["jobSpec"].take();
        let machine = &made["workerPoolSpecs"][0]["machineSpec"];
        let parts = [
            &machine["machineType"],
            &machine["acceleratorCount"],
            &machine["acceleratorType"],
            &made["scheduling"]["strategy"],
        ];
        let words: Vec<String> = parts
            .iter()
            .filter(|part| !part.is_null())
            .map(|part| part.to_string().replace('"', ""))
            .collect();
        assert_eq!(words.join(" "), expected);
    }
    for (gpus, lines, words) in [
        ("", "machine = 'e2-standard-8'", "has no e2-standard-8 with"),
        ("'L4'", "gpu-count = 3", "one of 1, 2, 4, 8"),
        ("", "machine = 'g2-standard-48'\ngpu-count = 1", "one of 4"),
        ("'T4'", "machine = 'n1-standard-32'", "one of 2, 4"),
        (
            "'A100'",
            "machine = 'n1-standard-8'",
            "has no n1-standard-8 with",
        ),
    ] {
        job("vertex", gpus, lines, None).exits(2).says(words);
    }
}

#[test]
fn a_card_s_size_chooses_among_the_clouds_machines() {
    let machine = |gpus| {
        job("vertex", gpus, "", None).ok().json()["jobSpec"]["workerPoolSpecs"][0]["machineSpec"]["machineType"].take()
    };
    assert_eq!(
        ["'A100'", "'A100-80GB'", "'A100-SXM4-80GB'"].map(machine),
        ["a2-highgpu-1g", "a2-ultragpu-1g", "a2-ultragpu-1g"]
    );
}

#[test]
fn an_image_in_google_s_registry_gets_only_the_selector_that_autopilot_takes() {
    for (card, label) in [
        ("T4", "nvidia-tesla-t4"),
        ("A100", "nvidia-tesla-a100"),
        ("A100-80GB", "nvidia-a100-80gb"),
        ("H100", "nvidia-h100-80gb"),
        ("H200", "nvidia-h200-141gb"),
    ] {
        let project = Project::new(&format!(
            "{GPU}[target]\nplatform = 'kubernetes'\ngpus = ['{card}']\n"
        ));
        let image = format!("us-docker.pkg.dev/a/b/c@sha256:{}", "ab".repeat(32));
        let job = project
            .run(&format!("job --json --offline --image {image}"))
            .ok()
            .json();
        let pod = &job["spec"]["template"]["spec"];
        assert_eq!(
            pod["nodeSelector"],
            json!({ "cloud.google.com/gke-accelerator": label })
        );
        assert!(pod["affinity"].is_null());
    }
}
