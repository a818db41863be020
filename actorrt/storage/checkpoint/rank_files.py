"""Files of one name that ranks saved with different contents.

The lowest rank's has the name in the checkpoint. Each other rank's is under `.ranks/<rank>-of-<world size>/`,
and takes its place when that rank restores at the same size. The manifest lists those whose contents, and
not only their bytes, differ: at another size these are refused.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import PurePosixPath

RANKS_FOLDER = ".ranks"


def rank_folder(rank: int, world_size: int) -> str:
    return f"{RANKS_FOLDER}/{rank}-of-{world_size}"


def manifest_entry(rank_specific: Collection[str], world_size: int) -> dict[str, object]:
    entry = {"world_size": world_size, "files": sorted(rank_specific)}
    return {"rank_specific": entry} if rank_specific else {}


def parents_of(paths: Iterable[str]) -> set[str]:
    return {str(parent) for path in paths for parent in PurePosixPath(path).parents}


def collides(path: str, files: Collection[str], folders: Collection[str]) -> bool:
    """Whether a file at `path` would take the place of one of `folders`, or lie beneath one of `files`."""
    return path in folders or any(parent in files for parent in parents_of([path]))


def as_seen_by(own_folder: str, stored: Collection[str]) -> dict[str, str]:
    """Map the name of each file that a rank sees to the stored file that it gets."""
    own = {path.removeprefix(f"{own_folder}/"): path for path in stored if path.startswith(f"{own_folder}/")}
    folders = parents_of(own)
    return {path: path for path in stored if not (own and collides(path, own, folders))} | own


def link_view(checkpoint: str, own_folder: str, view: str) -> None:
    """Fill the empty folder `view` with links to a local checkpoint's files, as one rank saved them."""
    _link_missing(os.path.join(checkpoint, own_folder), view)
    _link_missing(checkpoint, view)


def _link_missing(source: str, target: str) -> None:
    for entry in list(os.scandir(source)):
        path = os.path.join(target, entry.name)
        if entry.is_dir(follow_symlinks=False):
            if not os.path.lexists(path):
                os.mkdir(path)
            if os.path.isdir(path) and not os.path.islink(path):
                _link_missing(entry.path, path)
        elif not os.path.lexists(path):
            try:
                os.link(entry.path, path, follow_symlinks=False)
            except OSError:  # Some file systems have no hard links.
                os.symlink(entry.path, path)
