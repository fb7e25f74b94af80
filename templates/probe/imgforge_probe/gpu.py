"""The checks that run TensorFlow on a GPU. Soft placement is off, so an op that cannot run there is an error."""

import importlib
import re
import time

from . import Fault, Inapplicable, cuda, graph_api, log, release, unopened

MYPY = False
if MYPY:
    from collections.abc import Callable  # noqa: F401
    from typing import Any  # noqa: F401

# The line has had five forms since 0.12. A card's name may hold parentheses.
DEVICE_LINE = re.compile(
    r"Creat(?:ing|ed) (?:TensorFlow )?device .*?(?:device:GPU|/gpu):(\d+).*?device: \d+, name: (.+?), pci bus id"
)
# Tensor cores round their inputs to 10 bits.
TOLERANCE = 5e-3
# A card that is shared between several jobs still reaches this part of its peak.
FLOOR_SHARE = 0.1
TIMED_SIZE = 4096
TIMED_SECONDS = 1.0
# A fast card does one product sooner than the host can ask for the next, so it is given this many at once.
CHAIN = 32


def session():
    # type: () -> Any
    tf = graph_api()
    config = tf.ConfigProto(allow_soft_placement=False)
    config.gpu_options.allow_growth = True
    return tf.Session(config=config)


def random(*shape):
    # type: (*int) -> Any
    import numpy

    return numpy.random.RandomState(len(shape)).standard_normal(shape).astype("float32")


def run_on(device, operation, inputs):
    # type: (str, Callable[..., Any], list[Any]) -> Any
    """The inputs are fed, so that the result cannot be folded into a constant on the CPU."""
    tf = graph_api()
    with tf.Graph().as_default():
        with tf.device(device):
            holders = [tf.placeholder(value.dtype, value.shape) for value in inputs]
            result = operation(*holders)
        with session() as running:
            return running.run(result, dict(zip(holders, inputs)))


def compare(what, found, wanted):
    # type: (str, Any, Any) -> None
    import numpy

    error = numpy.linalg.norm(numpy.ravel(found - wanted)) / numpy.linalg.norm(numpy.ravel(wanted))
    if not error < TOLERANCE:
        raise Fault("{0} gives wrong numbers on the GPU: they differ from the CPU's by {1:.2g}".format(what, error))


def agree(what, operation, inputs):
    # type: (str, Callable[..., Any], list[Any]) -> str
    wanted = run_on("/cpu:0", operation, inputs)
    for index in range(len(cuda.devices())):
        compare(what, run_on("/gpu:{0}".format(index), operation, inputs), wanted)
    return what + " on the GPU equals the CPU's"


def device_created(settings):
    # type: (dict[str, Any]) -> str
    with graph_api().Graph().as_default():
        session().close()
    created = {int(index): name for index, name in DEVICE_LINE.findall(log())}
    count = len(cuda.devices())
    if len(created) < count:
        message = "the driver has {0} GPUs and TensorFlow created {1}, so a job would not use them"
        raise Fault(message.format(count, len(created)) + unopened())
    return ", ".join("GPU {0}: {1}".format(index, created[index]) for index in sorted(created))


def speed(device):
    # type: (str) -> float
    """In TFLOP/s."""
    tf = graph_api()
    with tf.Graph().as_default():
        with tf.device(device):
            square = tf.Variable(tf.ones([TIMED_SIZE, TIMED_SIZE]) / TIMED_SIZE)
            powers = [square]
            for _ in range(CHAIN):
                powers.append(tf.matmul(powers[-1], square))
            # Fetching a sum waits for the card, and moves four bytes.
            totals = {count: tf.reduce_sum(powers[count]) for count in (1, CHAIN)}
        with session() as running:
            running.run(square.initializer)
            seconds = seconds_for_each(running, totals[1])
            if seconds * CHAIN < TIMED_SECONDS:
                seconds = seconds_for_each(running, totals[CHAIN]) / CHAIN
    return 2.0 * TIMED_SIZE**3 / seconds / 1e12


