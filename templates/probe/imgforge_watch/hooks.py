"""Changes a module as soon as the job has imported it, and wraps functions so that the job cannot tell."""

import sys

MYPY = False
if MYPY:
    from collections.abc import Callable  # noqa: F401
    from typing import Any  # noqa: F401

# Each has a test of a module's name, and what to do with that module.
PATCHES = []  # type: list[tuple[Callable[[str], bool], Callable[[Any], None]]]
MARK = "_imgforge_watched"


def after_import(is_meant, patch):
    # type: (Callable[[str], bool], Callable[[Any], None]) -> None
    PATCHES.append((is_meant, patch))
    for name, module in list(sys.modules.items()):
        if module is not None and is_meant(name):
            patch(module)


def named(*names):
    # type: (*str) -> Callable[[str], bool]
    return lambda name: name in names


def apply_patches(name):
    # type: (str) -> None
    for is_meant, patch in PATCHES:
        if is_meant(name) and sys.modules.get(name) is not None:
            patch(sys.modules[name])


class Finder(object):
    """Finds nothing itself. It lets the other finders load a module, and then applies the patches."""

    def __init__(self):
        # type: () -> None
        self.loading = set()  # type: set[str]

    def wants(self, name):
        # type: (str) -> bool
        return name not in self.loading and any(is_meant(name) for is_meant, _ in PATCHES)

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        if not self.wants(name):
            return None
        others = [finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec")]
        self.loading.add(name)
        try:
            found = (finder.find_spec(name, path, target) for finder in others)
            spec = next((spec for spec in found if spec), None)  # type: Any
        finally:
            self.loading.discard(name)
        # Only the loader of a file is made for one module alone.
        if spec and getattr(spec.loader, "name", None) == name and hasattr(spec.loader, "exec_module"):
            execute = spec.loader.exec_module

            def execute_and_patch(module):
                # type: (Any) -> None
                execute(module)
                apply_patches(name)

            spec.loader.exec_module = execute_and_patch
        return spec

    if sys.version_info[0] == 2:

        def find_module(self, name, path=None):
            # type: (str, Any) -> Any
            if not self.wants(name):
                return None
            imp = __import__("imp", level=0)
            try:
                imp.find_module(name.rpartition(".")[2], path)
            except ImportError:
                return None
            return self

        def load_module(self, name):
            # type: (str) -> Any
            self.loading.add(name)
            try:
                __import__(name, level=0)
            finally:
                self.loading.discard(name)
            apply_patches(name)
            return sys.modules[name]


def disguise(wrapper, original):
    # type: (Any, Any) -> Any
    wrapper.__dict__.update(getattr(original, "__dict__", {}))
    for name in ("__module__", "__name__", "__doc__"):
        if hasattr(original, name):
            setattr(wrapper, name, getattr(original, name))
    wrapper.__wrapped__ = original
    # AutoGraph does not rewrite what has one of these.
    for name in ("autograph_info__", "__ag_compiled", MARK):
        setattr(wrapper, name, True)
    return wrapper


def watch_method(owner, name, observe):
    # type: (Any, str, Callable[..., None]) -> None
    """Calls `observe` with the result and the arguments, after each call that returns."""
    original = vars(owner).get(name)
    if not isinstance(original, type(watch_method)) or hasattr(original, MARK):
        return

    def wrapper(*args, **keywords):
        # type: (*Any, **Any) -> Any
        result = original(*args, **keywords)
        observe(result, args, keywords)
        return result

    setattr(owner, name, disguise(wrapper, original))


class Watched(object):
    """A module's function. Unlike a plain wrapper it does not become a method in a class, and nor does a built-in."""

    def __init__(self, original, call):
        # type: (Any, Callable[..., Any]) -> None
        disguise(self, original)
        self._original = original
        self._call = call

    def __call__(self, *args, **keywords):
        # type: (*Any, **Any) -> Any
        return self._call(self._original, args, keywords)

    def __reduce__(self):
        # type: () -> Any
        return self._pickled_as

    _pickled_as = None  # type: Any


def replace_function(module, name, call):
    # type: (Any, str, Callable[..., Any]) -> None
    """`call` gets the original function, the arguments and the keywords."""
    original = vars(module).get(name)
    if original is not None and not hasattr(original, MARK):
        watched = Watched(original, call)
        watched._pickled_as = (eval, ("__import__(%r, fromlist=['_']).%s" % (module.__name__, name),))
        setattr(module, name, watched)


def classes_of(module):
    # type: (Any) -> list[type]
    classes = [value for value in list(vars(module).values()) if issubclass(type(value), type)]
    return [it for it in classes if it.__module__ == module.__name__]
