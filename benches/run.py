#!/usr/bin/env python3
"""Measures imgforge beside Docker and buildah on the reference stack, and prints the table of docs/speed.md.

It needs docker, buildah, docker-registry and uv, and 60 GB of disk. The program is $IMGFORGE, or `imgforge` on PATH.
"""

import argparse
import concurrent.futures
import hashlib
import os
import shutil
import statistics
import time
import tomllib
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import scaling
from harness import Run, imgforge, registry, serving, size_of, write_toml
from peers import Peer

STACK = {"tensorflow": "2.20.0", "python": "3.11", "cuda": "12.9", "cudnn": "9.29"}
PINS = ["six==1.16.0", "six==1.17.0"]
QUIET = ["--env", "TF_CPP_MIN_LOG_LEVEL=3", "--env", "TF_ENABLE_ONEDNN_OPTS=0"]
IMPORT = "import time; start = time.time(); import tensorflow; print(time.time() - start)"


def row(case: str, result: str) -> None:
    print(f"| {case} | {result} |", flush=True)


def median(measure: Callable[[], float], runs: int = 5) -> float:
    return statistics.median(measure() for _ in range(runs))


class Bench:
    def __init__(self, work: Path, url: str) -> None:
        self.work, self.url, self.project, self.cache = work, url, work / "project", work / "cache"
        (self.project / "app").mkdir(parents=True, exist_ok=True)
        self.edit_app()
        self.locks = [self.fetch(index) for index in range(len(PINS))]

    def run(self, *arguments: str) -> Run:
        return imgforge(self.project, self.cache, *arguments)

    def edit_app(self) -> None:
        (self.project / "app/train.py").write_text(f"print({time.time()})\n")

    def write_spec(self, index: int) -> None:
        write_toml(
            self.project / "spec.toml", {"stack": STACK, "pip": {"packages": [PINS[index]]}, "app": {"source": "app"}}
        )

    def fetch(self, index: int) -> dict[str, Any]:
        """Locks, and gives the lock with its wheels moved to loopback."""
        self.write_spec(index)
        source = self.work / "source"
        imgforge(self.project, source, "lock")
        lock = tomllib.loads((self.project / "spec.lock").read_text())
        if not all((self.work / "wheels" / it["file"]).exists() for it in lock["pip"]):
            imgforge(self.project, source, "render", "--vendor", "--out", str(self.work / "rendered"))
            for wheel in (self.work / "rendered").rglob("*.whl"):
                wheel.replace(self.work / "wheels" / wheel.name)
        return dict(lock, pip=[dict(it, url=f"{self.url}/{it['file']}") for it in lock["pip"]])

    def use(self, index: int) -> None:
        self.write_spec(index)
        write_toml(self.project / "spec.lock", self.locks[index])

    def floor(self, image: int) -> None:
        wheels = [self.work / "wheels" / it["file"] for it in self.locks[0]["pip"]]
        unpacked = sum(member.file_size for wheel in wheels for member in zipfile.ZipFile(wheel).infolist())
        total, block = sum(wheel.stat().st_size for wheel in wheels) + image + unpacked, bytes(1 << 26)
        start = time.monotonic()
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(hashlib.sha256, [block] * (total >> 26)))
        row(f"The floor: SHA-256 of {total / 1e9:.1f} GB, on all cores", f"{time.monotonic() - start:.1f} s")

    def own(self) -> dict[str, float]:
        # The base and Python are at hand, as they are for the peers.
        shutil.rmtree(self.cache, ignore_errors=True)
        self.use(0)
        write_toml(self.project / "spec.lock", dict(self.locks[0], pip=[]))
        self.run("build", "--locked", "--smoke=none")
        with registry(self.work) as (tag, _):
            push = ["build", "--locked", "--smoke=none", "--push", "--tag", tag]
            self.use(0)
            os.sync()
            cold = self.run(*push)
            size = cold.output["size"]
            row(
                f"imgforge: cold build and push of {size / 1e9:.2f} GB",
                f"{cold.seconds:.1f} s, {cold.megabytes:.0f} MB",
            )
            self.use(1)
            os.sync()
            pin = self.run(*push)
            row(
                "imgforge: one small pin changed",
                f"{pin.seconds:.2f} s, {pin.output['uploaded_bytes'] / size:.2%} uploaded",
            )

            def edited(cache: Path, *more: str) -> Run:
                self.edit_app()
                return imgforge(self.project, cache, *push, *more)

            row("imgforge: app edited, built and pushed", f"{median(lambda: edited(self.cache).seconds):.2f} s")
            empty = edited(self.work / "empty", "--cache-from", tag)
            moved = empty.output["downloaded_bytes"] + empty.output["uploaded_bytes"]
            row(
                "imgforge: the same on an empty cache, with `--cache-from`",
                f"{empty.seconds:.2f} s, {moved / 1e3:.0f} kB moved",
            )
            shutil.rmtree(self.work / "empty")
        first = self.run("build", "--smoke=cpu")
        row("imgforge: unpacking, then the static and cpu stages", f"{first.seconds:.1f} s, {first.megabytes:.0f} MB")
        row("imgforge: the static and cpu stages", f"{self.run('smoke', '--level=cpu').seconds:.1f} s")
        row(
            "imgforge: nothing changed, with its CPU report",
            f"{median(lambda: self.run('build', '--smoke=cpu').seconds):.3f} s",
        )
        row("imgforge: `solve`", f"{1000 * median(lambda: self.run('solve').seconds, 21):.0f} ms")
        row("imgforge: `import tensorflow`", self.import_time("spec.toml"))
        for case, result in scaling.rows(self.work / "scaling", self.cache, self.locks[0]):
            row(case, result)
        self.floor(size)
        self.run("cache", "prune", "--all")
        return {"cold": cold.seconds, "pin": pin.seconds}

    def import_time(self, image: str) -> str:
        return f"{median(lambda: self.run('run', image, *QUIET, '--', 'python', '-c', IMPORT).output):.2f} s"

    def peer(self, peer: Peer, to_beat: float) -> dict[str, float]:
        """A peer that is the fastest so far goes on to the changed pin and the edited app."""
        peer.prepare(next((self.work / "wheels").glob("pip-*")))
        with registry(self.work) as (tag, data):
            times = {"cold": peer.publish(tag, self.url, self.locks[0]["pip"], self.project / "app")}
            size = size_of(data)
            row(f"{peer}: cold build and push of {size / 1e9:.2f} GB", f"{times['cold']:.0f} s")
            if times["cold"] < to_beat:
                times["pin"] = peer.publish(tag, self.url, self.locks[1]["pip"], self.project / "app")
                row(f"{peer}: one small pin changed", f"{times['pin']:.0f} s, {size_of(data) / size - 1:.0%} uploaded")
                self.edit_app()
                edited = peer.publish(tag, self.url, self.locks[1]["pip"], self.project / "app")
                row(f"{peer}: app edited, built and pushed", f"{edited:.1f} s")
            peer.remove()
            if peer.installer == "pip":
                row(f"{peer}: `import tensorflow`", self.import_time(tag))
                self.run("cache", "prune", "--all")
        return times


