"""Notices the job's first training step: in Keras, in an optimizer, or in a session."""

import sys

from . import own_place, record, record_state
from .hooks import after_import, classes_of, watch_method

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

FRAMEWORKS = ("tensorflow", "tensorflow_core", "keras", "tf_keras")


class Seen(object):
    step = False
    # An optimizer's update has been traced into a tf.function, and runs when that is called.
    traced_update = False
    # The ops that sessions have run, which are known to train nothing.
    idle_ops = set()  # type: set[Any]


def reach(how):
    # type: (str) -> None
    if not Seen.step:
        Seen.step = True
        record_state()
        record("step", {"how": how, "place": own_place()})


def reach_update():
    # type: () -> None
    """In Keras's `fit` the step counts a little later, when the job's callbacks have run too."""
    frame = sys._getframe()  # type: Any
    while frame and not (frame.f_code.co_name == "fit" and "keras" in frame.f_code.co_filename):
        frame = frame.f_back
    if not frame:
        reach("an optimizer's update")


def is_eager():
    # type: () -> bool
    context = sys.modules.get("tensorflow.python.eager.context")
    return bool(context and hasattr(context, "executing_eagerly") and context.executing_eagerly())


def in_framework(name, *endings):
    # type: (str, *str) -> bool
    return name.partition(".")[0] in FRAMEWORKS and name.endswith(endings)


def watch_callbacks(module):
    # type: (Any) -> None
    def after_hook(result, args, keywords):
        # type: (Any, Any, Any) -> None
        if args[1:3] == ("train", "end"):
            reach("Keras's fit")

    for owner in classes_of(module):
        if owner.__name__ == "CallbackList":
            watch_method(owner, "_call_batch_hook", after_hook)
            for name in ("on_batch_end", "on_train_batch_end"):
                watch_method(owner, name, lambda *_: reach("Keras's fit"))


def watch_models(module):
    # type: (Any) -> None
    for owner in classes_of(module):
        watch_method(owner, "train_on_batch", lambda *_: reach("Keras's training on a batch"))


def watch_optimizers(module):
    # type: (Any) -> None
    def after_update(result, args, keywords):
        # type: (Any, Any, Any) -> None
        if is_eager():
            reach_update()
        else:
            Seen.traced_update = True

    for owner in classes_of(module):
        if "Optimizer" in owner.__name__:
            for name in ("apply_gradients", "apply"):
                watch_method(owner, name, after_update)


def watch_functions(module):
    # type: (Any) -> None
    def after_call(result, args, keywords):
        # type: (Any, Any, Any) -> None
        if Seen.traced_update and is_eager():
            reach_update()

    for owner in classes_of(module):
        if owner.__name__ == "Function":
            watch_method(owner, "__call__", after_call)


def ops_in(fetches, graph):
    # type: (Any, Any) -> list[Any]
    if isinstance(fetches, dict):
        fetches = list(fetches.values())
    if isinstance(fetches, (list, tuple)):
        return [op for fetch in fetches for op in ops_in(fetch, graph)]
    if isinstance(fetches, str):
        fetches = graph.as_graph_element(fetches)
    op = fetches if hasattr(fetches, "control_inputs") else getattr(fetches, "op", None)
    return [op] if hasattr(op, "control_inputs") else []


def trains(ops):
    # type: (list[Any]) -> bool
    """Whether these ops depend on an optimizer's op, or on gradients and on a change to a variable."""
    pending = [op for op in ops if op not in Seen.idle_ops]
    visited = set(pending)
    has_gradient = has_assignment = False
    while pending:
        op = pending.pop()
        if "Apply" in op.type and not op.type.startswith("Accumulator"):
            return True
        has_gradient |= "gradients" in op.name or "gradient_tape" in op.name
        has_assignment |= "Assign" in op.type or "Scatter" in op.type
        for other in [tensor.op for tensor in op.inputs] + list(op.control_inputs):
            if other not in visited:
                visited.add(other)
                pending.append(other)
    Seen.idle_ops.update(ops)
    return has_gradient and has_assignment


def watch_sessions(module):
    # type: (Any) -> None
    def after_run(result, args, keywords):
        # type: (Any, Any, Any) -> None
        fetches = args[1] if len(args) > 1 else keywords["fetches"]
        if not Seen.step and trains(ops_in(fetches, args[0].graph)):
            reach("a session's train op")

    watch_method(module.BaseSession, "run", after_run)


def start():
    # type: () -> None
    after_import(lambda name: in_framework(name, ".callbacks", ".callback_list"), watch_callbacks)
    after_import(lambda name: in_framework(name, ".training", ".training_v1", ".trainer"), watch_models)
    after_import(lambda name: in_framework(name, "optimizer", "optimizer_v2"), watch_optimizers)
    after_import(lambda name: in_framework(name, ".def_function", ".polymorphic_function"), watch_functions)
    after_import(lambda name: in_framework(name, ".python.client.session"), watch_sessions)
    # A job that runs out of time records nothing at its end.
    after_import(lambda name: name == "tensorflow", lambda _: record_state())
