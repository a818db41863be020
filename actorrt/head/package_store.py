"""The packed working directories that the head keeps on disk for its nodes."""

import contextlib
import os
import re
from collections.abc import Collection

from actorrt.errors import ActorrtError
from actorrt.storage.files import replace_file

UNUSED_PACKAGES_MAX = 8


class PackageStore:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def _path(self, digest: str) -> str:
        if not re.fullmatch("[0-9a-f]{64}", digest):
            raise ActorrtError(f"{digest!r} is not the hash of a working directory.")
        return os.path.join(self._folder, digest)

    def has(self, digest: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            os.utime(self._path(digest))
            return True
        return False

    def store(self, digest: str, data: memoryview, in_use: Collection[str]) -> None:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        replace_file(self._path(digest), data, synced=True)
        with contextlib.suppress(FileNotFoundError):
            unused = [entry for entry in os.scandir(self._folder) if entry.name not in in_use]
            for entry in sorted(unused, key=lambda entry: entry.stat().st_mtime)[:-UNUSED_PACKAGES_MAX]:
                os.unlink(entry)

    def read(self, digest: str, offset: int, size: int) -> bytes:
        with open(self._path(digest), "rb") as file:
            return os.pread(file.fileno(), size, offset)
