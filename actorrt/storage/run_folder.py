"""The folder of a run: `run.json`, which says what the run is, and the journal beside it."""

import json
import os
from pathlib import Path
from typing import Any

from actorrt.errors import ActorrtError
from actorrt.home import home_dir
from actorrt.storage import remote
from actorrt.storage.files import is_url, read_file, write_durably

FORMAT_VERSION = 1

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
        remote.check_url(path)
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
    return os.path.join(os.path.join(home_dir(), "runs") if storage is None else locate(storage), name)


def journal_path(run: str) -> str:
    return os.path.join(run, _JOURNAL)


def read_settings(run: str, kind: str) -> dict[str, Any] | None:
    """The settings of the run in a folder, or None if a new run may be made there."""
    path = os.path.join(run, _SETTINGS)
    try:
        document = json.loads(read_file(path))
        version, found_kind, settings = (document[key] for key in ("format_version", "kind", "settings"))
        too_new = version > FORMAT_VERSION
    except FileNotFoundError:
        names = remote.names_in(run) if is_url(run) else os.listdir(run) if os.path.isdir(run) else []
        if set(names) - {_JOURNAL, _SETTINGS, f"{_SETTINGS}.tmp"}:  # All that an unfinished creation leaves.
            raise RunFolderError(f"{run} holds other files and no {_SETTINGS}, so it is not a run.") from None
        return None
    except NotADirectoryError:
        raise RunFolderError(f"{run} is not a folder, so it cannot hold a run.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise RunFolderError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None
    if too_new:
        raise RunFolderError(
            f"{path} is in run format {version}, but this actorrt reads up to {FORMAT_VERSION}. "
            "Upgrade actorrt."
        )
    if found_kind != kind:
        raise RunFolderError(f"{run} holds a {found_kind}, not a {kind}.")
    return dict(settings)


def write_settings(run: str, kind: str, settings: dict[str, Any]) -> None:
    """Create `run.json`. The caller holds the run's journal."""
    document = {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings}
    path, text = os.path.join(run, _SETTINGS), json.dumps(document, indent=2) + "\n"
    if is_url(run):
        remote.write(path, text.encode())
    else:
        write_durably(path, text)
