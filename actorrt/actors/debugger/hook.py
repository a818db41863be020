"""Makes `pdb.set_trace` use the caller's terminal. This is all of the debugger that a template imports.

`breakpoint()` calls that function unless PYTHONBREAKPOINT says otherwise, so it needs no hook of its own.
"""

import functools
import sys
from types import ModuleType
from typing import Any

from actorrt.actors import worker_state
from actorrt.node.import_hooks import when_imported


def install() -> None:
    when_imported("pdb", _replace_set_trace)


def _replace_set_trace(pdb: ModuleType) -> None:
    @functools.wraps(pdb.set_trace)
    def set_trace(**options: Any) -> None:
        if worker_state.setup is not None:  # A template only imports, and has no caller to ask.
            from actorrt.actors.debugger import remote_pdb

            remote_pdb.set_trace(sys._getframe(1), **options)

    vars(pdb)["set_trace"] = set_trace
