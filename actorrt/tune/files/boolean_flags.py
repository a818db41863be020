"""Reading from a script's source how one of its flags is turned off. The script is not run."""

import ast
import os
from collections.abc import Iterator
from typing import NamedTuple

from actorrt.actors.scripts import import_root

_DECLARATIONS = ("add_argument", "add_option", "option", "Option")  # argparse, optparse, click and typer.


class BooleanFlag(NamedTuple):
    is_declared: bool
    off: list[str] | None  # The words that turn it off, if the source makes that certain.


def find_boolean_flag(script: list[str] | None, flag: str) -> BooleanFlag:
    """`script` is `script.py ...` or `-m module ...`, or None for another program."""
    nodes = list(_nodes(script)) if script else []
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    spellings = {
        _off_spelling(call, flag)
        for call in calls
        if _name(call.func) in _DECLARATIONS and _names(call, flag)
    }
    if not spellings:
        is_looked_up = any(_looks_in_argv(node, flag) for node in nodes)
        return BooleanFlag(is_looked_up, [] if is_looked_up else None)
    spelling = spellings.pop() if len(spellings) == 1 else None
    if spelling == "" and any(_may_turn_on(call, flag, calls) for call in calls):
        spelling = None
    return BooleanFlag(True, None if spelling is None else spelling.split())


def _off_spelling(call: ast.Call, flag: str) -> str | None:
    """The opposite flag, "" if leaving the flag out is enough, or None."""
    keywords = {keyword.arg: keyword.value for keyword in call.keywords}
    action = _name(keywords.get("action"))
    if action == "BooleanOptionalAction":
        return f"--no-{flag[2:]}" if flag.startswith("--") else None
    if opposite := _names(call, flag)[0].partition("/")[2].strip():
        return opposite
    if None in keywords or not _is_off(keywords.get("default")):
        return None
    # With store_false, the parameter says whether the flag is given.
    return "" if action in ("store_true", "store_false") or _is_on_when_given(keywords) else None


def _is_on_when_given(keywords: dict[str | None, ast.expr]) -> bool:
    return not _is_off(keywords.get("is_flag")) or not _is_off(keywords.get("const"))


def _may_turn_on(call: ast.Call, flag: str, calls: list[ast.Call]) -> bool:
    """Whether this call gives the flag's variable another default than off."""
    declared = next(it for it in calls if _name(it.func) in _DECLARATIONS and _names(it, flag))
    variable = _variable(declared)
    if call is declared or _keyword(declared, "action") == "store_false":
        return False
    if _name(call.func) == "set_defaults":
        return any(it.arg in (variable, None) and not _is_off(it.value) for it in call.keywords)
    return _keyword(call, "action") == "store_false" and _variable(call) == variable


def _variable(call: ast.Call) -> str:
    spellings = sorted(map(_name, call.args), key=lambda text: not text.startswith("--"))
    return _keyword(call, "dest") or "".join(spellings[:1]).lstrip("-").replace("-", "_")


def _keyword(call: ast.Call, name: str) -> str:
    return next((_name(keyword.value) for keyword in call.keywords if keyword.arg == name), "")


def _names(call: ast.Call, flag: str) -> list[str]:
    return [text for text in map(_name, call.args) if text.partition("/")[0].strip() == flag]


def _name(node: ast.expr | None) -> str:
    """A string's text, or the last part of a name."""
    name = node.value if isinstance(node, ast.Constant) else getattr(node, "attr", getattr(node, "id", ""))
    return name if isinstance(name, str) else ""


def _is_off(node: ast.expr | None) -> bool:
    return node is None or (isinstance(node, ast.Constant) and not node.value)


def _looks_in_argv(node: ast.AST, flag: str) -> bool:
    """Whether the node is a test such as `"--flag" in sys.argv`."""
    return isinstance(node, ast.Compare) and _name(node.left) == flag and "argv" in ast.unparse(node)


def _nodes(script: list[str]) -> Iterator[ast.AST]:
    """The syntax nodes of the script, and of the modules beside it that it imports."""
    root = import_root(script)
    paths = (
        _files(root, f"{script[1]}.__main__") + _files(root, script[1]) if script[0] == "-m" else script[:1]
    )
    for path in paths:  # The loop appends to this list.
        try:
            with open(path, "rb") as file:
                tree = ast.parse(file.read())
        except (OSError, SyntaxError, ValueError, RecursionError):
            continue
        for node in ast.walk(tree):
            yield node
            if isinstance(node, ast.Import | ast.ImportFrom):
                package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
                folder = os.path.join(os.path.dirname(path), *[".."] * (level - 1)) if level else root
                for module in [package, *(f"{package}.{alias.name}" for alias in node.names)]:
                    paths += [found for found in _files(folder, module) if found not in paths]


def _files(folder: str, module: str) -> list[str]:
    stem = os.path.abspath(os.path.join(folder, *module.split(".")))
    return [path for path in (f"{stem}.py", f"{stem}/__init__.py") if os.path.isfile(path)]
