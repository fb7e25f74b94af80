"""The `job` check: starts the user's command, and gives an account of how far it got. imgforge judges the account."""

import json
import marshal
import os
import subprocess
import tempfile
import time

import imgforge_watch

from . import Fault, entry, errors, modules_of, processes, reads
from .sources import APP

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

# Where `app-imports` finds what the job has loaded.
STATE_FILE = "/tmp/imgforge-trial-state.json"
POLL_SECONDS = 0.05
# A server has started when it listens and has been idle for this long. Its workers may still be importing before.
IDLE_SECONDS = 1.5
# A process that has died of an exception can hang on its other threads.
DYING_SECONDS = 5
LOG_TAIL = 20000
# These errors only say that another process has failed.
RELAYS = ("CalledProcessError", "CellExecutionError", "BrokenProcessPool")


class Trial(object):
    def __init__(self, settings):
        # type: (dict[str, Any]) -> None
        self.wanted = settings["trial"]
        self.folder = tempfile.mkdtemp()
        self.events = []  # type: list[dict[str, Any]]
        self.offset = 0
        self.job = processes.Job()
        mounts = self.wanted["reads-outside"]
        self.reads = None if mounts is None else reads.Reads(mounts)
        # The launcher is a watched process above the job's own.
        self.top_depth = int(any(word.endswith("/imgforge/launch.py") for word in self.wanted["command"][:2]))
        projects = (module for project in self.wanted["projects"] for module in modules_of(project))
        paths = (os.path.join(errors.SITE, *module.split(".")) for module in projects)
        imgforge_watch.PROJECTS = tuple(path + ending for path in paths for ending in ("/", ".py"))

    def start(self, variables):
        # type: (dict[str, str]) -> subprocess.Popen[bytes]
        open(self.folder + "/events", "wb").close()
        variables = dict(variables, PIP_RETRIES="0")
        variables[imgforge_watch.FOLDER_VARIABLE] = self.folder
        variables[imgforge_watch.PROJECTS_VARIABLE] = ":".join(imgforge_watch.PROJECTS)
        with open(self.folder + "/log", "wb") as log, open(os.devnull) as nothing:
            command = [word.encode("utf-8") for word in self.wanted["command"]]
            return subprocess.Popen(command, env=variables, stdin=nothing, stdout=log, stderr=log, close_fds=True)

    def seen(self, kind):
        # type: (str) -> list[dict[str, Any]]
        with open(self.folder + "/events", "rb") as file:
            file.seek(self.offset)
            try:
                while True:
                    self.events.append(marshal.load(file))
                    self.offset = file.tell()
            except (EOFError, ValueError):
                pass
        return [event for event in self.events if event["event"] == kind]

    def fatal(self):
        # type: () -> list[dict[str, Any]]
        return [death for death in self.seen("death") if death["depth"] <= self.top_depth]

    def wait(self, process):
        # type: (subprocess.Popen[bytes]) -> dict[str, Any]
        """How the trial ended."""
        expected = self.wanted["expect"]
        start = last_busy = last_sound = time.time()
        while True:
            status = process.poll()
            if self.reads:
                self.reads.look(self.job.pids())
            now = time.time()
            steps = self.seen("step")
            if steps and expected in (None, "step"):
                place = steps[0]["place"].replace(APP + "/", "")
                is_cell = place.startswith(("<ipython", "/tmp/ipykernel"))
                return {"ending": "step", "how": steps[0]["how"], "place": "" if is_cell else errors.readable(place)}
            if status is not None:
                return {"ending": "exit", "status": status}
            if self.job.memory() > self.wanted["memory"]:
                return {"ending": "memory"}
            if not any(self.job.is_alive(it["pid"]) and not it["is_handled"] for it in self.fatal()):
                last_sound = now
            if now - last_sound > DYING_SECONDS:
                return {"ending": "exit", "status": 1}
            ports = processes.server_ports() if expected in (None, "listening") else []
            if not ports or self.job.is_busy():
                last_busy = now
            is_late = now - start > self.wanted["seconds"]
            if ports and (is_late or now - last_busy > IDLE_SECONDS):
                hidden = [port for port in self.wanted["ports"] if processes.is_on_loopback(port)]
                return {"ending": "loopback" if hidden else "listening", "port": (hidden + ports)[0]}
            if is_late:
                return {"ending": "time"}
            time.sleep(POLL_SECONDS)

    def error(self, status):
        # type: (int) -> dict[str, Any] | None
        """The exception that ended the job. A shell script can exit with 0 after its Python has died."""
        deaths = self.fatal()[:1]
        is_relayed = not deaths or set(deaths[0]["links"][0]["types"]) & set(RELAYS)
        if status != 0 and is_relayed:
            deaths = [it for it in self.seen("death") if it["depth"] > self.top_depth][-1:] or deaths
        if not deaths:
            return None
        error = errors.describe(deaths[0]["links"])
        is_harmless = not any(frame["is_own"] for frame in error["frames"])
        is_harmless |= deaths[0]["is_handled"] and "ImportError" not in error["types"]
        return None if status == 0 and is_harmless else error

    def wants(self):
        # type: () -> list[dict[str, str]]
        """Less the paths that the job has made since."""
        wants = [it for it in self.seen("want") if it["kind"] != "path" or not os.path.exists(it["name"])]
        return [{"kind": want["kind"], "name": errors.readable(want["name"])} for want in wants]

    def log(self):
        # type: () -> str
        with open(self.folder + "/log", "rb") as file:
            file.seek(max(0, os.path.getsize(file.name) - LOG_TAIL))
            return file.read().decode("utf-8", "replace")

    def save_state(self):
        # type: () -> None
        states = [state for state in self.seen("state") if state["files"]] or self.seen("state")
        state = dict(states[-1]) if states else {}
        frames = (frame for death in self.seen("death") for frame in death["links"][0]["frames"])
        dying = [frame["file"] for frame in frames if imgforge_watch.is_own(frame["file"])]
        state["files"] = state.get("files", []) + dying
        with open(STATE_FILE, "w") as file:
            json.dump(state, file)


def job(settings):
    # type: (dict[str, Any]) -> dict[str, Any]
    wanted = settings["trial"]
    mounted = None
    # Finding the entry point applies the command's own `NAME=value` words to this process.
    variables = dict(os.environ)
    try:
        entry.find(wanted["own-command"], wanted["own-args"], wanted["projects"])
    except entry.Mounted as doubt:
        mounted = doubt.args[0]
    except (Fault, entry.Doubt):
        pass
    trial = Trial(settings)
    try:
        process = trial.start(variables)
    except OSError as error:
        account = {"ending": "unstarted", "why": error.strerror}  # type: dict[str, Any]
    else:
        account = trial.wait(process)
        trial.job.kill()
        if trial.reads:
            account["reads"] = trial.reads.by_file()
    trial.save_state()
    if account["ending"] == "exit":
        account["error"] = trial.error(account["status"])
    return dict(account, wants=trial.wants(), log=trial.log(), mounted=mounted)
