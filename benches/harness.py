"""What the benchmarks share: a timed imgforge, locks as data, and servers on loopback."""

import contextlib
import http.server
import json
import os
import shutil
import socket
import subprocess
import threading
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

IMGFORGE = os.environ.get("IMGFORGE", "imgforge")


@dataclass
class Run:
    seconds: float
    megabytes: float
    output: Any


def imgforge(folder: Path, cache: Path, *arguments: str) -> Run:
    """The memory is the peak of imgforge's own process, without the jobs that it starts."""
    peak, environment = [0], dict(os.environ, IMGFORGE_CACHE_DIR=str(cache))

    def watch(pid: int) -> None:
        with contextlib.suppress(OSError, IndexError):
            while True:
                peak[0] = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
                time.sleep(0.02)

    start, command = time.monotonic(), [IMGFORGE, "--json", "--quiet", *arguments]
    with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE) as process:
        threading.Thread(target=watch, args=[process.pid], daemon=True).start()
        lines = process.communicate()[0].splitlines()
    seconds = time.monotonic() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Run(seconds, peak[0] * 1024 / 1e6, json.loads(lines[-1]))


def edited_job() -> str:
    """The text of the benchmark's job, with a line that no earlier one had."""
    return Path(__file__).with_name("first_step.py").read_text() + f"EDITED = {time.time()}\n"


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{json.dumps(key)} = {inline(item)}" for key, item in value.items()) + "}"
    return "[" + ", ".join(map(inline, value)) + "]" if isinstance(value, list) else json.dumps(value)


def write_toml(path: Path, table: dict[str, Any]) -> None:
    path.write_text("".join(f"{key} = {inline(value)}\n" for key, value in table.items()))


def size_of(tag: str) -> int:
    """The bytes of an image's layers in its registry."""
    host, path = tag.split("/", 1)
    repository, version = path.split(":", 1)
    kinds = ", ".join(f"application/vnd.oci.image.{kind}.v1+json" for kind in ("manifest", "index"))
    request = urllib.request.Request(f"http://{host}/v2/{repository}/manifests/{version}", headers={"Accept": kinds})
    with urllib.request.urlopen(request) as response:
        found = json.load(response)
    if "manifests" in found:
        return size_of(f"{host}/{repository}:{found['manifests'][0]['digest']}")
    return sum(layer["size"] for layer in found["layers"])


@contextlib.contextmanager
def serving(folder: Path) -> Iterator[str]:
    """Gives the folder's URL. The kernel copies the files, so the server takes little from those who are timed."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source: Any, _: Any) -> None:
            with contextlib.suppress(ConnectionError):
                self.connection.sendfile(source)

        def log_message(self, *_: Any) -> None:
            pass

    class Server(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), lambda *given: Handler(*given, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextlib.contextmanager
def registry(storage: Path) -> Iterator[str]:
    """An empty docker-registry: gives a tag in it. What is pushed stays in `storage`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    shutil.rmtree(storage, ignore_errors=True)
    storage.mkdir()
    driver, config = {"filesystem": {"rootdirectory": str(storage)}}, storage / "config.yml"
    config.write_text(json.dumps({"version": "0.1", "storage": driver, "http": {"addr": f"{host}:{port}"}}))
    command = ["docker-registry", "serve", str(config)]
    server = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        time.sleep(1)
        yield f"{host}:{port}/bench:1"
    finally:
        server.kill()
        server.wait()
