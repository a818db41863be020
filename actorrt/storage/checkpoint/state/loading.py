"""Makes the state that one process gets out of those that the ranks saved."""

import os
import pickle
import sys
from collections.abc import Callable
from glob import glob
from pathlib import Path
from typing import Any

from actorrt.storage.checkpoint.rank_files import RANKS_FOLDER
from actorrt.storage.checkpoint.replicated_files import BATCH_NORM_STATISTICS
from actorrt.storage.checkpoint.state import file

Leaves = dict[tuple[Any, ...], Any]


def read_own(fetch: Callable[[str], str], location: str) -> Any:
    """`fetch` gives a folder that has the named file, if the checkpoint does."""
    for name in file.FILE_NAMES:
        if os.path.exists(path := os.path.join(fetch(name), name)):
            return file.read(path)
    if not os.path.isdir(fetch(name)):
        raise FileNotFoundError(f"There is no checkpoint at {location}. It may have been deleted.")
    raise FileNotFoundError(
        f"The checkpoint {location} has no state, as it was not made by report(state=...). "
        "Read its files, as in torch.load(checkpoint / 'model.pt')."
    )


def read_all(fetch: Callable[[str], str]) -> list[Any]:
    """Each distinct state, the lowest rank's first."""
    for part in (*file.FILE_NAMES, RANKS_FOLDER):
        folder = fetch(part)
    others = glob(f"{RANKS_FOLDER}/*-of-*", root_dir=folder)
    others.sort(key=lambda other: int(os.path.basename(other).partition("-")[0]))
    paths = [Path(folder, rank, name) for rank in (".", *others) for name in file.FILE_NAMES]
    return [file.read(str(path), mapped=True) for path in paths if path.exists()]


def with_shards_restored(state: Any, read_everyones: Callable[[], list[Any]]) -> Any:
    if "torch" not in sys.modules or not (own := _shards_of(state)):
        return state
    from actorrt.storage.checkpoint.state import shards

    everyones = [] if all(map(shards.is_in_place, own.values())) else list(map(_shards_of, read_everyones()))
    restored: dict[int, Any] = {}  # Tied weights share one.
    for path, shard in own.items():
        if id(shard) not in restored:
            restored[id(shard)] = shards.restore(shard, [other[path] for other in everyones if path in other])
        state = _with_value(state, path, restored[id(shard)])
    return state


def find_difference(states: list[Any]) -> str | None:
    """Name something that is not the same on all ranks, apart from shards and batch norm's statistics."""
    first, *others = (dict(file.leaves(state, _is_shard)) for state in states)
    for other in others:
        for path in (*first, *other.keys() - first.keys()):
            is_statistic = path and str(path[-1]).endswith(BATCH_NORM_STATISTICS)
            if not (
                path in first and path in other and (is_statistic or _are_alike(first[path], other[path]))
            ):
                return file.in_words(path)
    return None


def _are_alike(first: Any, second: Any) -> bool:
    if _is_shard(first) and _is_shard(second):
        return first["indexes"] != second["indexes"] or _are_alike(
            first["local_shard"], second["local_shard"]
        )
    if (torch := sys.modules.get("torch")) and torch.is_tensor(first) and torch.is_tensor(second):
        as_bytes = (
            it.detach().to_dense().contiguous().reshape(-1).view(torch.uint8) for it in (first, second)
        )
        return first.shape == second.shape and bool(torch.equal(*as_bytes))
    return pickle.dumps(first) == pickle.dumps(second)


def _is_shard(value: Any) -> bool:
    return isinstance(value, dict) and "local_shard" in value and "saved_by" in value


def _shards_of(state: Any) -> Leaves:
    return {path: value for path, value in file.leaves(state, _is_shard) if _is_shard(value)}


def _with_value(node: Any, path: tuple[Any, ...], value: Any) -> Any:
    if not path:
        return value
    if not isinstance(node, tuple):
        node[path[0]] = _with_value(node[path[0]], path[1:], value)
        return node
    items = _with_value(list(node), path, value)
    return type(node)(*items) if hasattr(node, "_fields") else tuple(items)
