"""The entry point of an image that is built for a platform. Runs on Python 2.7 and later.

It stops a job that cannot use its GPU, gives SageMaker's contract to the program, and stays as the program's parent:
as process 1, the program itself would ignore each signal that it has no handler for.
"""

import errno
import glob
import json
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import threading

sys.dont_write_bytecode = True

from imgforge_probe import Fault, cuda, supervisor  # noqa: E402

MYPY = False
if MYPY:
    from typing import IO, Any  # noqa: F401

FORWARDED = [signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2]
STOPPED_BY_GUARD = 4
REFUSAL = "imgforge: this job has a GPU that %s cannot use: %s\nSet IMGFORGE_GUARD=off to run it anyway.\n"
SLOW = "imgforge: warning: %s has not taken the GPU in %s s, and may be compiling PTX. The job starts unchecked.\n"
UNTRIED = "imgforge: warning: the job starts with its GPU unchecked: %s\n"
ML = "/opt/ml"
# SageMaker shows the first 1024 characters of the failure file.
FAILURE_TAIL = 900
WORKER_PORT = 8890


def read_json(path, default):
    # type: (str, Any) -> Any
    if not os.path.exists(path):
        return default
    with open(path, "rb") as file:
        return json.loads(file.read().decode("utf-8"))


def count_gpus():
    # type: () -> int
    """The device files show a GPU even where the driver's libraries are missing. A child asks the driver, which
    would otherwise stay open in this process."""
    is_given_cards = "CUDA_VISIBLE_DEVICES" in os.environ
    # Slurm sets that variable for each job that has a GPU. Any card that another job can see is not its own.
    if "SLURM_JOB_ID" in os.environ and not is_given_cards:
        return 0
    # Apptainer shows all of the host's device files, whether or not a GPU was asked for.
    sees_host = "APPTAINER_CONTAINER" in os.environ or "SINGULARITY_CONTAINER" in os.environ
    files = len(glob.glob("/dev/nvidia[0-9]*")) if is_given_cards or not sees_host else 0
    if os.fork() == 0:
        try:
            os._exit(len(cuda.devices()))
        except Fault:
            os._exit(0)
    return os.WEXITSTATUS(os.wait()[1]) or files


def guard(gpus):
    # type: (int) -> str | None
    """Why the job must not start."""
    is_off = os.environ.get("IMGFORGE_GUARD", "").lower() in ("off", "0", "false", "no")
    if is_off or not gpus or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    checks = supervisor.Supervisor(None, [])
    backend = os.environ.get("KERAS_BACKEND", "")
    if backend in checks.settings.get("frameworks", []):
        user, check = "Keras's backend " + backend, backend + "-gpu"
    elif checks.settings.get("cuda"):
        user, check = "TensorFlow", "device-created"
    else:
        return REFUSAL % ("TensorFlow", "this is a CPU image")
    result = checks.run_worker([check], supervisor.GPU_VARIABLES)[0]
    if result["status"] == "pass":
        return None
    if result.get("timed-out"):
        os.write(2, raw(SLOW % (user, checks.limit)))
        return None
    if result["detail"] == supervisor.NO_TMP:
        os.write(2, raw(UNTRIED % supervisor.NO_TMP))
        return None
    os.write(2, raw(result.get("log", "")))
    return REFUSAL % (user, result["detail"])


def text_of(value):
    # type: (Any) -> Any
    return value if hasattr(value, "encode") else json.dumps(value, separators=(",", ":"), sort_keys=True)


def decoded(value):
    # type: (Any) -> Any
    """SageMaker's SDK writes each hyperparameter as JSON in a string; its API takes plain text."""
    try:
        return json.loads(value)
    except (ValueError, TypeError):
        return value


def argument(value):
    # type: (Any) -> str
    if isinstance(value, dict):
        return ",".join("%s=%s" % pair for pair in sorted(value.items()))
    return "" if value is None else "%s" % (value,)


