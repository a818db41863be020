"""The folder of a run: `run.json`, which says what the run is, and the journal beside it."""

import json
import os
from pathlib import Path
from typing import Any

from actorrt._util.home_folder import home_dir
from actorrt.errors import ActorrtError
from actorrt.storage import remote_files
from actorrt.storage.damage import damage_named
from actorrt.storage.files import is_url, read_file, sync_folders_above, write_durably, write_file

FORMAT_VERSION = 2

_SETTINGS = "run.json"
_JOURNAL = "journal"


class RunFolderError(ActorrtError):
    """A folder is not a run that this actorrt can open."""


def locate(location: str | os.PathLike[str]) -> str:
    """The absolute path of a folder given as a path or a `file://` URL, or any other URL once checked."""
    if not isinstance(location, str | os.PathLike):
        raise TypeError(f"Expected the path or URL of a folder, not {location!r}.")
    path = os.fspath(location).removeprefix("file://")
    if is_url(path):
        remote_files.check_url(path)
        return path.rstrip("/")
    if path.startswith(("s3:/", "gs:/")):
        raise ValueError(f"{path!r} looks like a URL that lost a slash in a Path. Give the URL as a str.")
    return os.path.abspath(os.path.expanduser(path))


def as_public(location: str) -> Path | str:
    """A Path for a folder on this machine. A URL stays text, since a Path would mangle it."""
    return location if is_url(location) else Path(location)


def run_path(storage: str | os.PathLike[str] | None, name: str) -> str:
    if not isinstance(name, str) or name in ("", ".", "..") or "/" in name or "\0" in name:
        raise ValueError(f"name must be usable as one folder's name, not {name!r}. Put its path in storage.")
    return os.path.join(storage_path(storage), name)


def storage_path(storage: str | os.PathLike[str] | None) -> str:
    return os.path.join(home_dir(), "runs") if storage is None else locate(storage)


def names_in(folder: str) -> list[str]:
    if is_url(folder):
        return remote_files.names_in(folder)
    return os.listdir(folder) if os.path.isdir(folder) else []


def journal_path(run: str) -> str:
    return os.path.join(run, _JOURNAL)


def write_file_soon(location: str, data: bytes) -> None:
    """As `write_file`, but inside a remote run that this process holds it goes with the next sync."""
    if is_url(location):
        from actorrt.storage.journal.remote_journal import journal_over

        if journal := journal_over(location):
            journal.write_with_next_sync(location, data)
            return
    write_file(location, data)


def read_description(run: str) -> tuple[str, dict[str, Any]] | None:
    """The kind and settings of the run in a folder, or None if that has no `run.json`."""
    path = os.path.join(run, _SETTINGS)
    try:
        data = read_file(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with damage_named(path, RunFolderError):
        document = json.loads(data)
        if (version := document["format_version"]) <= FORMAT_VERSION:
            return str(document["kind"]), dict(document["settings"])
    raise RunFolderError(
        f"{path} is in run format {version}, but this actorrt reads up to {FORMAT_VERSION}. Upgrade actorrt."
    )


def check_vacant(run: str) -> None:
    """Raise unless a new run may be made in a folder that has no `run.json`."""
    if not is_url(run) and any(place.is_file() for place in (Path(run), *Path(run).parents)):
        raise RunFolderError(f"{run} is not a folder, so it cannot hold a run.")
    # These are all that an unfinished creation leaves.
    others = set(names_in(run)) - {_JOURNAL, _SETTINGS, f"{_SETTINGS}.tmp"}
    if others and is_url(run):  # Some stores list empty folders.
        others &= {path.partition("/")[0] for path in remote_files.files_under(run)}
    if others:
        raise RunFolderError(f"{run} holds other files and no {_SETTINGS}, so it is not a run.")


def write_settings(run: str, kind: str, settings: dict[str, Any]) -> None:
    """Create `run.json`. The caller holds the run's journal."""
    document = {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}
    path, text = os.path.join(run, _SETTINGS), json.dumps(document, indent=2) + "\n"
    if is_url(run):
        remote_files.write(path, text.encode())
    else:
        write_durably(path, text)
        # Otherwise ranks that outlive a power cut could recreate the folder with no run.json.
        sync_folders_above(run)
