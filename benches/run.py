#!/usr/bin/env python3
"""Measures imgforge beside BuildKit with uv and zstd on the reference stack, and prints the table of docs/speed.md.

It needs root, docker-registry and uv, and 50 GB of disk. The program is $IMGFORGE, or `imgforge` on PATH.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import time
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from engine import BuildKit, empty_docker
from harness import IMGFORGE, Run, imgforge, registry, serving, size_of, write_toml
from report import COLD, PULL, SIZE, Figures

STACK = {"tensorflow": "2.20.0", "python": "3.11"}
PINS = ["six==1.16.0", "six==1.17.0", "six==1.15.0", "six==1.14.0", "six==1.13.0", "six==1.12.0"]
PEER = "BuildKit, uv, zstd"
PIN = "A small pin changed, s"
EDIT = "The app edited, s"


def median(measure: Callable[[], float]) -> float:
    return statistics.median(measure() for _ in range(5))


class Project:
    """The reference spec, for one imgforge and one `[image]` table."""

    def __init__(self, folder: Path, program: str, image: dict[str, Any]) -> None:
        self.folder = folder
        self.program = program
        self.image = image
        self.cache = folder / "cache"
        (folder / "app").mkdir(parents=True, exist_ok=True)
        self.edit_app()

    def run(self, *arguments: str) -> Run:
        return imgforge(self.folder, self.cache, *arguments, program=self.program)

    def edit_app(self) -> None:
        (self.folder / "app/train.py").write_text(f"print({time.time()})\n")

    def pin(self, pin: str) -> None:
        spec = {"image": self.image, "stack": STACK, "pip": {"packages": [pin]}, "app": {"source": "app"}}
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


def gather_wheels(project: Project, work: Path) -> list[list[dict[str, Any]]]:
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


def measure_imgforge(project: Project, url: str, tag: str, is_first: bool) -> dict[str, float]:
    push = ["build", "--smoke=none", "--push", "--tag", tag]

    def pinned(pin: str) -> float:
        project.pin(pin)
        return project.run(*push).seconds

    def edited() -> float:
        project.edit_app()
        return project.run(*push).seconds

    project.start_cold(url)
    with mock.patch.dict(os.environ, PIP_INDEX_URL=url):
        cold = project.run(*push, "--locked")
    found = {COLD: cold.seconds, "Peak memory of the cold build, MB": cold.megabytes}
    os.sync()
    found[PIN] = statistics.median(map(pinned, PINS[1:]))
    found[EDIT] = median(edited)
    if is_first:
        found["Unpacking, then the static and cpu stages, s"] = project.run("build", "--smoke=cpu").seconds
        found["Nothing changed, with its report, s"] = median(lambda: project.run("build", "--smoke=cpu").seconds)
    shutil.rmtree(project.cache)
    return found


def measure_peer(work: Path, url: str, tag: str, locks: list[list[dict[str, Any]]], is_first: bool) -> dict[str, float]:
    with empty_docker(work) as docker:
        peer = BuildKit(docker, work, url, tag)
        found = {COLD: peer.publish(locks[0])}
        if is_first:
            found[PIN] = peer.publish(locks[1])
            found[EDIT] = median(lambda: peer.publish(locks[1]))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder to work in; the wheels stay there for the next run")
    parser.add_argument("--rounds", type=int, default=2, help="each takes the builders in the opposite order")
    parser.add_argument("--earlier", metavar="PROGRAM", help="an earlier imgforge, to measure in the first round")
    options = parser.parse_args()
    work = options.work.resolve()
    (work / "wheels").mkdir(parents=True, exist_ok=True)
    projects = {
        "imgforge, gzip": Project(work / "gzip", IMGFORGE, {}),
        "imgforge, zstd and slim": Project(work / "zstd", IMGFORGE, {"compression": "zstd", "slim": True}),
    }
    builders = [PEER, *projects]
    earlier = {"An earlier imgforge": Project(work / "earlier", options.earlier, {})} if options.earlier else {}
    figures = Figures([*builders, *earlier])
    locks = gather_wheels(projects["imgforge, gzip"], work)
    with serving(work / "wheels") as url:
        for number in range(options.rounds):
            is_first = number == 0
            for name in figures.builders if is_first else builders:
                with registry(work) as tag:
                    if name == PEER:
                        found = measure_peer(work, url, tag, locks, is_first)
                    else:
                        found = measure_imgforge((projects | earlier)[name], url, tag, is_first)
                    found[SIZE] = size_of(tag) / 1e9
                    with empty_docker(work) as node:
                        found[PULL] = node.pull_and_import(tag)
                print(name, found, file=sys.stderr)
                for case, value in found.items():
                    figures.add(case, name, value)
            builders.reverse()
    print(figures.table())
    (work / "speed.svg").write_text(figures.chart())


if __name__ == "__main__":
    main()
