"""The folders in which a rank puts its checkpoints together, until it hands them to the controller."""

import contextlib
import glob
import os
import shutil
import threading
import time
from collections.abc import Callable
from typing import Any

from actorrt.errors import ActorrtError
from actorrt.gang.messages import WINDOW_CHECKPOINTS
from actorrt.gang.rank.writers import list_files, running_now, wait_for_writers
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.checkpoint.names import OWNED_NAME, STAGED_PREFIX, staged_name
from actorrt.storage.checkpoint.rank_files import RANKS_FOLDER

_ADVICE = "Save your files into actorrt.new_checkpoint() instead."
_CLOCK_TICK_NS = 10_000_000  # A file's time may lag the clock by this much.


class Staging:
    def __init__(
        self, folder: str, generation: int, ask: Callable[..., Any], started_ns: int, temporary: list[str]
    ) -> None:
        """`folder` is the gang's, on this machine. `ask` puts a question to the controller.

        `temporary` has the folders that the rank has got from `tempfile` since `started_ns`.
        """
        self.is_saving = False
        self._folder = folder
        self._generation = generation
        self._ask = ask
        self._started_ns = started_ns - _CLOCK_TICK_NS
        self._open: dict[str, set[object]] = {}  # With the threads and processes that are older than each.
        self._running: set[object] = set()  # Those that outlasted the latest report.
        # Empty folders under the reported names, to catch late writes. Each gives the name of its shard.
        self._reported: dict[str, str] = {}
        self._view: str | None = None
        self._temporary = temporary
        self._has_claimed = False

    def stage(self) -> str:
        self.is_saving = True
        path = checkpoint_store.stage(self._folder, self._generation)
        self._open[path] = running_now()
        return path

    def make_view(self) -> str:
        """An empty folder for this rank's view of the checkpoint that it restores. It lasts until `close`."""
        self._view = checkpoint_store.stage(self._folder, self._generation)
        return self._view

    def take(self, folder: str) -> str:
        """Wait until a checkpoint is whole, and move its files to a folder whose name this returns."""
        self.check_reported()
        shard = os.path.join(self._folder, staged_name(self._generation))
        if folder in self._open:
            wait_for_writers(folder, self._open[folder], is_staged=True)
            os.rename(folder, shard)
            del self._open[folder]
            os.mkdir(folder)
            self._reported[folder] = os.path.basename(shard)
            if len(self._reported) > WINDOW_CHECKPOINTS:
                del self._reported[oldest := next(iter(self._reported))]
                shutil.rmtree(oldest, ignore_errors=True)
        else:
            self._copy(folder, shard)
        # These came with a copy of an earlier checkpoint, and would hide the ranks' new files.
        for stale in glob.glob(f"{RANKS_FOLDER}/*-of-*", root_dir=shard):
            shutil.rmtree(os.path.join(shard, stale))
            with contextlib.suppress(OSError):  # It goes with the last of them.
                os.rmdir(os.path.join(shard, RANKS_FOLDER))
        self.is_saving = bool(self._open)
        return os.path.basename(shard)

    def check_reported(self) -> None:
        """Raise if something that `take` could not see has written a folder after its report."""
        for folder, shard in list(self._reported.items()):
            with contextlib.suppress(FileNotFoundError):
                if late := sorted(os.listdir(folder)):
                    self._ask("incomplete", shard)
                    raise ActorrtError(
                        f"A checkpoint lacks {', '.join(late)}, which was written after report() had taken "
                        "its folder. Wait for whatever writes the files before you call report()."
                    )

    def close(self) -> None:
        for folder in filter(None, (*self._open, *self._reported, self._view)):
            shutil.rmtree(folder, ignore_errors=True)
        if self._has_claimed:  # Or the next trial could take the files that this one left for its own.
            time.sleep(_CLOCK_TICK_NS / 1e9)

    def _copy(self, folder: str, shard: str) -> None:
        is_staged = os.path.dirname(folder) == self._folder and os.path.basename(folder).startswith(
            STAGED_PREFIX
        )
        if is_staged and folder != self._view:
            raise ValueError("This folder was already reported. Call new_checkpoint() for each report.")
        if os.path.commonpath([folder, self._folder]) == folder:
            raise ValueError(
                f"The checkpoint {folder} contains the trial's own folder, so it cannot be copied there. "
                + _ADVICE
            )
        daemons = {thread for thread in threading.enumerate() if thread.daemon}
        wait_for_writers(folder, self._running | daemons, is_staged=False)
        self._running, before = running_now(), list_files(folder)
        self._claim(folder, any(changed_ns < self._started_ns for _, changed_ns in before.values()))
        self.is_saving = True
        try:
            shutil.copytree(folder, shard)
            after = list_files(folder)
            changed = sorted(path for path in before | after if before.get(path) != after.get(path))
            if changed := [path for path in changed if not _is_log(path)]:
                raise ActorrtError(f"{changed[0]} changed while report() was copying it. {_ADVICE}")
        except BaseException:
            shutil.rmtree(shard, ignore_errors=True)
            raise

    def _claim(self, folder: str, has_older_files: bool) -> None:
        if any(os.path.commonpath([folder, own]) == own for own in (self._folder, *self._temporary)):
            return  # No other trial writes beneath these.
        if os.path.isfile(f"{folder}.json") and OWNED_NAME.fullmatch(os.path.basename(folder)):
            return  # Nobody writes a committed checkpoint, such as one that was taken over from a donor.
        self._has_claimed = True
        known = max((os.path.commonpath([folder, path]) for path in (os.getcwd(), self._folder)), key=len)
        if not self._ask("claim", os.path.realpath(folder), folder.removeprefix(known), has_older_files):
            raise ValueError(
                f"The checkpoint {folder} may hold the files of another trial or replica group, "
                f"since they can all write to that folder. {_ADVICE}"
            )


def _is_log(path: str) -> bool:
    """A log may grow at any time, and a copy that lacks its last lines does no harm."""
    return path.endswith((".log", ".out", ".err")) or ".tfevents." in os.path.basename(path)
