"""The lease by which one process holds a journal on remote storage, where there are no locks.

Each holder exclusively creates the next `epoch-<n>.json` and keeps renewing it. A wrong guess that a
holder is gone (a stalled process, a wrong clock) costs that holder its run, but never damages the run.
"""

import contextlib
import json
import os
import re
import socket
import threading
import time
from typing import Any

from actorrt._util import linux
from actorrt.storage import remote_files

LEASE_S = 60.0
_RENEWAL_S = 10.0
_EPOCH_NAME = re.compile(r"epoch-(\d+)\.json")


class Lease:
    def __init__(self, folder: str, epoch: int) -> None:
        self.epoch = epoch
        self._folder = folder
        self.known_lost = False
        self._holder = {
            "id": os.urandom(8).hex(),
            "host": socket.gethostname(),
            "scope": linux.pid_scope(),
            "pid": os.getpid(),
            "start_ticks": linux.start_ticks(os.getpid()),
        }
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._keep_renewing, name="lease", daemon=True)

    @classmethod
    def claim(cls, folder: str) -> "Lease | None":
        """The next epoch, or None if the last one is still held or another process was quicker."""
        last, is_held = last_epoch(folder)
        if is_held:
            return None
        lease = cls(folder, last + 1)
        if not remote_files.create(_epoch_url(folder, lease.epoch), lease._document(LEASE_S)):
            return None
        lease._renewer.start()
        return lease

    def is_lost(self) -> bool:
        """Ask the store whether a later epoch has begun."""
        if not self.known_lost and remote_files.exists(_epoch_url(self._folder, self.epoch + 1)):
            self.known_lost = True
        return self.known_lost

    def release(self) -> None:
        self._released.set()
        self._renewer.join()

    def _keep_renewing(self) -> None:
        while not self._released.wait(_RENEWAL_S):
            self._extend(LEASE_S)
        self._extend(None)

    def _extend(self, duration_s: float | None) -> None:
        with contextlib.suppress(OSError):  # The lease then runs out, and the journal reports the outage.
            if not self.is_lost():
                remote_files.write(_epoch_url(self._folder, self.epoch), self._document(duration_s))

    def _document(self, duration_s: float | None) -> bytes:
        expires = 0 if duration_s is None else time.time() + duration_s
        return json.dumps({**self._holder, "expires": expires}).encode()


def last_epoch(folder: str) -> tuple[int, bool]:
    """The number of the last epoch, and whether it is still held."""
    matches = (_EPOCH_NAME.fullmatch(name) for name in remote_files.names_in(folder))
    last = max((int(match[1]) for match in matches if match), default=0)
    return last, last > 0 and _is_held(remote_files.read(_epoch_url(folder, last)))


def _epoch_url(folder: str, epoch: int) -> str:
    return f"{folder}/epoch-{epoch:08d}.json"


def _is_held(document: bytes) -> bool:
    try:
        holder = json.loads(document)
        return time.time() < holder["expires"] and not _is_known_dead(holder)
    except (ValueError, KeyError, TypeError):
        return False  # A live holder would have written over the damage.


def _is_known_dead(holder: dict[str, Any]) -> bool:
    return holder["scope"] == linux.pid_scope() and not linux.is_running(holder["pid"], holder["start_ticks"])
