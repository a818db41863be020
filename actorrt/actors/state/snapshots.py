"""Snapshots of the user's modules, and what has changed in a module since its snapshot."""

import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from actorrt.actors import worker_state
from actorrt.actors.state.values import ABSENT, ATTRIBUTE, Path, is_fixed, parts_of, read

DEPTH_MAX = 12
_WORKER_CHECKSUM_BYTES_MAX = 16 << 20  # Every worker would pay for more, and few would use it.
_CONTAINERS_MAX = 20_000  # In one walk. The rest are compared by their checksums.

Change = tuple[Path, Any]  # A part, and its new value.
Place = tuple[str, Path]  # A module, and the path from it.


class _Snapshot:
    """Of a value that can change in place. It does not keep that value alive."""

    __slots__ = ("checksum", "identity", "parts")

    def __init__(self, identity: int) -> None:
        self.identity = identity
        self.parts: list[dict[Any, Any]] | None = None  # Each is a snapshot, or a fixed value itself.
        self.checksum: int | None = None


class ModuleSnapshots:
    def __init__(self) -> None:
        self.modules: dict[str, _Snapshot] = {}
        self._places: dict[int, Place] = {}  # By the id of a container: where it was first seen.
        self._containers_left = 0

    def take(self, name: str) -> None:
        self._containers_left = _CONTAINERS_MAX
        self.modules[name] = self._take(sys.modules[name], name, ())

    def place_of(self, value: object) -> Place | None:
        """Where a container is at home, if that is one of the user's modules."""
        place = self._places.get(id(value))
        return place if place and read(sys.modules.get(place[0]), place[1]) is value else None

    def changes(self, name: str, *, renews: bool, is_thorough: bool) -> list[Change]:
        """What has changed in a module since its snapshot.

        With `renews`, the snapshot is updated. Checksums are compared only if `is_thorough`.
        """
        found: list[Change] = []
        self._containers_left = _CONTAINERS_MAX
        snapshot, module = self.modules[name], sys.modules.get(name)
        if snapshot.identity == id(module):
            self._compare(snapshot, module, name, (), found, renews, is_thorough)
        return found

    def _take(self, value: Any, module: str, path: Path) -> Any:
        if path and (is_fixed(value) or _is_dunder(path[-1])):
            return value
        snapshot = _Snapshot(id(value))
        if path and self.place_of(value) not in (None, (module, path)):
            return snapshot
        self._containers_left -= 1
        if len(path) < DEPTH_MAX and self._containers_left > 0 and (parts := parts_of(value)):
            self._places[id(value)] = module, path
            snapshot.parts = [
                {key: self._take(part, module, (*path, (way, key))) for key, part in parts[way].items()}
                for way in range(len(parts))
            ]
        else:
            snapshot.checksum = self._checksum(value)
        return snapshot

    def _checksum(self, value: object) -> int | None:
        from actorrt.actors.state.checksums import checksum_of  # Most modules hold nothing that needs it.

        return checksum_of(value, _WORKER_CHECKSUM_BYTES_MAX if worker_state.is_worker else float("inf"))

    def _compare(
        self,
        snapshot: _Snapshot,
        value: Any,
        module: str,
        path: Path,
        found: list[Change],
        renews: bool,
        is_thorough: bool,
    ) -> bool:
        """Add the changes inside the value. Returns False if it has to be replaced as a whole."""
        if snapshot.parts is None:
            return not is_thorough or snapshot.checksum is None or snapshot.checksum == self._checksum(value)
        if (parts := parts_of(value)) is None:
            return False
        for way, (before, now) in enumerate(zip(snapshot.parts, parts, strict=True)):
            if not (before or now):
                continue
            changed, new_count = [], 0
            for key, part in now.items():
                if (old := before.get(key, ABSENT)) is part:
                    continue
                new_count += old is ABSENT
                if type(old) is _Snapshot and old.identity == id(part):
                    inner = (*path, (way, key))
                    if self._compare(old, part, module, inner, found, renews, is_thorough):
                        continue
                changed.append((key, part))
            if len(before) + new_count > len(now):  # From the end, as a list shrinks.
                changed += [(key, ABSENT) for key in reversed(before) if key not in now]
            for key, part in changed:
                inner = (*path, (way, key))
                if not _is_submodule(part, module, inner):
                    found.append((inner, part))
                if renews and part is ABSENT:
                    del before[key]
                elif renews:
                    before[key] = self._take(part, module, inner)
        return True


def _is_dunder(step: tuple[int, Any]) -> bool:
    """Whether it is a name such as `__dataclass_fields__`, which describes a class and is no state of it."""
    return step[0] == ATTRIBUTE and str(step[1]).startswith("__") and str(step[1]).endswith("__")


def _is_submodule(value: object, module: str, path: Path) -> bool:
    """Importing a module binds it in its package."""
    is_module = issubclass(type(value), ModuleType) and len(path) == 1
    return is_module and sys.modules.get(f"{module}.{path[0][1]}") is value


def leaves_of(value: Any, module: str, path: Path = (), seen: set[int] | None = None) -> Iterator[Change]:
    """Every part of a value with its path, outermost first. A container stands as its type."""
    seen = set() if seen is None else seen
    is_open = not path or not (is_fixed(value) or _is_dunder(path[-1]))
    if not (is_open and len(path) < DEPTH_MAX and (parts := parts_of(value))):
        if not (path and _is_submodule(value, module, path)):
            yield path, None if path and _is_dunder(path[-1]) and not callable(value) else value
        return
    yield path, value if callable(value) and hasattr(value, "__qualname__") else type(value)
    if id(value) not in seen and len(seen) < _CONTAINERS_MAX:
        seen.add(id(value))
        for way, entries in enumerate(parts):
            for key, part in entries.items():
                yield from leaves_of(part, module, (*path, (way, key)), seen)
