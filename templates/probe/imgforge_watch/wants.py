"""Records what the job looks for and does not find. A later error may be no more than the result of that."""

import os
import sys

from . import is_own, record, text_of
from .hooks import after_import, named, replace_function, watch_method

MYPY = False
if MYPY:
    from collections.abc import Callable  # noqa: F401
    from typing import Any  # noqa: F401

MAX_WANTS = 200
RECORDED = set()  # type: set[tuple[str, str]]


def want(kind, name):
    # type: (str, Any) -> None
    name = text_of(name)
    if kind in ("path", "listing", "content"):
        name = os.path.abspath(name)
    if (kind, name) not in RECORDED and len(RECORDED) < MAX_WANTS:
        RECORDED.add((kind, name))
        record("want", {"kind": kind, "name": name})


def is_asked_by_the_job():
    # type: () -> bool
    """Libraries look for many optional things, so only the user's own calls count."""
    frame = sys._getframe()  # type: Any
    while frame and frame.f_globals.get("__name__", "").startswith("imgforge_watch"):
        frame = frame.f_back
    return bool(frame) and is_own(frame.f_code.co_filename)


def when_empty(kind):
    # type: (str) -> Callable[..., Any]
    """For a function whose first argument is a name, and whose answer is false, empty or None if that is absent."""

    def call(original, args, keywords):
        # type: (Any, Any, Any) -> Any
        result = original(*args, **keywords)
        is_empty = result is None or result is False or isinstance(result, list) and not result
        if is_empty and args and is_asked_by_the_job():
            want(kind, args[0])
        return result

    return call


def watch_functions(kinds):
    # type: (dict[str, str]) -> Callable[[Any], None]
    def patch(module):
        # type: (Any) -> None
        for name, kind in kinds.items():
            replace_function(module, name, when_empty(kind))

    return patch


def walk(original, args, keywords):
    # type: (Any, Any, Any) -> Any
    """Libraries count here too, since Keras walks the folders of a data set, and finds nothing in silence."""
    if args and not os.access(args[0], os.F_OK):
        want("listing", args[0])
    return original(*args, **keywords)


def watch_paths(module):
    # type: (Any) -> None
    def after_test(result, args, keywords):
        # type: (Any, Any, Any) -> None
        if not result and is_asked_by_the_job():
            want("path", args[0])

    def after_glob(name):
        # type: (str) -> Callable[..., None]
        def observe(result, args, keywords):
            # type: (Any, Any, Any) -> None
            """The job's own result is an iterator, which must stay unread."""
            original = vars(module.Path)[name].__wrapped__
            if len(args) > 1 and is_asked_by_the_job() and not any(True for _ in original(*args, **keywords)):
                want("listing", args[0] / args[1])

        return observe

    for name in ("exists", "is_dir", "is_file"):
        watch_method(getattr(module, "Path", object), name, after_test)
    for name in ("glob", "rglob"):
        watch_method(getattr(module, "Path", object), name, after_glob(name))


def watch_variables():
    # type: () -> None
    def get(self, key, default=None):
        # type: (Any, Any, Any) -> Any
        value = self[key] if key in self else default
        if value is None and is_asked_by_the_job():
            want("variable", key)
        return value

    os.environ.__class__.get = get  # type: ignore[method-assign, assignment]
    replace_function(os, "getenv", when_empty("variable"))


def watch_arguments(module):
    # type: (Any) -> None
    def after_parsing(result, args, keywords):
        # type: (Any, Any, Any) -> None
        for action in args[0]._actions:
            if getattr(result[0], action.dest, True) is None:
                want("argument", (action.option_strings or [action.dest])[-1])

    if hasattr(module, "ArgumentParser"):
        watch_method(module.ArgumentParser, "parse_known_args", after_parsing)


def watch_flags(module):
    # type: (Any) -> None
    def after_reading(result, args, keywords):
        # type: (Any, Any, Any) -> None
        if result is None:
            want("argument", "--" + args[1])

    watch_method(module.FlagValues, "__getattr__", after_reading)


def look_up_host(original, args, keywords):
    # type: (Any, Any, Any) -> Any
    try:
        return original(*args, **keywords)
    except EnvironmentError:
        want("network", args[0] if args else keywords.get("host"))
        raise


def find_library(original, args, keywords):
    # type: (Any, Any, Any) -> Any
    found = original(*args, **keywords)
    if found is None and args:
        want("library", "lib%s.so" % args[0])
    return found


def start():
    # type: () -> None
    watch_functions({"exists": "path", "isdir": "path", "isfile": "path"})(os.path)
    watch_functions({"listdir": "listing"})(os)
    replace_function(os, "walk", walk)
    watch_variables()
    after_import(named("glob"), watch_functions({"glob": "listing"}))
    after_import(named("cv2"), watch_functions({"imread": "content"}))
    gfile = {"get_matching_files": "listing", "get_matching_files_v2": "listing"}
    gfile.update(file_exists="path", file_exists_v2="path", is_directory="path", is_directory_v2="path")
    after_import(named("tensorflow.python.lib.io.file_io"), watch_functions(gfile))
    checkpoints = watch_functions({"latest_checkpoint": "content", "get_checkpoint_state": "content"})
    after_import(lambda name: name.endswith((".checkpoint_management", ".training.saver")), checkpoints)
    after_import(named("pathlib"), watch_paths)
    after_import(named("argparse"), watch_arguments)
    after_import(named("absl.flags._flagvalues"), watch_flags)
    after_import(named("socket"), lambda module: replace_function(module, "getaddrinfo", look_up_host))
    after_import(named("ctypes.util"), lambda module: replace_function(module, "find_library", find_library))
