"""Fits a caller's working directory, import path and environment to this node."""

import asyncio
import os
import sys
from collections.abc import Callable

from actorrt._util.home_folder import home_dir
from actorrt.errors import ActorrtError
from actorrt.node.env import host_variables
from actorrt.wire import messages as m
from actorrt.wire.client import Client
from actorrt.wire.frames import pack, unpack
from actorrt.wire.schemas import Package, Profile

CHUNK_BYTES = 4 << 20
_PREPARED_MAX = 64


def mark_of(path: str) -> list[int] | None:
    """A file's inode and ctime, which two hosts see alike on a shared disk, and not for a copy."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ino, status.st_ctime_ns]


def relocate(profile: Profile, old_root: str, new_root: str) -> None:
    def moved(path: str) -> str:
        return new_root + path.removeprefix(old_root) if f"{path}/".startswith(f"{old_root}/") else path

    def unless_absent(path: str) -> list[str]:
        # A virtual environment inside the working directory is not shipped, but may be there too.
        return [moved(path)] if os.path.exists(moved(path)) else [moved(path), path]

    profile["cwd"], profile["program"] = moved(profile["cwd"]), moved(profile["program"])
    profile["path"] = list(dict.fromkeys(entry for path in profile["path"] for entry in unless_absent(path)))


def _is_here(package: Package, same_host: bool) -> bool:
    marks = {name: mark_of(os.path.join(package["root"], name)) for name in package["marks"]}
    root, expected_root = marks.pop("."), package["marks"]["."]
    if root is None or root[0] != expected_root[0]:
        return False
    # Hosts made from one image have equal inodes, but not the caller's latest edits.
    return same_host or all(mark == package["marks"][name] for name, mark in marks.items())


class RuntimeEnvPreparer:
    def __init__(self, head: Client, scope: str, *, is_private: bool) -> None:
        self._head = head
        self._is_private = is_private
        self._scope = scope
        self._folder = os.path.join(home_dir(), "packages")
        self._prepared: dict[tuple[str, bytes], tuple[bytes, str | None]] = {}
        self._fetches: dict[str, asyncio.Task[None]] = {}
        self._in_place: set[str] = set()

    def prepare(
        self, session_id: str, packed: bytes, notify: Callable[[str], None]
    ) -> tuple[bytes, str | None] | asyncio.Task[None]:
        """The profile for this node and where its package is unpacked, or a fetch to wait for first."""
        if (known := self._prepared.get((session_id, packed))) and (
            known[1] is None or os.path.isdir(known[1])
        ):
            return known
        profile: Profile = unpack(packed)
        folder = None
        if (package := profile["package"]) and not self._uses_in_place(session_id, package, profile["scope"]):
            folder = os.path.join(self._folder, package["hash"])
            if not os.path.isdir(folder):
                return self._fetch(package["hash"], folder)
            relocate(profile, package["root"], folder)
            os.makedirs(profile["cwd"], exist_ok=True)
        if not os.path.isdir(profile["cwd"]):
            missing, profile["cwd"] = profile["cwd"], os.path.join(home_dir(), "scratch")
            os.makedirs(profile["cwd"], exist_ok=True)
            notify(
                f"has no folder {missing}, so workers start in {profile['cwd']}. "
                "init(working_dir=...) ships one."
            )
        if not os.path.exists(profile["executable"]):
            profile["executable"] = sys.executable
            profile["path"] += [entry for entry in sys.path if entry not in profile["path"]]
        if not self._is_private:  # A private cluster's daemon has only an old copy of its caller's variables.
            profile["env"] = host_variables.merge(
                profile, os.environ, same_host=profile["scope"] == self._scope
            )
        if len(self._prepared) >= _PREPARED_MAX:
            del self._prepared[next(iter(self._prepared))]
        prepared = self._prepared[session_id, packed] = pack(profile), folder
        return prepared

    def _uses_in_place(self, session_id: str, package: Package, scope: str) -> bool:
        """Whether this node sees the caller's own folder.

        It is decided once, since edits change the marks.
        """
        if session_id in self._in_place or package["hash"] == "" or _is_here(package, scope == self._scope):
            self._in_place.add(session_id)
            return True
        return False

    def forget(self, session_id: str) -> None:
        self._in_place.discard(session_id)

    def _fetch(self, digest: str, folder: str) -> asyncio.Task[None]:
        if digest not in self._fetches:
            self._fetches[digest] = asyncio.create_task(self._download(digest, folder))
            self._fetches[digest].add_done_callback(lambda _: self._fetches.pop(digest))
        return self._fetches[digest]

    async def _download(self, digest: str, folder: str) -> None:
        from actorrt.storage import packages

        data = bytearray()
        while chunk := await self._head.request(m.ReadPackage(digest, len(data), CHUNK_BYTES)):
            data += chunk
        if packages.hash_of(memoryview(data)) != digest:
            raise ActorrtError("the head's copy of its working directory is damaged")
        await asyncio.to_thread(packages.unpack_files, bytes(data), folder)
