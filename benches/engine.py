"""Docker with BuildKit and the containerd image store, which is the peer."""

import contextlib
import json
import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import edited_job

SECOND_DOCKER = Path(__file__).parent.parent / ".ci/second-docker"
BASE = """FROM scratch
ADD layers/base.tar /
ADD layers/python.tar /
ENV PATH=/opt/python/bin:/usr/bin:/bin
"""
# Nothing is resolved or cached, hashes are checked, uv stays out of the image, and the app comes last.
STEPS = """RUN --mount=source=uv,target=/opt/uv --mount=source=requirements.txt,target=/tmp/requirements.txt \\
    /opt/uv pip install --system --compile-bytecode --link-mode hardlink --no-deps --require-hashes --no-cache \\
    --no-index --find-links {wheels} -r /tmp/requirements.txt
ENV LD_LIBRARY_PATH={libraries}
COPY app /app/train.py
"""
CUDA_PARTS = ["cublas", "cuda_runtime", "cudnn", "cufft", "cusolver", "cusparse", "nvjitlink"]
LIBRARIES = [f"/opt/python/lib/python3.11/site-packages/nvidia/{part}/lib" for part in CUDA_PARTS]


@dataclass
class Docker:
    folder: Path

    def call(self, *arguments: str) -> float:
        """Gives the seconds."""
        own = {"DOCKER_HOST": f"unix://{self.folder}/docker.sock", "DOCKER_CONFIG": str(self.folder / "config")}
        start = time.monotonic()
        done = subprocess.run(
            [self.folder / "usr/bin/docker", *arguments], env=os.environ | own, capture_output=True, check=False
        )
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        return time.monotonic() - start


@contextlib.contextmanager
def empty_docker(work: Path) -> Iterator[Docker]:
    folder = work / "docker"
    (folder / "config").mkdir(parents=True, exist_ok=True)
    plugins = str(folder / "usr/libexec/docker/cli-plugins")
    (folder / "config/config.json").write_text(json.dumps({"cliPluginsExtraDirs": [plugins]}))
    subprocess.run([SECOND_DOCKER, "start", folder], check=True)
    try:
        yield Docker(folder)
    finally:
        subprocess.run([SECOND_DOCKER, "stop", folder], check=True)


class BuildKit:
    """Starts from the same base, Python and wheel files as imgforge."""

    def __init__(self, docker: Docker, work: Path, wheels: str, tag: str, compression: str) -> None:
        self.docker = docker
        self.tag = tag
        self.compression = compression
        self.context = work / "context"
        shutil.rmtree(self.context, ignore_errors=True)
        shutil.copytree(work / "rendered/layers", self.context / "layers", copy_function=os.link)
        shutil.copy(shutil.which("uv") or "uv", self.context / "uv")
        (self.context / "Dockerfile").write_text(BASE)
        self.build(push=False)
        (self.context / "Dockerfile").write_text(BASE + STEPS.format(wheels=wheels, libraries=":".join(LIBRARIES)))

    def build(self, push: bool) -> float:
        # Docker 28 unpacks each image that it stores, whatever `unpack` says, which would slow the peer for nothing.
        output = f"--output=type=image,name={self.tag},push={str(push).lower()},store=false"
        flags = ["--network=host", "--provenance=false", f"{output},compression={self.compression},oci-mediatypes=true"]
        return self.docker.call("build", *flags, str(self.context))

    def publish(self, packages: list[dict[str, Any]]) -> float:
        """Builds with an app that has been edited, and pushes. Gives the seconds."""
        lines = (f"{it['name']}=={it['version']} --hash=sha256:{it['sha256']}\n" for it in packages)
        (self.context / "requirements.txt").write_text("".join(lines))
        (self.context / "app").write_text(edited_job())
        os.sync()
        return self.build(push=True)
