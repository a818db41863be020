"""The checkpoint that one rank of a team starts from, with its own files where the ranks' differed."""

import logging
import os
from collections.abc import Callable

from actorrt.storage import rank_files
from actorrt.storage.checkpoint import Checkpoint, RankCheckpoint
from actorrt.storage.files import is_url

logger = logging.getLogger("actorrt")


def for_rank(saved: Checkpoint, rank: int, world_size: int, new_folder: Callable[[], str]) -> Checkpoint:
    location, own_folder = str(saved), rank_files.rank_folder(rank, world_size)
    stored = _rank_folders(location)
    if own_folder not in stored:
        if rank == 0 and any(not folder.endswith(f"-of-{world_size}") for folder in stored):
            logger.warning(
                "Another number of ranks saved %s, with different files of one name. Each rank now gets "
                "the lowest rank's, and the others are in its folder %s.",
                location,
                rank_files.RANKS_FOLDER,
            )
        return saved
    if is_url(location):
        return RankCheckpoint(location, own_folder, metrics=saved.metrics)
    rank_files.link_view(location, own_folder, view := new_folder())
    return Checkpoint(view, metrics=saved.metrics)


def _rank_folders(location: str) -> set[str]:
    top = rank_files.RANKS_FOLDER
    try:
        if not is_url(location):
            return {f"{top}/{name}" for name in os.listdir(os.path.join(location, top))}
        from actorrt.storage.remote_checkpoints import files_of

        return {"/".join(path.split("/")[:2]) for path in files_of(location) if path.startswith(f"{top}/")}
    except (FileNotFoundError, NotADirectoryError):
        return set()