def sagemaker(gpus):
    # type: (int) -> tuple[list[str], dict[str, Any]]
    """The arguments and the variables that SageMaker's own training toolkit would give."""
    given = read_json(ML + "/input/config/hyperparameters.json", {})
    values = {name: decoded(value) for name, value in given.items() if not name.startswith(("sagemaker_", "_"))}
    arguments = []
    for name in sorted(values):
        arguments += [("--" if len(name) > 1 else "-") + name, argument(values[name])]
    resources = read_json(ML + "/input/config/resourceconfig.json", {"current_host": "algo-1", "hosts": ["algo-1"]})
    channels = read_json(ML + "/input/config/inputdataconfig.json", {})
    names = sorted(channels or [os.path.basename(it) for it in glob.glob(ML + "/input/data/*") if os.path.isdir(it)])
    hosts, host = sorted(resources["hosts"]), resources["current_host"]
    own = {
        "model_dir": ML + "/model",
        "input_dir": ML + "/input",
        "input_config_dir": ML + "/input/config",
        "input_data_config": channels,
        "output_dir": ML + "/output",
        "output_data_dir": ML + "/output/data",
        "channels": names,
        "hps": values,
        "user_args": arguments,
        "hosts": hosts,
        "current_host": host,
        "network_interface_name": resources.get("network_interface_name", "eth0"),
        "resource_config": resources,
        "num_gpus": gpus,
        "num_cpus": multiprocessing.cpu_count(),
    }
    own.update(("channel_" + name, ML + "/input/data/" + name) for name in names)
    own.update(("hp_" + name, value) for name, value in values.items())
    variables = {"SM_" + re.sub("[=\0]", "_", name.upper()): value for name, value in own.items()}
    if len(hosts) > 1 and "TF_CONFIG" not in os.environ:
        workers = ["%s:%d" % (it, WORKER_PORT) for it in hosts]
        task = {"type": "worker", "index": hosts.index(host)}
        variables["TF_CONFIG"] = {"cluster": {"worker": workers}, "task": task, "environment": "cloud"}
    return arguments, variables


def write_failure(text):
    # type: (bytes) -> None
    """The program's own account stays."""
    if os.access(ML + "/output", os.W_OK) and not os.path.exists(ML + "/output/failure"):
        with open(ML + "/output/failure", "wb") as file:
            file.write(text)


def copy_errors(source, tail):
    # type: (IO[bytes], bytearray) -> None
    for block in iter(lambda: os.read(source.fileno(), 1 << 16), b""):
        tail[:] = (tail + block)[-FAILURE_TAIL:]
        while block:
            block = block[os.write(2, block) :]


def raw(text):
    # type: (Any) -> Any
    return text if isinstance(text, bytes) else text.encode("utf-8", "surrogateescape")


def supervise(command, tail):
    # type: (list[str], bytearray | None) -> int
    """Gives the exit status as a shell would. The end of the program's stderr goes into `tail`."""
    try:
        child = subprocess.Popen([raw(word) for word in command], stderr=None if tail is None else subprocess.PIPE)
    except OSError as error:
        message = raw("imgforge: cannot start %s: %s\n" % (command[0], error.strerror))
        os.write(2, message)
        (bytearray() if tail is None else tail).extend(message)
        return 127
    for number in FORWARDED:
        signal.signal(number, lambda number, _: os.kill(child.pid, number))
    copying = threading.Thread(target=copy_errors if child.stderr else lambda *_: None, args=(child.stderr, tail))
    copying.daemon = True
    copying.start()
    pid = status = 0
    # Process 1 inherits every orphan, and must wait for those too.
    while pid != child.pid:
        try:
            pid, status = os.wait()
        except OSError as error:
            if error.errno != errno.EINTR:
                raise
    copying.join(2)
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def main(arguments):
    # type: (list[str]) -> int
    for number in FORWARDED:
        signal.signal(number, lambda number, _: os._exit(128 + number))
    settings, gpus = read_json(os.path.join(supervisor.FOLDER, "launch.json"), {}), count_gpus()
    trains = settings["platform"] == "sagemaker" and arguments[:1] == ["train"]
    refusal = guard(gpus)
    if refusal:
        os.write(2, raw(refusal))
        if trains:
            write_failure(raw(refusal))
        return STOPPED_BY_GUARD
    if settings.get("serve") and arguments[:1] == ["serve"]:
        return supervise(settings["serve"] + arguments[1:], None)
    if not trains:
        return supervise(settings["command"] + arguments, None)
    hyperparameters, variables = sagemaker(gpus)
    for name, value in variables.items():
        os.putenv(raw(name), raw(text_of(value)))
    tail = bytearray()
    status = supervise(settings["command"] + settings["args"] + arguments[1:] + hyperparameters, tail)
    if status != 0:
        write_failure(raw("the program exited with %d\n" % status) + bytes(tail))
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
