"""The `entry-point` check: finds what the app's command would start, and whether it can."""

import os
import re
import shlex
import sys

from . import Fault, Inapplicable, warn
from .sources import APP, Sources

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

PYTHON = re.compile(r"python[\d.]*$")
SHELLS = ("sh", "bash", "dash")
# A line with one of these is more than one plain command.
SHELL_SYNTAX = re.compile(r"[;&|<>$`()*?~{}\n]")
ASSIGNMENT = re.compile(r"\w+=")
# The container runtime brings these with the driver.
DRIVER_PROGRAMS = ("nvidia-smi", "nvidia-cuda-mps-control")


class Doubt(Exception):
    """The command may start, and may not."""


class Mounted(Doubt):
    """The command starts only if its code is mounted."""


class Entry(object):
    """What a command starts. For this image's Python, `path` is its source and `sources` finds its imports."""

    def __init__(self, title, path=None, sources=None):
        # type: (str, str | None, Sources | None) -> None
        self.title = title
        self.path = path
        self.sources = sources


def entry_point(settings):
    # type: (dict[str, Any]) -> str
    app = settings["app"]
    try:
        return find(app["command"], app["args"], settings["projects"]).title + " exists and can be run"
    except Doubt as doubt:
        warn("the job may not start: " + doubt.args[0])
        raise Inapplicable(doubt.args[0])


def find(command, args, projects):
    # type: (list[str], list[str], list[str]) -> Entry
    entry = Finder(projects).program(command)
    if entry.path or not args:
        return entry
    # The script may be among the default arguments, which a job can replace.
    try:
        return Finder(projects).program(command + args)
    except Fault as fault:
        raise Mounted("with its default arguments, " + fault.args[0])


class Finder(object):
    def __init__(self, projects):
        # type: (list[str]) -> None
        self.projects = projects

    def program(self, words):
        # type: (list[str]) -> Entry
        path = executable(words[0])
        name = os.path.basename(path)
        if name == "env":
            return self.with_variables(words[1:]) or Entry(path)
        if PYTHON.match(name):
            return self.python(path, words[1:])
        if name in SHELLS:
            return self.shell(path, words[1:])
        with open(path, "rb") as file:
            first = file.readline(256)
        if first.startswith(b"\x7fELF"):
            return Entry(path)
        if not first.startswith(b"#!"):
            raise Doubt("%s has no #! line, which Docker needs; add one, or put its interpreter before it" % path)
        if first.endswith(b"\r\n") and len(first[2:].split()) <= 2 and b" -" not in first:
            raise Fault("%s has Windows line ends, so its #! line names no program; save it with LF" % path)
        interpreter = first[2:].decode("utf-8", "replace").split()
        if not interpreter or not os.path.exists(interpreter[0]):
            message = "the #! line of %s names %s, which the image lacks; write `#!/usr/bin/env` and the program"
            raise Fault(message % (path, "".join(interpreter[:1]) or "nothing"))
        return self.program(interpreter + [path])

    def with_variables(self, words):
        # type: (list[str]) -> Entry | None
        while words and ASSIGNMENT.match(words[0]):
            name, value = words[0].split("=", 1)
            os.environ[name] = value
            words = words[1:]
        return self.program(words) if words and not words[0].startswith("-") else None

    def shell(self, path, words):
        # type: (str, list[str]) -> Entry
        if words and not words[0].startswith(("-", "+")):
            return Entry(existing(words[0] if os.path.exists(words[0]) else on_path(words[0]) or words[0]))
        # A login shell reads a profile first, which may change anything.
        if len(words) < 2 or not re.match(r"-[eux]*c$", words[0]):
            return Entry(path)
        line = re.sub(r'^\s*exec\s+|\s+"\$@"\s*$', "", words[1])
        if SHELL_SYNTAX.search(line):
            return Entry(path)
        try:
            command = shlex.split(line)
        except ValueError:
            return Entry(path)
        # Any other first word may be one of the shell's own.
        first = next((word for word in command if not ASSIGNMENT.match(word)), "")
        is_program = "/" in first or on_path(first)
        return is_program and self.with_variables(command) or Entry(path)

    def python(self, path, words):
        # type: (str, list[str]) -> Entry
        module, script = python_target(words)
        if os.path.realpath(path) != os.path.realpath(sys.executable):
            if script:
                existing(script)
            raise Doubt("%s is not the Python that has TensorFlow, which is %s" % (path, sys.executable))
        if module:
            sources = Sources([os.getcwd()], self.projects)
            source = sources.main_of(module)
            if not source:
                if sources.may_be_mounted():
                    raise Mounted("there is no module `%s`, unless a folder of PYTHONPATH is mounted" % module)
                raise Fault("there is no module `%s` to run; mend app.command, or install its package" % module)
            return if_source(Entry("the module " + module, source, sources))
        if not script:
            return Entry(path)
        if not os.path.isfile(existing(script)) or script.endswith((".pyc", ".zip", ".pyz")):
            return Entry(script)
        folder = os.path.dirname(os.path.realpath(script))
        return if_source(Entry(script, script, Sources([folder], self.projects)))


def python_target(words):
    # type: (list[str]) -> tuple[str | None, str | None]
    """The module or the script of Python's command line."""
    words = list(words)
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            return None, word
        option = re.match(r"-[bBdEiIOPqRsStuvx3]*([cmWXQ]?)(.*)$", word)
        if word == "-" or not option or option.group(1) == "c" or option.group(2) and not option.group(1):
            break
        value = option.group(2) or (words.pop(0) if words and option.group(1) else "")
        if option.group(1) == "m":
            return value, None
    return None, None


def if_source(entry):
    # type: (Entry) -> Entry
    if entry.path and entry.path.endswith((".so", ".pyc")):
        return Entry(entry.title)
    return entry


def on_path(name):
    # type: (str) -> str | None
    places = (os.path.join(folder, name) for folder in os.environ.get("PATH", "").split(":"))
    return next((place for place in places if os.path.isfile(place)), None)


def executable(name):
    # type: (str) -> str
    path = existing(name) if "/" in name else on_path(name)
    if not path and name in DRIVER_PROGRAMS:
        raise Doubt("%s is there only on a machine with a GPU" % name)
    if not path and os.path.isfile(name):
        raise Fault('`%s` is not on PATH; write "./%s", or put its interpreter before it' % (name, name))
    if not path and " " in name:
        raise Fault("there is no program `%s`; give each word of app.command as a string of its own" % name)
    if not path:
        raise Fault("there is no program `%s` on PATH; add its package to [pip] or [apt], or mend app.command" % name)
    if os.path.isdir(path) or not os.stat(path).st_mode & 0o111:
        raise Fault("%s cannot be run; use `chmod +x` on it, or put its interpreter before it" % path)
    return path


def existing(path):
    # type: (str) -> str
    if os.path.exists(path):
        return path
    whole = os.path.abspath(path)
    folder = os.path.dirname(whole)
    is_bare_place = not os.path.isdir(folder) or not os.listdir(folder)
    if os.path.isabs(path) and not whole.startswith(APP + "/") and is_bare_place:
        raise Mounted("%s is not in the image, so it must be mounted" % path)
    if not os.path.isdir(APP):
        raise Fault('%s is not in the image; add source = "." to [app]' % whole)
    name = os.path.basename(whole)
    twins = [os.path.join(place, name) for place, _, names in os.walk(APP) if name in names]
    fix = "did you mean %s?" % twins[0] if twins else "mend app.command, or see that nothing excludes the file"
    raise Fault("%s is not in the image; %s" % (whole, fix))
