"""Writing files so that they survive a power cut."""

import os


def sync_path(path: str) -> None:
    """Flush a file's contents, or a folder's entries, to the disk."""
    fd = os.open(path, os.O_RDONLY)
    try:
        os.fsync(fd)
    finally:
        os.close(fd)


def write_durably(path: str, text: str) -> None:
    """Make `path` appear with all of `text` or not at all."""
    draft = f"{path}.tmp"
    with open(draft, "w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    os.rename(draft, path)
    sync_path(os.path.dirname(path))
