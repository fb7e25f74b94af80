"""Compiles installed distributions, or with none named the standard library, to the same bytes every time.

    compile_bytecode.py --tar|--write [DISTRIBUTION...]

`--tar` writes the bytecode to stdout; `--write` puts it beside the sources. Runs on Python 2.7 and later.
"""

import csv
import io
import os
import py_compile
import re
import sys
import tarfile
import tempfile
import warnings

MYPY = False
if MYPY:
    from collections.abc import Iterator

LIBRARY = os.path.dirname(os.__file__)
SITE = os.path.join(LIBRARY, "site-packages")
# Nothing imports these in a job.
UNUSED = {"site-packages", "test", "tests", "idlelib", "turtledemo"}


def library_sources():
    # type: () -> Iterator[str]
    for folder, folders, files in os.walk(LIBRARY):
        folders[:] = [name for name in folders if name not in UNUSED]
        for name in files:
            yield os.path.join(folder, name)


def distribution_sources(wanted):
    # type: (list[str]) -> Iterator[str]
    for info in os.listdir(SITE):
        if info.endswith(".dist-info") and re.sub(r"[-_.]+", "-", info.split("-")[0]).lower() in wanted:
            with open(os.path.join(SITE, info, "RECORD")) as record:
                for row in csv.reader(record):
                    if not row[0].startswith("../") and "/tests/" not in row[0]:
                        yield os.path.join(SITE, row[0])


def compile_to(source, target):
    # type: (str, str) -> bool
    """Gives False for a file that is not for this Python, which pip passes over too."""
    try:
        if sys.version_info >= (3, 7):
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            py_compile.compile(source, target, doraise=True, invalidation_mode=mode)
        else:
            py_compile.compile(source, target, doraise=True)
    except py_compile.PyCompileError:
        return False
    return True


def cache_of(source):
    # type: (str) -> str
    if sys.version_info[0] == 2:
        return source + "c"
    folder, name = os.path.split(source)
    return os.path.join(folder, "__pycache__", "{0}.{1}.pyc".format(name[:-3], sys.implementation.cache_tag))


def main(mode, distributions):
    # type: (str, list[str]) -> None
    warnings.simplefilter("ignore")
    found = distribution_sources(distributions) if distributions else library_sources()
    sources = sorted({path for path in found if path.endswith(".py") and os.path.isfile(path)})
    if mode == "--write":
        for source in sources:
            compile_to(source, cache_of(source))
        return
    target = os.path.join(tempfile.mkdtemp(), "compiled")
    with tarfile.open(fileobj=io.open(1, "wb", closefd=False), mode="w|") as tar:
        for source in sources:
            if compile_to(source, target):
                entry = tarfile.TarInfo(cache_of(source).lstrip("/"))
                entry.size = os.path.getsize(target)
                with open(target, "rb") as compiled:
                    tar.addfile(entry, compiled)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
