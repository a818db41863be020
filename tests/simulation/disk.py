"""One shared file system in memory, under the real journal and checkpoint store.

It keeps no more than POSIX promises: a file's bytes, and a folder's entries, last only once they are synced.
"""

import errno
import fcntl
import io
import itertools
import os
import posixpath
import stat
from types import SimpleNamespace

from tests.simulation.clock import Killed


class File:
    def __init__(self):
        self.now = self.synced = b""
        self.locked_by = None


class Folder:
    def __init__(self):
        self.now = self.synced = {}
        self.between = []  # The states since the last sync, of which a power cut may leave any.

    def change(self, added=(), removed=None):
        self.now = {name: entry for name, entry in self.now.items() if name != removed} | dict(added)
        self.between.append(self.now)


class Disk:
    def __init__(self, clock, note):
        self.root = Folder()
        self.removals = 0  # Of anything at all, so that a check knows when to look again.
        self.doomed = {}  # Processes that are to die, after so many more changes.
        self.on_doom = lambda process: process.kill()
        self.open_files = {}  # By descriptor: a process and an entry.
        self._clock, self._note = clock, note
        self._descriptors = itertools.count(3)

    # What the simulation does

    def find(self, path, *, synced=False, given=None):
        """The entry or None; if `synced`, as the worst power cut that spares the folder `given` leaves it."""
        entry, path = (self.find(given), path.removeprefix(given)) if given else (self.root, path)
        for name in path.split("/"):
            if name and (entry := (entry.synced if synced else entry.now).get(name)) is None:
                return None
        return entry

    def content(self, path, *, synced=False, given=None):
        entry = self.find(path, synced=synced, given=given)
        return entry and (entry.synced if synced else entry.now)

    def cut_power(self, entry=None):
        entry, rng = entry or self.root, self._clock.rng
        self.removals += 1
        if isinstance(entry, Folder):
            if entry.between:
                entry.now = entry.synced = rng.choice([entry.synced, rng.choice(entry.between)])
                entry.between = []
            for child in entry.now.values():
                self.cut_power(child)
        elif entry.now != entry.synced:
            least = len(entry.synced) if entry.now.startswith(entry.synced) else 0
            kept = entry.now[: least + int(rng.random() * (len(entry.now) - least + 1))]
            entry.now = entry.synced = kept.ljust(len(entry.now) * (rng.random() < 0.3), b"\0")
            self._note("fault", "unsynced bytes lost")

    # What the product calls

    def modules(self):
        """Stand-ins for `os`, `shutil` and `fcntl`. What they lack, the simulation does not model."""
        path = SimpleNamespace(
            **{name: getattr(posixpath, name) for name in ("join", "dirname", "basename", "relpath")},
            abspath=posixpath.normpath,
            isdir=lambda path: isinstance(self.find(path), Folder),
            isfile=lambda path: isinstance(self.find(path), File),
            lexists=lambda path: self.find(path) is not None,
            islink=lambda path: False,
            ismount=lambda path: path == "/",
            getsize=lambda path: len(self._get(path).now),
        )
        calls = (
            "open",
            "close",
            "pwrite",
            "fsync",
            "rename",
            "unlink",
            "listdir",
            "makedirs",
            "walk",
            "lstat",
        )
        return {
            "os": SimpleNamespace(
                **{name: value for name, value in vars(os).items() if name.startswith("O_")},
                **{name: getattr(self, name) for name in calls},
                path=path,
                stat=self.lstat,
                fspath=os.fspath,
                environ={},
                _exit=self._clock.exit,
                utime=lambda path: None,
                getpid=lambda: None,
                urandom=self._clock.rng.randbytes,
            ),
            "shutil": SimpleNamespace(rmtree=lambda path, ignore_errors=False: self.unlink(path)),
            "fcntl": SimpleNamespace(**{**vars(fcntl), "flock": self.flock}),
        }

    def open(self, path, flags, mode=0):
        if flags & os.O_CREAT and (flags & os.O_TRUNC or self.find(path) is None):
            folder, name = self._changing(path)
            folder.change({name: File()})
        self.open_files[fd := next(self._descriptors)] = (self._clock.running, self._get(path))
        return fd

    def open_stream(self, path, mode="r", encoding=None):
        """As the built-in `open`."""
        return _Writer(self, path) if "w" in mode else io.BytesIO(self._get(path).now)

    def close(self, fd):
        del self.open_files[fd]

    def pwrite(self, fd, data, offset):
        file, data, process = self.open_files[fd][1], bytes(data), self._clock.running
        if process.is_alive and self.doomed.get(process) == 0:
            file.now = file.now[:offset] + data[: int(self._clock.rng.random() * len(data))]
            self._note("fault", "torn write")
        self._about_to_change()
        file.now = file.now[:offset] + data + file.now[offset + len(data) :]
        return len(data)

    def fsync(self, fd):
        self._about_to_change()
        entry = self.open_files[fd][1]
        entry.synced, entry.between = entry.now, []

    def flock(self, fd, operation):
        file = self.open_files[fd][1]
        if file.locked_by in self.open_files and self.open_files[file.locked_by][0].is_alive:
            raise BlockingIOError
        file.locked_by = fd if operation & fcntl.LOCK_EX else None

    def rename(self, source, target):
        entry, replaced = self._get(source), self.find(target)
        if isinstance(replaced, Folder) and replaced.now:
            raise OSError(errno.ENOTEMPTY, "Directory not empty", target)
        (old_folder, old_name), (folder, name) = self._changing(source), self._changing(target)
        self.removals += 1
        folder.change({name: entry}, old_name if folder is old_folder else None)
        if folder is not old_folder:
            old_folder.change(removed=old_name)

    def unlink(self, path):
        self._get(path)
        folder, name = self._changing(path)
        self.removals += 1
        folder.change(removed=name)

    def listdir(self, path):
        return list(self._get(path).now)

    def makedirs(self, path, mode=0, exist_ok=False):
        if self.find(path) is None:
            self.makedirs(posixpath.dirname(path))
            folder, name = self._changing(path)
            folder.change({name: Folder()})

    def walk(self, path):
        entries = self._get(path).now
        folders = [name for name, entry in entries.items() if isinstance(entry, Folder)]
        yield path, folders, [name for name in entries if name not in folders]
        for name in folders:
            yield from self.walk(f"{path}/{name}")

    def lstat(self, path):
        return SimpleNamespace(st_mode=stat.S_IFDIR if isinstance(self._get(path), Folder) else stat.S_IFREG)

    def _get(self, path):
        if (entry := self.find(path)) is None:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return entry

    def _changing(self, path):
        self._about_to_change()
        parent, _, name = path.rpartition("/")
        return self._get(parent), name

    def _about_to_change(self):
        process = self._clock.running
        if process in self.doomed:
            self.doomed[process] -= 1
            if self.doomed[process] < 0:
                del self.doomed[process]
                self.on_doom(process)
        if not process.is_alive:
            raise Killed


class _Writer:
    def __init__(self, disk, path):
        self._disk, self._fd = disk, disk.open(path, os.O_CREAT | os.O_TRUNC)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._disk.close(self._fd)

    def write(self, data):
        self._disk.pwrite(self._fd, data.encode() if isinstance(data, str) else data, 0)

    def flush(self):
        pass

    def fileno(self):
        return self._fd
