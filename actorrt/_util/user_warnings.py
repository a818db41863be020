"""Warnings that point at the user's own line, however many of our frames and asyncio's lie between."""

import sys
import traceback
import warnings

_SKIPPED_PACKAGES = ("actorrt", "asyncio", "contextlib", "uvloop")


def warn(message: str) -> None:
    level = 1
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _SKIPPED_PACKAGES:
            break
        level += 1
    warnings.warn(message, stacklevel=level)
