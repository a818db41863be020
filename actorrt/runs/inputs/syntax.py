"""What the syntax tree of the user's source says about a run's inputs."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from actorrt.actors.state.module_usage import statements_of
from actorrt.node.imports import absolute_name

_READS = r"argv|parse_|environ|getenv|^open$"
_OUTSIDE = f"{_READS}|load|read"
_IDENTIFIER = re.compile(r"\b(?:id|attr)='(\w+)'")
_WORD = re.compile(r"\b(?:id|attr|value)='([\w.]+)'|\bname='(\w+)', asname=")
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Module(NamedTuple):
    functions: dict[str, list[ast.stmt]]  # Plain ones, which matter only if something names them.
    classes: dict[str, list[ast.stmt]]  # And decorated functions. Defining one may register it somewhere.
    others: list[ast.stmt]


@functools.lru_cache(maxsize=1024)
def parse(source: bytes | str) -> list[ast.stmt]:
    """Without docstrings. Nothing, if it is not Python."""
    tree = ast.Module(statements_of(source), [])
    for node in _statements_in([tree]):
        if (
            isinstance(node, (ast.Module, ast.ClassDef, *FUNCTIONS))
            and ast.get_docstring(node, False) is not None
        ):
            del node.body[0]
    return tree.body


def _statements_in(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """At any depth. Most of a tree is expressions, which this does not enter."""
    for node in nodes:
        yield node
        for block in ("body", "handlers", "cases", "orelse", "finalbody"):
            yield from _statements_in(getattr(node, block, ()))


@functools.lru_cache(maxsize=1 << 14)
def text_of(node: ast.AST) -> str:
    """It leaves out where the node stands. A search of it is much quicker than a walk of the tree."""
    return ast.dump(node)


def split(statements: list[ast.stmt], *, is_script: bool) -> Module:
    module = Module({}, {}, [])
    for statement in statements:
        if isinstance(statement, (ast.ClassDef, *FUNCTIONS)):
            is_plain = not (isinstance(statement, ast.ClassDef) or statement.decorator_list)
            (module.functions if is_plain else module.classes).setdefault(statement.name, []).append(
                statement
            )
        elif is_script or not (isinstance(statement, ast.If) and "__name__" in names_in([statement.test])):
            module.others.append(statement)
    module.others.sort(key=_free_order)
    return module


def _free_order(statement: ast.stmt) -> str:
    """Imports, and constants of different names, may stand in any order."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return text_of(statement)
    is_plain = isinstance(statement, ast.Assign | ast.AnnAssign) and "Call(" not in text_of(statement)
    return " ".join(targets_of(statement)) if is_plain else ""


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Its variables and attributes, what it imports, and the words of strings that may be names."""
    found = {word or alias for node in nodes for word, alias in _WORD.findall(text_of(node))}
    return {name for word in found for name in word.split(".")}


def imports_in(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """Names that may be those of modules."""
    for node in _statements_in(nodes):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (origin := absolute_name(node.module or "", node.level, package))
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def targets_of(statement: ast.AST, *, plain: bool = True) -> list[str]:
    """The attributes and keys that it assigns and, if `plain`, the variables."""
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    parts = [part for target in targets for part in getattr(target, "elts", [target])]
    names = [getattr(it, "id", None) for it in parts if plain]
    names += [getattr(it, "attr", None) or text_in(getattr(it, "slice", None)) for it in parts]
    return [name for name in names if name]


def text_in(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def read_from_outside(module: Module) -> set[str]:
    """The variables that a module fills on import from arguments, the environment or files."""
    found: set[str] = set()
    definitions = {**module.functions, **module.classes}
    for node in _statements_in(module.others):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            used = set(_IDENTIFIER.findall(text_of(node.value)))
            inner = names_in(it for name in used for it in definitions.get(name, ()))
            if any(re.search(_OUTSIDE, it) for it in used) or any(re.search(_READS, it) for it in inner):
                found.update(targets_of(node))
    return found
