"""A keeper's temporary folder, which the next keeper removes if this one was killed."""

import contextlib
import fcntl
import os

_PREFIX = "actorrt-head-"


def make() -> str:
    """A folder that stays locked while its cluster lives. Unlocked ones are leftovers, and go."""
    parent = os.environ.get("TMPDIR", "")
    parent = parent if os.access(parent, os.W_OK) else "/tmp"
    prefix = f"{_PREFIX}{os.getuid()}-"
    with contextlib.suppress(OSError):
        for name in os.listdir(parent):
            if name.startswith(prefix):
                _remove_if_abandoned(os.path.join(parent, name))
    path = os.path.join(parent, prefix + os.urandom(8).hex())
    os.mkdir(path, 0o700)
    with contextlib.suppress(OSError):
        fcntl.flock(os.open(path, os.O_RDONLY), fcntl.LOCK_SH)
    return path


def _remove_if_abandoned(path: str) -> None:
    with contextlib.suppress(OSError):
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            # An empty one may be so new that it is not locked yet.
            if os.fstat(fd).st_uid == os.getuid() and os.listdir(fd):
                fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(path)
        finally:
            os.close(fd)


def remove(path: str) -> None:
    import shutil  # Not on the way up, where it costs milliseconds.

    shutil.rmtree(path, ignore_errors=True)
