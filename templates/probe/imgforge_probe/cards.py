"""The `card-rehearsal` check: TensorFlow does a job's first work on each simulated card. imgforge judges the account.

The simulated card computes nothing, so no result is looked at. TensorFlow is imported once, and each card gets a fork.
"""

import ctypes
import importlib
import json
import mmap
import os
import signal
import struct
import sys
import traceback

from . import Fault, Inapplicable, cuda, gpu, graph_api, log, release, supervisor, training

MYPY = False
if MYPY:
    from collections.abc import Callable, Iterator  # noqa: F401
    from typing import Any  # noqa: F401

    Part = tuple[str, Callable[[dict[str, Any]], Any]]

# A part takes a few seconds. One that takes this long waits for something that the simulation does not give.
PART_SECONDS = 90
LOG_TAIL = 20000
# The start of a fat binary: its magic number, its version and the size of its header.
FAT_BINARY = struct.pack("<IHH", 0xBA55ED50, 1, 16)
BUILT_IN = "this release has its CUDA runtime built in"


def device(settings):
    # type: (dict[str, Any]) -> None
    gpu.device_created(settings)


def can_launch_kernels():
    # type: () -> bool
    return bool(cuda.load("libcuda.so.1").imgforge_kernel_count())


def matmul(settings):
    # type: (dict[str, Any]) -> None
    """Nothing is copied to the card or from it, which a release with a built-in CUDA runtime could not do here."""
    tf, array_ops = graph_api(), importlib.import_module("tensorflow.python.ops.gen_array_ops")
    with tf.Graph().as_default():
        with tf.device("/gpu:0"):
            square = array_ops.empty([64, 64], tf.float32)
            product = tf.matmul(square, square)
        with gpu.session() as running:
            running.run(product.op)


def kernels(settings):
    # type: (dict[str, Any]) -> None
    """A sum takes a kernel that nvcc has compiled, and a sine in later releases one that MLIR has."""
    if not can_launch_kernels():
        raise Inapplicable(BUILT_IN)
    tf = graph_api()
    gpu.run_on("/gpu:0", lambda values: tf.reduce_sum(tf.sin(values), 0), [gpu.random(64, 32)])


def ops(settings):
    # type: (dict[str, Any]) -> None
    """An op has its own CUDA runtime, which the simulation cannot serve. So its kernels are handed to the driver."""
    folder = importlib.import_module("imgforge_ops").FOLDER
    for name in settings["ops"]:
        statuses = list(load_fat_binaries(os.path.join(folder, name + ".so")))
        # nvcc's linker adds one that holds no kernel, and may be for any card.
        if statuses and 0 not in statuses:
            raise Fault("the op `%s` cannot be launched" % name)


def load_fat_binaries(path):
    # type: (str) -> Iterator[int]
    """The driver's status for each one in a library."""
    driver = cuda.load("libcuda.so.1")
    with open(path, "rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    start = library.find(FAT_BINARY)
    while start >= 0:
        binary = ctypes.byref(ctypes.c_char.from_buffer(library, start))
        yield driver.cuModuleLoadFatBinary(ctypes.byref(ctypes.c_void_p()), binary)
        start = library.find(FAT_BINARY, start + 1)


def xla(settings):
    # type: (dict[str, Any]) -> None
    if not settings["cuda"]["xla-tools"]:
        raise Inapplicable("this release does not rely on XLA")
    gpu.compiled_product(gpu.random(1024))


def fit(settings):
    # type: (dict[str, Any]) -> None
    if not can_launch_kernels():
        raise Inapplicable(BUILT_IN)
    training.fit_convolution(training.convolution(), 1)


def two_cards(settings):
    # type: (dict[str, Any]) -> str
    """Not a `fit`, which would ask the cards how much data is left, and be told none."""
    if release() < (2, 4):
        raise Inapplicable("this release needs real answers from the cards")
    import tensorflow as tf

    # Earlier releases call their own copy of NCCL directly, so the simulation cannot replace it.
    has_nccl = release() >= (2, 20)
    reduction = None if has_nccl else tf.distribute.ReductionToOneDevice()
    strategy = tf.distribute.MirroredStrategy(["/gpu:0", "/gpu:1"], reduction)
    with strategy.scope():
        weights = tf.Variable(gpu.random(16, 16))
        optimizer = tf.keras.optimizers.SGD()

    def step():
        # type: () -> None
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.matmul(weights, weights))
        optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])

    tf.function(lambda: strategy.run(step), autograph=False)()
    return "" if has_nccl else "without NCCL"


