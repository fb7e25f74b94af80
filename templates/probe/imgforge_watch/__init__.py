"""Watches the user's job from inside each of its Python processes, and records what it sees for the trial.

It runs on Python 2.7 and later. It imports only what Python has loaded at its start. Any other import would hide a
fault, such as a file of the job's that has the name of a standard module.
"""

import marshal
import os
import sys

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# The folder for the events. The watch starts only where this is set.
FOLDER_VARIABLE = "IMGFORGE_TRIAL"
# The folders in site-packages that hold the user's own installed projects, with colons between them.
PROJECTS_VARIABLE = "IMGFORGE_TRIAL_PROJECTS"
# How many watched processes are above this one.
DEPTH_VARIABLE = "IMGFORGE_TRIAL_DEPTH"
# These decide what an import gives, so the names in the job's code are looked up under the job's own values.
IMPORT_VARIABLES = ("TF_USE_LEGACY_KERAS", "KERAS_BACKEND", "TF_KERAS", "SM_FRAMEWORK", "MPLBACKEND")
NOT_OWN = (sys.prefix + "/", "/opt/imgforge/", "/.imgforge/", "<frozen", "<__array", "<decorator", "<template")
MAX_LINKS = 8
MAX_MESSAGE = 20000

DEPTH = int(os.environ.get(DEPTH_VARIABLE, "0"))
FIRST_PID = os.getpid()
FOLDER = os.environ.get(FOLDER_VARIABLE, "")
PROJECTS = tuple(folder for folder in os.environ.get(PROJECTS_VARIABLE, "").split(":") if folder)


def is_own(path):
    # type: (str) -> bool
    """Whether a source file is the user's. Cython's files and AutoGraph's copies name no real source."""
    if path.startswith(PROJECTS):
        return True
    is_generated = path.endswith((".pyx", ".pxi", ".pxd")) or "__autograph_generated" in path
    return not path.startswith(NOT_OWN) and not is_generated and not path.startswith("/tmp/tmp")


def record(kind, facts):
    # type: (str, dict[str, Any]) -> None
    """Appends one event, in one write, so that the events of several processes do not mix."""
    is_fork = os.getpid() != FIRST_PID
    event = dict(facts, event=kind, pid=os.getpid(), depth=DEPTH + is_fork)
    descriptor = os.open(FOLDER + "/events", os.O_WRONLY | os.O_APPEND)
    os.write(descriptor, marshal.dumps(event))
    os.close(descriptor)


def module_files():
    # type: () -> list[str]
    """The file of each module that this process has loaded."""
    files = []
    for module in list(sys.modules.values()):
        # A lazy module would import something for getattr.
        path = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, type(sys)) else None
        if isinstance(path, str):
            files.append(path)
    return files


def record_state():
    # type: () -> None
    """Where this process finds its modules, and which of the user's files it has loaded."""
    files = [os.path.abspath(path) for path in module_files() if is_own(path)]
    variables = {name: os.environ[name] for name in IMPORT_VARIABLES if name in os.environ}
    record("state", {"path": [os.path.abspath(str(it)) for it in sys.path], "files": files, "variables": variables})


def own_place():
    # type: () -> str
    """`FILE:LINE` of the innermost call in the user's code, or nothing."""
    frame = sys._getframe()  # type: Any
    while frame and not is_own(frame.f_code.co_filename):
        frame = frame.f_back
    return "%s:%d" % (frame.f_code.co_filename, frame.f_lineno) if frame else ""


def text_of(value):
    # type: (Any) -> Any
    try:
        return "".join(str(value)[:MAX_MESSAGE])
    except Exception:
        return repr(value)[:MAX_MESSAGE]


def snapshot(error, traceback):
    # type: (Any, Any) -> list[dict[str, Any]]
    """An exception, and then each one that led to it, as plain values."""
    links = []  # type: list[dict[str, Any]]
    while error is not None and len(links) < MAX_LINKS:
        filename = getattr(error, "filename", None)
        line = getattr(error, "lineno", None)
        links.append(
            {
                "types": [kind.__name__ for kind in getattr(type(error), "__mro__", [error.__class__])],
                "message": text_of(error),
                "filename": None if filename is None else text_of(filename),
                "line": line if isinstance(line, int) else None,
                "frames": frames_of(traceback),
            }
        )
        context = None if getattr(error, "__suppress_context__", True) else error.__context__
        error = getattr(error, "__cause__", None) or context
        traceback = getattr(error, "__traceback__", None)
    return links


def frames_of(traceback):
    # type: (Any) -> list[dict[str, Any]]
    frames = []
    while traceback is not None:
        frame = traceback.tb_frame
        code = frame.f_code
        modules = {}
        origins = {}
        for name in code.co_names + code.co_varnames:
            value = frame.f_globals.get(name) if name not in code.co_varnames else frame.f_locals.get(name)
            if issubclass(type(value), type(sys)):
                modules[name] = str(getattr(value, "__name__", name))
            elif value is not None:
                is_definition = issubclass(type(value), (type, type(frames_of)))
                origins[name] = str(getattr(value if is_definition else type(value), "__module__", ""))
        # A notebook's cells are in no file, and only this cache has their text.
        cache = sys.modules.get("linecache")
        text = cache.getline(code.co_filename, traceback.tb_lineno or 0) if hasattr(cache, "getline") and cache else ""
        path = code.co_filename if code.co_filename.startswith("<") else os.path.abspath(code.co_filename)
        frames.append(
            {
                "file": path if os.path.exists(path) else code.co_filename,
                "line": traceback.tb_lineno or 0,
                "function": code.co_name,
                "code": text.strip(),
                "modules": modules,
                "origins": origins,
            }
        )
        traceback = traceback.tb_next
    return frames