def seconds_for_each(running, tensor):
    # type: (Any, Any) -> float
    running.run(tensor)
    start, runs = time.time(), 0
    while time.time() - start < TIMED_SECONDS:
        running.run(tensor)
        runs += 1
    return (time.time() - start) / runs


def matmul(settings):
    # type: (dict[str, Any]) -> str
    said = agree("a matmul", graph_api().matmul, [random(512, 384), random(384, 256)])
    for index, device in enumerate(cuda.devices()):
        floor = settings.get("min-tflops")
        floor = FLOOR_SHARE * device["peak_tflops"] if floor is None else floor
        reached = speed("/gpu:{0}".format(index))
        figures = "{0:.3g} TFLOP/s on {1}, with a floor of {2:.3g}".format(reached, device["name"], floor)
        if reached < floor:
            raise Fault("a matmul is too slow: " + figures + "; if the card is busy or shared, set smoke.min-tflops")
        said += "; " + figures
    return said


def half_matmul(settings):
    # type: (dict[str, Any]) -> str
    """Mixed precision takes other kernels of cuBLAS."""
    if release() < (1, 13):
        raise Inapplicable("this release has no mixed precision")
    left = random(256, 128).astype("float16")
    right = random(128, 64).astype("float16")
    wanted = left.astype("float32").dot(right.astype("float32"))
    for index in range(len(cuda.devices())):
        found = run_on("/gpu:{0}".format(index), graph_api().matmul, [left, right])
        compare("a half-precision matmul", found.astype("float32"), wanted)
    return "a half-precision matmul on the GPU equals the CPU's"


def conv(settings):
    # type: (dict[str, Any]) -> str
    tf = graph_api()

    def forward_and_back(images, filters):
        # type: (Any, Any) -> Any
        result = tf.nn.conv2d(images, filters, [1, 1, 1, 1], "SAME")
        return tf.gradients(tf.reduce_sum(tf.square(result)), filters)[0]

    return agree("a convolution with its gradient", forward_and_back, [random(4, 16, 16, 8), random(3, 3, 8, 16)])


def solver(settings):
    # type: (dict[str, Any]) -> str
    import numpy

    square = random(32, 32)
    return agree(
        "a Cholesky factor", graph_api().cholesky, [square.dot(square.T) + 32 * numpy.eye(32, dtype="float32")]
    )


def compiled_product(values):
    # type: (Any) -> Any
    """Each value times its sine. The sine comes from libdevice, and ptxas compiles the kernel."""
    import tensorflow as tf

    option = {"jit_compile" if release() >= (2, 5) else "experimental_compile": True}
    compiled = tf.function(lambda x: tf.sin(x) * x, autograph=False, **option)
    was_soft = tf.config.get_soft_device_placement()
    tf.config.set_soft_device_placement(False)
    with tf.device("/gpu:0"):
        product = compiled(tf.constant(values)).numpy()
    tf.config.set_soft_device_placement(was_soft)
    return product


def xla(settings):
    # type: (dict[str, Any]) -> str
    import numpy

    values = random(1024)
    compare("a function compiled by XLA", compiled_product(values), numpy.sin(values) * values)
    return "XLA compiled a kernel, which gives the right numbers"


def nccl(settings):
    # type: (dict[str, Any]) -> str
    count = len(cuda.devices())
    if count < 2 or release() < (1, 13):
        raise Inapplicable()
    tf, values = graph_api(), random(1024)

    def all_sum(fed):
        # type: (Any) -> Any
        parts = []
        for index in range(count):
            with tf.device("/gpu:{0}".format(index)):
                parts.append(fed * (index + 1.0))
        return importlib.import_module("tensorflow.python.ops.nccl_ops").all_sum(parts)

    for found in run_on("/cpu:0", all_sum, [values]):
        compare("NCCL's all-reduce", found, values * count * (count + 1) / 2)
    return "an all-reduce over {0} GPUs is right".format(count)
