"""A worker's stdout and stderr, which are pipes to its daemon."""

import contextlib
import fcntl
import sys
import termios
import time

_WAIT_S_MAX = 2.0


def wait_until_read() -> None:
    """Wait until the daemon has read what this process has printed."""
    deadline = time.monotonic() + _WAIT_S_MAX
    for fd, stream in ((1, sys.stdout), (2, sys.stderr)):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # The user may have closed it.
            stream.flush()
            while any(fcntl.ioctl(fd, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
                time.sleep(0.005)
