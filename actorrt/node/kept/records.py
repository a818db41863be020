"""The record and the socket of each kept template, in a folder that only its user can enter."""

import contextlib
import hashlib
import os
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from actorrt._util import linux
from actorrt._util.home_folder import home_dir
from actorrt.wire.frames import pack, unpack


class Reads(NamedTuple):
    """The parts of a program's environment and command line that a template depends on."""

    names: Sequence[str]
    prefixes: Sequence[str]
    argv: bool

    def select(self, env: Mapping[str, str]) -> dict[str, str]:
        names, prefixes = set(self.names), tuple(self.prefixes)
        return {name: value for name, value in env.items() if name in names or name.startswith(prefixes)}

    def digest(self, env: Mapping[str, str], argv: Sequence[str]) -> bytes:
        """Records hold this in place of the values, which may be secret."""
        return hashlib.sha256(pack([sorted(self.select(env).items()), self.argv and argv])).digest()


class Record(NamedTuple):
    pid: int
    start_ticks: int
    scope: str  # Of the pid.
    identity: bytes
    reads: Reads
    digest: bytes
    program: str
    cwd: str
    libraries: list[str]
    module_count: int
    is_offered: bool  # Otherwise it only waits for its clones to end.
    ends_at_s: float | None  # By the wall clock. None while a program uses it.

    @property
    def is_running(self) -> bool:
        return linux.is_running(self.pid, self.start_ticks)


def own_folder() -> str:
    """Hosts may share a home, so each has a folder of its own in it."""
    return os.path.join(home_dir(), "kept", socket.gethostname())


@contextlib.contextmanager
def _entered(folder: str) -> Iterator[str]:
    """A short path to the folder, since that of a socket may have only 107 bytes."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        status = os.fstat(fd)
        if status.st_uid != os.geteuid() or status.st_mode & 0o077:
            raise PermissionError(f"{folder} must be yours, with mode 700.")
        yield linux.descriptor_path(os.getpid(), fd)
    finally:
        os.close(fd)


def listen(folder: str) -> socket.socket:
    os.makedirs(os.path.dirname(folder), mode=0o700, exist_ok=True)
    os.makedirs(folder, mode=0o700, exist_ok=True)
    remove(folder, os.getpid())
    with _entered(folder) as path:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind(f"{path}/{os.getpid()}.socket")
    listener.listen()
    return listener


@contextlib.contextmanager
def connect(folder: str, record: Record) -> Iterator[socket.socket]:
    with _entered(folder) as path, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as line:
        line.setblocking(False)
        line.connect(f"{path}/{record.pid}.socket")
        yield line


def write(folder: str, record: Record) -> None:
    """This may run within a library's import, which would be blamed for a random name."""
    with _entered(folder) as path:
        with open(draft := f"{path}/{record.pid}.draft", "wb") as file:
            file.write(pack(record))
        os.replace(draft, f"{path}/{record.pid}.record")


def is_listed(folder: str) -> bool:
    return os.path.exists(f"{folder}/{os.getpid()}.socket")


def remove(folder: str, pid: int) -> None:
    for suffix in ("record", "socket", "draft"):
        with contextlib.suppress(OSError):
            os.unlink(f"{folder}/{pid}.{suffix}")


def running(folder: str) -> list[Record]:
    """The kept templates that this process can reach. This removes the records of those that were killed."""
    found, scope = [], linux.pid_scope()
    with contextlib.suppress(OSError), _entered(folder) as path:
        for name in sorted(name for name in os.listdir(path) if name.endswith(".record")):
            with contextlib.suppress(OSError, TypeError), open(f"{path}/{name}", "rb") as file:
                record = Record(*unpack(file.read()))
                is_of_this_boot = record.scope.partition("/")[0] == scope.partition("/")[0]
                if record.scope == scope and record.is_running:
                    found.append(record._replace(reads=Reads(*record.reads)))
                elif record.scope == scope or not is_of_this_boot:
                    remove(folder, record.pid)
    return found


def offered(folder: str) -> list[Record]:
    return [record for record in running(folder) if record.is_offered]
