"""Moving a run aside, so that another can begin under its name."""

import os
import time

from actorrt.storage import remote_files
from actorrt.storage.files import is_url, sync_path


def move_aside(run: str) -> str:
    """Returns its new name. The caller has seen that no controller holds it."""
    target = f"{run}-replaced-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    if is_url(run):
        # Until all is copied nothing is deleted, and the folder is a run until `run.json` goes, last.
        paths = remote_files.files_under(run)
        remote_files.for_each(lambda path: remote_files.copy(f"{run}/{path}", f"{target}/{path}"), paths)
        remote_files.for_each(lambda path: remote_files.delete(f"{run}/{path}"), set(paths) - {"run.json"})
        remote_files.delete(f"{run}/run.json")
    else:
        os.rename(run, target)
        sync_path(os.path.dirname(run))
    return target.rpartition("/")[2]
