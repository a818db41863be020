"""Finding a run by its name, its path or its URL."""

import difflib
import os

from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import printable
from actorrt.storage.files import is_url
from actorrt.storage.run_folder import locate, names_in, read_description, run_path, storage_path


def existing_storage(storage: str | None) -> str:
    """Return the storage's folder, or raise if it is missing. The default one need not exist yet."""
    folder = storage_path(storage)
    if storage is not None and not is_url(folder) and not os.path.isdir(folder):
        raise ActorrtError(
            f"{printable(folder)} is not a folder. Set --storage to the folder that holds the runs."
        )
    return folder


def find_run(run: str | os.PathLike[str], storage: str | os.PathLike[str] | None) -> str:
    """The folder of a run that is given by its name under `storage`, its path or its URL."""
    is_name, run = isinstance(run, str) and "/" not in run and run not in (".", ".."), os.fspath(run)
    places = [run_path(storage, run)] if is_name else []
    if storage is None or not is_name:
        places.append(locate(run))
    if found := next(filter(read_description, places), None):
        return found
    if not is_name:
        raise ActorrtError(
            f"There is no run in {printable(places[0])}. Give the folder that has its run.json."
        )
    folder = storage_path(storage)
    names = [name for name in names_in(folder) if name != run]
    near = sorted(name for name in names if name.startswith(run))[-3:] or difflib.get_close_matches(
        run, names
    )
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else "`actorrt runs` lists those there."
    if os.path.isdir(run) and storage is None:
        hint = f"If {run!r} is a folder of runs, give it as --storage."
    raise ActorrtError(f"There is no run named {run!r} in {printable(folder)}. {hint}")
