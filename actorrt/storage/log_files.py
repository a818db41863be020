"""Logs that rotate. A full `x.log` becomes `x.log.1`, the next `x.log.2`, and only the latest few are kept.

A part keeps its number for good, so a reader's position stays valid however often the log rotates.
"""

import contextlib
import errno
import os
import re
import stat
from collections.abc import Callable
from typing import NamedTuple

from actorrt.storage import remote_files
from actorrt.storage.files import is_url

PART_BYTES_MAX = 16 << 20
OLD_PARTS_MAX = 3
_POSITIONS_PER_PART = 1 << 34  # Positions stay exact in JavaScript for terabytes of output.
_READ_TRIES_MAX = 5


class LogPart(NamedTuple):
    text: str
    end: int  # Where the next read starts.
    skipped: bool  # There was output between the start that was asked for and `text`.


def rank_log(folder: str, rank: int) -> str:
    return os.path.join(folder, f"rank-{rank}.log")


def append(path: str, data: bytes, part_bytes_max: int = PART_BYTES_MAX) -> None:
    """The file is open only meanwhile, so that a daemon holds no descriptor for each worker's log."""
    try:
        file = open(path, "ab")  # noqa: SIM115
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        file = open(path, "ab")  # noqa: SIM115
    with file:
        room = max(part_bytes_max - file.tell(), 0)
        if len(data) <= room:
            file.write(data)
            return
        cut = data.find(b"\n") + 1  # The line that is under way ends in this part.
        file.write(data[:cut])
    rotate(path)
    with open(path, "ab") as file:
        file.write(data[cut:])


def rotate(path: str, move: Callable[[str, str], object] = os.rename) -> None:
    """`move` gets `path` and the new part's."""
    numbers = old_parts(path)
    move(path, f"{path}.{max(numbers, default=0) + 1}")
    for number in numbers[: 1 - OLD_PARTS_MAX]:
        _delete_file(f"{path}.{number}")


def rotate_if_full(path: str) -> None:
    """For a log that other processes keep open to append. What they write during the copy may be lost."""

    def copy_and_empty(source: str, target: str) -> None:
        import shutil

        shutil.copyfile(source, target)
        os.truncate(source, 0)

    if _size(path) > PART_BYTES_MAX:
        rotate(path, copy_and_empty)


def files_of(path: str) -> list[str]:
    """Oldest first."""
    return [*(f"{path}.{number}" for number in old_parts(path)), path]


def delete(path: str) -> None:
    with contextlib.suppress(OSError):
        for file in files_of(path):
            _delete_file(file)


def _delete_file(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        (remote_files.delete if is_url(path) else os.unlink)(path)


def old_parts(path: str) -> list[int]:
    """Their numbers, oldest first."""
    folder, name = os.path.split(path)
    pattern = re.compile(re.escape(name) + r"\.([1-9][0-9]*)")
    return sorted(int(found[1]) for found in map(pattern.fullmatch, names_in(folder)) if found)


def names_in(folder: str) -> list[str]:
    """On a disk, only plain files count."""
    if is_url(folder):
        return remote_files.names_in(folder)
    with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as entries:
        return [entry.name for entry in entries if entry.is_file(follow_symlinks=False)]
    return []


def read(path: str, start: int | None, bytes_max: int) -> LogPart:
    """From the position `start`, of which 0 is the first, or with None the last whole lines that fit."""
    if bytes_max < 4 or (start or 0) < 0:  # The longest character must fit.
        raise ValueError(f"A log is read from 0 or later, by 4 bytes or more, not {start} and {bytes_max}.")
    numbers = old_parts(path)
    for _ in range(_READ_TRIES_MAX):
        files = {number - 1: f"{path}.{number}" for number in numbers} | {max(numbers, default=0): path}
        part = _read_tail(files, bytes_max) if start is None else _read_from(files, start, bytes_max)
        earlier, numbers = numbers, old_parts(path)
        if earlier == numbers:
            return part
    return LogPart("", start or 0, False)  # It rotates faster than it can be read.


def _read_from(files: dict[int, str], start: int, bytes_max: int) -> LogPart:
    first, offset = divmod(start, _POSITIONS_PER_PART)
    if first > max(files):  # The log was deleted, and has begun again.
        first, offset = 0, 0
    data, end = b"", start
    for index, path in files.items():
        if index >= first and len(data) < bytes_max:
            at = offset if index == first else 0
            chunk = _read_range(path, at, bytes_max - len(data))
            data += chunk
            end = index * _POSITIONS_PER_PART + at + len(chunk)
    held = min(_unfinished_bytes(data), end % _POSITIONS_PER_PART)
    return LogPart(data[: len(data) - held].decode(errors="replace"), end - held, first < min(files))


def _read_tail(files: dict[int, str], bytes_max: int) -> LogPart:
    room, start = bytes_max, 0
    for index, path in reversed(files.items()):
        size = _size(path)
        start = index * _POSITIONS_PER_PART + max(size - room, 0)
        if (room := room - size) < 0:
            break
    text, end, _ = _read_from(files, start, bytes_max)
    if room < 0:
        text = text.partition("\n")[2] or text.lstrip("\N{REPLACEMENT CHARACTER}")
    return LogPart(text, end, start > 0)


def _unfinished_bytes(data: bytes) -> int:
    """Of a character whose rest is yet to be read."""
    found = re.search(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z", data[-3:])
    return len(found[0]) if found else 0


def _size(path: str) -> int:
    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
        if is_url(path):
            return remote_files.size(path)
        status = os.lstat(path)
        return status.st_size if stat.S_ISREG(status.st_mode) else 0
    return 0


def _read_range(path: str, offset: int, size: int) -> bytes:
    if (size := min(size, _size(path) - offset)) <= 0:
        return b""
    try:
        if is_url(path):
            return remote_files.read(path, offset, offset + size)
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ELOOP):
            return b""
        raise
    try:
        return os.pread(fd, size, offset)
    finally:
        os.close(fd)
