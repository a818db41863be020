"""Following a journal that another process may be writing, at the cost of only what is new."""

import os
from typing import Any

from actorrt.storage.files import is_url, read_file
from actorrt.storage.journal.lease import last_epoch
from actorrt.storage.journal.local_journal import is_locked
from actorrt.storage.journal.remote_journal import read_remote
from actorrt.storage.journal.segments import read_rest, read_segments, segment_numbers


class JournalTail:
    def __init__(self, folder: str, kind: str, version: int) -> None:
        self._folder, self._kind, self._version = folder, kind, version
        self._listed: list[int] | None = None
        self._segment = self._offset = 0

    def has_writer(self) -> bool:
        return last_epoch(self._folder)[1] if is_url(self._folder) else is_locked(self._folder)

    def read(self) -> tuple[list[Any], bool]:
        """New records, and whether they are the whole journal, which replaces all that was read before."""
        if is_url(self._folder):
            records, last, _ = read_remote(self._folder, self._kind, self._version, self._segment)
            is_whole, self._segment = self._segment == 0, last or self._segment
            return records, is_whole
        numbers = segment_numbers(os.listdir(self._folder))
        # A last segment that never got its header is replaced under the same number.
        if numbers == self._listed and numbers[-1:] == [self._segment]:
            records, self._offset = read_rest(self._folder, self._segment, self._offset)
            return records, False
        # A new writer may have cut off the end of the last segment.
        records, self._segment, self._offset = read_segments(
            self._folder, numbers[:], read_file, self._kind, self._version
        )
        self._listed = numbers
        return records, True
