"""Telling a failure of a run's storage, which stops the run, from a failure of a trial's own code."""

import errno
import os
import tempfile

from actorrt.storage.remote_files import StorageError

FULL_DISK = (errno.ENOSPC, errno.EDQUOT)
_PROBE_BYTES = 1 << 16


def storage_fault(error: BaseException, folder: str, was_saving: bool) -> OSError | None:
    """The fault behind `error`, if storage is to blame. `folder` is where the trial's files go.

    Libraries disguise a full disk (`torch.save` raises a RuntimeError), so the disk itself is asked too.
    """
    seen: set[int] = set()
    cause: BaseException | None = error
    while cause is not None and id(cause) not in seen:
        seen.add(id(cause))
        if isinstance(cause, StorageError):
            return cause
        if was_saving and (code := _full_disk_code(cause)):
            return OSError(code, os.strerror(code), folder)
        cause = cause.__cause__ or cause.__context__
    try:
        with tempfile.TemporaryFile(dir=folder) as probe:
            probe.write(os.urandom(_PROBE_BYTES))
    except OSError as refusal:
        if refusal.errno in FULL_DISK:
            return OSError(refusal.errno, refusal.strerror, folder)
    return None


def _full_disk_code(error: BaseException) -> int | None:
    # By text, since `shutil.copytree` and libraries in other languages keep only that.
    try:
        text = str(error)
    except Exception:
        return None
    return next((code for code in FULL_DISK if os.strerror(code) in text), None)
