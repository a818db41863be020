"""A rank's side of remote storage: it uploads in the background while the user's function goes on."""

import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from actorrt.actors.worker.output import wait_until_read
from actorrt.storage import workspace
from actorrt.storage.checkpoint import remote_checkpoints

_PROGRESS_INTERVAL_S = 0.1


class Uploader:
    """Keeps reports in order behind their checkpoints, so the controller hears only of whole shards."""

    def __init__(
        self, folder: str, generation: int, rank: int, show_progress: Callable[[], object] | None
    ) -> None:
        self._show_progress = show_progress
        self._shown_s = 0.0
        self.workspace = workspace.workspace_of(folder, generation, rank)
        self._folder = folder
        self._sender = ThreadPoolExecutor(1, thread_name_prefix="uploader")
        self._error: Exception | None = None
        workspace.set_up(self.workspace, folder, generation)
        remote_checkpoints.download_into(os.path.join(self.workspace, workspace.DOWNLOADS))

    def submit(self, shard: str | None, send: Callable[[], Any]) -> Future[Any]:
        """Upload a staged folder, if any, and then call `send`. Raises if an earlier one failed."""
        if self._error is not None:
            raise self._error
        self._note_progress()
        return self._sender.submit(self._upload_and_send, shard, send)

    def wait(self, sent: Future[Any]) -> Any:
        while not wait([sent], _PROGRESS_INTERVAL_S).done:
            self._note_progress()
        return sent.result()

    def _note_progress(self) -> None:
        if self._show_progress and time.monotonic() - self._shown_s >= _PROGRESS_INTERVAL_S:
            self._shown_s = time.monotonic()
            self._show_progress()

    def wait_for_all(self) -> None:
        self.wait(self._sender.submit(int))

    def close(self) -> None:
        """A launched script closes it on exit, when thread pools take no work. Its agent then hands in."""
        is_exiting = not threading.main_thread().is_alive()
        if not is_exiting:
            self.wait_for_all()
        self._sender.shutdown()
        if self._error is not None:
            raise self._error
        if not is_exiting:
            wait_until_read()  # The node writes the log, from this process's pipes.
            workspace.upload_and_delete(self.workspace, self._folder)

    def _upload_and_send(self, shard: str | None, send: Callable[[], Any]) -> Any:
        if self._error is not None:
            raise self._error
        try:
            if shard is not None:
                remote_checkpoints.upload_shard(os.path.join(self.workspace, shard), self._folder)
            return send()
        except Exception as error:
            self._error = error
            raise
