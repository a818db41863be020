"""Gives a session's workers one seed for the hashes of strings, so that their sets iterate in one order."""

import os
import zlib
from collections.abc import Mapping

_VARIABLE = "PYTHONHASHSEED"
_ORIGINAL = "_ACTORRT_ORIGINAL_PYTHONHASHSEED"  # "=" and the value that a worker is to see, or "" for none.


def derive(text: str) -> int:
    return zlib.crc32(os.fsencode(text)) or 1


for_workers = derive(str(hash("actorrt")))  # Python cannot tell this process's own seed.


def variables(seed: int | None, env: Mapping[str, str]) -> dict[str, str]:
    """What to add to a fresh interpreter's variables. A seed that the user has chosen stays."""
    if seed is None or env.get(_VARIABLE, "") not in ("", "random"):
        return {}
    return {_VARIABLE: str(seed), _ORIGINAL: f"={env[_VARIABLE]}" if _VARIABLE in env else ""}


def hide() -> None:
    """Restore the variables in the interpreter that was started with them."""
    if original := os.environ.get(_ORIGINAL):
        os.environ[_VARIABLE] = original[1:]
    elif original is not None:
        del os.environ[_VARIABLE]
    os.environ.pop(_ORIGINAL, None)
