"""The checkpoint that a distributed rank starts from, with its own files where the ranks' differed."""

import json
import os
from collections.abc import Callable

from actorrt.storage.checkpoint import (
    Checkpoint,
    RankCheckpoint,
    ResizedCheckpoint,
    ViewCheckpoint,
    rank_files,
)
from actorrt.storage.files import is_url, read_file


def for_rank(saved: Checkpoint, rank: int, world_size: int, new_folder: Callable[[], str]) -> Checkpoint:
    location, own_folder = str(saved), rank_files.rank_folder(rank, world_size)
    try:
        manifest = json.loads(read_file(f"{location}.json"))
    except FileNotFoundError:  # The function hears of that if it reads the checkpoint.
        return saved
    if (specific := manifest.get("rank_specific")) and specific["world_size"] != world_size:
        return ResizedCheckpoint(location, specific["files"], specific["world_size"], metrics=saved.metrics)
    if is_url(location):
        return RankCheckpoint(location, own_folder, metrics=saved.metrics)
    if not os.path.isdir(os.path.join(location, own_folder)):
        return saved
    rank_files.link_view(location, own_folder, view := new_folder())
    return ViewCheckpoint(view, location, metrics=saved.metrics)
