"""The filters of `warnings`, in a form that imports no library and compiles no pattern in advance."""

import re
import sys
import warnings
from typing import Any

Filter = tuple[str, str | None, str, str, str | None, int]  # The category is its module and its name.


class _Pattern:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self._flags = pattern, flags

    def match(self, text: str) -> object:
        return re.match(self.pattern, text, self._flags)


class _NamedCategory(type):
    """Stands for a class of warnings that this process has not imported yet."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any((it.__module__, it.__name__) == (cls.__module__, cls.__name__) for it in other.__mro__)


def _plain(entry: Any) -> Filter:
    action, message, category, module, line = entry
    module = f"{re.escape(module)}\\Z" if isinstance(module, str) else module and module.pattern
    return action, message and message.pattern, category.__module__, category.__name__, module, line


_DEFAULTS = [
    ("default", None, "builtins", "DeprecationWarning", "__main__\\Z", 0),
    *(
        ("ignore", None, "builtins", f"{name}Warning", None, 0)
        for name in ("Deprecation", "PendingDeprecation", "Import", "Resource")
    ),
]


def capture() -> list[Filter] | None:
    filters = list(map(_plain, warnings.filters))
    return None if filters == _DEFAULTS else filters


def restore(filters: list[Filter]) -> None:
    own = {_plain(entry): entry for entry in warnings.filters}
    entries = [own.pop(plain, None) or _rebuild(*plain) for plain in filters]
    entries += [entry for plain, entry in own.items() if plain not in _DEFAULTS]
    warnings.resetwarnings()
    all_filters: Any = warnings.filters
    all_filters.extend(entries)


def _rebuild(action: str, message: str | None, home: str, name: str, module: str | None, line: int) -> object:
    category = getattr(sys.modules.get(home), name, None) or _NamedCategory(
        name, (Warning,), {"__module__": home}
    )
    return (
        action,
        message and _Pattern(message, re.IGNORECASE),
        category,
        module and _Pattern(module, 0),
        line,
    )
