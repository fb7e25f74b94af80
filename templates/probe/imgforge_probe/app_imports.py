"""The `app-imports` check: looks up what the job's code uses from installed packages, without running that code.

The trial stops early, so this is the only test of what comes later. It starts from the files that the job has loaded,
and follows their imports through the user's other files.
"""

import ast
import hashlib
import json
import os
import sys
import types

import imgforge_watch

from . import Fault, Inapplicable, entry, errors, trial, uses
from .sources import APP, Sources, is_package, lies_elsewhere

MYPY = False
if MYPY:
    from typing import Any  # noqa: F401

MAX_FILES = 500


class File(object):
    def __init__(self, path, is_main):
        # type: (str, bool) -> None
        self.path = path
        self.is_main = is_main
        self.trees = uses.trees_of(path)
        self.assigned = {name for tree in self.trees for name in uses.assigned(tree)}
        # By the name that the file gives it, each installed module that it has imported, and its dotted name.
        self.modules = {}  # type: dict[str, tuple[Any, str]]


class Use(object):
    """An import of an installed module, as `imports_in` gives it. With `names`, a dotted name that starts from it."""

    def __init__(self, file, node, statement, names):
        # type: (File, Any, tuple[str, str | None, str], list[str]) -> None
        self.file = file
        self.node = node
        self.statement = statement
        self.names = names


class Lookup(object):
    def __init__(self, sources):
        # type: (Sources) -> None
        self.sources = sources
        self.files = []  # type: list[File]
        self.has_failed_import = False
        self.missing = []  # type: list[dict[str, Any]]

    def add(self, path, is_main=False):
        # type: (str, bool) -> None
        """Adds a file of the user's, and those that it imports."""
        path = os.path.abspath(path[:-1] if path.endswith(".pyc") else path)
        is_source = os.path.isfile(path) and not path.endswith(".so")
        if not is_source or len(self.files) >= MAX_FILES or any(file.path == path for file in self.files):
            return
        file = File(path, is_main)
        self.files.append(file)
        for node in (node for tree in file.trees for node in ast.walk(tree)):
            for module, name, _ in imports_in(node):
                for found in self.own_files(file, module, name, getattr(node, "level", 0) or 0):
                    self.add(found)

    def own_files(self, file, module, name, level):
        # type: (File, str, str | None, int) -> list[str]
        folder = os.path.dirname(file.path)
        for _ in range(level - 1):
            folder = os.path.dirname(folder)
        # Python 2 looks beside the importing file first.
        beside = Sources([folder], [])
        is_beside = level or sys.version_info[0] == 2 and beside.is_own(module)
        if not is_beside and not self.sources.is_own(module):
            return []
        parts = [part for part in module.split(".") + [name or ""] if part]
        sources = beside if is_beside else self.sources
        found = (sources.find(".".join(parts[:count])) for count in range(1, len(parts) + 1))
        return [path for path in found if path and imgforge_watch.is_own(path)] or [folder]

    def wanted(self):
        # type: () -> list[Use]
        words = {word for file in self.files for tree in file.trees for word in uses.words_in(tree)}
        found = []
        for file in self.files:
            # By the name that it binds, the last import of an installed module.
            latest = {}  # type: dict[str, tuple[str, str | None, str]]
            for node in (node for tree in file.trees for node in uses.live_nodes(tree, words, file.is_main)):
                level = getattr(node, "level", 0) or 0
                for module, name, bound in imports_in(node):
                    if module != "__future__" and not self.own_files(file, module, name, level):
                        latest[bound] = (module, name, bound)
                        found.append(Use(file, node, latest[bound], []))
                names = uses.dotted(node) or [""]
                if len(names) > 1 and names[0] in latest and names[0] not in file.assigned:
                    found.append(Use(file, node, latest[names[0]], names))
        return found

    def run(self, known):
        # type: (str | None) -> dict[str, Any]
        """Importing takes seconds, so nothing is looked up if the hash of all that would be is `known`."""
        wanted = self.wanted()
        patched = {name.partition(".")[2] for file in self.files for name in file.assigned if "." in name}
        variables = [os.environ.get(name) for name in imgforge_watch.IMPORT_VARIABLES]
        # An import can add names to a module, so their order counts.
        listed = [(use.file.path, use.statement, use.names) for use in wanted]
        digest = hashlib.sha256(repr((listed, sorted(patched), variables)).encode("utf-8")).hexdigest()
        for use in [] if digest == known else wanted:
            if not use.names:
                self.try_import(use.file, use.node, *use.statement)
            elif use.names[0] in use.file.modules:
                self.try_name(use.file, use.node, use.names, patched)
        is_whole = not self.missing and not self.has_failed_import
        return {"count": len(wanted), "missing": self.missing, "found_names": digest if is_whole else None}

    def try_import(self, file, node, module, name, bound):
        # type: (File, Any, str, str | None, str) -> None
        statement = "from %s import %s" % (module, name) if name else "import " + module
        is_renamed = name != "*" and bound != (name or module.split(".")[0])
        scope = {}  # type: dict[str, Any]
        try:
            exec(statement + (" as " + bound if is_renamed else ""), scope)
        except BaseException:
            self.has_failed_import = True
            links = imgforge_watch.snapshot(*sys.exc_info()[1:])
            for frame in links[0]["frames"]:
                if frame["file"] == "<string>":
                    frame.update(file=file.path, line=node.lineno, code=statement)
            error = errors.describe(links)
            # The job may yet put that folder on its path.
            if not (error["absent"] and lies_elsewhere(module.split(".")[0])):
                self.note(error)
            return
        if isinstance(scope.get(bound), types.ModuleType):
            whole = module + "." + name if name else module if is_renamed else bound
            file.modules[bound] = (scope[bound], whole)

    def try_name(self, file, node, names, patched):
        # type: (File, Any, list[str], set[str]) -> None
        """Only modules are looked into, so that no property runs."""
        value, whole = file.modules[names[0]]
        for count, name in enumerate(names[1:], 2):
            if not isinstance(value, types.ModuleType) or ".".join(names[1:count]) in patched:
                return
            try:
                value = getattr(value, name)
            except AttributeError:
                message = "module '%s' has no attribute '%s'" % (whole, name)
                frame = {"file": file.path, "line": node.lineno, "function": "", "code": ".".join(names), "modules": {}}
                link = {"types": ["AttributeError"], "message": message, "filename": None, "frames": [frame]}
                return self.note(errors.describe([link]))
            except Exception:
                return
            whole += "." + name

    def note(self, error):
        # type: (dict[str, Any]) -> None
        if all(other["message"] != error["message"] for other in self.missing):
            self.missing.append(error)


