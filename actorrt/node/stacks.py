"""A worker's Python stacks, written by a C signal handler, so that a worker blocked in C gives them too."""

import asyncio
import faulthandler
import os
import signal

from actorrt import linux
from actorrt.node.reaper import send_signal
from actorrt.node.signals import DUMP_STACKS

_FILE_NAME = "actorrt-stacks"
_POLL_S = 0.02
_POLLS_MAX = 100
_BYTES_MAX = 1 << 16


def offer() -> None:
    """In a worker."""
    fd = linux.create_shared_memory(0, _FILE_NAME)
    # A library that saves and restores handlers sees only this one, and the default would kill the worker.
    signal.signal(DUMP_STACKS, lambda *_: faulthandler.dump_traceback(fd))
    faulthandler.register(DUMP_STACKS, fd)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [DUMP_STACKS])


async def read(pid: int) -> str:
    """In a daemon. Where there are no stacks to be had, the text says why."""
    try:
        if linux.is_stopped(pid):
            return "It is stopped by a signal or a debugger."
        if (path := linux.find_shared_memory(pid, _FILE_NAME)) is None:
            return "It runs no Python code of its own."
        with open(path, "rb", buffering=0) as file:
            size = start = file.seek(0, os.SEEK_END)
            send_signal(pid, DUMP_STACKS)
            for _ in range(_POLLS_MAX):
                await asyncio.sleep(_POLL_S)
                earlier, size = size, os.fstat(file.fileno()).st_size
                if size == earlier > start:
                    return file.read(_BYTES_MAX).decode(errors="replace").strip()
        return "It does not answer signals, so it is probably stuck in a driver or on a disk."
    except OSError as error:
        return f"Its stacks cannot be read: {error.strerror}."
