"""Memory for messages, and the error for when there is none."""

import mmap

from actorrt._util import linux

_LAZY_BYTES_MIN = 1 << 20


def no_memory(action: str, size_bytes: int | None = None) -> MemoryError:
    size = "" if size_bytes is None else f" ({size_bytes} bytes)"
    return MemoryError(
        f"{linux.describe_process()} has no memory to {action}{size}. "
        "Give it more memory or address space (`ulimit -v`), or send the data in smaller parts."
    )


def allocate(size: int) -> memoryview:
    """Zeroed memory. A large block costs nothing until it is filled. Raises MemoryError."""
    try:
        return memoryview(
            mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE) if size >= _LAZY_BYTES_MIN else bytearray(size)
        )
    except OSError:
        raise MemoryError from None