def imports_in(node):
    # type: (ast.AST) -> list[tuple[str, str | None, str]]
    """Each module, the name that is taken from it, and the name that this binds."""
    if isinstance(node, ast.Import):
        return [(it.name, None, it.asname or it.name.split(".")[0]) for it in node.names]
    if isinstance(node, ast.ImportFrom):
        return [(node.module or "", it.name, it.asname or it.name) for it in node.names]
    return []


def app_imports(settings):
    # type: (dict[str, Any]) -> dict[str, Any]
    wanted = settings["trial"]
    with open(trial.STATE_FILE) as file:
        state = json.load(file)
    os.environ.update(state.get("variables", {}))
    mains = [word for word in wanted["command"] if word.endswith(".ipynb")]
    roots = [os.path.dirname(os.path.abspath(path)) for path in mains]
    try:
        started = entry.find(wanted["own-command"], wanted["own-args"], wanted["projects"])
        if started.path and started.sources and imgforge_watch.is_own(os.path.abspath(started.path)):
            mains.append(started.path)
            roots += started.sources.roots
    except (Fault, entry.Doubt):
        pass
    roots += [folder for folder in state.get("path", []) if not (folder + "/").startswith(imgforge_watch.NOT_OWN)]
    lookup = Lookup(Sources(roots or [APP], wanted["projects"]))
    for path in mains:
        lookup.add(path, is_main=True)
    for path in state["files"]:
        lookup.add(path, is_main=not mains and not is_package(path))
    if not lookup.files:
        raise Inapplicable("the job has loaded no Python source of its own")
    return lookup.run(wanted["found-names"])
