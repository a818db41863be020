"""A process's output as lines of text."""

import re

_LINE_BYTES_MAX = 1 << 20
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_TAIL_BYTES_MAX = 1 << 16
_TAIL_LINES_MAX = 20
_TAIL_LINE_CHARS_MAX = 500
_LINES_BEFORE_CRASH = 5

# faulthandler lists every thread, innermost frame first, then the C stack and the extension modules.
_CRASH = "Fatal Python error: "
_CRASHED_THREAD = re.compile(r"^(?:Current thread 0x|Stack \().*\n(?:  .*\n)*", re.MULTILINE)


class Lines:
    """Cuts one stream into lines, each as a terminal would leave it."""

    def __init__(self) -> None:
        self._partial = b""

    def feed(self, data: bytes) -> list[str]:
        """Return the lines that `data` completes. Empty `data` ends the stream."""
        *lines, partial = (self._partial + (data or b"\n")).split(b"\n")
        self._partial = partial[-_LINE_BYTES_MAX:]
        # Of a progress bar that redraws itself only the last state counts.
        shown = (line.rstrip(b"\r").rpartition(b"\r")[2].decode("utf-8-sig", "replace") for line in lines)
        return [_COLOUR.sub("", line) for line in shown if line]


class StderrTail:
    """The last lines that a process wrote to stderr, for the report of its death."""

    def __init__(self) -> None:
        self._data = b""

    def add(self, data: bytes) -> None:
        self._data = (self._data + data)[-_TAIL_BYTES_MAX:]

    def lines(self) -> list[str]:
        """After a crash, these end with the Python frames of the thread that crashed."""
        if not self._data:
            return []
        text = "\n".join(Lines().feed(self._data + b"\n"))
        before, crash, report = text.rpartition(_CRASH)
        if crash and (thread := _CRASHED_THREAD.search(f"{report}\n")):
            headline = crash + report.partition("\n")[0]
            lines = [*before.splitlines()[-_LINES_BEFORE_CRASH:], headline, *thread[0].splitlines()]
        else:
            lines = text.splitlines()[-_TAIL_LINES_MAX:]
        return [line[:_TAIL_LINE_CHARS_MAX] for line in lines[:_TAIL_LINES_MAX]]

    def quoted(self) -> str:
        """The lines under a heading, to follow a sentence. Empty if there are none."""
        lines = "".join(f"\n    {line}" for line in self.lines())
        return lines and f"\nIts last lines on stderr:{lines}"
