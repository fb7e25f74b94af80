"""Loads the custom ops that imgforge built into this image. Runs on Python 2.7 and later."""

import os

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

FOLDER = os.environ.get("IMGFORGE_OPS_DIR", "/opt/ops")
_loaded = {}  # type: dict[str, Any]


def names():
    # type: () -> list[str]
    return sorted(name[:-3] for name in os.listdir(FOLDER) if name.endswith(".so"))


def load(name):
    # type: (str) -> Any
    """The module of the op that the spec calls `name`."""
    import tensorflow

    if name not in names():
        raise ValueError("this image has no op {0!r}; it has {1}".format(name, ", ".join(names())))
    if name not in _loaded:
        _loaded[name] = tensorflow.load_op_library(os.path.join(FOLDER, name + ".so"))
    return _loaded[name]
