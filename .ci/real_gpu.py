#!/usr/bin/env python3
"""Tests imgforge on this machine's NVIDIA card, and prints the rows for docs/tested.md.

It builds whole images and runs their gpu stage, which needs the network and 20 GB. With --offline it runs only what
needs no TensorFlow, on this Python's own PyTorch and JAX. It then needs no more than this file, templates/ and the
program, which is $IMGFORGE or `imgforge` on PATH. The sandbox's row needs `bwrap`, and the kernel's needs `nvcc`.
"""

import argparse
import hashlib
import importlib
import importlib.util
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

IMGFORGE = os.environ.get("IMGFORGE", "imgforge")
TEMPLATES = Path(__file__).resolve().parent.parent / "templates"
FRAMEWORKS = ["torch", "jax"]
# The driver needs these of the C library, which Python itself may not.
FOR_THE_DRIVER = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"]
MAKE_CONTEXT = """
import ctypes
driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
assert driver.cuInit(0) == 0, "the driver does not start"
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0, "the card gives no context"
"""
KERNEL = """
#include <cstdio>
__global__ void square(int *value) { *value *= *value; }
int main() {
  int value = 7, *on_card;
  cudaMalloc(&on_card, sizeof value);
  cudaMemcpy(on_card, &value, sizeof value, cudaMemcpyHostToDevice);
  square<<<1, 1>>>(on_card);
  cudaMemcpy(&value, on_card, sizeof value, cudaMemcpyDeviceToHost);
  printf("7 squared is %d: %s\\n", value, cudaGetErrorString(cudaGetLastError()));
  return value != 49;
}
"""

# What was tested, its status, and what was seen.
Row = tuple[str, str, str]


def run(*command: str | Path, **variables: str) -> tuple[int, str]:
    """The status, and the last two lines of the output."""
    done = subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False
    )
    return done.returncode, " ".join(done.stdout.strip().splitlines()[-2:])


def row(name: str, outcome: tuple[int, str], if_passed: str) -> Row:
    status, said = outcome
    return (name, "pass", if_passed) if status == 0 else (name, "fail", said)


def nvidia_libraries() -> dict[str, str]:
    """Those of the NVIDIA wheels that PyTorch and JAX have brought, or else those of the usual toolkit."""
    places = [Path(folder, "nvidia") for folder in sys.path] + [Path("/usr/local/cuda/lib64")]
    libraries = {}
    for name in ("cudart", "cublas", "cudnn"):
        found = [path for place in places for path in sorted(place.rglob(f"lib{name}.so.*"))]
        libraries[name] = str(found[0]) if found else f"lib{name}.so"
    return libraries


def load_probe(folder: Path) -> Any:
    """The probe's supervisor, set up as if this machine were an image."""
    shutil.copytree(TEMPLATES / "probe", folder)
    settings = {
        "cuda": {"libraries": nvidia_libraries(), "cudnn": "any"},
        "cudnn-range": [[0, 0], [99, 0]],
        "frameworks": FRAMEWORKS,
        "cuda-builds": FRAMEWORKS,
    }
    (folder / "smoke.json").write_text(json.dumps(settings))
    (folder / "launch.json").write_text(json.dumps({"platform": "generic", "command": ["true"], "args": []}))
    sys.path.insert(0, str(folder))
    return importlib.import_module("imgforge_probe.supervisor")


def probe_rows(supervisor: Any, installed: list[str]) -> Iterator[Row]:
    checks = supervisor.Supervisor(None, [])
    for name in ["cublas-load", "cudnn-load", "cublas", "torch", "torch-gpu", "jax", "jax-gpu"]:
        framework = name.removesuffix("-gpu")
        if framework in FRAMEWORKS and framework not in installed:
            yield f"`{name}`", "not-run", f"this Python has no {framework}"
            continue
        result = checks.run_worker([name], supervisor.GPU_VARIABLES)[0]
        yield f"`{name}`", result["status"], result["detail"]


def guard_rows(probe: Path, installed: list[str]) -> Iterator[Row]:
    for backend in installed:
        outcome = run(sys.executable, probe / "launch.py", KERAS_BACKEND=backend)
        yield row(f"The guard, with {backend}", outcome, "it lets the job start")
    (probe / "smoke.json").write_text("{}")
    status, _ = run(sys.executable, probe / "launch.py")
    yield "The guard, in a CPU image", "pass" if status == 4 else "fail", f"it exits with {status}"


