"""The record of what `actorrt start` has started on this host, and of the keepers that programs own."""

import contextlib
import json
import os
import socket
from typing import TYPE_CHECKING, NamedTuple

from actorrt._util import linux
from actorrt._util.home_folder import home_dir
from actorrt.storage.files import replace_file

if TYPE_CHECKING:
    import psutil

FORMAT_VERSION = 1
STARTED, TIED = "keeper", "tied"  # A tied one ends with its program, and `stop` leaves it alone.


class KeeperRecord(NamedTuple):
    """What is recorded of one keeper."""

    address: str  # Of its cluster.
    is_head: bool
    pid: int
    start_ticks: int  # With the pid and the scope, this tells it from any later process.
    scope: str
    log_path: str | None

    def process(self) -> "psutil.Process | None":
        import psutil  # Not in a keeper, which records itself.

        with contextlib.suppress(psutil.NoSuchProcess):
            process = psutil.Process(self.pid)
            if linux.is_running(self.pid, self.start_ticks):
                return process
        return None


def host_dir() -> str:
    """Hosts may share a home, so each has a folder of its own in it."""
    return os.path.join(home_dir(), "clusters", socket.gethostname())


def head_dir(address: str) -> str:
    """Where the head of that address keeps its state, for the next head of that address."""
    return os.path.join(host_dir(), "head-" + address.replace(":", "-").replace(os.sep, "-"))


def _path(pid: int, kind: str) -> str:
    return os.path.join(host_dir(), f"{kind}-{pid}.json")


def add(address: str, is_head: bool, pid: int, log_path: str | None, kind: str = STARTED) -> KeeperRecord:
    entry = KeeperRecord(
        address, is_head, pid, linux.start_ticks(pid) or 0, linux.local_socket_scope(), log_path
    )
    os.makedirs(host_dir(), mode=0o700, exist_ok=True)
    replace_file(_path(pid, kind), json.dumps({"format_version": FORMAT_VERSION, **entry._asdict()}).encode())
    return entry


def remove(entry: KeeperRecord, kind: str = STARTED) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_path(entry.pid, kind))


def running(kind: str = STARTED) -> list[KeeperRecord]:
    """The keepers that still run, and that this process can reach."""
    return [entry for entry in tidy(kind) if entry.process()]


def tidy(kind: str) -> list[KeeperRecord]:
    """Remove the records of keepers that were killed, and return the others within reach."""
    entries, scope = [], linux.local_socket_scope()
    for name in sorted(os.listdir(host_dir()) if os.path.isdir(host_dir()) else []):
        if name.startswith(f"{kind}-") and name.endswith(".json"):
            with (
                contextlib.suppress(OSError, ValueError, KeyError),
                open(os.path.join(host_dir(), name)) as file,
            ):
                fields = json.load(file)
                entries.append(KeeperRecord(*(fields[field] for field in KeeperRecord._fields)))
    here = [entry for entry in entries if entry.scope == scope]
    for entry in (gone := [entry for entry in here if linux.start_ticks(entry.pid) != entry.start_ticks]):
        remove(entry, kind)
    return [entry for entry in here if entry not in gone]
