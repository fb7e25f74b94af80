"""An empty node that pulls an image, whole or lazily, and runs the benchmark's job in it."""

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

EMPTY_NODE = Path(__file__).parent.parent / ".ci/empty-node"
IMAGE = "registry.test/bench:1"
PULL_WHOLE = f"ctr images pull {IMAGE}"
PULL_LAZILY = f"soci image rpull {IMAGE}"
# Prints what `seconds_between` reads.
STARTED = "date +'started at %s.%N'"


@dataclass
class Start:
    seconds: float
    megabytes: float


def seconds_between(output: str, start: str, end: str) -> float:
    times = dict(re.findall(r"(?m)^(\w+) at ([\d.]+)$", output))
    return float(times[end]) - float(times[start])


def on_node(work: Path, storage: Path, *commands: str) -> str:
    command = [str(EMPTY_NODE), str(work / "node"), str(storage), "sh", "-ec", "\n".join(commands)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return done.stdout


def first_step(work: Path, storage: Path, is_lazy: bool) -> Start:
    """From an empty node to the end of the job's first step."""
    pull, snapshotter = (PULL_LAZILY, "soci") if is_lazy else (PULL_WHOLE, "overlayfs")
    run = f"ctr run --rm --snapshotter {snapshotter} {IMAGE} bench python /app/train.py"
    output = on_node(work, storage, "sync", STARTED, f"{pull} >/dev/null", run, "cat /proc/net/dev /proc/mounts")
    # The snapshotter pulls whole what it cannot mount, and does not fail.
    if is_lazy and "fuse.rawBridge" not in output:
        raise RuntimeError("no layer was mounted lazily")
    fetched = int(output.split(" lo:")[1].split()[0])
    return Start(seconds_between(output, "started", "stepped"), fetched / 1e6)


def add_soci_index(work: Path, storage: Path) -> float:
    """Gives the seconds of `soci create` and `soci push`, with their default settings."""
    fetch = f"ctr content fetch {IMAGE} >/dev/null"
    index = [f"soci create {IMAGE}", f"soci push {IMAGE}", "date +'indexed at %s.%N'"]
    return seconds_between(on_node(work, storage, fetch, STARTED, *index), "started", "indexed")