def write_image(folder: Path, files: set[str]) -> None:
    """An OCI layout whose one layer has these files of this machine."""

    def blob(data: bytes, kind: str) -> dict[str, Any]:
        digest = hashlib.sha256(data).hexdigest()
        (folder / "blobs/sha256" / digest).write_bytes(data)
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": f"sha256:{digest}", "size": len(data)}

    (folder / "blobs/sha256").mkdir(parents=True)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as tar:
        for file in sorted(files):
            tar.add(file)
    layer = blob(archive.getvalue(), "layer.v1.tar")
    config = {"os": "linux", "architecture": "amd64", "rootfs": {"type": "layers", "diff_ids": [layer["digest"]]}}
    manifest = {"schemaVersion": 2, "config": blob(json.dumps(config).encode(), "config.v1+json"), "layers": [layer]}
    index = {"schemaVersion": 2, "manifests": [blob(json.dumps(manifest).encode(), "manifest.v1+json")]}
    (folder / "index.json").write_text(json.dumps(index))
    (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')


def sandbox_row(folder: Path) -> Row:
    """Runs this machine's Python in the sandbox, and has it take the card."""
    name = "GPU access in the sandbox"
    if not shutil.which("bwrap"):
        return name, "not-run", "there is no `bwrap` on PATH"
    python = os.path.realpath(sys.executable)
    programs = [python, str(importlib.import_module("_ctypes").__file__)]
    linked = subprocess.run(["ldd", *programs], stdout=subprocess.PIPE, text=True, check=True).stdout
    files = {python} | {os.path.normpath(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    libc = next(Path(file) for file in files if file.endswith("/libc.so.6"))
    write_image(folder, files | {str(libc.with_name(library)) for library in FOR_THE_DRIVER})
    standard = sysconfig.get_path("stdlib")
    command = ["--runtime=sandbox", "--rm", f"--mount={standard}:{standard}:ro", "--", python, "-Sc", MAKE_CONTEXT]
    return row(name, run(IMGFORGE, "run", f"oci:{folder}", *command), "a process there makes a context on the card")


def kernel_row(folder: Path, capability: str) -> Row:
    name = "A kernel built with the flags of ops"
    if not shutil.which("nvcc"):
        return name, "not-run", "there is no `nvcc` on PATH"
    sys.path.insert(0, str(TEMPLATES))
    flags = importlib.import_module("build_op").nvcc_flags(["compute_" + capability.replace(".", "")])
    (folder / "square.cc").write_text(KERNEL)
    built = run("nvcc", *flags, "-o", folder / "square", folder / "square.cc")
    return row(name, run(folder / "square") if built[0] == 0 else built, "it gives the right number")


def image_rows(folder: Path, version: str, capability: str) -> Iterator[Row]:
    spec = f'[stack]\ntensorflow = "{version}"\n[target]\ngpus = ["{capability}"]\n'
    (folder / "spec.toml").write_text(spec)
    (folder / "spec.lock").unlink(missing_ok=True)
    done = subprocess.run([IMGFORGE, "--json", "build", folder, "--smoke", "gpu"], stdout=subprocess.PIPE, check=False)
    checks = json.loads(done.stdout or "{}").get("checks", [])
    if not checks:
        yield f"TensorFlow {version}", "not-run", f"the build exited with {done.returncode}"
    ids = [check["id"] for check in checks]
    for index, check in enumerate(checks):
        if check["status"] == "fail" or index >= ids.index("device-created"):
            yield f"TensorFlow {version}, `{check['id']}`", check["status"], check["detail"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--offline", action="store_true", help="build no image")
    parser.add_argument("releases", nargs="*", default=["latest", "2.15"], help="the images to build")
    options = parser.parse_args()
    sys.dont_write_bytecode = True
    installed = [name for name in FRAMEWORKS if importlib.util.find_spec(name)]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        supervisor = load_probe(folder / "probe")
        found = supervisor.Supervisor(None, []).run_worker(["devices"], {})[0]
        if found["status"] != "pass":
            sys.exit(f"this machine has no GPU that can be used: {found['detail']}")
        card, driver = found["detail"]["gpus"][0], found["detail"]["driver"]
        rows = [("The driver", "pass", f"it lists a card of capability {card['capability']}")]
        if options.offline:
            rows += probe_rows(supervisor, installed)
            rows += guard_rows(folder / "probe", installed)
            rows += [sandbox_row(folder / "image"), kernel_row(folder, card["capability"])]
        else:
            for version in options.releases:
                rows += image_rows(folder, version, card["capability"])
    print("| Card | Driver | What | Result | Details |\n|---|---|---|---|---|")
    for what, status, detail in rows:
        print(f"| {card['name']} | {driver} | {what} | {status} | {' '.join(detail.split())} |")
    sys.exit(any(status == "fail" for _, status, _ in rows))


if __name__ == "__main__":
    main()
