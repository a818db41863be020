"""A folder that a process gets from `tempfile` is its own, which its name alone cannot show."""

import os
from types import ModuleType
from typing import Any

from actorrt.node.import_hooks import when_imported


def note_from_now() -> list[str]:
    """Returns a list that gains each such folder."""
    folders: list[str] = []

    def wrap(tempfile: ModuleType) -> None:
        make = tempfile.mkdtemp

        def mkdtemp(*args: Any, **keywords: Any) -> Any:
            path = make(*args, **keywords)
            folders.append(os.path.abspath(os.fsdecode(path)))
            return path

        vars(tempfile)["mkdtemp"] = mkdtemp

    when_imported("tempfile", wrap)
    return folders