def play(parts, settings, results):
    # type: (list[Part], dict[str, Any], int) -> None
    """Writes a line as each part ends."""
    for _, part in parts:
        signal.alarm(PART_SECONDS)
        try:
            ending, detail = "done", part(settings) or ""
        except Inapplicable as reason:
            ending, detail = "skipped", str(reason)
        except Exception as error:
            traceback.print_exc()
            ending, detail = "error", str(error)
        sys.stderr.flush()
        line = json.dumps({"ending": ending, "detail": detail, "log-end": len(log())}) + "\n"
        os.write(results, line.encode())
        if ending == "error":
            return


def play_in_fork(parts, settings, variables):
    # type: (list[Part], dict[str, Any], dict[str, str]) -> list[dict[str, Any]]
    """The outcomes up to the first error."""
    # The log starts afresh, or an earlier card's device line would pass for this one's.
    os.ftruncate(2, 0)
    os.lseek(2, 0, os.SEEK_SET)
    reading, writing = os.pipe()
    child = os.fork()
    if child == 0:
        try:
            os.environ.update(variables)
            play(parts, settings, writing)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading) as lines:
        outcomes = [json.loads(line) for line in lines]
    ended_by = os.WTERMSIG(os.waitpid(child, 0)[1])
    whole_log = log()
    if len(outcomes) < len(parts) and all(outcome["ending"] != "error" for outcome in outcomes):
        detail = "it hung" if ended_by == signal.SIGALRM else "Python died of signal %d" % ended_by
        outcomes.append({"ending": "error", "detail": detail, "log-end": len(whole_log)})
    start = 0
    for (name, _), outcome in zip(parts, outcomes):
        end = outcome.pop("log-end")
        outcome.update(part=name, log=whole_log[start:end][-LOG_TAIL:])
        start = end
    return outcomes


def on_card(card, count, parts, settings):
    # type: (dict[str, str], int, list[Part], dict[str, Any]) -> list[dict[str, Any]]
    variables = cuda.simulated_cards(card["capability"], count)
    outcomes = []  # type: list[dict[str, Any]]
    while len(outcomes) < len(parts):
        outcomes += play_in_fork(parts[len(outcomes) :], settings, variables)
        if outcomes[0]["part"] == "device" and outcomes[0]["ending"] == "error":
            break
    return [dict(outcome, card=card["name"]) for outcome in outcomes]


def rehearse(settings):
    # type: (dict[str, Any]) -> dict[str, Any]
    # The result is kept when the app changes, so the app's modules must have no part in it.
    sys.path.remove("")
    signal.alarm(settings["timeout"] or supervisor.DEFAULT_TIMEOUT)
    import tensorflow

    # Keras is imported at its first use, which would otherwise be in each fork.
    tensorflow.keras.Model  # noqa: B018
    signal.alarm(0)
    parts = [("device", device), ("matmul", matmul), ("kernels", kernels)]  # type: list[Part]
    parts += [("ops", ops)] if settings["ops"] else []
    parts += [("xla", xla), ("fit", fit)]
    outcomes = []
    for card in settings["cards"]:
        outcomes += on_card(card, 1, parts, settings)
    # With no device, the step would be placed on the CPU.
    if outcomes[0]["ending"] == "done":
        outcomes += on_card(settings["cards"][0], 2, [("two-cards", two_cards)], settings)
    return {"outcomes": outcomes}
