//! Whether this machine can build and test images.

use super::{Finding, Severity};
use crate::runtime::{Driver, Runtimes};
use crate::store::Store;
use crate::util::process::logged;
use crate::util::text::size;

/// A GPU image takes this much across its wheels, layers and unpacked files.
const ROOM: u64 = 15_000_000_000;

/// One finding for each of the sandbox, the engine, the driver, the GPU and the disk. What works is
/// harmless.
pub fn check_machine(store: &Store, runtimes: &Runtimes) -> Vec<Finding> {
    let sandbox = runtimes
        .sandbox()
        .map(|_| "the rootless sandbox works".to_owned());
    let engine = runtimes
        .connect()
        .map(|engine| format!("the container engine answers: {}", engine.title()));
    // Either runtime is enough.
    let runtime = if sandbox.is_err() && engine.is_err() {
        Severity::Error
    } else {
        Severity::Warning
    };
    let driver =
        Driver::find().ok_or("there is no NVIDIA driver, so GPU checks cannot run here".to_owned());
    let driver = driver.map(|driver| {
        format!(
            "the driver is {}",
            driver.libraries["libcuda.so.1"].display()
        )
    });
    let room = rustix::fs::statvfs(store.root())
        .map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let free = format!(
        "{} is free for the cache in {}",
        size(room),
        store.root().display()
    );
    let disk = if room >= ROOM {
        Ok(free)
    } else {
        Err(format!("{free}, and a GPU image takes {}", size(ROOM)))
    };
    let said = |result: anyhow::Result<String>| result.map_err(|error| format!("{error:#}"));
    let findings = [
        (
            "sandbox",
            said(sandbox),
            runtime,
            "allow unprivileged user namespaces, or use an engine",
        ),
        (
            "engine",
            said(engine),
            runtime,
            "start Docker or Podman, for --load, --builder docker and --runtime docker",
        ),
        (
            "driver",
            driver,
            Severity::Warning,
            "install NVIDIA's driver, or push with --smoke cpu",
        ),
        (
            "gpu",
            gpus(),
            Severity::Warning,
            "test on a machine with a GPU, with `imgforge smoke IMAGE`",
        ),
        (
            "disk",
            disk,
            Severity::Warning,
            "run `imgforge cache prune`, or move IMGFORGE_CACHE_DIR to a larger disk",
        ),
    ];
    let finding = |(id, outcome, severity, fix): (&str, Result<String, String>, Severity, &str)| {
        match outcome {
            Ok(cause) => Finding {
                id: id.into(),
                severity: Severity::Harmless,
                cause,
                fix: String::new(),
                ..Finding::default()
            },
            Err(cause) => Finding {
                id: id.into(),
                severity,
                cause,
                fix: fix.into(),
                ..Finding::default()
            },
        }
    };
    findings.into_iter().map(finding).collect()
}

fn gpus() -> Result<String, String> {
    let query = ["--query-gpu=name,driver_version", "--format=csv,noheader"];
    let output = logged(std::process::Command::new("nvidia-smi").args(query))
        .output()
        .map_err(|_| "no GPU is seen: there is no nvidia-smi")?;
    let said = String::from_utf8_lossy(&output.stdout)
        .trim()
        .replace('\n', "; ");
    if output.status.success() {
        Ok(format!("nvidia-smi lists {said}"))
    } else {
        Err(format!("nvidia-smi fails: {said}"))
    }
}
