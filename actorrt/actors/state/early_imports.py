"""Finds what a program changed in its modules before it imported actorrt, when nothing was watching yet.

Most programs only import until then, which their source shows. In others, such as notebooks, the modules
that a worker will use are often inert, and show no change. Failing that, a fresh interpreter imports them,
and what differs from its values counts as changed.
"""

import ast
import contextlib
import gc
import importlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from actorrt.actors import worker_state
from actorrt.actors.state import inert_modules, module_usage, sources
from actorrt.actors.state.checksums import checksum_of
from actorrt.actors.state.history import FIRST_TIME, Step, history
from actorrt.actors.state.settings import patches
from actorrt.actors.state.snapshots import Change, leaves_of
from actorrt.actors.state.values import ABSENT, Path, read
from actorrt.node.env import interpreter

# A generator that the system seeded must stay each worker's own.
_GENERATORS = ("Random", "RandomState", "Generator")


def find_changes(used: set[str], may_import_others: bool) -> None:
    """Add to the history the early changes in these modules. Each module is looked at once."""
    early = [name for name in history.early_modules if name in history.snapshots.modules]
    if may_import_others:
        used = used | {name for name in early if name not in history.checked and _only_defines(name)}
    names = [name for name in list(sys.modules) if name in used and history.needs_check(name)]
    # A worker does not watch its modules, and another import hook, such as pytest's, may have passed ours.
    unseen = [name for name in names if name not in history.snapshots.modules]
    history.checked.update(names)
    if not (unseen or (names and _may_have_changed(used) and not _are_as_imported(names))):
        return
    fresh = _import_afresh(names)
    history.record(None)
    for name in unseen:
        history.import_times.setdefault(name, 0)
        history.snapshots.take(name)
    for name, checksums in fresh.items():
        if changes := list(_differences(name, checksums)):
            if name in unseen:
                history.steps.append(Step(history.time, name, None, "module", changes))
            else:
                history.steps.insert(0, Step(FIRST_TIME, name, None, "module", changes))


def _are_as_imported(names: list[str]) -> bool:
    """Whether all are inert, and equal to their copies. Any other module may act on the rest on import."""
    verdicts: dict[str, bool] = {}

    def is_unchanged(name: str) -> bool:
        if name not in verdicts:
            verdicts[name] = False  # For a circle of imports.
            source = history.early_sources.get(vars(sys.modules[name]).get("__file__", ""))
            if source is not None and (copy := inert_modules.copy_of(name, source, is_unchanged)):
                verdicts[name] = _checksums(copy) == _checksums(sys.modules[name])
        return verdicts[name]

    if any(patches.capture(["__main__", *history.import_times])):  # A copy would see the patched library.
        return False
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return all(map(is_unchanged, names))
    except Exception:
        return False
    finally:
        gc.collect(0)  # The copies, whose classes would stay in `__subclasses__()`.
        if was_collecting:
            gc.enable()


def _only_defines(name: str) -> bool:
    """Whether the module is safe to import even if no worker would: it does not look like a script."""
    statements = module_usage.statements_of(module_usage.source_of(name))
    return not any(
        isinstance(it, ast.With | ast.For | ast.While) or isinstance(getattr(it, "value", None), ast.Call)
        for it in statements
        if not isinstance(it, ast.Assign | ast.AnnAssign)
    )


def _may_have_changed(used: set[str]) -> bool:
    """Whether code that no worker will run has had the chance to change one of these modules."""
    if history.early_stack is None:
        return True
    for code, line, names in history.early_stack:
        source = module_usage.read_source(code.co_filename)
        if code.co_name != "<module>" or not source:
            return True
        if names.get("__name__") not in used and _acts_on_modules(source, names, line):
            return True
    running = {frame.names.get("__name__") for frame in history.early_stack}
    return any(
        module_usage.imported_by(name) & used
        and _acts_on_modules(module_usage.source_of(name), vars(sys.modules[name]))
        for name in history.early_modules
        if name not in used and name not in running and name in sys.modules
    )


def _acts_on_modules(source: str, names: dict[str, Any], last_line: float = float("inf")) -> bool:
    def is_users(name: str) -> bool:
        value = names.get(name, sys)  # A name that is gone may have been anything.
        is_scripts = callable(value) and getattr(value, "__module__", None) == "__main__"
        return is_scripts or name == "importlib" or history.home_of(value) is not None

    for statement in module_usage.statements_of(source):
        if statement.lineno >= last_line:
            break
        nodes = list(_run_at_once(statement))
        acts = any(
            isinstance(node, ast.Call | ast.AugAssign)
            or (isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load))
            or getattr(node, "decorator_list", None)
            or getattr(node, "bases", None)
            for node in nodes
        )
        loaded = (it.id for it in nodes if isinstance(it, ast.Name) and it.lineno < last_line)
        if acts and any(map(is_users, loaded)):
            return True
    return False


def _run_at_once(node: ast.AST) -> Iterator[ast.AST]:
    """All nodes but those in the bodies of functions."""
    yield node
    is_function = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
    for child in node.decorator_list if is_function else ast.iter_child_nodes(node):  # type: ignore[attr-defined]
        yield from _run_at_once(child)


def _checksums(module: ModuleType) -> dict[Path, int | None]:
    return {
        path: _checksum(value)
        for path, value in leaves_of(module, module.__name__)
        if path and all(type(key) in (str, int) for _, key in path)
    }


def _checksum(value: Any) -> int | None:
    return checksum_of(type(value) if type(value).__name__ in _GENERATORS else value)


def _differences(name: str, fresh: dict[Path, int | None]) -> Iterator[Change]:
    now = _checksums(sys.modules[name])
    replaced: set[Path] = set()
    for path in [*now, *(path for path in reversed(fresh) if path not in now)]:
        has_parent = len(path) == 1 or path[:-1] in now
        is_inside = any(path[:length] in replaced for length in range(1, len(path)))
        if now.get(path, ABSENT) != fresh.get(path, ABSENT) and has_parent and not is_inside:
            replaced.add(path)
            yield path, read(sys.modules[name], path)


def _import_afresh(names: list[str]) -> dict[str, dict[Path, int | None]]:
    """The checksums of each module's parts. One whose import fails is left out: a worker's will fail too."""
    # An edit since the import is no change of the program's.
    pinned = sources.pinned_sources(whole=True) or sources.Sources.of(
        history.early_sources, history.early_sources
    )
    orders = pickle.dumps((names, sys.path, worker_state.first_argv, os.getpid(), pinned))
    command = interpreter.command(sys.executable, __name__, interpreter.own_flags())
    ended = subprocess.run(command, input=orders, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    checksums: dict[str, dict[Path, int | None]] = pickle.loads(ended.stdout) if ended.stdout else {}
    return checksums


def main() -> None:
    """Import the modules in the fresh interpreter, and write their checksums to stdout."""
    names, sys.path[:], sys.argv[:], callers_pid, pinned = pickle.load(sys.stdin.buffer)
    answer = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    sources.pin(pinned)
    getpid, os.getpid = os.getpid, lambda: callers_pid
    for name in names:
        with contextlib.suppress(Exception, SystemExit):
            importlib.import_module(name)
    os.getpid = getpid
    loaded = [name for name in names if name in sys.modules]
    pickle.dump({name: _checksums(sys.modules[name]) for name in loaded}, answer)
    answer.close()
    os._exit(0)
