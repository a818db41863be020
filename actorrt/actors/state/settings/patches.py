"""What the user's code assigns to a library's attributes, as in `Image.MAX_IMAGE_PIXELS = None`.

A library's modules are too many to watch, and change by themselves. So the targets are read from the source.
"""

import functools
import re
import sys
from collections.abc import Iterable, Iterator
from types import FunctionType, ModuleType
from typing import Any

from actorrt.actors.state import module_usage
from actorrt.actors.state.values import ABSENT, is_fixed
from actorrt.node.imports import is_own

_TARGET = r"(?m)^([ \t]*)([A-Za-z_]\w*(?:\.\w+)+) *=(?!=)"
_OF_THE_PROCESS = ("sys", "os", "actorrt", "__main__")


@functools.lru_cache(maxsize=4096)
def _targets_in(source: str) -> list[tuple[bool, list[str]]]:
    """The dotted names that this source assigns to, each with whether that is at the top level."""
    found = dict.fromkeys(re.findall(_TARGET, source))
    return [(not indent, target.split(".")) for indent, target in found if not target.startswith("self.")]


def capture(modules: Iterable[str]) -> Iterator[tuple[str, str | None, tuple[str, ...], Any]]:
    """Each library's module, the user's module that assigns on import, the path, and the value."""
    for module in modules:
        names = getattr(sys.modules.get(module), "__dict__", {})
        for is_on_import, (root, *path) in _targets_in(module_usage.source_of(module)):
            if issubclass(type(start := names.get(root)), ModuleType):
                library = start.__name__  # type: ignore[union-attr]
            elif isinstance(start, type):
                library, path = start.__module__, [*start.__qualname__.split("."), *path]
            else:
                continue
            if (
                library in sys.modules
                and library.partition(".")[0] not in _OF_THE_PROCESS
                and not is_own(library)
            ):
                while isinstance(inner := read(library, tuple(path[:1])), ModuleType) and len(path) > 1:
                    if sys.modules.get(f"{library}.{path[0]}") is not inner:
                        break
                    library = f"{library}.{path.pop(0)}"  # It may be imported after its package.
                value = read(library, tuple(path))
                if value is not ABSENT and (
                    is_fixed(value) or isinstance(value, type | FunctionType | list | dict)
                ):
                    yield (
                        library,
                        module if is_on_import and module != "__main__" else None,
                        tuple(path),
                        value,
                    )


def read(library: str, path: tuple[str, ...]) -> Any:
    value = sys.modules[library]
    for name in path:
        try:
            is_plain = isinstance(value, type) and name in vars(value)
            value = vars(value)[name] if is_plain else getattr(value, name)
        except (AttributeError, RuntimeError):
            return ABSENT
    return value


def write(library: str, path: tuple[str, ...], value: Any) -> None:
    if (owner := read(library, path[:-1])) is not ABSENT:
        delattr(owner, path[-1]) if value is ABSENT else setattr(owner, path[-1], value)
