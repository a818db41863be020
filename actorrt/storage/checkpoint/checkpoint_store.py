"""The files of checkpoints: staging, committing and deleting them inside one gang's folder.

A commit is files, then manifest; the caller then writes the journal record, without which the
checkpoint does not exist. The folder is a path or, except for `stage`, a URL.
"""

import contextlib
import filecmp
import json
import os
import shutil
import stat
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from actorrt.storage.checkpoint.names import MANIFEST_VERSION, is_leftover, staged_name
from actorrt.storage.checkpoint.rank_files import manifest_entry, rank_folder
from actorrt.storage.files import is_url, read_file, sync_path, write_durably


def working_folder(folder: str, generation: int, rank: int) -> str:
    """Where on its own machine a rank stages and logs: the gang's folder itself, unless that is a URL."""
    if not is_url(folder):
        return folder
    from actorrt.storage.workspace import workspace_of

    return workspace_of(folder, generation, rank)


def stage(folder: str, generation: int) -> str:
    """Make an empty folder for one rank's shard of a checkpoint, and return its path."""
    path = os.path.join(folder, staged_name(generation))
    os.makedirs(path)
    return path


def commit(folder: str, name: str, shards: Sequence[str | None]) -> None:
    """Merge each rank's staged shard, if it has one, into the durable checkpoint `name`.

    See `rank_files` for the paths that several shards hold with different contents.
    """
    if is_url(folder):
        from actorrt.storage.checkpoint import remote_checkpoints

        remote_checkpoints.commit(folder, name, shards)
        return
    target = os.path.join(folder, name)
    staged = [(rank, os.path.join(folder, shard)) for rank, shard in enumerate(shards) if shard is not None]
    for _, shard in staged:
        _complete_if_relayed(shard)
    os.rename(staged[0][1], target)
    clashes: set[str] = set()
    for rank, shard in staged[1:]:
        differing = _merge(shard, target, os.path.join(target, rank_folder(rank, len(shards))))
        clashes.update(os.path.relpath(path, target) for path in differing)
        shutil.rmtree(shard)
    manifest = {
        "format_version": MANIFEST_VERSION,
        **_sync_tree(target),
        **manifest_entry(clashes, len(shards)),
    }
    write_durably(f"{target}.json", json.dumps(manifest))
    sync_path(gangs := os.path.dirname(folder))
    sync_path(os.path.dirname(gangs))  # The run's own folder, for which the journal's sync vouches.


def delete(folder: str, names: Iterable[str]) -> None:
    if is_url(folder):
        from actorrt.storage.checkpoint import remote_checkpoints

        remote_checkpoints.delete(folder, names)
        return
    for name in names:
        _remove(os.path.join(folder, f"{name}.json"))
        _remove(os.path.join(folder, name))


def delete_leftovers(folder: str, generation: int, keep: Collection[str]) -> None:
    """Delete what attempts up to `generation` staged or half committed, sparing the checkpoints `keep`."""
    if is_url(folder):
        from actorrt.storage import workspace
        from actorrt.storage.checkpoint import remote_checkpoints

        remote_checkpoints.delete_leftovers(folder, generation, keep)
        workspace.recover_abandoned(folder, generation)
        return
    with contextlib.suppress(FileNotFoundError):
        for entry in os.listdir(folder):
            if is_leftover(entry, generation, keep):
                _remove(os.path.join(folder, entry))


def _complete_if_relayed(shard: str) -> None:
    """A shard from a node that does not share the folder comes as files and a manifest."""
    with contextlib.suppress(FileNotFoundError):
        for path in [".", *json.loads(read_file(f"{shard}.json"))["empty_folders"]]:
            os.makedirs(os.path.normpath(os.path.join(shard, path)), exist_ok=True)
        os.unlink(f"{shard}.json")


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _merge(source: str, target: str, aside: str) -> list[str]:
    clashes = []
    for name in sorted(os.listdir(source)):
        theirs, ours = os.path.join(source, name), os.path.join(target, name)
        if not os.path.lexists(ours):
            os.rename(theirs, ours)
        elif all(stat.S_ISDIR(os.lstat(path).st_mode) for path in (theirs, ours)):
            clashes += _merge(theirs, ours, os.path.join(aside, name))
        elif not _are_equal(theirs, ours):
            from actorrt.storage.checkpoint.replicated_files import hold_same_state  # It imports zipfile.

            if not (os.path.isfile(theirs) and os.path.isfile(ours) and hold_same_state(theirs, ours)):
                clashes.append(ours)
            os.makedirs(aside, exist_ok=True)
            os.rename(theirs, os.path.join(aside, name))
    return clashes


def _are_equal(first: str, second: str) -> bool:
    """Links are not followed: what they point to may have been merged already, or be nothing."""
    links = [os.readlink(path) if os.path.islink(path) else None for path in (first, second)]
    return links[0] == links[1] if any(links) else filecmp.cmp(first, second, shallow=False)


def _sync_tree(root: str) -> dict[str, Any]:
    """Flush everything under `root`, and list it for the nodes that will fetch it file by file."""
    sizes, empty_folders = {}, []
    for parent, folders, names in os.walk(root):
        for name in sorted(names):
            if os.path.isfile(path := os.path.join(parent, name)):
                if not os.path.islink(path):
                    sync_path(path)
                sizes[os.path.relpath(path, root)] = os.path.getsize(path)
        if not (folders or names or parent == root):
            empty_folders.append(os.path.relpath(parent, root))
        sync_path(parent)
    return {"files": sizes, "empty_folders": empty_folders}
