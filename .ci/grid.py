#!/usr/bin/env python3
"""Rehearses each GPU release on each capability that `solve` offers for it, and prints the grid of
docs/compatibility.md. It fails if such a pair fails, since that pair then needs a rule in matrix.toml.

With no argument it takes the last patch of each minor from 1.13. The program is $IMGFORGE, or `imgforge` on PATH.
"""

import json
import re
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from releases import TABLE, gpu_releases, imgforge, make_room

CAPABILITIES = list(TABLE["gpus"])
FAILED = "FAIL"


def write_spec(folder: str, version: str, capabilities: list[str]) -> None:
    text = f'[stack]\ntensorflow = "{version}"\n[target]\ngpus = {json.dumps(capabilities)}\n'
    Path(folder, "spec.toml").write_text(text)


def by_stack(version: str) -> list[list[str]]:
    """The capabilities that `solve` offers. Those that get the same stack are together, and share an image."""
    groups = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        for capability in CAPABILITIES:
            write_spec(folder, version, [capability])
            stack = imgforge("solve", folder, stderr=subprocess.DEVNULL)
            if stack.get("cuda"):
                groups[stack["cuda"], stack["cudnn"], stack["cuda_from"]].append(capability)
    return list(groups.values())


def rehearse(version: str, capabilities: list[str]) -> dict[str, str]:
    make_room()
    with tempfile.TemporaryDirectory() as folder:
        write_spec(folder, version, capabilities)
        built = imgforge("build", folder, "--smoke", "cpu")
    details = {check["id"]: check["detail"] for check in built.get("checks", [])}
    failures = {check["id"] for check in built.get("checks", []) if check["status"] == "fail"}
    said = details.get("card-rehearsal", "")
    warnings = [warning for warning in built.get("warnings", []) if "XLA warns" in warning]
    print(version, *capabilities, built.get("verdict"), *failures, file=sys.stderr)
    print(said, *warnings, sep="\n", file=sys.stderr)

    def cell(capability: str) -> str:
        has_trouble = any(part.startswith(capability + ": ") for part in re.split("\n|; ", said))
        if not said or failures - {"card-rehearsal"} or (failures and has_trouble):
            return FAILED
        if has_trouble or not (failures or said.startswith("on a simulated")):
            return "part"
        if any(capability in warning.split(" XLA warns")[0].replace(",", " ").split() for warning in warnings):
            return "warns"
        return "PTX" if f"only PTX for {capability}" in details["gpu-architecture"] else "ok"

    return {capability: cell(capability) for capability in capabilities}


def main(versions: list[str]) -> None:
    print("| TensorFlow |", " | ".join(CAPABILITIES), "|")
    print("|---" * (len(CAPABILITIES) + 1) + "|")
    failed = []
    for version in versions or gpu_releases():
        cells = {}
        for capabilities in by_stack(version):
            cells.update(rehearse(version, capabilities))
        print(f"| {version} |", " | ".join(cells.get(it, "") for it in CAPABILITIES), "|", flush=True)
        failed += [f"{version} on {capability}" for capability, cell in cells.items() if cell == FAILED]
    sys.exit("failed: " + ", ".join(failed) if failed else 0)


if __name__ == "__main__":
    main(sys.argv[1:])
