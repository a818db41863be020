"""Shares the caller's screen between the debugger's prompt and the displays that draw progress."""

import threading
from collections.abc import Callable

lock = threading.RLock()  # Held while a display draws, and while the debugger takes the screen.
is_taken = False  # While this is set, no display may draw.
erasers: set[Callable[[], None]] = set()  # Each removes a live display, which a later drawing brings back.


def take() -> None:
    global is_taken
    with lock:
        is_taken = True
        for erase in list(erasers):
            erase()


def give_back() -> None:
    global is_taken
    is_taken = False
