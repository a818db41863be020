"""A run's folder, served by its controller to the nodes that do not share it."""

import errno
import os
from typing import Any

CHUNK_BYTES = 4 << 20
_NONCE = "nonce"

Nonce = tuple[str, bytes]  # A file, and what it holds for whoever shares the folder.


def write_nonce(run: str) -> Nonce:
    """Write a random value, which is new for each controller so that a copy of the folder lacks it."""
    path, nonce = os.path.join(run, _NONCE), os.urandom(16).hex().encode()
    with open(path, "wb") as file:
        file.write(nonce)
    return path, nonce


def is_shared(nonce: Nonce) -> bool:
    try:
        with open(nonce[0], "rb") as file:
            return file.read() == nonce[1]
    except OSError:
        return False


def serve(
    run: str, action: str, path: str, offset: int = 0, data: bytes = b""
) -> tuple[Any, tuple[Any, ...] | None]:
    """The answer, or the arguments of an OSError."""
    try:
        if os.path.commonpath([run, os.path.abspath(path)]) != run:
            raise OSError(errno.EACCES, "It is outside the run's folder")
        if action == "find":
            return [os.path.join(parent, name) for parent, _, names in os.walk(path) for name in names], None
        if action == "list":
            return [os.path.join(path, name) for name in os.listdir(path)], None
        if action == "delete":
            os.unlink(path)
            return None, None
        if action == "write":
            os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "rb" if action == "read" else "r+b" if offset else "wb") as file:
            file.seek(offset)
            return file.read(CHUNK_BYTES) if action == "read" else file.write(data), None
    except OSError as error:
        return None, (error.errno, error.strerror, path)
