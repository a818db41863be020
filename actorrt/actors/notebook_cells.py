"""Blocking in a notebook cell, which runs inside a task of the kernel's event loop."""

import asyncio
import contextlib
import inspect
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from typing import Any

from actorrt.actors.hidden_loops import Loop, outside_loop

_KERNELS = ("IPython", "ipykernel", "marimo")


def is_in_cell() -> bool:
    """Whether the nearest coroutine on the stack is a cell or the kernel's, and not a user's `async def`."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            package = str(frame.f_globals.get("__name__")).partition(".")[0]
            return frame.f_code.co_name == "<module>" or package in _KERNELS
    return False


@contextlib.contextmanager
def lending(kernel_loop: Loop, *, runs_it: bool) -> Iterator[None]:
    """Let the code inside block, and be interrupted. With `runs_it`, it may run the kernel's loop."""
    with contextlib.ExitStack() as stack:
        if runs_it:
            stack.enter_context(_paused(kernel_loop))
        stack.enter_context(outside_loop())
        # In a cell that also has `await`, the kernel's handler only leaves a note for its loop.
        if threading.current_thread() is threading.main_thread():
            stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
            signal.signal(signal.SIGINT, signal.default_int_handler)
        yield


@contextlib.contextmanager
def _paused(loop: Any) -> Iterator[None]:
    """Make a running loop look idle, so that it can be run again from inside one of its tasks.

    Only that loop can end a future that `asyncio.gather` or `create_task` has made in the cell.
    """
    if not isinstance(loop, asyncio.BaseEventLoop):
        raise RuntimeError("block() cannot run this notebook's loop. Write `await x` instead of `block(x)`.")
    state = vars(loop)
    task, thread_id, is_stopping = asyncio.current_task(), state["_thread_id"], state["_stopping"]
    ready_count = len(state["_ready"])
    assert task is not None
    asyncio.set_event_loop(loop)
    asyncio._leave_task(loop, task)
    state.update(_thread_id=None, _stopping=False)
    try:
        yield
    finally:
        state.update(_thread_id=thread_id, _stopping=is_stopping)
        asyncio._enter_task(loop, task)
        for _ in range(ready_count):  # The turn that is under way has counted them, and will take as many.
            loop.call_soon(int)
