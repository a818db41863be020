"""A working directory as a zip file that is named by the hash of its content."""

import contextlib
import hashlib
import io
import os
import shutil
import stat
import zipfile
from collections.abc import Iterator
from typing import Any

PACKAGE_BYTES_MAX = 100 << 20
PACKAGE_FILES_MAX = 50_000
_NEVER_SHIPPED = {".git", "__pycache__"}

_Rules = list[tuple[str, Any]]  # Each .gitignore that applies, with its folder, outermost first.


def _rules_in(folder: str) -> _Rules:
    from pathspec import GitIgnoreSpec

    try:
        with open(os.path.join(folder, ".gitignore"), encoding="utf-8-sig", errors="surrogateescape") as file:
            lines = file.read().splitlines()
    except OSError:
        return []
    valid = []
    for line in lines:
        with contextlib.suppress(ValueError):  # git, too, passes over a pattern that it cannot read.
            GitIgnoreSpec.from_lines([line])
            valid.append(line)
    return [(folder, GitIgnoreSpec.from_lines(valid))]


def _rules_above(root: str) -> _Rules:
    """Those of the enclosing repository, unless they would ignore the very folder that was asked for."""
    rules: _Rules = []
    folder = root
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return []
        rules = _rules_in(folder) + rules
    return [] if _is_ignored(root, True, rules) else rules


def _is_ignored(path: str, is_folder: bool, rules: _Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(os.path.relpath(path, folder) + "/" * is_folder).include
        if verdict is not None:
            return bool(verdict)
    return False


def _walk(folder: str, rules: _Rules, ancestors: frozenset[str]) -> Iterator[str]:
    real = os.path.realpath(folder)
    if real in ancestors:  # A link that leads back up, or the home folder.
        return
    rules = rules + _rules_in(folder)
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name in _NEVER_SHIPPED or _is_ignored(entry.path, entry.is_dir(), rules):
            continue
        if entry.is_file():
            yield entry.path
        elif entry.is_dir() and not os.path.exists(os.path.join(entry.path, "pyvenv.cfg")):
            inside = _walk(entry.path, rules, ancestors | {real})
            if first := next(inside, None):
                yield first
                yield from inside
            elif os.path.realpath(entry.path) not in ancestors | {real}:
                yield entry.path  # An empty folder, which a program may expect to write into.


def list_files(root: str, never: str) -> list[str]:
    """What would be shipped, as relative paths. Nothing beneath `never` is. Raises past the limits."""
    sizes: dict[str, int] = {}
    total = 0
    for path in _walk(root, _rules_above(root), frozenset([os.path.realpath(never)])):
        size = os.path.getsize(path) if os.path.isfile(path) else 0
        sizes[os.path.relpath(path, root) + "/" * os.path.isdir(path)] = size
        total += size
        if total > PACKAGE_BYTES_MAX or len(sizes) > PACKAGE_FILES_MAX:
            largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
            raise ValueError(
                f"working_dir {root} holds more than the limit of {PACKAGE_BYTES_MAX >> 20} MiB in "
                f"{PACKAGE_FILES_MAX} files. The largest so far: "
                + ", ".join(f"{name} ({sizes[name] / 2**20:.1f} MiB)" for name in largest)
                + ". List data and outputs in its .gitignore."
            )
    return list(sizes)


def pack_files(root: str, names: list[str]) -> bytes:
    """Equal content gives equal bytes, whatever the files' times."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name in names:
            if not name.isprintable():
                raise ValueError(
                    f"Cannot ship {name!r}: its name is not text. Rename it, or list it in .gitignore."
                )
            if name.endswith("/"):
                zipped.mkdir(name, 0o755)
                continue
            with open(os.path.join(root, name), "rb") as file:
                info = zipfile.ZipInfo(name)
                info.external_attr = (
                    0o755 if os.fstat(file.fileno()).st_mode & stat.S_IXUSR else 0o644
                ) << 16
                zipped.writestr(info, file.read(), zipfile.ZIP_DEFLATED, compresslevel=1)
    return archive.getvalue()


def hash_of(data: bytes | memoryview) -> str:
    return hashlib.sha256(data).hexdigest()


def unpack_files(data: bytes, folder: str) -> None:
    """The folder appears whole or not at all, even if several daemons unpack it at once."""
    draft = f"{folder}.{os.urandom(6).hex()}"
    os.makedirs(draft, mode=0o700)
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as zipped:
            for info in zipped.infolist():
                os.chmod(zipped.extract(info, draft), info.external_attr >> 16 & 0o755)
        os.rename(draft, folder)
    except OSError:
        if not os.path.isdir(folder):
            raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)
