#!/usr/bin/env python3
"""Measures imgforge beside BuildKit with uv and zstd on the reference stack, and prints the table of docs/speed.md.

It needs root, docker-registry, pigz and uv, and 50 GB of disk. The program is $IMGFORGE, or `imgforge` on PATH.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from engine import BuildKit, empty_docker
from harness import IMGFORGE, Run, edited_job, imgforge, registry, serving, size_of, write_toml
from node import STARTED, add_soci_index, first_step, seconds_between
from report import CHECKED, COLD, EDIT, FETCHED, MEMORY, OWN_START, PIN, SIZE, STEP, UNCHANGED, VERIFIED, Figures

STACK = {"tensorflow": "2.20.0", "python": "3.11"}
APP = {"source": "app", "command": ["python", "train.py"]}
PINS = ["six==1.16.0", "six==1.17.0", "six==1.15.0", "six==1.14.0"]
PEER = "BuildKit, uv, zstd"
INDEXED_PEER = "BuildKit, uv, SOCI"

Locks = list[list[dict[str, Any]]]


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(3))


class Project:
    """The reference spec, for one `[image]` table."""

    def __init__(self, folder: Path, image: dict[str, Any]) -> None:
        self.folder = folder
        self.image = image
        self.cache = folder / "cache"
        (folder / "app").mkdir(parents=True, exist_ok=True)
        self.edit_app()

    def run(self, *arguments: str) -> Run:
        return imgforge(self.folder, self.cache, *arguments)

    def edit_app(self) -> None:
        (self.folder / "app/train.py").write_text(edited_job())

    def own_start(self) -> float:
        """From the start of Python to the end of the first step, in an image that is at hand."""
        command = [IMGFORGE, "run", "--rm", "--", "sh", "-c", f"{STARTED}; python train.py"]
        variables = dict(os.environ, IMGFORGE_CACHE_DIR=str(self.cache))
        done = subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, check=True)
        return seconds_between(done.stdout, "started", "stepped")

    def pin(self, pin: str) -> None:
        spec = {"image": self.image, "stack": STACK, "pip": {"packages": [pin]}, "app": APP}
        write_toml(self.folder / "spec.toml", spec)

    def lock(self, pin: str) -> dict[str, Any]:
        self.pin(pin)
        self.run("lock")
        return tomllib.loads((self.folder / "spec.lock").read_text())

    def start_cold(self, url: str) -> None:
        """Leaves the base and Python at hand, as they are for the peer, and a lock whose wheels are on loopback."""
        seed = self.folder / "seed"
        shutil.rmtree(self.cache, ignore_errors=True)
        if seed.exists():
            subprocess.run(["cp", "--archive", seed, self.cache], check=True)
        lock = self.lock(PINS[0])
        if not seed.exists():
            write_toml(self.folder / "spec.lock", dict(lock, pip=[]))
            self.run("build", "--locked", "--smoke=none")
            subprocess.run(["cp", "--archive", self.cache, seed], check=True)
        wheels = [dict(wheel, url=f"{url}/{wheel['file']}") for wheel in lock["pip"]]
        write_toml(self.folder / "spec.lock", dict(lock, pip=wheels))
        os.sync()


def gather_wheels(project: Project, work: Path) -> Locks:
    """Puts the wheels of the first two pins in one folder, and gives the packages of each."""
    locks = []
    for pin in PINS[:2]:
        packages = project.lock(pin)["pip"]
        if not all((work / "wheels" / it["file"]).exists() for it in packages):
            project.run("render", "--vendor", "--out", str(work / "rendered"))
            for wheel in (work / "rendered").rglob("*.whl"):
                wheel.replace(work / "wheels" / wheel.name)
        locks.append(packages)
    links = (f'<a href="{path.name}">{path.name}</a>\n' for path in (work / "wheels").glob("*.whl"))
    (work / "wheels/index.html").write_text("".join(links))
    shutil.rmtree(project.cache)
    return locks


def measure_imgforge(project: Project, url: str, storage: Path) -> dict[str, float]:
    def cold(level: str, tag: str) -> Run:
        project.start_cold(url)
        with mock.patch.dict(os.environ, PIP_INDEX_URL=url):
            return project.run("build", "--locked", f"--smoke={level}", "--push", "--tag", tag)

    def pinned(pin: str) -> float:
        project.pin(pin)
        return project.run("build", "--smoke=none", "--push", "--tag", tag).seconds

    def edited(*arguments: str) -> float:
        project.edit_app()
        return project.run("build", *arguments).seconds

    with registry(storage) as tag:
        unchecked = cold("none", tag)
        found = {COLD: unchecked.seconds}
        os.sync()
        found[PIN] = statistics.median(map(pinned, PINS[1:]))
        found[EDIT] = median(lambda: edited("--smoke=none", "--push", "--tag", tag))
    with registry(storage) as tag:
        # With no GPU, the default level runs these same checks, and then refuses to push.
        checked = cold("cpu", tag)
        found |= {CHECKED: checked.seconds, MEMORY: max(checked.megabytes, unchecked.megabytes)}
        found[SIZE] = size_of(tag) / 1e9
    os.sync()
    found[VERIFIED] = median(edited)
    found[UNCHANGED] = median(lambda: project.run("build").seconds)
    found[OWN_START] = median(project.own_start)
    shutil.rmtree(project.cache)
    return found


def measure_peer(work: Path, url: str, storage: Path, locks: Locks, is_first: bool) -> dict[str, float]:
    with registry(storage) as tag, empty_docker(work) as docker:
        peer = BuildKit(docker, work, url, tag, "zstd")
        found = {COLD: peer.publish(locks[0]), SIZE: size_of(tag) / 1e9}
        if is_first:
            found[PIN] = peer.publish(locks[1])
            found[EDIT] = median(lambda: peer.publish(locks[1]))
    return found


def measure_indexed_peer(work: Path, url: str, storage: Path, locks: Locks) -> dict[str, float]:
    """SOCI reads only gzip."""
    with registry(storage) as tag, empty_docker(work) as docker:
        seconds = BuildKit(docker, work, url, tag, "gzip").publish(locks[0])
        size = size_of(tag)
    return {COLD: seconds + add_soci_index(work, storage), SIZE: size / 1e9}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder to work in; the wheels stay there for the next run")
    parser.add_argument("--rounds", type=int, default=2, help="each takes the builders in the opposite order")
    options = parser.parse_args()
    work = options.work.resolve()
    (work / "wheels").mkdir(parents=True, exist_ok=True)
    projects = {
        "imgforge, gzip": Project(work / "gzip", {}),
        "imgforge, zstd and slim": Project(work / "zstd", {"compression": "zstd", "slim": True}),
        "imgforge, lazy and slim": Project(work / "lazy", {"lazy": True, "slim": True}),
    }
    builders = [PEER, INDEXED_PEER, *projects]
    figures = Figures(builders.copy())
    locks = gather_wheels(projects["imgforge, gzip"], work)
    with serving(work / "wheels") as url:
        for number in range(options.rounds):
            for name in builders:
                storage = work / ("indexed-registry" if name == INDEXED_PEER else "registry")
                if name == PEER:
                    found = measure_peer(work, url, storage, locks, is_first=number == 0)
                elif name == INDEXED_PEER:
                    # Its build takes minutes, so later rounds start the same image.
                    found = measure_indexed_peer(work, url, storage, locks) if number == 0 else {}
                else:
                    found = measure_imgforge(projects[name], url, storage)
                is_lazy = name == INDEXED_PEER or name in projects and "lazy" in projects[name].image
                start = first_step(work, storage, is_lazy)
                found |= {STEP: start.seconds, FETCHED: start.megabytes}
                print(name, found, file=sys.stderr)
                for case, value in found.items():
                    figures.add(case, name, value)
            builders.reverse()
    print(figures.table())
    (work / "speed.svg").write_text(figures.chart())


if __name__ == "__main__":
    main()
