#!/usr/bin/env python3
"""Builds real TensorFlow releases from the version alone, and prints a table of how each did at the smoke gate.

With no argument: the last patch of each minor for the CPU, and from 1.13 for the GPU too, and 2.16.1 and 2.21.0.
An argument is VERSION, VERSION:cpu, or either with a Python after it, as in 1.1:cpu:2.7.
Each is slim and in zstd, as `init` would have it. With --one-core first, each is built again from its lock on one core,
and must have the same digest.

Each minor is also tried with the newest versions of the packages that it is tied to. The lines that can then move on
in [passed] of matrix.toml are printed at the end. A newer version that fails is no failure of this script.

The program is $IMGFORGE, or `imgforge` on PATH. The cache is emptied whenever the disk runs short.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path
from typing import Any

IMGFORGE = os.environ.get("IMGFORGE", "imgforge")
TABLE_TEXT = (Path(__file__).parent.parent / "matrix.toml").read_text()
TABLE = tomllib.loads(TABLE_TEXT)
# No package source has the CUDA of earlier releases.
FIRST_GPU = (1, 13)
FIRST_REHEARSAL = (1, 14)
# Installed the usual way, these see no GPU.
BY_NAME = ["2.16.1", "2.21.0"]
ROOM = 25 * 10**9

# The minor of each tied package, by its name.
Minors = dict[str, str]


def imgforge(*arguments: str, stderr: int | None = None) -> Any:
    command = [IMGFORGE, "--json", "--quiet", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=stderr, check=False)
    return json.loads(done.stdout or "{}")


def minor(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in re.findall(r"\d+", version)[:2])


def minor_text(version: str) -> str:
    return ".".join(map(str, minor(version)))


def last_patches(kind: str) -> list[str]:
    """The last patch of each minor that has a build of this kind, which is "cpu" or "gpu"."""
    releases = [release["tensorflow"] for release in imgforge("compat")["releases"] if release[kind]]
    return list({minor(version): version for version in releases}.values())


def gpu_releases() -> list[str]:
    return [version for version in last_patches("gpu") if minor(version) >= FIRST_GPU]


def every_case() -> list[str]:
    gpu = sorted({*gpu_releases(), *BY_NAME}, key=lambda it: (minor(it), it))
    return [version + ":cpu" for version in last_patches("cpu")] + gpu


def make_room() -> None:
    if shutil.disk_usage(imgforge("cache", "info")["path"]).free < ROOM:
        imgforge("cache", "prune", "--all")


def digest_on_one_core(folder: str) -> Any:
    """The cache keeps its downloads and forgets all that it has made."""
    shutil.rmtree(Path(imgforge("cache", "info")["path"], "records"))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    built = imgforge("build", folder, "--locked", "--smoke", "none")
    os.sched_setaffinity(0, cores)
    return built.get("digest")


def table_line(tensorflow: str, minors: Minors) -> str:
    pairs = ", ".join(f'{name} = "{version}"' for name, version in sorted(minors.items()))
    return f'"{tensorflow}" = {{ {pairs} }}'


def locked_minors(folder: str) -> Minors:
    packages = tomllib.loads(Path(folder, "spec.lock").read_text())["pip"]
    return {it["name"]: minor_text(it["version"]) for it in packages if it["name"] in TABLE["behaviour"]["tied"]}


def lock_under(folder: str, tensorflow: str, ceilings: Minors) -> list[str]:
    """Locks afresh with a table that has these ceilings, and returns the flags that name that table."""
    table = Path(folder, "table.toml")
    passed = f"[passed]\n{table_line(tensorflow, ceilings)}\n"
    table.write_text(re.sub(r'^\[passed\]\n(".*\n)*', passed, TABLE_TEXT, flags=re.MULTILINE))
    flags = ["--compat", str(table)]
    imgforge("lock", folder, *flags, "--update")
    return flags


def newest_that_pass(folder: str, tensorflow: str) -> Minors:
    """The folder's lock has passed. Tries all that is newer at once, and after a failure one package at a time."""
    best = locked_minors(folder)

    def try_under(ceilings: Minors) -> bool:
        flags = lock_under(folder, tensorflow, ceilings)
        tried = locked_minors(folder)
        if tried == best:
            return True
        verdict = imgforge("build", folder, *flags, "--locked", "--smoke", "cpu").get("verdict")
        print(f"{table_line(tensorflow, tried)}: {verdict}", file=sys.stderr)
        if verdict != "cpu-verified":
            return False
        best.update(tried)
        return True

    if not try_under({}):
        newer = [name for name, version in locked_minors(folder).items() if version != best.get(name)]
        if len(newer) > 1:
            for name in newer:
                try_under({other: version for other, version in best.items() if other != name})
    return best


def note_newest(folder: str, tensorflow: str, passed: dict[str, Minors]) -> None:
    line = dict(TABLE["passed"].get(tensorflow, {}))
    for name, version in newest_that_pass(folder, tensorflow).items():
        line[name] = max(version, line.get(name, version), key=minor)
    passed[tensorflow] = line


def passes(case: str, again: bool, passed: dict[str, Minors]) -> bool:
    """Adds the minor's line to `passed`, if that lacks it."""
    version, kind, python = [*case.split(":"), "", ""][:3]
    lines = ["[image]", 'compression = "zstd"', "slim = true", "[stack]", f'tensorflow = "{version}"']
    lines += ['cuda = "none"'] * (kind == "cpu") + [f'python = "{python}"'] * bool(python)
    make_room()
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.toml").write_text("\n".join(lines))
        stack, built = imgforge("solve", folder), imgforge("build", folder, "--smoke", "cpu")
        if again and digest_on_one_core(folder) != built.get("digest"):
            built["verdict"] = "another digest on one core"
        if built.get("verdict") == "cpu-verified" and minor_text(stack["tensorflow"]) not in passed:
            note_newest(folder, minor_text(stack["tensorflow"]), passed)
    checks = {check["id"]: check for check in built.get("checks", [])}
    rehearsal = checks.get("gpu-rehearsal", {}).get("status", "")
    cudnn = checks.get("cudnn-load", {}).get("detail", "")
    verdict = built.get("verdict", "not built")
    cells = [stack.get(key) or "" for key in ("tensorflow", "distribution", "python", "cuda", "cudnn", "cuda_from")]
    print(
        "|", " | ".join([*cells, f"{(built.get('size') or 0) / 1e9:.2f}", rehearsal, cudnn, verdict]), "|", flush=True
    )
    print(f"{case} took {time.monotonic() - start:.0f} s", file=sys.stderr)
    return verdict == "cpu-verified" and (kind == "cpu" or minor(version) < FIRST_REHEARSAL or rehearsal == "pass")


def main(arguments: list[str]) -> None:
    print("| TensorFlow | Distribution | Python | CUDA | cuDNN | From | GB | Rehearsal | cudnn-load | Verdict |")
    print("|---" * 10 + "|")
    again = arguments[:1] == ["--one-core"]
    passed: dict[str, Minors] = {}
    failed = [case for case in arguments[again:] or every_case() if not passes(case, again, passed)]
    new_lines = [table_line(key, line) for key, line in passed.items() if line != TABLE["passed"].get(key)]
    if new_lines:
        print("\nNew lines for [passed] in matrix.toml:", *new_lines, sep="\n")
    sys.exit("failed: " + " ".join(failed) if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
