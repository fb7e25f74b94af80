"""imgforge-smoke: tests TensorFlow in this image, on its GPUs if it has any. Exits with 4 if a check fails."""

import argparse
import json
import os
import sys

sys.dont_write_bytecode = True

from imgforge_probe import supervisor, worker  # noqa: E402


def main():
    # type: () -> int
    parser = argparse.ArgumentParser(prog="imgforge-smoke", description=__doc__)
    parser.add_argument("--stage", choices=["cpu", "gpu"], help="run this stage alone; with gpu, no GPU is a failure")
    parser.add_argument("--json", action="store_true", help="print each result as JSON, after @@imgforge")
    parser.add_argument("--settings", default=os.path.join(os.path.dirname(os.path.abspath(__file__)), "smoke.json"))
    parser.add_argument("--stand-in", help="the folder of imgforge's stand-in drivers, for the rehearsal")
    parser.add_argument("--worker", nargs="+", help=argparse.SUPPRESS)
    options = parser.parse_args()
    with open(options.settings) as file:
        settings = json.load(file)
    if options.worker:
        worker.work(options.worker, settings)
    return supervisor.supervise(options, settings)


if __name__ == "__main__":
    sys.exit(main())