def chart(seconds: dict[str, float]) -> str:
    parts, scale = ['<text x="10" y="22">Cold build and push, in seconds</text>'], 400 / max(seconds.values())
    for index, (name, value) in enumerate(sorted(seconds.items(), key=lambda pair: pair[1])):
        y, colour = 38 + 30 * index, "#1a7f5a" if name == "imgforge" else "#8c959f"
        parts.append(f'<text x="10" y="{y + 16}">{name}</text>')
        parts.append(f'<rect x="120" y="{y}" width="{value * scale:.0f}" height="22" fill="{colour}"/>')
        parts.append(f'<text x="{126 + value * scale:.0f}" y="{y + 16}">{value:.0f}</text>')
    style = f'width="580" height="{44 + 30 * len(seconds)}" font-family="sans-serif" font-size="14"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {style}>'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder to work in; the wheels stay there for the next run")
    parser.add_argument("--alone", action="store_true", help="leave out the peers")
    options = parser.parse_args()
    work = options.work.resolve()
    (work / "wheels").mkdir(parents=True, exist_ok=True)
    (work / "wheels/index.html").touch()
    with serving(work / "wheels") as url:
        bench = Bench(work, url)
        links = (f'<a href="{path.name}">{path.name}</a>\n' for path in (work / "wheels").glob("*.whl"))
        (work / "wheels/index.html").write_text("".join(links))
        os.environ["PIP_INDEX_URL"] = url
        print("| Case | Result |\n|---|---|")
        own = bench.own()
        del os.environ["PIP_INDEX_URL"]
        peers: dict[str, dict[str, float]] = {}
        for engine, installer in [] if options.alone else [("buildah", "uv"), ("docker", "uv"), ("docker", "pip")]:
            peer = Peer(engine, installer, work)
            peers[str(peer)] = bench.peer(peer, min((it["cold"] for it in peers.values()), default=float("inf")))
    for case, title in [("cold", "Cold"), ("pin", "One small pin")] if peers else []:
        row(
            f"{title}, against the fastest peer",
            f"{min(it[case] for it in peers.values() if case in it) / own[case]:.1f} times as fast",
        )
    (work / "speed.svg").write_text(chart({name: times["cold"] for name, times in dict(peers, imgforge=own).items()}))


if __name__ == "__main__":
    main()
