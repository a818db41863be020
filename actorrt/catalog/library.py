"""The runs under one storage. Readers of those in use are kept, and only overviews of the rest."""

import bisect
import contextlib
import math
import os
import time
from collections import OrderedDict
from typing import Any

from actorrt.catalog.reader import RunReader, read_run
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.plain_json import name_meant
from actorrt.runs.summary import NotFound
from actorrt.storage.files import is_url
from actorrt.storage.journal.local_journal import is_locked
from actorrt.storage.run_folder import journal_path, names_in, read_description, run_path

_IDLE_READERS_KEPT = 4
_REMOTE_LOOK_S = 30.0
_NAME_BYTES_MAX = 255
_WRITE_DELAY_S = 1.0  # A journal's files may be this much newer than its last record.

_Place = tuple[bool, float, str]


def _place(run: dict[str, Any]) -> _Place:
    """The key that puts live runs first, and then the latest."""
    return run["state"] != "running", -(run["updated"] or 0), run["name"]


class Library:
    """Lists the runs under one storage, and gives their readers. Only one thread may use it."""

    def __init__(self, storage: str) -> None:
        """`storage` may also be the folder of one run, which is then the only one."""
        parent, _, name = storage.rpartition("/")
        self._only = name if read_description(storage) else None
        self.storage = (parent or "/") if self._only else storage
        self._readers: OrderedDict[str, RunReader] = OrderedDict()
        self._overviews: dict[str, tuple[object, dict[str, Any] | None]] = {}

    def reader(self, name: str) -> RunReader:
        name = name_meant(name, lambda: names_in(self.storage))
        try:
            run = run_path(self.storage, name)
        except ValueError:
            run = None
        if run is None or len(os.fsencode(name)) > _NAME_BYTES_MAX or self._only not in (None, name):
            raise NotFound(f"There is no run named {name!r} in {self.storage}.")
        # One that fails halfway through its records is not put back.
        reader = self._readers[name] = read_run(run, self._readers.pop(name, None))
        idle = [name for name, kept in self._readers.items() if not kept.summary.is_live]
        for unused in idle[:-_IDLE_READERS_KEPT]:
            del self._readers[unused]
        return reader

    def overviews(self, patience_s: float = math.inf) -> tuple[list[dict[str, Any]], int]:
        """List the runs, latest first, and count the folders that are left for the next call to read."""
        names = [self._only] if self._only else names_in(self.storage)
        stamps = {name: self._stamp(name) for name in names}
        self._overviews = {name: known for name, known in self._overviews.items() if name in stamps}
        deadline_s = time.monotonic() + patience_s
        for name in sorted(
            stamps, key=lambda name: (name not in self._overviews, stamps[name]), reverse=True
        ):
            stamp, overview = self._overviews.get(name, (None, None))
            if stamp != stamps[name] or (overview and overview["state"] == "running"):
                self._overviews[name] = (stamps[name], self._read_overview(name))
                if time.monotonic() > deadline_s:
                    break
        found = [overview for _, overview in self._overviews.values() if overview]
        return sorted(found, key=_place), len(stamps) - len(self._overviews)

    def latest(self, count: int) -> tuple[list[dict[str, Any]], int]:
        """The first `count` runs of `overviews`, and how many more there are. Older ones are not read."""
        names = [self._only] if self._only else names_in(self.storage)
        places = sorted(map(self._earliest_place, names))
        found: list[dict[str, Any]] = []
        for index, place in enumerate(places):
            if len(found) >= count and _place(found[count - 1]) < place:
                return found[:count], len(found) - count + len(places) - index
            if overview := self._read_overview(place[-1]):
                bisect.insort(found, overview, key=_place)
        return found[:count], len(found[count:])

    def _earliest_place(self, name: str) -> _Place:
        """How early a run could come in the list, by the times of its files."""
        run = os.path.join(self.storage, name)
        with contextlib.suppress(OSError, ValueError):
            if not is_url(run):
                with os.scandir(journal := journal_path(run)) as files:
                    written_s = max(file.stat().st_mtime for file in files)
                if os.path.isfile(f"{run}/run.json"):
                    return not is_locked(journal), _WRITE_DELAY_S - written_s, name
        return False, -math.inf, name  # It must be read, and may turn out to be no run.

    def _read_overview(self, name: str) -> dict[str, Any] | None:
        is_kept = name in self._readers or len(self._readers) < _IDLE_READERS_KEPT
        try:
            reader = self.reader(name)
        except NotFound:
            return None
        except (ActorrtError, OSError) as error:
            unknown = dict.fromkeys(("kind", "reason", "started", "updated"))
            path = os.path.join(self.storage, name)
            return {"name": name, "path": path, **unknown, "state": "unreadable", "problem": str(error)}
        if not (reader.summary.is_live or is_kept):
            del self._readers[name]
        return reader.overview()

    def _stamp(self, name: str) -> tuple[float, ...]:
        """A value that changes when a run is made or resumed."""
        if is_url(self.storage):
            return (time.monotonic() // _REMOTE_LOOK_S,)
        run = os.path.join(self.storage, name)
        try:
            return tuple(os.stat(folder).st_mtime_ns for folder in (journal_path(run), run))
        except OSError:
            return ()
