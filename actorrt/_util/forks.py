"""What actorrt resets around a fork: its sessions, loops, threads, connections and shared memory.

A template has none of those, and skips the work. Each step that a new process takes makes it copy pages.
"""

import os
from collections.abc import Callable

is_skipped = False

_before: list[Callable[[], object]] = []
_after_in_child: list[Callable[[], object]] = []


def before_fork(handler: Callable[[], object]) -> None:
    _before.insert(0, handler)


def after_fork(handler: Callable[[], object]) -> None:
    """Run it in the child."""
    _after_in_child.append(handler)


def _run_before() -> None:
    for handler in () if is_skipped else _before:
        handler()


def _run_after() -> None:
    for handler in () if is_skipped else _after_in_child:
        handler()


os.register_at_fork(before=_run_before, after_in_child=_run_after)
