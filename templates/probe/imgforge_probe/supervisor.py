"""Runs the checks in worker processes, so that each has a time limit and a crash fails only its own check."""

import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import traceback

from . import LOG_VARIABLE, cuda

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

FOLDER = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
DEFAULT_TIMEOUT = 300
# The checks after one of these could only fail in the same way.
GATES = ("import", "device-created")
LOG_TAIL = 20000
# Every release that opens CUDA by itself has code for this one.
COMMON_CAPABILITY = "7.5"
# The checks of one group share a worker. Those that are not named here are in the group "tensorflow".
GROUPS = {
    "cublas-load": "cuda",
    "cudnn-load": "cuda",
    "cublas": "cuda",
    "gpu-rehearsal": "rehearsal",
    "http": "programs",
    "serve": "programs",
    "health-check": "programs",
    "commands": "programs",
    "entry-point": "entry",
    "torch": "torch",
    "jax": "jax",
    "fit": "training",
    # An op's test is a process of its own, and a card in exclusive-process mode takes only one.
    "gpu-ops": "ops",
    "gpu-model": "training",
    "torch-gpu": "torch",
    "jax-gpu": "jax",
}
# imgforge runs these in a container of their own, which has no network and whose files are thrown away.
TRIAL = ["job", "app-imports"]
# This one has its own container too, since its result outlasts a change to the app.
CARD_REHEARSAL = "card-rehearsal"
NO_TMP = "there is no writable temporary folder; give the container one at /tmp, as with `docker run --tmpfs /tmp`"
GPU_VARIABLES = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "TF_CPP_VMODULE": "dso_loader=1",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    # The driver's largest cache, so that PTX is compiled for one worker alone.
    "CUDA_CACHE_MAXSIZE": "4294967295",
}


def read_settings():
    # type: () -> Any
    with open(os.path.join(FOLDER, "smoke.json"), "rb") as file:
        return json.loads(file.read().decode("utf-8"))


