"""The folder on its own machine in which a rank works while its gang's folder is on remote storage."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import shutil
import tempfile
from pathlib import Path

from actorrt._util.home_folder import home_dir
from actorrt.storage import log_files, remote_files
from actorrt.storage.checkpoint.names import OWNED_NAME

DOWNLOADS = ".downloads"
_FETCHED = f"{DOWNLOADS}.json"  # The stamps of the files that the attempt began with.
_LOG_NAME = re.compile(r"(rank-\d+\.log)(\.\d+)?")
_WRITTEN_BY_CONTROLLER = ("params.json", "result.json", "progress.csv")

Stamp = tuple[str, int, int]  # A file's path, inode and time of change.


def workspace_of(folder: str, generation: int, rank: int) -> str:
    return f"{_prefix(folder)}{generation}-{rank}"


def set_up(workspace: str, folder: str, generation: int) -> None:
    """Make the workspace, holding the files that earlier attempts left in theirs."""
    os.makedirs(workspace, exist_ok=True)
    for name in os.listdir(workspace):  # Of an attempt that the journal never heard of.
        if not _LOG_NAME.fullmatch(name):
            path = os.path.join(workspace, name)
            (shutil.rmtree if os.path.isdir(path) and not os.path.islink(path) else os.unlink)(path)
    if not generation:
        Path(workspace, _FETCHED).write_text("[]")
        return
    paths = [
        path
        for path in remote_files.files_under(folder)
        if _is_users(path) and remote_files.stays_inside(path)
    ]
    fetched = filter(None, remote_files.for_each(lambda path: _fetch(workspace, folder, path), paths))
    Path(workspace, _FETCHED).write_text(json.dumps(list(fetched)))


def upload_and_delete(workspace: str, folder: str) -> None:
    """Upload the user's files and the log, and delete the workspace."""
    _close(workspace, folder, is_latest=True)


def recover_abandoned(folder: str, generation: int) -> None:
    """Upload and delete the workspaces that killed attempts up to `generation` left on this machine."""
    parent, prefix = os.path.split(_prefix(folder))
    names = os.listdir(parent) if os.path.isdir(parent) else []
    attempts = [(int(name.split("-")[1]), name) for name in names if name.startswith(prefix)]
    for attempt, name in sorted(attempts):
        if attempt <= generation:
            _close(os.path.join(parent, name), folder, is_latest=attempt == generation)


def _upload_changes(workspace: str, folder: str, is_latest: bool) -> None:
    """Upload the files that changed since they were fetched. Another rank may have changed the rest."""
    if not (stamps := Path(workspace, _FETCHED)).exists():  # The user's code never began.
        return
    fetched = set(map(tuple, json.loads(stamps.read_text() or "[]")))
    found = (os.path.join(parent, name) for parent, _, names in os.walk(workspace) for name in names)
    files = filter(_is_users, (os.path.relpath(file, workspace) for file in found if os.path.isfile(file)))
    paths = {path for path in files if _stamp(workspace, path) not in fetched}
    if paths and not is_latest:  # A later attempt has run elsewhere, and its files stand.
        paths -= set(remote_files.files_under(folder))
    remote_files.for_each(lambda path: remote_files.upload(f"{workspace}/{path}", f"{folder}/{path}"), paths)


def _fetch(workspace: str, folder: str, path: str) -> Stamp | None:
    try:
        remote_files.download(f"{folder}/{path}", file := f"{workspace}/{path}")
    except FileNotFoundError:  # A rank that shares the folder has just deleted it.
        return None
    earlier_s = os.path.getmtime(file) - 2  # Or a write within the same tick of the clock would go unseen.
    os.utime(file, (earlier_s, earlier_s))
    return _stamp(workspace, path)


def _stamp(workspace: str, path: str) -> Stamp:
    status = os.stat(f"{workspace}/{path}")
    return path, status.st_ino, status.st_mtime_ns


def _close(workspace: str, folder: str, *, is_latest: bool) -> None:
    with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as stack:
        stack.callback(os.close, lock := os.open(workspace, os.O_RDONLY))
        with contextlib.suppress(OSError):  # With no locks, a log may at worst be saved twice.
            fcntl.flock(lock, fcntl.LOCK_EX)
        _upload_changes(workspace, folder, is_latest)
        for name in {found[1] for found in map(_LOG_NAME.fullmatch, os.listdir(workspace)) if found}:
            _append(os.path.join(workspace, name), f"{folder}/{name}")
        shutil.rmtree(workspace, ignore_errors=True)


def _append(log: str, url: str) -> None:
    with tempfile.TemporaryDirectory(dir=os.path.dirname(log), prefix=DOWNLOADS) as scratch:
        whole = os.path.join(scratch, "whole")
        with contextlib.suppress(FileNotFoundError):
            remote_files.download(url, whole)
        with open(whole, "ab") as target:
            for file in filter(os.path.exists, log_files.files_of(log)):
                size = os.path.getsize(whole)
                if size and size + os.path.getsize(file) > log_files.PART_BYTES_MAX:
                    log_files.rotate(url, lambda _, part: remote_files.upload(whole, part))
                    target.truncate(0)
                with open(file, "rb") as source:
                    shutil.copyfileobj(source, target)
                target.flush()
        remote_files.upload(whole, url)


def _prefix(folder: str) -> str:
    return os.path.join(home_dir(), "staging", f"{hashlib.sha256(folder.encode()).hexdigest()[:16]}-")


def _is_users(path: str) -> bool:
    top = path.partition("/")[0]
    is_ours = top in _WRITTEN_BY_CONTROLLER or top.startswith(DOWNLOADS)
    return not (is_ours or OWNED_NAME.fullmatch(top) or _LOG_NAME.fullmatch(top))
