"""Notices when a fresh interpreter would no longer import what a template has."""

import contextlib
import importlib
import os
import sys
import time
from collections.abc import Iterable
from importlib.machinery import ModuleSpec, PathFinder

from actorrt.node.imports import is_library

_REST_PER_SCAN = 20  # Scanning every file takes at most a twentieth of the template's time.

Stamp = tuple[int, int, int] | None


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


class Freshness:
    """Watches a template's files.

    The folders on the import path are checked before every fork, since installers always touch them.
    """

    def __init__(self) -> None:
        self._folders = {folder: stamp_of(folder) for folder in sys.path}
        self._files: dict[str, Stamp] = {}
        self._library_files: dict[str, Stamp] = {}  # Those of them that people may edit in place.
        self._top_level: dict[str, str | None] = {}
        self._next_scan_s = 0.0

    def add(self, specs: Iterable[ModuleSpec]) -> None:
        for spec in specs:
            if spec.has_location and spec.origin:
                self._files[spec.origin] = stamp_of(spec.origin)
                if is_library(spec.name):
                    self._library_files[spec.origin] = self._files[spec.origin]
                if "." not in spec.name:
                    self._top_level[spec.name] = spec.origin

    def find_change(self, *, at_once: bool = False) -> str | None:
        """With `at_once`, every file is checked, however recent the last scan."""
        if not self._files:
            return None
        for folder, stamp in self._folders.items():
            if (current := stamp_of(folder)) != stamp:
                self._folders[folder] = current
                if name := self._find_shadowed(folder):
                    return f"{name} now comes from {folder}"
                if any(origin and origin.startswith(folder + os.sep) for origin in self._top_level.values()):
                    self._next_scan_s = 0
        started_s = time.monotonic()
        if started_s < self._next_scan_s and not at_once:
            return None
        files = self._files if at_once or not self._next_scan_s else self._library_files
        changed = next((path for path, stamp in files.items() if stamp_of(path) != stamp), None)
        self._next_scan_s = started_s + _REST_PER_SCAN * (time.monotonic() - started_s)
        return changed and f"{changed} has changed"

    def _find_shadowed(self, folder: str) -> str | None:
        importlib.invalidate_caches()
        with contextlib.suppress(OSError):
            for name in {entry.partition(".")[0] for entry in os.listdir(folder)} & self._top_level.keys():
                spec = PathFinder.find_spec(name)
                if spec and spec.origin and spec.origin != self._top_level[name]:
                    return name
        return None