class Supervisor(object):
    def __init__(self, stand_ins, skipped):
        # type: (str | None, list[str]) -> None
        self.stand_ins = stand_ins
        # imgforge has results for these already.
        self.skipped = skipped
        self.settings = read_settings()
        self.results = []  # type: list[dict[str, Any]]
        self.limit = self.settings.get("timeout") or DEFAULT_TIMEOUT  # type: Any

    def run(self, names, variables):
        # type: (list[str], dict[str, str]) -> None
        while names:
            try:
                done = self.run_worker(names, variables)
            except Exception:
                done = [{"id": names[0], "status": "fail", "detail": "the probe failed:\n" + traceback.format_exc()}]
            self.results.extend(done)
            names = names[len(done) :]
            if done[-1]["status"] == "fail" and done[-1]["id"] in GATES:
                self.skip(names, "`{0}` failed".format(done[-1]["id"]))
                return

    def skip(self, names, why):
        # type: (list[str], str) -> None
        self.results.extend({"id": name, "status": "not-run", "detail": why} for name in names)

    def run_worker(self, names, variables):
        # type: (list[str], dict[str, str]) -> list[dict[str, Any]]
        """The results up to the first failure. After one, the process is not to be trusted."""
        # A file that deletes itself would also be deleted by the copy of it in another thread's child.
        try:
            log, log_path = tempfile.mkstemp()
        except (IOError, OSError):
            return [{"id": names[0], "status": "fail", "detail": NO_TMP, "log": ""}]
        environment = dict(os.environ, TF_CPP_MIN_LOG_LEVEL="0", PYTHONDONTWRITEBYTECODE="1", **variables)
        environment[LOG_VARIABLE] = log_path
        command = [sys.executable, os.path.join(FOLDER, "probe.py"), "--worker"] + names
        worker = subprocess.Popen(
            command,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            close_fds=True,
            preexec_fn=os.setsid,
        )
        assert worker.stdout
        done = []
        for name in names:
            limit = self.limit
            result = {"id": name, "status": "fail"}  # type: dict[str, Any]
            if not select.select([worker.stdout], [], [], limit)[0]:
                result["detail"] = "it ran past its time limit of {0} s; smoke.timeout sets another".format(limit)
                result["timed-out"] = True
            else:
                line = worker.stdout.readline()
                result = json.loads(line.decode()) if line else dict(result, detail=ending(worker.wait()))
            done.append(result)
            if result["status"] == "fail":
                with open(log_path, "rb") as file:
                    result["log"] = file.read()[-LOG_TAIL:].decode("utf-8", "replace")
                break
        try:
            os.killpg(worker.pid, signal.SIGKILL)
        except OSError:
            pass
        worker.wait()
        os.close(log)
        os.remove(log_path)
        return done

    def stand_in(self):
        # type: () -> dict[str, str]
        folders = [os.path.join(self.stand_ins or "", "driver"), os.environ.get("LD_LIBRARY_PATH")]
        return {"LD_LIBRARY_PATH": ":".join(folder for folder in folders if folder)}

    def simulation(self):
        # type: () -> dict[str, str]
        """The variables that put the first of the simulated cards in the place of NVIDIA's libraries."""
        variables = dict(GPU_VARIABLES, CUDA_VISIBLE_DEVICES="0,1", IMGFORGE_GUARD="off")
        variables.update(self.stand_in())
        variables.update(cuda.simulated_cards(self.settings["cards"][0]["capability"], 1))
        libraries = [os.path.join(self.stand_ins or "", "card.so"), os.environ.get("LD_PRELOAD")]
        variables["LD_PRELOAD"] = ":".join(library for library in libraries if library)
        return variables

    def planned(self, stage):
        # type: (str) -> list[dict[str, Any]]
        """The checks of a stage that this image needs, less those that this container cannot run."""
        elsewhere = self.skipped + TRIAL + [CARD_REHEARSAL] + ([] if self.stand_ins else ["gpu-rehearsal"])
        return [check for check in self.settings["checks"] if check["stage"] == stage and check["id"] not in elsewhere]

    def group(self, stage, name):
        # type: (str, str) -> list[str]
        return [check["id"] for check in self.planned(stage) if GROUPS.get(check["id"], "tensorflow") == name]

    def cpu_variables(self, needs_driver=False):
        # type: (bool) -> dict[str, str]
        variables = {"CUDA_VISIBLE_DEVICES": "-1", "JAX_PLATFORMS": "cpu"}
        needs = self.settings.get("cuda")
        if self.stand_ins and (needs_driver or needs and needs["linked"]):
            # The stand-in has no bare libcuda.so, as the driver of WSL2 has none.
            variables.update(self.stand_in())
        return variables

    def trial(self):
        # type: () -> None
        self.limit += self.settings["trial"]["seconds"]
        self.run(TRIAL, self.simulation() if self.settings["trial"]["on-card"] else self.cpu_variables())
        for result in self.results:
            if result["status"] == "inapplicable":
                result.update(status="not-run", applies=False)

    def rehearse(self):
        # type: () -> None
        """Each part limits its own time."""
        self.limit = None
        self.run([CARD_REHEARSAL], self.simulation())

    def cpu_stage(self):
        # type: () -> None
        plain, with_driver = self.cpu_variables(), self.cpu_variables(needs_driver=True)
        rehearsing = dict(self.stand_in(), TF_CPP_VMODULE="dso_loader=1", CUDA_VISIBLE_DEVICES="0")
        rehearsing.update(cuda.simulated_cards(COMMON_CAPABILITY, 1))
        groups = [("cuda", with_driver), ("rehearsal", rehearsing)]
        groups += [(name, plain) for name in ("tensorflow", "programs", "entry", "torch", "jax")]
        threads = [
            threading.Thread(target=self.run, args=(self.group("cpu", name), variables)) for name, variables in groups
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        self.settle("cpu")

    def gpu_stage(self, required):
        # type: (bool) -> None
        devices = self.run_worker(["devices"], {})[0]
        if devices["status"] == "pass":
            self.results.append(devices)
            self.allow_for_ptx(devices)
            for name in ("cuda", "tensorflow", "training", "ops", "torch", "jax"):
                if name in ("training", "ops") and self.has_failed("device-created"):
                    self.skip(self.group("gpu", name), "`device-created` failed")
                else:
                    self.run(self.group("gpu", name), GPU_VARIABLES)
        else:
            names = [check["id"] for check in self.planned("gpu") if not check["optional"]]
            if required or devices["status"] == "fail":
                self.results.append(dict(devices, id=names.pop(0), status="fail"))
            self.skip(names, devices["detail"])
        self.settle("gpu")

    def has_failed(self, name):
        # type: (str) -> bool
        return any(result["id"] == name and result["status"] == "fail" for result in self.results)

    def allow_for_ptx(self, devices):
        # type: (dict[str, Any]) -> None
        """The driver compiles every kernel for a card that the wheel has no machine code for."""
        targets = self.settings["cuda"]["gpu-targets"]
        slow = [card["name"] for card in devices["detail"]["gpus"] if cuda.fit(targets, card["capability"]) == "PTX"]
        if slow and self.settings.get("ptx-timeout"):
            self.limit = self.settings["ptx-timeout"]
            message = "TensorFlow has only PTX for {0}, so each check may take {1} s, and a job starts slowly"
            devices["warnings"].append(message.format(slow[0], self.limit))

    def settle(self, stage):
        # type: (str) -> None
        """A check that is needed and gave no result has failed. One that had nothing to test is no pass."""
        for check in self.planned(stage):
            result = next((result for result in self.results if result["id"] == check["id"]), None)
            if result is None:
                if not check["optional"]:
                    self.results.append({"id": check["id"], "status": "fail", "detail": "it gave no result"})
            # imgforge, which brings the stand-in, keeps even that result for its next test.
            elif result["status"] == "inapplicable" and check["optional"] and not self.stand_ins:
                self.results.remove(result)
            elif result["status"] == "inapplicable":
                result.update(status="not-run", applies=False)


def ending(status):
    # type: (int) -> str
    if status == -signal.SIGILL:
        return "Python died of an illegal instruction: this processor lacks one that the wheel was built for"
    if status == -signal.SIGKILL:
        return "Python was killed, most likely for want of memory"
    return "Python died of signal {0}".format(-status) if status < 0 else "Python exited with {0}".format(status)
