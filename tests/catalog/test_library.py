"""Listing the latest runs without reading the others."""

import os
import shutil
from pathlib import Path

from actorrt.catalog import library
from actorrt.catalog.library import Library
from actorrt.runs.records import VERSION
from actorrt.storage.journal import Journal

STORED = Path(__file__).parents[1] / "fixtures" / "version-1"


def test_the_latest_runs_are_those_of_the_whole_list_and_only_they_are_read(tmp_path, monkeypatch):
    storage = str(shutil.copytree(STORED, tmp_path / "runs", copy_function=shutil.copy))
    monkeypatch.setattr(library, "_WRITE_DELAY_S", 0)
    everything, _ = Library(storage).overviews()
    assert Library(storage).latest(3) == (everything[:3], len(everything) - 3)  # The copy has new times.
    assert Library(storage).latest(99) == (everything, 0)

    oldest = [run for run in everything if run["kind"] == "sweep"][-1]
    journal, _ = Journal.open(f"{oldest['path']}/journal", kind="sweep", version=VERSION)
    for run in everything:
        for path in Path(run["path"], "journal").iterdir():
            os.utime(path, (run["updated"], run["updated"]))
    read, read_run = [], library.read_run
    monkeypatch.setattr(library, "read_run", lambda run, earlier: read.append(run) or read_run(run, earlier))
    found, more = Library(storage).latest(3)
    journal.close()
    read = [path for path in read if os.path.exists(f"{path}/run.json")]
    assert [run["path"] for run in found] == read == [run["path"] for run in (oldest, *everything[:2])]
    assert found[0]["state"] == "running" and more == len(everything) - 3
