"""The files of checkpoints: staging, committing and deleting them inside one gang's folder.

A commit is files, then manifest; the caller then writes the journal record, without which the
checkpoint does not exist. Every name holds the gang's generation, so attempts never share a folder.
"""

import contextlib
import filecmp
import json
import os
import re
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence

from actorrt.storage.files import sync_path, write_durably

MANIFEST_VERSION = 1

_OWNED_NAME = re.compile(r"(?P<checkpoint>checkpoint_\d+-(\d+))(\.json(\.tmp)?)?|\.staged-(\d+)-\w+")


def checkpoint_name(iteration: int, generation: int) -> str:
    return f"checkpoint_{iteration:06d}-{generation}"


def stage(folder: str, generation: int) -> str:
    """Make an empty folder for one rank's shard of a checkpoint, and return its path."""
    path = os.path.join(folder, f".staged-{generation}-{os.urandom(6).hex()}")
    os.makedirs(path)
    return path


def commit(folder: str, name: str, shards: Sequence[str]) -> list[str]:
    """Merge staged shards, lowest rank first, into the durable checkpoint `name`.

    Returns the paths that several shards held with different contents.
    """
    target = os.path.join(folder, name)
    os.rename(os.path.join(folder, shards[0]), target)
    clashes: list[str] = []
    for shard in shards[1:]:
        clashes += _merge(os.path.join(folder, shard), target)
        shutil.rmtree(os.path.join(folder, shard))
    manifest = {"format_version": MANIFEST_VERSION, "files": _sync_tree(target)}
    write_durably(f"{target}.json", json.dumps(manifest))
    sync_path(os.path.dirname(folder))
    return [os.path.relpath(path, target) for path in clashes]


def delete(folder: str, names: Iterable[str]) -> None:
    for name in names:
        _remove(os.path.join(folder, f"{name}.json"))
        _remove(os.path.join(folder, name))


def delete_leftovers(folder: str, generation: int, keep: Collection[str]) -> None:
    """Delete what attempts up to `generation` staged or half committed, sparing the checkpoints `keep`."""
    with contextlib.suppress(FileNotFoundError):
        for entry in os.listdir(folder):
            match = _OWNED_NAME.fullmatch(entry)
            if match and int(match[2] or match[5]) <= generation and match["checkpoint"] not in keep:
                _remove(os.path.join(folder, entry))


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _merge(source: str, target: str) -> list[str]:
    clashes = []
    for name in sorted(os.listdir(source)):
        theirs, ours = os.path.join(source, name), os.path.join(target, name)
        if not os.path.lexists(ours):
            os.rename(theirs, ours)
        elif all(stat.S_ISDIR(os.lstat(path).st_mode) for path in (theirs, ours)):
            clashes += _merge(theirs, ours)
        elif not filecmp.cmp(theirs, ours, shallow=False):
            clashes.append(ours)
    return clashes


def _sync_tree(root: str) -> dict[str, int]:
    """Flush everything under `root`, and return the size of each file."""
    sizes = {}
    for parent, _, names in os.walk(root):
        for name in sorted(names):
            path = os.path.join(parent, name)
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode):
                sync_path(path)
                sizes[os.path.relpath(path, root)] = status.st_size
        sync_path(parent)
    return sizes
