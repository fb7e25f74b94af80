"""Records the exception that ends a process, a test or a notebook's cell."""

import atexit
import sys

from . import record, record_state, snapshot
from .hooks import after_import, named, replace_function, watch_method

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

RECORDED = []  # type: list[Any]


def die(error, traceback, is_handled=False):
    # type: (Any, Any, bool) -> None
    if error is not None and not any(error is other for other in RECORDED):
        RECORDED.append(error)
        record_state()
        record("death", {"links": snapshot(error, traceback), "is_handled": is_handled})


def except_hook(kind, error, traceback):
    # type: (Any, Any, Any) -> None
    die(error, traceback)
    sys.__excepthook__(kind, error, traceback)


def at_exit():
    # type: () -> None
    """Python keeps the last uncaught exception, even where a library has replaced the hook."""
    # pytest keeps a failed test's exception there too, and the test may have been expected to fail.
    if "_pytest" not in sys.modules:
        die(getattr(sys, "last_value", None), getattr(sys, "last_traceback", None))
    record_state()


def leave(original, args, keywords):
    # type: (Any, Any, Any) -> Any
    """Scripts often catch an error, print a message and exit. Python 2 still has errors that were handled long ago."""
    _, error, traceback = sys.exc_info()
    if sys.version_info[0] > 2 and not isinstance(error, SystemExit):
        die(error, traceback, is_handled=True)
    return original(*args, **keywords)


def watch_tests(module):
    # type: (Any) -> None
    def check(original, args, keywords):
        # type: (Any, Any, Any) -> Any
        has_failed = original(*args, **keywords)
        if has_failed:
            die(args[0].excinfo.value, args[0].excinfo.tb)
        return has_failed

    replace_function(module, "check_interactive_exception", check)


def watch_cells(module):
    # type: (Any) -> None
    for name in ("showtraceback", "showsyntaxerror"):
        watch_method(module.InteractiveShell, name, lambda *_: die(*sys.exc_info()[1:]))


def start():
    # type: () -> None
    sys.excepthook = except_hook
    atexit.register(at_exit)
    replace_function(sys, "exit", leave)
    after_import(named("_pytest.runner"), watch_tests)
    after_import(named("IPython.core.interactiveshell"), watch_cells)
