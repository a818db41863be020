"""File descriptors, and the limit on how many a process may have open."""

import os
import resource
from collections.abc import Callable

from actorrt._util import linux
from actorrt.errors import ActorrtError

_FIX = "Raise the hard limit (`ulimit -n`) where it starts, or run fewer workers and open fewer files."
_RESERVE_MAX = 32


class Descriptor:
    """Closes with its last reference, so any number of queued messages can share it."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        close(self.fd)


class OutOfDescriptors(ActorrtError, OSError):
    """This process, or its peer, has reached its limit on open files."""


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(fd, rest, offset)
        rest, offset = rest[written:], offset + written


def limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return 1 << 30 if soft == resource.RLIM_INFINITY else soft


def raise_limit() -> int:
    """Lift the soft limit on open files to the hard one, and return the old soft limit."""
    soft, hard = limit(), resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    return soft


def exhausted() -> OutOfDescriptors:
    return OutOfDescriptors(
        f"{linux.describe_process()} has reached its limit of {limit()} open files. {_FIX}"
    )


def peer_exhausted() -> OutOfDescriptors:
    return OutOfDescriptors(f"That process has reached its limit on open files. {_FIX}")


def leaves_room(fd: int, reserves: int = 1) -> bool:
    """Whether a new descriptor may be kept for long. Near the soft limit, this lifts it.

    The last few are reserved for brief uses, such as reading /proc. The kernel gives out the lowest free
    number, so a high number means that few are left.
    """

    def fits() -> bool:
        soft = limit()
        return fd < soft - reserves * min(soft // 16, _RESERVE_MAX)

    if fits():
        return True
    raise_limit()
    return fits()
