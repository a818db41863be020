"""A task's future, and the copies of its large arguments that wait with it."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING

from actorrt.actors.client.call_futures import CallFuture
from actorrt.actors.client.call_sender import BACKLOG_VARIABLE, backlog_limit
from actorrt.errors import Backlogged
from actorrt.wire.frames import Buffer

if TYPE_CHECKING:
    from actorrt.tasks.core import Lease
    from actorrt.tasks.functions import PackedFunction

_SAMPLE_BYTES = 256


class TaskCall(CallFuture):
    __slots__ = ("function", "is_plain", "lease", "runs_alone", "timeout_s")

    function: PackedFunction
    is_plain: bool  # Its result can only be of built-in types.
    lease: Lease[TaskCall] | None
    runs_alone: bool
    timeout_s: float | None

    def check_blockable(self) -> None:
        """A task never runs in the process that submits it."""

    def keep_arguments(self) -> None:
        """Make the request independent of the caller's later changes to its arguments."""
        if isinstance(self.request, tuple):
            self.request = self.request[0], [_copy_of(buffer) for buffer in self.request[1]]

    def has_copies(self) -> bool:
        return isinstance(self.request, tuple) and all(type(it) is _Copy for it in self.request[1])

    def __repr__(self) -> str:
        state = "cancelled" if self.cancelled() else "done" if self.done() else "pending"
        return f"<task {self.method}, {state}>"


class _Copy(bytearray):
    total_bytes = 0

    def __init__(self, buffer: Buffer) -> None:
        super().__init__(buffer)
        _Copy.total_bytes += len(self)

    def __del__(self) -> None:
        type(self).total_bytes -= len(self)


_copies: weakref.WeakValueDictionary[tuple[int, bytes], _Copy] = weakref.WeakValueDictionary()


def _copy_of(buffer: Buffer) -> Buffer:
    """Tasks that are given the same array share one copy of it."""
    key = len(buffer), bytes(buffer[:_SAMPLE_BYTES])
    if (copy := _copies.get(key)) is not None and copy.startswith(buffer):
        return copy
    copy = _copies[key] = _Copy(buffer)
    return copy


def is_backlog_large() -> bool:
    return _Copy.total_bytes > 0 and 2 * _Copy.total_bytes > backlog_limit()


def check_backlog() -> None:
    if _Copy.total_bytes > backlog_limit():
        raise Backlogged(
            f"The task was not submitted: the arguments of those that wait take {_Copy.total_bytes} bytes, "
            f"and the limit is {backlog_limit()}. Use map(), which reads its input as it goes, pass "
            f"references from put(), or raise {BACKLOG_VARIABLE}."
        )
