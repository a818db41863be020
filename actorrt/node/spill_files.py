"""Files for the shared values that a node's memory has no room for.

They have no names, so the kernel removes them with their last descriptor, even after a SIGKILL. Each is
written once and never changed, since a reader may map it. All of this blocks, and belongs on a thread.
"""

import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from actorrt._util import linux
from actorrt._util.descriptors import Descriptor, write_at
from actorrt._util.home_folder import home_dir

# Logs, journals and checkpoints may be on the same disk.
_RESERVE_BYTES_MAX = 1 << 30
_RESERVE_SHARE = 0.05


class Extent(NamedTuple):
    """Where a value is on the disk."""

    file: Descriptor
    offset: int
    is_alone: bool  # In its file, which a reader can then map.

    def read(self, offset: int, size: int) -> memoryview:
        return memoryview(os.pread(self.file.fd, size, self.offset + offset))


def _default_folder() -> str:
    folders = list(dict.fromkeys([os.environ.get("TMPDIR") or "/tmp", "/var/tmp", home_dir()]))
    for folder in folders:
        if os.access(folder, os.W_OK) and not linux.is_in_memory(folder):
            return folder
    raise OSError(f"none of {', '.join(folders)} is a writable folder on a disk")


def write(folder: str | None, values: Sequence[memoryview]) -> list[Extent]:
    """Write the values to one new file, which only this user can read."""
    import tempfile  # Not on the way up, where it costs milliseconds.

    folder = folder or _default_folder()
    *offsets, size = itertools.accumulate(map(len, values), initial=0)
    disk = os.statvfs(folder)
    reserve = min(_RESERVE_BYTES_MAX, _RESERVE_SHARE * disk.f_blocks * disk.f_frsize)
    if disk.f_blocks and disk.f_bavail * disk.f_frsize - size < reserve:
        raise OSError(f"the disk of {folder} is nearly full")
    with tempfile.TemporaryFile(dir=folder, prefix="actorrt-spill-", buffering=0) as opened:
        for value, offset in zip(values, offsets, strict=True):
            write_at(opened.fileno(), value, offset)
        file = Descriptor(os.dup(opened.fileno()))
    return [Extent(file, offset, len(values) == 1) for offset in offsets]
