"""Choosing the line of a failed command's stderr that says what went wrong."""

from collections import deque

_LINES_MAX = 12
_LINE_CHARS_MAX = 500
_HYDRA_HINT = "Set the environment variable HYDRA_FULL_ERROR=1"
_CLOSING_WORDS = (_HYDRA_HINT, "wandb:")  # What libraries print after the error.
_HYDRA_ERRORS = ("Could not ", "Error ", "In '", "Cannot find primary config", "Primary config ")


class FailureLine:
    def __init__(self) -> None:
        self._lines: deque[str] = deque(maxlen=_LINES_MAX)
        self._is_from_hydra = False

    def add(self, line: str) -> None:
        self._is_from_hydra |= line.startswith(_HYDRA_HINT)
        if line.strip() and not line.startswith(_CLOSING_WORDS):
            self._lines.append(line[:_LINE_CHARS_MAX])

    def find(self) -> str | None:
        """The exception of a closing traceback, or Hydra's own error, or else the last line."""
        lines = list(self._lines)
        frames = [at for at, line in enumerate(lines) if line.startswith('  File "')]
        if frames:
            found = [line for line in lines[frames[-1] :] if not line[0].isspace()]
        else:
            found = [line for line in lines if self._is_from_hydra and line.startswith(_HYDRA_ERRORS)]
            found = [line for line in found if not line.startswith("Error executing job")]
        return next(iter(found or lines[-1:]), None)
