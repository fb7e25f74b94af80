"""Finds and reads the app's own modules, without running them."""

import glob
import importlib
import os
import sys

from . import modules_of

APP = "/app"
# Python has loaded these before it looks at the app's folder.
LOADED_AT_START = ("abc", "codecs", "encodings", "genericpath", "io", "os", "posixpath", "site", "stat")


class Sources(object):
    """`first` are the folders that Python would search first. `projects` are the app's installed distributions."""

    def __init__(self, first, projects):
        # type: (list[str], list[str]) -> None
        self.named = [os.path.abspath(folder) for folder in os.environ.get("PYTHONPATH", "").split(":") if folder]
        self.roots = first + self.named
        self.installed = [module.split(".")[0] for project in projects for module in modules_of(project)]
        # Others' packages are really imported, and must not run the app's code by the way.
        sys.path[:] = [folder for folder in sys.path if folder and os.path.abspath(folder) not in self.named]

    def may_be_mounted(self):
        # type: () -> bool
        return any(not os.path.isdir(folder) or not os.listdir(folder) for folder in self.named)

    def is_own(self, module):
        # type: (str) -> bool
        top = module.split(".")[0]
        if top in sys.builtin_module_names or top in LOADED_AT_START:
            return False
        if top in self.installed:
            return True
        found = find_in(self.roots, top)
        # A folder with no __init__.py is a package only if nothing else has its name.
        return bool(found) and not (os.path.isdir(found or "") and find_in(sys.path, top))

    def find(self, module):
        # type: (str) -> str | None
        """The module's file, or the folder of a package that has none."""
        folders = self.roots + sys.path
        found = None
        for name in module.split("."):
            found = find_in(folders, name)
            if not found:
                return None
            if os.path.isdir(found):
                folders = [os.path.join(folder, name) for folder in folders]
            else:
                folders = [os.path.dirname(found)] if is_package(found) else []
        return found

    def main_of(self, module):
        # type: (str) -> str | None
        """The file that `python -m` would run."""
        found = self.find(module) or self.find_by_import(module)
        if found and (os.path.isdir(found) or is_package(found)):
            return self.find(module + ".__main__")
        return found

    def find_by_import(self, module):
        # type: (str) -> str | None
        """Another's package may make its modules as it is imported."""
        try:
            return None if self.is_own(module) else importlib.import_module(module).__file__
        except (ImportError, AttributeError):
            return None


def lies_elsewhere(top):
    # type: (str) -> str | None
    """The folder of the app that holds a module or a package of this name. The one nearest the top wins."""
    found = []
    for folder, folders, files in os.walk(APP):
        is_package_here = top in folders and glob.glob(os.path.join(folder, top, "*.py"))
        if top + ".py" in files or is_package_here:
            found.append(folder)
    return min(found, key=lambda folder: (folder.count("/"), folder)) if found else None


def find_in(folders, name):
    # type: (list[str], str) -> str | None
    bare = None
    for folder in folders:
        stem = os.path.join(folder, name)
        files = [stem + "/__init__.py", stem + ".so"] + glob.glob(stem + ".*.so") + [stem + ".py", stem + ".pyc"]
        for file in files:
            if os.path.isfile(file):
                return file
        if not bare and os.path.isdir(stem) and sys.version_info[0] > 2:
            bare = stem
    return bare


def is_package(path):
    # type: (str) -> bool
    return os.path.basename(path) == "__init__.py"


def read(path):
    # type: (str) -> bytes
    with open(path, "rb") as file:
        return file.read()
