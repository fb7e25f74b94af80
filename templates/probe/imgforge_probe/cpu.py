"""The checks that need no GPU."""

import importlib
import os
import re
import shutil
import sys
import tempfile
import warnings

from . import ERRORS, Fault, Inapplicable, errors, graph_api, log, modules_of, release, run_program, unopened

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# What a package says when it goes on without its native library.
NOT_LOADED = re.compile(r"(?i)unable to load|undefined symbol|(could not|failed to|cannot) load .*\.so\b")
TRACEBACK = re.compile(r"Traceback \(most recent call last\):\n((?: .*\n)+)([\w.]+): (.*)")
FRAME = re.compile(r'File "(.+)", line (\d+), in (.*)')


def import_tensorflow(settings):
    # type: (dict[str, Any]) -> str
    import tensorflow

    return "TensorFlow {0} on Python {1}.{2}.{3}".format(tensorflow.__version__, *sys.version_info)


def train_step(settings):
    # type: (dict[str, Any]) -> str
    import numpy

    inputs = numpy.linspace(-1, 1, 64, dtype="float32").reshape(32, 2)
    wanted = inputs.sum(axis=1, keepdims=True) + 1
    losses = keras_losses(inputs, wanted) if release() >= (2, 0) else graph_losses(inputs, wanted)
    if not losses[-1] < losses[0]:
        raise Fault("the loss went from {0} to {1} in training".format(losses[0], losses[-1]))
    return "imgforge's own test model trains: its loss fell from {0:.3g} to {1:.3g}".format(losses[0], losses[-1])


def keras_losses(inputs, wanted):
    # type: (Any, Any) -> Any
    import tensorflow

    keras = tensorflow.keras
    model = keras.Sequential([keras.layers.Dense(1, kernel_initializer="zeros")])
    model.compile(optimizer=keras.optimizers.SGD(0.1), loss="mse")
    return model.fit(inputs, wanted, epochs=5, verbose=0, shuffle=False).history["loss"]


def graph_losses(inputs, wanted):
    # type: (Any, Any) -> Any
    tf = graph_api()
    with tf.Graph().as_default():
        guess = tf.matmul(inputs, tf.Variable(tf.zeros([2, 1]))) + tf.Variable(0.0)
        loss = tf.reduce_mean(tf.square(guess - wanted))
        step = tf.train.GradientDescentOptimizer(0.1).minimize(loss)
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            return [session.run([loss, step])[0] for _ in range(5)]


def saved_model(settings):
    # type: (dict[str, Any]) -> str
    tf = graph_api()
    builder = importlib.import_module("tensorflow.python.saved_model.builder")
    loader = importlib.import_module("tensorflow.python.saved_model.loader")
    folder = tempfile.mkdtemp()
    with tf.Graph().as_default():
        tf.add(tf.Variable(28.0), 14.0, name="answer")
        with tf.Session() as session:
            session.run(tf.global_variables_initializer())
            saver = builder.SavedModelBuilder(os.path.join(folder, "model"))
            saver.add_meta_graph_and_variables(session, ["serve"])
            saver.save()
    with tf.Graph().as_default(), tf.Session() as session:
        loader.load(session, ["serve"], os.path.join(folder, "model"))
        answer = session.run("answer:0")
    shutil.rmtree(folder)
    if answer != 42:
        raise Fault("a model that gave 42 gives {0} once it is saved and loaded".format(answer))
    return "a model was saved and loaded, and gives the same answer"


def swallowed_error(module, printed):
    # type: (str, str) -> dict[str, Any] | None
    """The error of a package that could not import its own parts, and has only printed the traceback."""
    own_file = getattr(sys.modules.get(module), "__file__", None) or ""
    for body, kind, message in TRACEBACK.findall(printed):
        places = FRAME.findall(body)
        if len(places) > 1 and places[0][0] == own_file and places[1][0].startswith(os.path.dirname(own_file) + "/"):
            frames = [
                {"file": it[0], "line": int(it[1]), "function": it[2], "code": "", "modules": {}} for it in places
            ]
            types = [kind.rpartition(".")[2]] + ["ImportError"] * (kind == "ModuleNotFoundError")
            return errors.describe([{"types": types, "message": message, "filename": None, "frames": frames}])
    return None


def import_fault(module):
    # type: (str) -> str
    """Empty if it imports."""
    before = len(log())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            importlib.import_module(module)
        except Exception as error:
            ERRORS.append(errors.current())
            return "`import {0}` fails: {1}: {2}".format(module, type(error).__name__, error)
    sys.stderr.flush()
    swallowed = swallowed_error(module, log()[before:])
    if swallowed:
        ERRORS.append(swallowed)
        return "`import %s` prints its error and goes on: %s: %s" % (
            module,
            swallowed["types"][0],
            swallowed["message"],
        )
    said = [str(warning.message) for warning in caught] + log()[before:].splitlines()
    # On a machine with no GPU, TensorFlow's own loader says such things of the driver.
    for line in (line for line in said if NOT_LOADED.search(line) and "dso_loader" not in line):
        ERRORS.append({"types": ["Warning"], "message": line})
        return "`import {0}` only warns, but its library is not loaded: {1}".format(module, line[:600])
    return ""


def imports(settings):
    # type: (dict[str, Any]) -> str
    import tensorflow  # noqa: F401

    imported, faults = [], []
    for distribution in settings["imports"]:
        for module in modules_of(distribution):
            fault = import_fault(module)
            if fault:
                faults.append(fault)
                ERRORS[-1]["imported"] = distribution
            imported.append(module)
    if faults:
        raise Fault("\n".join(faults))
    if not imported:
        raise Inapplicable("the packages hold no modules")
    return "imported " + ", ".join(imported)


def commands(settings):
    # type: (dict[str, Any]) -> str
    for command in settings["commands"]:
        run_program(["/bin/sh", "-c", command], "`%s`" % command)
    return "each of {0} exited with 0".format(len(settings["commands"]))


def rehearsal(settings):
    # type: (dict[str, Any]) -> str
    """With a stand-in driver, TensorFlow lists a GPU only if it can open every CUDA library that it needs."""
    import tensorflow

    if tensorflow.config.experimental.list_physical_devices("GPU"):
        return "TensorFlow opened its CUDA libraries and listed the stand-in GPU"
    raise Fault("TensorFlow lists no GPU with a stand-in driver, so a job would run on the CPU" + unopened())
