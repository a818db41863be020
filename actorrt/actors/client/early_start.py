"""Begins a private cluster while its program is still importing, so that a template imports beside it.

That happens only if the program's source shows a run. It is a guess, and a wrong one costs only CPU time:
`take` drops a start that differs from a fresh one, and the daemon drops a template that does not fit.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import os
import sys
import traceback
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING

from actorrt._util import forks
from actorrt._util.startup import collector_paused
from actorrt.actors import worker_state
from actorrt.actors.client.script_scan import Ranks, ScriptScan
from actorrt.node import imports
from actorrt.node.env import guesses

if TYPE_CHECKING:
    from actorrt.cluster.private_start import PrivateStart

_LIBRARY = "torch"  # A program that imports it nearly always has ranks that do.
_OTHER_STARTS = ("ACTORRT_ADDRESS", "ACTORRT_KEEP_WARM", "ACTORRT_START")

_scan: ScriptScan | None = ScriptScan()  # None once the matter is settled.
_begun: tuple[PrivateStart, list[object]] | None = None  # With what it has inherited.


def consider(importing: ModuleSpec | None = None) -> None:
    """Begin if it is known by now what the ranks will import. `importing` is about to run."""
    global _scan
    scan, _scan = _scan, None  # The imports that follow come back here.
    if scan and _is_plain_script():
        with collector_paused():
            _scan = None if _try_to_begin(scan, importing) else scan


def _try_to_begin(scan: ScriptScan, importing: ModuleSpec | None) -> bool:
    """Returns whether the matter is settled."""
    global _begun
    for path, package in _running_files():
        scan.add(path, package)
    if importing and _is_own_file(importing.origin):
        scan.add(str(importing.origin), importing.parent or "")
    if not (scan.has_run and (ranks := scan.ranks())):
        return scan.has_run
    scan.follow_imports()
    is_likely = _LIBRARY in {*scan.packages, *sys.modules, importing and importing.name}
    if modules := _learned_modules() or imports.with_companions([_LIBRARY] * is_likely):
        with contextlib.suppress(OSError):  # `init` will meet it again, and report it.
            inherited = _inheritance()
            _begun = _begin(ranks, modules), inherited
    return bool(modules)


def take() -> PrivateStart:
    """A private cluster that has begun to start: the early one, if a fresh one would be the same."""
    from actorrt.cluster.private_start import PrivateStart

    global _begun
    if _begun and _begun[0].keeper.exit_code is None and _begun[1] == _inheritance():
        (start, _), _begun = _begun, None
        return start
    ranks = _scan.ranks() if _scan and _scan.has_run else None
    give_up()
    return _begin(ranks, []) if ranks else PrivateStart()


@atexit.register
def give_up() -> None:
    """End what has begun, and begin nothing later."""
    global _scan, _begun
    begun, _scan, _begun = _begun, None, None
    if begun:
        begun[0].abandon()


def _is_plain_script() -> bool:
    """Whether this is the user's script on one thread: no worker, test runner, notebook or child process."""
    main = imports.variables_of(sys.modules.get("__main__"))
    processes = sys.modules.get("multiprocessing.process")
    return (
        main.get("__name__") == "__main__"
        and _is_own_file(main.get("__file__"))
        and not (worker_state.is_worker or _thread._count() or any(map(os.environ.get, _OTHER_STARTS)))
        and not (hasattr(processes, "parent_process") and processes and processes.parent_process())
    )


def _is_own_file(path: object) -> bool:
    is_ours = isinstance(path, str) and path.startswith(sys.modules["actorrt"].__path__[0] + os.sep)
    return isinstance(path, str) and path.endswith(".py") and not (is_ours or imports.is_installed_file(path))


def _running_files() -> list[tuple[str, str]]:
    running = [frame.f_globals for frame, _ in traceback.walk_stack(sys._getframe())]
    return [
        (it["__file__"], it.get("__package__") or "") for it in running if _is_own_file(it.get("__file__"))
    ]


def _learned_modules() -> list[str]:
    from actorrt.node.template.import_cache import ImportCache

    program = os.path.abspath(vars(sys.modules["__main__"])["__file__"])
    return ImportCache(sys.executable, program).of(guesses.KIND)


def _begin(ranks: Ranks, modules: list[str]) -> PrivateStart:
    from actorrt.cluster.private_start import PrivateStart

    start = PrivateStart(has_guess=True)
    try:
        from actorrt.actors.client import runtime_env

        start.guess(runtime_env.capture(guesses.rank_variables(*ranks))[0], modules)
    except BaseException:
        start.abandon()
        raise
    return start


def _inheritance() -> list[object]:
    from actorrt._util import linux

    stderr = None
    with contextlib.suppress(OSError):
        stderr = os.fstat(2)[1:3]
    return [guesses.without_routine(os.environ), os.getcwd(), stderr, linux.describe_inheritance()]


def _after_fork() -> None:
    global _scan, _begun
    begun, _scan, _begun = _begun, None, None
    if begun:
        begun[0].close_in_fork()


forks.after_fork(_after_fork)
