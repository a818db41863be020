"""Reading the logs in the folder of a trial or a replica group, with no cluster."""

import os
import re

from actorrt.storage import log_files
from actorrt.storage.log_files import LogPart as LogPart
from actorrt.storage.run_folder import locate

_NAME = re.compile(r"rank-([0-9]{1,9})\.log")


def log_names(folder: str | os.PathLike[str]) -> list[str]:
    """List the logs in a folder, such as "rank-0.log", by rank. Each stands for its older parts too."""
    return sorted(filter(_NAME.fullmatch, log_files.names_in(locate(folder))), key=rank_of)


def rank_of(name: str) -> int:
    if not (found := _NAME.fullmatch(name)):
        raise ValueError(f"{name!r} is not the name of a log, such as 'rank-0.log'.")
    return int(found[1])


def read_log(
    folder: str | os.PathLike[str], name: str, *, start: int | None = None, bytes_max: int
) -> LogPart:
    """Read a log from `start`, which is 0 or an earlier part's `end`. None reads its last lines.

    A log that does not exist yet is empty, and so is a link.
    """
    rank_of(name)
    return log_files.read(os.path.join(locate(folder), name), start, bytes_max)
