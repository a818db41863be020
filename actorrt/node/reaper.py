"""Reaps the children of a subreaper, and kills whatever they leave behind.

Every process that we start is a subreaper itself, so its descendants stay beneath it while it lives.
Any child here that we did not start is therefore the orphan of one that has ended, or a kept template.
"""

import contextlib
import os
import signal
from collections.abc import Container
from typing import TYPE_CHECKING

from actorrt._util import linux

if TYPE_CHECKING:
    import psutil

KEPT_PROCESS_NAME = "actorrt-kept"  # Of a template that outlives its program.


class Reaper:
    def __init__(self) -> None:
        linux.become_subreaper()
        self.living: set[int] = set()
        self._ended: list[tuple[int, int]] = []

    def reap(self) -> list[tuple[int, int]]:
        """The pids and wait statuses of those whose whole tree is gone. Call on every SIGCHLD."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] in self.living:
                    self.living.remove(ended[0])
                    self._ended.append(ended)
        if not self._ended:
            return []
        if orphans := own_children(apart_from=self.living):
            for pid in orphans:
                send_signal(pid, signal.SIGKILL)
            return []
        finished, self._ended = self._ended, []
        return finished


def is_kept(pid: int) -> bool:
    return linux.process_name(pid) == KEPT_PROCESS_NAME.encode()


def own_children(apart_from: Container[int] = ()) -> list[int]:
    """Without kept templates, which pass from one subreaper to the next as each ends."""
    return [pid for pid in linux.child_pids(apart_from) if not is_kept(pid)]


def send_signal(pid: int, signal_number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.kill(pid, signal_number)


def signal_group(leader_pid: int, signal_number: int) -> None:
    send_signal(-leader_pid, signal_number)


def signal_parent(parent_pid: int, signal_number: int) -> None:
    """Signal the parent, unless it has ended and another process may have its id."""
    if os.getppid() == parent_pid:
        send_signal(parent_pid, signal_number)


def is_alive(process: "psutil.Process") -> bool:
    """Whether a process runs. A zombie does not count, and nor does a later process with the same id."""
    import psutil  # Not in a keeper or a template, where it costs milliseconds.

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def kill_descendants() -> None:
    """Return once nothing is left beneath this process."""
    while children := own_children():
        for pid in children:
            send_signal(pid, signal.SIGKILL)
        for pid in children:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, 0)


def describe_exit(wait_status: int) -> tuple[str, int | None, int | None]:
    """How a process ended: in words, its signal, and its exit code."""
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exited with code {code}", None, code
    name = signal.Signals(-code).name if -code in set(signal.Signals) else "a signal"
    return f"was killed by {name} (signal {-code})", -code, None
