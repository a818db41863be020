"""Reads the frames of threads that may be running.

On Python 3.11, making a frame's object may start a garbage collection. If a finalizer then releases the GIL,
as a tensor's does, the thread can leave that very frame, and its memory is corrupted.
"""

import gc
import sys
from collections.abc import Callable
from types import FrameType
from typing import TypeVar

T = TypeVar("T")


def current_frames() -> dict[int, FrameType]:
    return _without_collections(sys._current_frames)


def stack_of(frame: FrameType | None) -> list[FrameType]:
    """Innermost first."""
    stack = []
    while frame is not None:
        stack.append(frame)
        frame = _without_collections(lambda: stack[-1].f_back)
    return stack


def _without_collections(read: Callable[[], T]) -> T:
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return read()
    gc.disable()
    try:
        return read()
    finally:
        gc.enable()
