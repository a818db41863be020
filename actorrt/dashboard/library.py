"""The runs under one storage. Views of those in use are kept, and only summaries of the rest."""

import math
import os
import time
from collections import OrderedDict
from typing import Any

from actorrt.dashboard.plain import name_meant
from actorrt.dashboard.run_view import NotFound, RunView
from actorrt.dashboard.sweep_view import SweepView
from actorrt.dashboard.training_view import JobView, TrainingView
from actorrt.errors import ActorrtError
from actorrt.storage.damage import damage_named
from actorrt.storage.files import is_url
from actorrt.storage.run_folder import RunFolderError, journal_path, names_in, read_description, run_path

_VIEWS = {view.kind.name: view for view in (SweepView, TrainingView, JobView)}
_IDLE_VIEWS_KEPT = 4
_REMOTE_LOOK_S = 30.0
_NAME_BYTES_MAX = 255


def open_view(run: str, earlier: RunView | None = None) -> RunView:
    """Up to date. An `earlier` view is carried on, unless another run has taken its folder."""
    if (description := read_description(run)) is None:
        raise NotFound(f"There is no run in {run}.")
    kind, settings = description
    if kind not in _VIEWS:
        raise RunFolderError(f"{run} holds a {kind}, which this actorrt cannot show. Upgrade actorrt.")
    with damage_named(f"The run in {run}", RunFolderError):
        view = earlier if earlier and earlier.settings == settings else _VIEWS[kind](run, settings)
        view.refresh()
        view.summary()
    return view


class Library:
    """It is for one thread."""

    def __init__(self, storage: str) -> None:
        """`storage` may also be the folder of one run, which is then the only one."""
        parent, _, name = storage.rpartition("/")
        self._only = name if read_description(storage) else None
        self.storage = (parent or "/") if self._only else storage
        self._views: OrderedDict[str, RunView] = OrderedDict()
        self._summaries: dict[str, tuple[object, dict[str, Any] | None]] = {}

    def view(self, name: str) -> RunView:
        name = name_meant(name, lambda: names_in(self.storage))
        try:
            run = run_path(self.storage, name)
        except ValueError:
            run = None
        if run is None or len(os.fsencode(name)) > _NAME_BYTES_MAX or self._only not in (None, name):
            raise NotFound(f"There is no run named {name!r} in {self.storage}.")
        # One that fails halfway through its records is not put back.
        view = self._views[name] = open_view(run, self._views.pop(name, None))
        idle = [name for name, kept in self._views.items() if not kept.is_live]
        for unused in idle[:-_IDLE_VIEWS_KEPT]:
            del self._views[unused]
        return view

    def summaries(self, patience_s: float = math.inf) -> tuple[list[dict[str, Any]], int]:
        """The latest first, and how many folders there was no time to read. The next call goes on."""
        names = [self._only] if self._only else names_in(self.storage)
        stamps = {name: self._stamp(name) for name in names}
        self._summaries = {name: known for name, known in self._summaries.items() if name in stamps}
        deadline_s = time.monotonic() + patience_s
        for name in sorted(
            stamps, key=lambda name: (name not in self._summaries, stamps[name]), reverse=True
        ):
            stamp, summary = self._summaries.get(name, (None, None))
            if stamp != stamps[name] or (summary and summary["state"] == "running"):
                self._summaries[name] = (stamps[name], self._summarize(name))
                if time.monotonic() > deadline_s:
                    break
        found = [summary for _, summary in self._summaries.values() if summary]
        found.sort(key=lambda run: (run["state"] != "running", -(run["updated"] or 0), run["name"]))
        return found, len(stamps) - len(self._summaries)

    def _summarize(self, name: str) -> dict[str, Any] | None:
        is_kept = name in self._views or len(self._views) < _IDLE_VIEWS_KEPT
        try:
            view = self.view(name)
        except NotFound:
            return None
        except (ActorrtError, OSError) as error:
            unknown = dict.fromkeys(("kind", "started", "updated"))
            path = os.path.join(self.storage, name)
            return {"name": name, "path": path, **unknown, "state": "unreadable", "problem": str(error)}
        if not (view.is_live or is_kept):
            del self._views[name]
        return view.summary()

    def _stamp(self, name: str) -> tuple[float, ...]:
        """It changes when a run is made or resumed."""
        if is_url(self.storage):
            return (time.monotonic() // _REMOTE_LOOK_S,)
        run = os.path.join(self.storage, name)
        try:
            return tuple(os.stat(folder).st_mtime_ns for folder in (journal_path(run), run))
        except OSError:
            return ()
