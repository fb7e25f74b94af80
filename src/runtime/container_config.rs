//! A run request as an engine's API takes it.

use bollard::models::{
    self, ContainerCreateBody, DeviceMapping, DeviceRequest, HostConfig, PortBinding,
};

use super::{Engine, RunRequest};

pub fn describe(request: &RunRequest, image: String, engine: &Engine) -> ContainerCreateBody {
    let is_podman = engine.is_podman;
    let mounts = request.mounts.iter().map(|mount| models::Mount {
        typ: Some(models::MountType::BIND),
        source: Some(mount.host.display().to_string()),
        target: Some(mount.inside.clone()),
        read_only: Some(mount.read_only),
        ..Default::default()
    });
    let ports = request.publish.iter().map(|(host, inside)| {
        let binding = PortBinding {
            host_ip: Some("127.0.0.1".into()),
            host_port: Some(host.to_string()),
        };
        (format!("{inside}/tcp"), Some(vec![binding]))
    });
    let devices = request
        .driver
        .filter(|driver| engine.needs_copy_of(driver))
        .into_iter()
        .flat_map(|driver| &driver.devices);
    let devices = devices
        .map(|device| device.display().to_string())
        .map(|device| DeviceMapping {
            path_on_host: Some(device.clone()),
            path_in_container: Some(device),
            cgroup_permissions: Some("rwm".into()),
        });
    let network = match (request.network, request.publish.is_empty()) {
        (false, _) => "none",
        (true, true) => "host",
        (true, false) => "bridge",
    };
    ContainerCreateBody {
        image: Some(image),
        hostname: Some("imgforge".into()),
        cmd: Some(request.command.clone()),
        env: Some(
            request
                .variables()
                .iter()
                .map(|(name, value)| format!("{name}={value}"))
                .collect(),
        ),
        working_dir: request.workdir.clone(),
        user: request.user.clone(),
        open_stdin: Some(request.attached),
        stdin_once: Some(request.attached),
        attach_stdin: Some(request.attached),
        exposed_ports: Some(ports.clone().map(|(port, _)| port).collect()),
        host_config: Some(HostConfig {
            network_mode: Some(network.into()),
            mounts: Some(mounts.collect()),
            port_bindings: Some(ports.collect()),
            device_requests: request
                .driver
                .filter(|driver| !engine.needs_copy_of(driver))
                .map(|_| vec![all_gpus(is_podman)]),
            devices: Some(devices.collect()),
            // The sandbox lacks these, and a package's script takes another way without them.
            cap_drop: request
                .makes_layer
                .then(|| vec!["SETFCAP".into(), "MKNOD".into()]),
            // As process 1, a job with no handler would not be ended by a signal. Podman's init is
            // often not installed.
            init: Some(request.attached && !is_podman),
            // Output can be a whole layer, which the engine would also write to its log.
            log_config: Some(models::HostConfigLogConfig {
                typ: Some("none".into()),
                config: None,
            }),
            // NCCL needs more than the default of 64 MB.
            shm_size: Some(1 << 30),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// Podman accepts Docker's request and ignores it. From 5.4 it takes one for a device of the
/// Container Device Interface.
fn all_gpus(is_podman: bool) -> DeviceRequest {
    if is_podman {
        return DeviceRequest {
            driver: Some("cdi".into()),
            device_ids: Some(vec!["nvidia.com/gpu=all".into()]),
            ..Default::default()
        };
    }
    DeviceRequest {
        count: Some(-1),
        capabilities: Some(vec![vec!["gpu".into()]]),
        ..Default::default()
    }
}
