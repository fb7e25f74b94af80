"""The smoke checks that run inside an image, on Python 2.7 and later and on every TensorFlow release.

A check takes the settings and returns what it saw. It fails by raising.
"""

import csv
import glob
import os
import re
import subprocess
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

LOG_VARIABLE = "IMGFORGE_PROBE_LOG"
# Those of the check that is running.
WARNINGS = []  # type: list[str]
MAX_WARNINGS = 10
# The exceptions that have made the running check fail, as `errors.describe` gives them.
ERRORS = []  # type: list[dict[str, Any]]
NOT_FOR_USERS = {"tests", "test", "docs", "doc", "examples", "benchmarks", "setup", "conftest"}


class Fault(Exception):
    """A failure whose message is its cause."""


class Inapplicable(Exception):
    """The check has nothing to test. Its message says why."""


def warn(text):
    # type: (str) -> None
    if text not in WARNINGS and len(WARNINGS) < MAX_WARNINGS:
        WARNINGS.append(text)


def log():
    # type: () -> str
    """All that this worker has printed so far, TensorFlow's C++ lines among it."""
    with open(os.environ[LOG_VARIABLE], "rb") as file:
        return file.read().decode("utf-8", "replace")


def unopened():
    # type: () -> str
    """The end of a sentence that names the libraries which TensorFlow has looked for in vain."""
    missed = sorted(set(re.findall(r"Could not (?:load dynamic|dlopen) library '(lib(?!nvinfer)[^']+)'", log())))
    return ": it cannot open " + ", ".join(missed) if missed else ""


def run_program(command, title):
    # type: (list[str], str) -> None
    before = len(log())
    status = subprocess.call([word.encode("utf-8") for word in command], close_fds=True)
    if status != 0:
        raise Fault("\n".join(["%s exited with %d" % (title, status)] + log()[before:].strip().splitlines()[-12:]))


def graph_api():
    # type: () -> Any
    """Graphs and sessions are the one interface that all releases share."""
    import tensorflow

    return getattr(getattr(tensorflow, "compat", None), "v1", tensorflow)


def release():
    # type: () -> tuple[int, ...]
    import tensorflow

    return tuple(int(part) for part in tensorflow.__version__.split(".")[:2])


def modules_of(distribution):
    # type: (str) -> list[str]
    """The packages and modules that a distribution installs. In a shared namespace, those below it."""
    for info in (path for folder in sys.path for path in glob.glob(os.path.join(folder, "*.dist-info"))):
        if re.sub(r"[-_.]+", "-", os.path.basename(info).split("-")[0]).lower() == distribution:
            with open(os.path.join(info, "RECORD")) as record:
                paths = [row[0] for row in csv.reader(record) if row]
            break
    else:
        raise Fault("{0} is not installed".format(distribution))
    found = (re.match(r"([\w/]+)/__init__\.py$|(\w+)\.(?:py|(?:[\w-]+\.)?so)$", path) for path in paths)
    names = {(match.group(1) or match.group(2)).replace("/", ".") for match in found if match}
    tops = [name for name in names if not any(name.startswith(other + ".") for other in names)]
    own = [name for name in tops if name.replace(".", "-").replace("_", "-").lower() == distribution]
    return sorted(
        own or [name for name in tops if not name.startswith("_") and name.split(".")[0] not in NOT_FOR_USERS]
    )
