"""A worker's Python stacks, written by a C signal handler, so that a worker blocked in C gives them too."""

import _signal
import asyncio
import contextlib
import faulthandler
import os
from collections import Counter

from actorrt._util import linux
from actorrt.node.reaper import send_signal
from actorrt.node.signals import DUMP_STACKS

_FILE_NAME = "actorrt-stacks"
_COMMAND_FILE_NAME = "actorrt-command-stacks"  # A worker that a command spawned may have both.
_POLL_S = 0.02
_POLLS_MAX = 100
_BYTES_MAX = 1 << 16
_CHILDREN_MAX = 16
_CHILDREN_S_MAX = 4.0

COMMAND_SITE = os.path.join(os.path.dirname(__file__), "command_site")  # For a command's PYTHONPATH.

_fd = -1


def install_handler() -> None:
    """Make this worker write its stacks when it is signalled."""
    global _fd
    fd = _fd = linux.create_shared_memory(0, _FILE_NAME)
    # A library that saves and restores handlers sees only this one.
    _signal.signal(DUMP_STACKS, lambda *_: faulthandler.dump_traceback(fd))
    faulthandler.register(DUMP_STACKS, fd)


def hide_handler() -> None:
    """Make the signal look unhandled, as a script would find it in an interpreter of its own."""
    faulthandler.unregister(DUMP_STACKS)
    _signal.signal(DUMP_STACKS, _signal.SIG_DFL)
    faulthandler.register(DUMP_STACKS, _fd)


def without_thread_ids(text: str) -> str:
    return "\n".join("Thread:" if "(most recent call first)" in line else line for line in text.splitlines())


def own_written_bytes(pid: int) -> int:
    """What a worker's main thread has written anywhere, except for its stacks.

    That includes what a launched rank prints, which its daemon copies and does not count. Other threads
    are left out, since a heartbeat goes on while training hangs.
    """
    if path := linux.find_shared_memory(pid, _FILE_NAME):
        return linux.main_thread_written_bytes(pid) - os.stat(path).st_size
    # It has become another program, perhaps a shell that only starts the real one.
    return sum(map(linux.main_thread_written_bytes, [pid, *dict(linux.descendants(pid))]))


async def read_tree(pid: int) -> str:
    """Read a worker's stacks and its descendants', such as a job's command or a data loader's workers."""
    own, children = await read(pid), linux.descendants(pid)
    counts: Counter[tuple[str, str]] = Counter()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_CHILDREN_S_MAX):
            for child, name in children[:_CHILDREN_MAX]:  # In turn, since forks share one file.
                counts[name, without_thread_ids(await read(child))] += 1
    parts = [own]
    for (name, text), count in counts.items():
        title = "Child process" if count == 1 else f"{count} child processes"
        parts.append(f"{title} ({name}):\n{text}")
    if unread := len(children) - counts.total():
        parts.append(f"{unread} more child process(es) were not read.")
    return "\n\n".join(parts)


async def read(pid: int) -> str:
    """Read a process's stacks. If there are none to be had, the text says why."""
    try:
        if linux.is_stopped(pid):
            return "It is stopped by a signal or a debugger."
        path = linux.find_shared_memory(pid, _FILE_NAME) or linux.find_shared_memory(pid, _COMMAND_FILE_NAME)
        if path is None:
            return "It runs no Python code of its own."
        with open(path, "rb", buffering=0) as file:
            size = start = file.seek(0, os.SEEK_END)
            send_signal(pid, DUMP_STACKS)
            for _ in range(_POLLS_MAX):
                await asyncio.sleep(_POLL_S)
                earlier, size = size, os.fstat(file.fileno()).st_size
                if size == earlier > start:
                    return file.read(_BYTES_MAX).decode(errors="replace").strip()
        return "It does not answer: it is stuck in a driver or on a disk, or has replaced its SIGURG handler."
    except OSError as error:
        return f"Its stacks cannot be read: {error.strerror}."
