"""Runs checks one after another in this process, and writes a line of JSON for each."""

import json
import os
import sys
import traceback

import imgforge_watch

from . import (
    ERRORS,
    WARNINGS,
    Fault,
    Inapplicable,
    app_imports,
    cards,
    cpu,
    cuda,
    entry,
    errors,
    frameworks,
    gpu,
    parts,
    serving,
    training,
    trial,
)
from .sources import APP

MYPY = False
if MYPY:
    from collections.abc import Callable  # noqa: F401
    from typing import Any, NoReturn  # noqa: F401

CHECKS = {
    "import": cpu.import_tensorflow,
    "train-step": cpu.train_step,
    "saved-model": cpu.saved_model,
    "imports": cpu.imports,
    "commands": cpu.commands,
    "entry-point": entry.entry_point,
    "job": trial.job,
    "app-imports": app_imports.app_imports,
    "torch": frameworks.torch_cpu,
    "jax": frameworks.jax_cpu,
    "gcs": parts.gcs,
    "ops": parts.ops,
    "model": parts.model,
    "http": parts.http,
    "serve": serving.serve,
    "health-check": parts.health_check,
    "gpu-rehearsal": cpu.rehearsal,
    "card-rehearsal": cards.rehearse,
    "cublas-load": cuda.load_cublas,
    "cudnn-load": cuda.load_cudnn,
    "devices": cuda.describe_devices,
    "cublas": cuda.cublas_gemm,
    "device-created": gpu.device_created,
    "matmul": gpu.matmul,
    "conv": gpu.conv,
    "solver": gpu.solver,
    "xla": gpu.xla,
    "nccl": gpu.nccl,
    "half-matmul": gpu.half_matmul,
    "fit": training.fit,
    "gpu-ops": training.ops,
    "gpu-model": training.model,
    "torch-gpu": frameworks.torch_gpu,
    "jax-gpu": frameworks.jax_gpu,
}  # type: dict[str, Callable[[dict[str, Any]], Any]]
RESOLVED = {}  # type: dict[str, str]


def has_own_code():
    # type: () -> bool
    """Whether this process has loaded a module from the app. An installed project's files are links to there."""
    return any(resolved(path).startswith(APP + "/") for path in imgforge_watch.module_files())


def resolved(path):
    # type: (str) -> str
    """Empty for a path that names no file. Some modules are made in memory, and give a bare name."""
    if path not in RESOLVED:
        RESOLVED[path] = os.path.realpath(path) if os.path.exists(path) else ""
    return RESOLVED[path]


def work(names, settings):
    # type: (list[str], dict[str, Any]) -> NoReturn
    # What libraries print goes to the log, and only results to the supervisor.
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    # As in a job that starts with `python -m`, the app's own modules come first.
    sys.path[0] = ""
    for name in names:
        try:
            status, detail = "pass", CHECKS[name](settings)
        except Inapplicable as reason:
            status, detail = "inapplicable", str(reason)
        except Fault as fault:
            status, detail = "fail", fault.args[0]
        except BaseException as error:
            ERRORS.append(errors.current())
            traceback.print_exc()
            lines = "".join(traceback.format_exception_only(type(error), error)).strip().splitlines()
            status, detail = "fail", "\n".join(lines[:8])
        sys.stdout.flush()
        sys.stderr.flush()
        result = {"id": name, "status": status, "detail": detail, "warnings": WARNINGS, "errors": ERRORS}
        result["has_own_code"] = has_own_code()
        results.write(json.dumps(result) + "\n")
        del WARNINGS[:], ERRORS[:]
        results.flush()
    # Some releases crash or hang as Python shuts down.
    os._exit(0)
