"""Describes an exception for imgforge, which decides what it means and what would mend it."""

import csv
import glob
import linecache
import os
import re
import sys

import imgforge_watch

from .sources import APP, find_in, lies_elsewhere

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# By each installed file, the distribution that it belongs to.
OWNERS = {}  # type: dict[str, str]
SITE = os.path.join(os.path.dirname(os.__file__), "site-packages")
NO_MODULE = re.compile(r"No module named '?([\w.]+)")
NO_NAME = re.compile(r"cannot import name '?(\w+)'?(?: from '([\w.]+)')?")
NO_ATTRIBUTE = re.compile(r"(?:[Mm]odule '?([\w.]+)'?|'module' object) has no attribute '?(\w+)")
WRONG_ARGUMENTS = re.compile(r"unexpected keyword argument|positional arguments? but|multiple values for")
IMPORTED = re.compile(r"\s*(?:from|import)\s+(\w[\w.]*)")
# An error of one of these kinds may only retell the one that was being handled.
RETELLING = ("ImportError", "RuntimeError", "ValueError", "CollectError", "ConftestImportFailure")


def owners():
    # type: () -> dict[str, str]
    for info in [] if OWNERS else glob.glob(SITE + "/*.dist-info"):
        name = re.sub(r"[-_.]+", "-", os.path.basename(info).split("-")[0]).lower()
        if os.path.exists(info + "/RECORD"):
            with open(info + "/RECORD") as record:
                OWNERS.update((os.path.join(SITE, row[0]), name) for row in csv.reader(record) if row)
    return OWNERS


def owner_of_name(name):
    # type: (str) -> str | None
    """The distribution that has the longest start of a dotted name."""
    parts = name.split(".")
    for count in range(len(parts), 0, -1):
        stem = os.path.join(SITE, *parts[:count])
        owner = owners().get(stem + "/__init__.py") or owners().get(stem + ".py")
        if owner:
            return owner
    return None


def readable(text):
    # type: (Any) -> Any
    """Python 2 has bytes of any encoding, and Python 3 has escapes for them. JSON can hold neither."""
    raw = text if isinstance(text, bytes) else text.encode("utf-8", "replace")
    return raw.decode("utf-8", "replace")


def frame_of(frame):
    # type: (dict[str, Any]) -> dict[str, Any]
    path = frame["file"]
    is_own = imgforge_watch.is_own(path) and (os.path.exists(path) or path.startswith(("<", "/tmp/ipykernel")))
    shown = path[len(APP) + 1 :] if path.startswith(APP + "/") else path.replace(SITE + "/", "")
    return {
        "file": readable("a cell" if path.startswith(("<ipython", "/tmp/ipykernel")) else shown),
        "line": frame["line"],
        "function": readable(frame["function"]),
        "code": readable(code_of(frame)),
        "is_own": is_own,
        "package": None if is_own else owners().get(path),
    }


def code_of(frame):
    # type: (dict[str, Any]) -> str
    return str(frame["code"] or linecache.getline(frame["file"], frame["line"]).strip())


def unfound_module(link):
    # type: (dict[str, Any]) -> str | None
    found = NO_MODULE.match(link["message"])
    if not found or "ImportError" not in link["types"]:
        return None
    # Python 2 names only the part that it did not find, and the rest is in the statement.
    statement = IMPORTED.match(code_of(link["frames"][-1])) if link["frames"] else None
    if statement and statement.group(1).endswith("." + found.group(1)):
        return statement.group(1)
    return found.group(1)


def lost_name(link):
    # type: (dict[str, Any]) -> str | None
    """The dotted name, as the code spells it, that a module turned out not to have."""
    lacking = NO_NAME.match(link["message"])
    if lacking:
        statement = IMPORTED.match(code_of(link["frames"][-1])) if link["frames"] else None
        module = statement.group(1) if statement else lacking.group(2)
        return module and module + "." + lacking.group(1)
    lacking = NO_ATTRIBUTE.match(link["message"])
    if not lacking:
        return None
    for frame in reversed(link["frames"]):
        for first, rest in re.findall(r"\b(\w+)((?:\.\w+)*?\.%s)\b" % lacking.group(2), code_of(frame)):
            if first in frame["modules"]:
                return str(frame["modules"][first] + rest)
    return lacking.group(1) and lacking.group(1) + "." + lacking.group(2)


def owner_of_call(link):
    # type: (dict[str, Any]) -> str | None
    """The package of a function that has refused its arguments. It never ran, so it has no frame."""
    if not link["frames"] or not WRONG_ARGUMENTS.search(link["message"]):
        return None
    frame = link["frames"][-1]
    origins = dict(frame.get("origins", {}), **frame["modules"])
    called = re.findall(r"(?<![\w.])(\w+)[\w.]*\(", code_of(frame))
    called.sort(key=lambda name: name not in link["message"])
    return next((owner for owner in (owner_of_name(origins.get(name, "")) for name in called) if owner), None)


def describe(links):
    # type: (list[dict[str, Any]]) -> dict[str, Any]
    """`links` is a snapshot by the watch. A missing module or name may be in an error that the first one retells."""
    count = next((index for index, link in enumerate(links, 1) if not set(link["types"]) & set(RETELLING)), len(links))
    link = next((link for link in links[:count] if unfound_module(link) or lost_name(link)), links[0])
    frames = list(links[0]["frames"]) + (link["frames"] if link is not links[0] else [])
    if "SyntaxError" in link["types"] and link["filename"]:
        frames.append({"file": link["filename"], "line": link["line"] or 0, "function": "<module>", "code": ""})
    frames = [frame for frame in frames if not frame["file"].startswith(("<frozen", "/.imgforge", "/opt/imgforge"))]
    absent = unfound_module(link)
    lost = lost_name(link)
    top = (absent or "").split(".")[0]
    # A folder with no __init__.py, such as `google`, is shared by several packages.
    if absent and "." in absent and os.path.isfile(find_in([SITE], top) or ""):
        absent, lost = None, absent
    return {
        "types": link["types"],
        "message": readable(link["message"]),
        "related": [readable("%s: %s" % (it["types"][0], it["message"])) for it in links if it is not link],
        "filename": link["filename"] and readable(link["filename"]),
        "frames": [frame_of(frame) for frame in frames],
        "absent": absent,
        "found_in": absent and lies_elsewhere(top),
        "lost": lost and re.sub(r"\._api\.v\d|\._tf_keras\.keras|(?<=^keras)\.api(\._v2\.keras)?", "", lost),
        "owner": owner_of_name(lost) if lost else owner_of_call(link),
    }


def current():
    # type: () -> dict[str, Any]
    """The exception that is being handled."""
    _, error, traceback = sys.exc_info()
    return describe(imgforge_watch.snapshot(error, traceback))
