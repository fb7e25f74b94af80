"""The imports and the dotted names in one source file, less those that the code is ready to do without."""

import ast
import json
import re

from .sources import read

MYPY = False
if MYPY:
    from collections.abc import Iterator  # noqa: F401
    from typing import Any  # noqa: F401

# A condition with one of these words chooses between releases or systems.
CHOOSES_RELEASE = re.compile(
    r"(?i)version|hasattr|id='dir'|platform|\bpy[23]\b|type_checking|available|attr='name'|\bhas_|\btf_?[12]"
)
IS_MAIN = re.compile(r"__name__.*__main__")
MAGIC = re.compile(r"(?m)^(\s*)[%!].*")


def trees_of(path):
    # type: (str) -> list[ast.Module]
    """One for a module, and one for each cell of a notebook. What does not parse is left out."""
    texts = [read(path)]  # type: list[Any]
    if path.endswith(".ipynb"):
        cells = json.loads(texts[0].decode("utf-8")).get("cells", [])
        texts = [MAGIC.sub(r"\1pass", "".join(cell["source"])) for cell in cells if cell["cell_type"] == "code"]
    trees = []
    for text in texts:
        try:
            trees.append(ast.parse(text))
        except (SyntaxError, ValueError, TypeError):
            pass
    return trees


def words_in(tree):
    # type: (ast.AST) -> set[str]
    """Every name that may refer to a function."""
    fields = (getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "attr"))
    imported = (node.name for node in ast.walk(tree) if isinstance(node, ast.alias))
    return {word for word in fields if word} | set(imported)


def live_nodes(node, used_words, is_main):
    # type: (Any, set[str], bool) -> Iterator[ast.AST]
    """In the order of the text. A longest `a.b.c` is one node."""
    kind = type(node).__name__
    children = list(ast.iter_child_nodes(node))
    if kind == "Module":
        children = [it for it in children if not is_unused_function(it, used_words)]
    if getattr(node, "handlers", None):
        children = list(getattr(node, "finalbody", []))
    if kind in ("If", "IfExp", "BoolOp"):
        condition = ast.dump(node.values[0] if kind == "BoolOp" else node.test)
        if CHOOSES_RELEASE.search(condition) or IS_MAIN.search(condition) and not is_main:
            children = []
    yield node
    for child in [] if dotted(node) else children:
        for found in live_nodes(child, used_words, is_main):
            yield found


def is_unused_function(node, used_words):
    # type: (ast.AST, set[str]) -> bool
    if not isinstance(node, (ast.FunctionDef, ast.ClassDef)) or node.decorator_list:
        return False
    return node.name not in used_words and node.name != "main" and not node.name.lower().startswith("test")


def dotted(node):
    # type: (ast.AST) -> list[str] | None
    if isinstance(node, ast.Name):
        return [node.id]
    names = dotted(node.value) if isinstance(node, ast.Attribute) else None
    return names + [node.attr] if names and isinstance(node, ast.Attribute) else None


def assigned(tree):
    # type: (ast.AST) -> Iterator[str]
    """The names, plain or dotted, that the code binds other than by an import."""
    for node in ast.walk(tree):
        names = dotted(node)
        if names and not isinstance(getattr(node, "ctx", None), ast.Load):
            yield ".".join(names)
        elif type(node).__name__ in ("ClassDef", "FunctionDef", "AsyncFunctionDef", "arg"):
            yield str(getattr(node, "name", None) or getattr(node, "arg", ""))
