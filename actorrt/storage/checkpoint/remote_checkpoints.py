"""Checkpoints on remote storage, in the layout that they have on a disk.

A rank uploads its shard under its staged name, so the machines need share no disk. The controller
copies the shards into place within the store: only the holder of the run ever writes a checkpoint.
"""

import atexit
import contextlib
import errno
import filecmp
import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from actorrt.storage import remote_files
from actorrt.storage.checkpoint import rank_files
from actorrt.storage.checkpoint.names import MANIFEST_VERSION, is_leftover
from actorrt.storage.checkpoint.replicated_files import hold_same_state
from actorrt.storage.journal.remote_journal import journal_over

_downloads: str | None = None


def upload_shard(staged: str, folder: str) -> None:
    """Move a staged folder from this machine into `folder`, with a manifest of its own."""
    shard = f"{folder}/{os.path.basename(staged)}"
    files: dict[str, int] = {}
    empty_folders = []
    for parent, folders, names in os.walk(staged, followlinks=True):
        paths = [path for name in names if os.path.isfile(path := os.path.join(parent, name))]
        files |= {os.path.relpath(path, staged): os.path.getsize(path) for path in paths}
        if not folders and not paths and parent != staged:
            empty_folders.append(os.path.relpath(parent, staged))
    remote_files.for_each(
        lambda name: remote_files.upload(os.path.join(staged, name), f"{shard}/{name}"), files
    )
    _write_manifest(shard, files, empty_folders)
    shutil.rmtree(staged, ignore_errors=True)


def add_to_shard(shard: str, name: str, file: str) -> None:
    """Upload one more file into a shard, which may be new."""
    manifest: dict[str, Any] = {"files": {}, "empty_folders": []}
    with contextlib.suppress(FileNotFoundError):
        manifest = json.loads(remote_files.read(f"{shard}.json"))
    remote_files.upload(file, f"{shard}/{name}")
    _write_manifest(shard, {**manifest["files"], name: os.path.getsize(file)}, manifest["empty_folders"])


def commit(folder: str, name: str, shards: Sequence[str | None]) -> None:
    if journal := journal_over(folder):
        # Fails if the run was taken over. Otherwise the attempt is on record, so no successor reuses `name`.
        journal.sync()
    sources: dict[str, str] = {}
    sizes: dict[str, int] = {}
    empty_folders, clashes = [], set()
    for rank, shard in ((rank, f"{folder}/{shard}") for rank, shard in enumerate(shards) if shard):
        manifest = json.loads(remote_files.read(f"{shard}.json"))
        empty_folders += manifest["empty_folders"]
        folders = rank_files.parents_of(sources)
        for path, size in manifest["files"].items():
            source = f"{shard}/{path}"
            is_equal, is_replica = (
                _compare(sources[path], source) if size == sizes.get(path) else (False, False)
            )
            if is_equal:
                continue
            stored = path
            if path in sources or rank_files.collides(path, sources, folders):
                if not is_replica:
                    clashes.add(path)
                stored = f"{rank_files.rank_folder(rank, len(shards))}/{path}"
            sources[stored], sizes[stored] = source, size
    remote_files.for_each(lambda path: remote_files.copy(sources[path], f"{folder}/{name}/{path}"), sources)
    _write_manifest(
        f"{folder}/{name}", sizes, empty_folders, **rank_files.manifest_entry(clashes, len(shards))
    )
    delete(folder, filter(None, shards))


def delete(folder: str, names: Iterable[str]) -> None:
    for url in (f"{folder}/{name}" for name in names):
        remote_files.delete(f"{url}.json")
        remote_files.delete_under(url)


def delete_leftovers(folder: str, generation: int, keep: Collection[str]) -> None:
    names = (name for name in remote_files.names_in(folder) if is_leftover(name, generation, keep))
    delete(folder, {name.removesuffix(".json") for name in names})


def fetch(url: str, part: str = ".", own_folder: str = "") -> str:
    """Download one file or folder of a checkpoint, or all of it, and return the checkpoint's local folder.

    The files in a rank's `own_folder` take the place of those of the same names.
    """
    try:
        document = remote_files.read(f"{url}.json")
    except FileNotFoundError:
        raise FileNotFoundError(
            errno.ENOENT, "There is no such checkpoint. It may have been deleted", url
        ) from None
    manifest = _parse_manifest(url, document)
    files = rank_files.as_seen_by(own_folder, manifest["files"])
    digest = hashlib.sha256(f"{url}/{own_folder}".encode() + document).hexdigest()
    root = os.path.join(_downloads_folder(), digest[:16])
    os.makedirs(root, exist_ok=True)
    prefix = "" if (part := os.path.normpath(part)) == "." else f"{part}/"
    for path in manifest.get("empty_folders", ()):
        if f"{path}/".startswith(prefix):
            os.makedirs(f"{root}/{path}", exist_ok=True)
    wanted = (path for path in files if f"{path}/".startswith(prefix))
    missing = [path for path in wanted if not os.path.exists(f"{root}/{path}")]
    remote_files.for_each(
        lambda path: remote_files.download(f"{url}/{files[path]}", f"{root}/{path}"), missing
    )
    return root


def download_into(folder: str) -> None:
    """Keep this process's downloads in a folder that someone else will delete."""
    global _downloads
    _downloads = folder


def _downloads_folder() -> str:
    global _downloads
    if _downloads is None:
        _downloads = tempfile.mkdtemp(prefix="actorrt-downloads-")
        atexit.register(_delete_downloads, _downloads, os.getpid())
    return _downloads


def _delete_downloads(folder: str, owner: int) -> None:
    if os.getpid() == owner:
        shutil.rmtree(folder, ignore_errors=True)


def _write_manifest(url: str, files: dict[str, int], empty_folders: list[str], **more: object) -> None:
    # The id tells a download of this checkpoint from one of a deleted run that had the same name.
    manifest = {"format_version": MANIFEST_VERSION, "id": os.urandom(8).hex(), "files": files}
    remote_files.write(
        f"{url}.json", json.dumps({**manifest, "empty_folders": empty_folders, **more}).encode()
    )


def _parse_manifest(url: str, document: bytes) -> dict[str, Any]:
    with contextlib.suppress(ValueError, KeyError, TypeError):
        manifest: dict[str, Any] = json.loads(document)
        if manifest["format_version"] > MANIFEST_VERSION:
            raise OSError(f"{url}.json is in a newer format than this actorrt reads. Upgrade actorrt.")
        if all(map(remote_files.stays_inside, [*manifest["files"], *manifest.get("empty_folders", ())])):
            return manifest
    raise OSError(f"{url}.json is damaged. Restore it from a copy.")


def _compare(first: str, second: str) -> tuple[bool, bool]:
    """Whether two objects have the same bytes, and whether they hold the same model."""
    with tempfile.TemporaryDirectory(prefix="actorrt-") as scratch:
        remote_files.download(first, one := f"{scratch}/first")
        remote_files.download(second, other := f"{scratch}/second")
        is_equal = filecmp.cmp(one, other, shallow=False)
        return is_equal, is_equal or hold_same_state(one, other)
