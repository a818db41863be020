"""The user's modules as they were when a run began, which its workers import despite later edits."""

import _imp
import contextlib
import importlib.util
import linecache
import os
import pickle
import sys
import time
import zlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from importlib.machinery import ModuleSpec
from typing import TYPE_CHECKING, NamedTuple

from actorrt.node import import_hooks, imports

if TYPE_CHECKING:
    from actorrt.actors.client.objects import ObjectRef

_CHECKSUMS_MAX = 64


class Archive(NamedTuple):
    text: pickle.PickleBuffer | memoryview | bytes  # All files, end to end.
    extents: dict[str, tuple[int, int]]  # By absolute path.
    left_out: list[str]  # Files and folders that could be imported too.
    description: dict[str, object]  # The git commit and the libraries' versions, for the run's folder.

    def read(self, path: str) -> bytes:
        return bytes(memoryview(self.text)[slice(*self.extents[path])])


class Sources(NamedTuple):
    """The part of a run's source that goes to every worker.

    It is small. The archive is fetched only if a file may have changed.
    """

    checksums: dict[str, int]  # By absolute path, of the files that a worker is likely to import.
    names: list[str]  # Of the modules and packages, at any depth, that the other files belong to.
    began_ns: int
    archive: "Archive | ObjectRef[Archive]"
    roots: Mapping[str, str] = {}  # The folder in which the caller found each top-level module that it uses.

    @classmethod
    def of(
        cls,
        texts: Mapping[str, bytes],
        likely: Iterable[str],
        left_out: Sequence[str] = (),
        description: Mapping[str, object] | None = None,
    ) -> "Sources":
        extents, end = {}, 0
        for path, text in texts.items():
            extents[path] = end, (end := end + len(text))
        listed = [path for path in dict.fromkeys([*likely, *list(texts)[:_CHECKSUMS_MAX]]) if path in texts]
        return cls(
            {path: zlib.crc32(texts[path]) for path in listed},
            _top_names(texts),
            time.time_ns(),
            Archive(b"".join(texts.values()), extents, list(left_out), dict(description or {})),
        )


def _top_names(paths: Collection[str]) -> list[str]:
    """The first parts of the names under which these files can be imported."""
    roots = [os.path.join(os.path.abspath(entry), "") for entry in sys.path if isinstance(entry, str)]
    names: set[str] = set()
    for root in {root for root in roots if not imports.is_installed_file(f"{root}_")}:
        names.update(path[len(root) :].partition("/")[0] for path in paths if path.startswith(root))
    # An editable install's package need not lie on the path.
    names.update(path.split("/")[-2] for path in paths if path.endswith("/__init__.py"))
    return sorted(name.removesuffix(".py") for name in names)


class PinnedSources:
    """Finds and reads the user's modules in a worker, as they were when the run began."""

    def __init__(self, sources: Sources) -> None:
        self.sources = sources
        self._archive = sources.archive if isinstance(sources.archive, Archive) else None

    @property
    def archive(self) -> Archive:
        if self._archive is None:
            # Not at the top, as that would double the time of the interpreter in `early_imports.py`.
            from actorrt.actors.client.objects import ObjectRef, get_now

            ref = self.sources.archive
            assert isinstance(ref, ObjectRef)
            self._archive = get_now(ref)
        return self._archive

    def old_source(self, path: str) -> bytes | None:
        """What the file held when the run began, if it holds something else now."""
        checksum = self.sources.checksums.get(path)
        if checksum is None and not (self._archive and path in self._archive.extents):
            return None
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            text = file.readall()
            if self.archive.read(path) == text if checksum is None else zlib.crc32(text) == checksum:
                return None
        text = self.archive.read(path)
        lines = importlib.util.decode_source(text).splitlines(keepends=True)
        linecache.cache[path] = len(text), None, lines, path  # For tracebacks and `inspect`.
        return text

    def find_edit(self) -> str | None:
        """Why a command, whose imports we cannot direct, must not be run."""
        for path in self.sources.checksums:
            if self.old_source(path) is not None:
                return (
                    f"{path} has changed since this run began, and its command can only run what is on "
                    "disk. Undo the edit, or run the same command again to accept it."
                )
        return None

    def locate_quickly(self, name: str, folders: Iterable[str] | None) -> ModuleSpec | None:
        """A module that the run is known to have, without a look at the disk."""
        if folders is None:
            if (root := self.sources.roots.get(name)) not in sys.path:
                return None
            folders = [str(root)]
        stem = f"{next(iter(folders), '')}/{name.rpartition('.')[2]}"
        for path, inside in ((f"{stem}/__init__.py", [stem]), (f"{stem}.py", None)):
            if path in self.sources.checksums:
                spec = ModuleSpec(name, import_hooks.OwnLoader(name, path), origin=path)
                spec.has_location, spec.submodule_search_locations = True, inside
                return spec
        return None

    def locate(self, name: str, folders: Iterable[str], found: ModuleSpec | None) -> ModuleSpec | None:
        """Where the module was when the run began. `found` is where it is now."""
        origin = found.origin if found and found.has_location else None
        if origin in self.sources.checksums or (found and not origin and self._has_folder(found)):
            return found
        is_edited = origin and not imports.is_installed_file(origin) and self._is_newer(origin)
        if not (is_edited or name.partition(".")[0] in self.sources.names):
            return found
        _imp.release_lock()  # The session's thread may have to import while it fetches.
        try:
            archive = self.archive
        finally:
            _imp.acquire_lock()
        stems = [os.path.join(os.path.abspath(folder), name.rpartition(".")[2]) for folder in folders]
        for stem in stems:
            for path in (f"{stem}/__init__.py", f"{stem}.py"):
                if path in archive.extents:
                    return importlib.util.spec_from_file_location(name, path)
            if origin and origin.startswith((f"{stem}/", f"{stem}.")):
                break
        if is_edited and any(f"{origin}/".startswith(f"{path}/") for path in archive.left_out):
            raise ImportError(
                f"{origin} has changed since this run began, and the run has no copy of it. Undo the edit "
                "or start a new run. A run keeps each module that its caller has imported.",
                name=name,
            )
        if found is None and (kept := [it for it in stems if _any_beneath(it, archive.extents)]):
            found = ModuleSpec(name, None, is_package=True)
            found.submodule_search_locations = kept
        return found

    def _has_folder(self, namespace: ModuleSpec) -> bool:
        folders = namespace.submodule_search_locations or ()
        return any(
            _any_beneath(folder, self.sources.checksums)
            and f"{folder}/__init__.py" not in self.sources.checksums
            for folder in folders
        )

    def _is_newer(self, path: str) -> bool:
        try:
            return os.stat(path).st_ctime_ns > self.sources.began_ns
        except OSError:
            return False


def _any_beneath(folder: str, paths: Iterable[str]) -> bool:
    return any(path.startswith(f"{folder}/") for path in paths)


def pin(sources: Sources) -> None:
    """From now on, this process imports the user's modules as they were."""
    import_hooks.pinned = PinnedSources(sources)


def find_edit() -> str | None:
    return import_hooks.pinned.find_edit() if isinstance(import_hooks.pinned, PinnedSources) else None


def pinned_sources(*, whole: bool = False) -> Sources | None:
    """This process's pinned sources. With `whole`, they hold the archive and not a reference to it."""
    if not isinstance(pinned := import_hooks.pinned, PinnedSources):
        return None
    if not whole:
        return pinned.sources
    return pinned.sources._replace(
        archive=pinned.archive._replace(text=bytes(memoryview(pinned.archive.text)))
    )
