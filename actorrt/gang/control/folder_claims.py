"""Refusing a checkpoint's folder that other trials or replica groups write too.

By the time that one trial reports such a folder, another may have saved over it, and the files do not show
that. So a folder counts as a trial's own only if its name tells that trial from all the others.
"""

import re
from typing import Any

from actorrt.storage.metrics import flatten


class FolderClaims:
    """The controller's record of which gang reports which folder, apart from those that it staged."""

    def __init__(self) -> None:
        self._identities: dict[int, dict[str, Any]] = {}  # What each gang may name a folder after.
        self._owners: dict[str, int] = {}
        self._alone: int | None = None  # The gang that has had no company since it started.

    def on_start(self, key: int, config: object, context: dict[str, Any], *, is_alone: bool) -> None:
        self._identities[key] = {"config": config, "context": context}
        self._alone = key if is_alone else None

    def claim(self, key: int, folder: str, name: str, has_older_files: bool) -> bool:
        """Whether the gang may report `folder`. `name` is the part of that path which its code chose."""
        is_taken = self._owners.get(folder, key) != key
        if key == self._alone:
            is_own = not (is_taken and has_older_files)
        else:
            is_own = not is_taken and self._tells_apart(key, name)
        if is_own:
            self._owners[folder] = key
        return is_own

    def _tells_apart(self, key: int, name: str) -> bool:
        named = {path: text for path, text in self._texts(key).items() if _has_word(name, text)}
        others = (self._texts(other) for other in self._identities if other != key)
        return bool(named) and not any(named.items() <= texts.items() for texts in others)

    def _texts(self, key: int) -> dict[str, str]:
        leaves = flatten(self._identities[key])
        return {path: str(value) for path, value in leaves if isinstance(value, str | int | float)}


def _has_word(name: str, text: str) -> bool:
    edge = r"\d" if text[-1:].isdigit() else "[a-zA-Z]"
    return bool(text) and re.search(rf"(?<!{edge}){re.escape(text)}(?!{edge})", name) is not None
