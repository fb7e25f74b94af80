"""imgforge-smoke: tests TensorFlow in this image, on its GPUs if it has any. Exits with 4 if a check fails."""

import argparse
import base64
import json
import os
import sys

sys.dont_write_bytecode = True

from imgforge_probe import supervisor, worker  # noqa: E402

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401


def say(line):
    # type: (str) -> None
    os.write(1, (line + "\n").encode("utf-8", "replace"))


def report(digest, cuda, results):
    # type: (str, bool, list[dict[str, Any]]) -> str
    """One line of letters that no platform's log changes. `imgforge promote` works out the verdict."""
    made = {"format": 1, "digest": digest, "cuda": cuda, "gpus": [], "driver": None, "warnings": []}  # type: Any
    made["checks"] = []
    for result in results:
        made["warnings"] += result.get("warnings", [])
        if result["id"] == "devices":
            made.update(result["detail"])
        else:
            kept = {key: value for key, value in result.items() if key in ("id", "status", "applies")}
            made["checks"].append(dict(kept, detail=result["detail"][:300]))
    return "@@imgforge-report {0} @@".format(base64.b16encode(json.dumps(made).encode()).decode())


def main():
    # type: () -> int
    parser = argparse.ArgumentParser(prog="imgforge-smoke", description=__doc__)
    parser.add_argument("--stage", choices=["cpu", "gpu"], help="run this stage alone; with gpu, no GPU is a failure")
    parser.add_argument("--require-gpu", action="store_true", help="run both stages, and fail if there is no GPU")
    parser.add_argument("--digest", help="this image's digest: end with a report for `imgforge promote`")
    parser.add_argument("--json", action="store_true", help="print each result as JSON, after @@imgforge")
    parser.add_argument("--stand-in", help="the folder of imgforge's stand-in driver, for the rehearsals")
    parser.add_argument("--trial", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--rehearse", action="store_true", help=argparse.SUPPRESS)
    parser.add_argument("--skip", action="append", default=[], help=argparse.SUPPRESS)
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        worker.work(options.worker, supervisor.read_settings())
    checks = supervisor.Supervisor(options.stand_in, options.skip)
    cuda, needs_gpu = bool(checks.settings.get("cuda")), options.stage == "gpu" or options.require_gpu
    if needs_gpu and not cuda:
        sys.stderr.write("this is a CPU image\n")
        return 4
    if options.trial:
        checks.trial()
    elif options.rehearse:
        checks.rehearse()
    elif options.stage != "gpu":
        checks.cpu_stage()
    if options.stage != "cpu" and cuda:
        checks.gpu_stage(needs_gpu)
    results = checks.results
    for result in results:
        line = "%-8s %-15s %s" % (result["status"], result["id"], result["detail"])
        say("@@imgforge " + json.dumps(result) if options.json else line)
        for warning in [] if options.json else result.get("warnings", []):
            say("warning: " + warning)
    if options.digest:
        say(report(options.digest, cuda, results))
    return 4 if any(result["status"] == "fail" for result in results) else 0


if __name__ == "__main__":
    sys.exit(main())
