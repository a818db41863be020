"""Small files at a path or a URL, and writing files so that they survive a power cut."""

import errno
import os
import stat


def is_url(location: str) -> bool:
    return "://" in location and not location.startswith("/")


def sync_descriptor(fd: int) -> None:
    try:
        os.fsync(fd)
    except OSError as error:
        # Some FUSE and CIFS mounts have no such operation. Any other error means that data may be lost.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise


def sync_path(path: str) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        sync_descriptor(fd)
    finally:
        os.close(fd)


def sync_folders_above(path: str) -> None:
    """Flush every entry that leads to `path`, since any folder on the way may be new."""
    path = os.path.abspath(path)
    while not os.path.ismount(path):
        path = os.path.dirname(path)
        try:
            sync_path(path)
        except PermissionError:  # Then it is not ours, and nor is what lies above.
            return


def write_durably(path: str, text: str) -> None:
    """Make `path` appear with all of `text` or not at all."""
    draft = f"{path}.tmp"
    with open(draft, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        sync_descriptor(file.fileno())
    os.rename(draft, path)
    sync_path(os.path.dirname(path))


def replace_file(path: str, data: bytes | memoryview, *, synced: bool = False) -> None:
    """Readers see the old file or all of the new one, even if several processes write it at once."""
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(draft, "wb") as file:
            file.write(data)
        if synced:
            sync_path(draft)
        os.replace(draft, path)
    finally:
        if os.path.exists(draft):
            os.unlink(draft)


def write_file(location: str, data: bytes) -> None:
    """Write a small file to a path, making its folder, or to a URL. It is not synced."""
    if is_url(location):
        from actorrt.storage import remote_files

        remote_files.write(location, data)
        return
    if not os.path.isdir(folder := os.path.dirname(location) or "."):
        os.makedirs(folder, exist_ok=True)
    with open(location, "wb") as file:
        file.write(data)


def read_file(location: str) -> bytes:
    if is_url(location):
        from actorrt.storage import remote_files

        return remote_files.read(location)
    if not stat.S_ISREG(os.stat(location).st_mode):  # A device or a pipe may never end.
        raise OSError(errno.EINVAL, "Not a regular file", location)
    with open(location, "rb") as file:
        return file.read()
