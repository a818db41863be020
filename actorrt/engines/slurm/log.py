"""A submitted run's log file. Its last line tells the submitter of the end, which saves calls of squeue."""

import contextlib
import re

_CHUNK_BYTES = 1 << 20


def last_line(name: str, code: int) -> str:
    return f"actorrt run: {name} has exited with status {code}.\n"


def without_last_line(name: str, data: bytes) -> bytes:
    return re.sub(rb"actorrt run: %b has exited with status \d+\.\n" % re.escape(name.encode()), b"", data)


def read(path: str, offset: int) -> bytes:
    """Read one chunk. The file is opened each time, because only then does NFS show other hosts' writes."""
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        file.seek(offset)
        return file.read(_CHUNK_BYTES)
    return b""
