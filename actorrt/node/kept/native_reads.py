"""Finds the variables that native code may have read on import, by looking for their names in its files."""

import hashlib
import mmap
import os
from collections.abc import Iterable, Mapping

from actorrt._util import linux

# Their variables have known prefixes, and their files take long to search.
_KNOWN_PACKAGES = {
    *("torch", "nvidia", "triton", "tensorflow", "jaxlib"),
    *("numpy", "scipy", "sklearn", "scikit_learn", "pandas", "pyarrow"),
}
_NAME_CHARS_MIN = 3


class NativeReads:
    def __init__(self, env: Mapping[str, str]) -> None:
        """Call this before the first preload, with the template's variables."""
        self._earlier_files = set(linux.mapped_code())
        self._digests = _digests_of(env)

    def switch_to(self, env: Mapping[str, str]) -> bool:
        """Take on another program's variables. Returns False if a library names one that differs."""
        earlier, self._digests = self._digests, _digests_of(env)
        names = {name for name, _ in earlier.items() ^ self._digests.items() if len(name) >= _NAME_CHARS_MIN}
        # Rust does not end its strings, but a single word would be found within many other strings.
        needles = [os.fsencode(name if "_" in name else f"\0{name}\0") for name in names]
        paths = set(linux.mapped_code()) - self._earlier_files if needles else ()
        return not any(_contains_any(path, needles) for path in paths if not _is_known(path))


def _digests_of(env: Mapping[str, str]) -> dict[str, bytes]:
    """The values themselves may be secret."""
    return {name: hashlib.sha256(os.fsencode(value)).digest() for name, value in env.items()}


def _is_known(path: str) -> bool:
    inside = path.partition("-packages/")[2]
    return inside.partition("/")[0].removesuffix(".libs") in _KNOWN_PACKAGES


def _contains_any(path: str, needles: Iterable[bytes]) -> bool:
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        return any(data.find(needle) >= 0 for needle in needles)
