"""Compiles installed distributions, or with none named the standard library, to the same bytes every time.

    compile_bytecode.py --tar|--write [DISTRIBUTION...]

`--write` puts the bytecode beside the sources. `--tar` writes it to stdout, and finds each distribution in a folder of
its name beside this script. Runs on Python 2.7 and later.
"""

import csv
import marshal
import os
import py_compile
import re
import sys
import tarfile
import types
import warnings

MYPY = False
if MYPY:
    from collections.abc import Iterator  # noqa: F401
    from typing import Any  # noqa: F401

LIBRARY = os.path.dirname(os.__file__)
SITE = os.path.join(LIBRARY, "site-packages")
OUT = "/tmp/bytecode"
ADDR_NO_RANDOMIZE = 0x40000
# Nothing imports these in a job.
UNUSED = {"site-packages", "test", "tests", "idlelib", "turtledemo"}


def library_sources():
    # type: () -> Iterator[str]
    for folder, folders, files in os.walk(LIBRARY):
        folders[:] = [name for name in folders if name not in UNUSED]
        for name in files:
            yield os.path.join(folder, name)


def distribution_sources(root, wanted):
    # type: (str, str) -> Iterator[str]
    for info in os.listdir(root + SITE):
        if info.endswith(".dist-info") and re.sub(r"[-_.]+", "-", info.split("-")[0]).lower() == wanted:
            with open(os.path.join(root + SITE, info, "RECORD")) as record:
                for row in csv.reader(record):
                    if not row[0].startswith("../") and "/tests/" not in row[0]:
                        yield os.path.join(SITE, row[0])


def cache_of(source):
    # type: (str) -> str
    if sys.version_info[0] == 2:
        return source + "c"
    folder, name = os.path.split(source)
    return os.path.join(folder, "__pycache__", "{0}.{1}.pyc".format(name[:-3], sys.implementation.cache_tag))


def compile_all(root, out, distribution):
    # type: (str, str, str) -> None
    found = distribution_sources(root, distribution) if distribution else library_sources()
    for source in sorted({path for path in found if path.endswith(".py") and os.path.isfile(root + path)}):
        target = out + cache_of(source)
        if sys.version_info[0] == 2 and not os.path.isdir(os.path.dirname(target)):
            os.makedirs(os.path.dirname(target))
        try:
            if sys.version_info >= (3, 7):
                mode = py_compile.PycInvalidationMode.CHECKED_HASH
                py_compile.compile(root + source, target, source, doraise=True, invalidation_mode=mode)
            else:
                py_compile.compile(root + source, target, source, doraise=True)
        except py_compile.PyCompileError:
            # It is not for this Python, and pip passes over it too.
            continue


def parts(value):
    # type: (Any) -> list[Any]
    if isinstance(value, types.CodeType):
        return parts(tuple(getattr(value, name) for name in dir(value) if name.startswith("co_")))
    return (
        [value] + [part for item in value for part in parts(item)] if isinstance(value, (tuple, frozenset)) else [value]
    )


def steady_marshal():
    # type: () -> None
    """Before Python 3.11, bytecode depends on where things lie in memory, in two ways."""
    import ctypes

    # A set is written in the order of its hashes, and that of None is its address. An engine's build may forbid this.
    if not os.environ.get("STARTED_AGAIN") and ctypes.CDLL(None).personality(ADDR_NO_RANDOMIZE) != -1:
        os.execve(sys.executable, [sys.executable, "-S"] + sys.argv, dict(os.environ, STARTED_AGAIN="1"))
    # An object is marked if anything else refers to it, as the interpreter's caches may. So we refer to them all.
    dumps = marshal.dumps
    vars(marshal)["dumps"] = lambda code: (parts(code), dumps(code))[1]


def main(mode, distributions):
    # type: (str, list[str]) -> None
    warnings.simplefilter("ignore")
    if (3,) <= sys.version_info < (3, 11):
        steady_marshal()
    for name in distributions or [""]:
        # Bytecode can depend on what the process has compiled before.
        if os.fork() == 0:
            root = os.path.join(os.path.dirname(__file__), name) if name and mode == "--tar" else ""
            compile_all(root, os.path.join(OUT, name) if mode == "--tar" else "", name)
            sys.exit(0)
        if os.wait()[1] != 0:
            sys.exit("cannot compile " + (name or "the standard library"))
    if mode == "--tar":
        with os.fdopen(1, "wb") as out, tarfile.open(fileobj=out, mode="w|", format=tarfile.GNU_FORMAT) as tar:
            for path in (os.path.join(folder, name) for folder, _, names in os.walk(OUT) for name in names):
                entry = tarfile.TarInfo(os.path.relpath(path, OUT))
                entry.size = os.path.getsize(path)
                with open(path, "rb") as compiled:
                    tar.addfile(entry, compiled)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
