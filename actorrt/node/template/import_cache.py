"""What each kind of worker of one program imports and assigns, remembered from one run to the next."""

import contextlib
import hashlib
import os

from actorrt._util.home_folder import home_dir
from actorrt.node.env.assignments import is_assignment
from actorrt.storage.files import replace_file
from actorrt.wire.frames import pack, unpack

FORMAT_VERSION = 1
PROGRAMS_MAX = 200


class ImportCache:
    """One program's imports by kind of worker.

    If the file cannot be read or written, they are found again.
    """

    def __init__(self, executable: str, program: str) -> None:
        key = hashlib.sha256(pack([executable, program])).hexdigest()[:32]
        self._path = os.path.join(home_dir(), "imports", key)
        self._by_kind: dict[str, list[str]] = {}
        self._known: dict[str, set[str]] = {}
        self._assignments: dict[str, list[str]] = {}
        self._unsaved = False
        self._stamp = [FORMAT_VERSION, 0, 0]
        # An edited program starts afresh, so that it does not pay for imports that it has dropped.
        with contextlib.suppress(OSError):
            status = os.stat(program)
            self._stamp = [FORMAT_VERSION, status.st_mtime_ns, status.st_size]
        with (
            contextlib.suppress(OSError, ValueError, TypeError, AttributeError),
            open(self._path, "rb") as file,
        ):
            stamp, by_kind = unpack(file.read())
            if stamp == self._stamp:
                self._known = {kind: set(modules) for kind, modules in by_kind.items()}
                self._by_kind = by_kind

    def of(self, kind: str) -> list[str]:
        return self._by_kind.get(kind, [])

    def assignments_of(self, kind: str) -> list[str]:
        if kind not in self._assignments:
            self._assignments[kind] = list(filter(is_assignment, self.of(kind)))
        return self._assignments[kind]

    def add(self, kind: str, modules: list[str]) -> None:
        known = self._known.setdefault(kind, set())
        if new := [name for name in modules if name not in known]:
            known.update(new)
            self._assignments.pop(kind, None)
            self._by_kind.setdefault(kind, []).extend(new)
            self._unsaved = True

    def replace(self, kind: str, modules: list[str]) -> None:
        if modules != self.of(kind):
            self._by_kind[kind], self._known[kind] = [], set()
            self.add(kind, modules)

    def save(self) -> None:
        if not self._unsaved:
            return
        self._unsaved = False
        folder = os.path.dirname(self._path)
        with contextlib.suppress(OSError):
            os.makedirs(folder, mode=0o700, exist_ok=True)
            replace_file(self._path, pack([self._stamp, self._by_kind]))
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.stat().st_mtime)[:-PROGRAMS_MAX]:
                os.unlink(entry)
