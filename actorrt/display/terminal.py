"""A run's table on a terminal, redrawn in place below other output."""

import contextlib
import sys
from typing import Any

from actorrt.actors.debugger import screen
from actorrt.runs.formatting.text import printable, printable_lines, tell
from actorrt.runs.summary import Summary

_ROWS_MAX = 8


class TerminalScreen:
    """rich is slow to import, so a run that ends before its first drawing gets plain lines."""

    interval_s = 0.2

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._live: Any = None
        self._has_drawn = False

    def say(self, text: str) -> None:
        if self._live is None:
            tell(text)
            return
        with contextlib.suppress(OSError):  # The terminal has hung up, which must not end the run.
            self._live.console.print(printable_lines(text), soft_wrap=True)

    def draw(self, status: str) -> None:
        if self._live is None:  # Of several displays, as of a map within a map, the latest has the screen.
            if self._has_drawn and screen.erasers:
                return
            for erase in list(screen.erasers):
                erase()
            self._has_drawn = True

        from rich import box
        from rich.console import Console, Group
        from rich.live import Live
        from rich.table import Table
        from rich.text import Text

        headings, rows, first_is_best = self._summary.table(_ROWS_MAX, is_narrow=True)
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for place, heading in enumerate(headings):
            table.add_column(Text(printable(heading)), no_wrap=place in (0, 1, len(headings) - 1))
        for place, row in enumerate(rows):
            table.add_row(*map(Text, row), style="bold green" if first_is_best and place == 0 else None)
        with contextlib.suppress(OSError):
            if self._live is None:
                self._live = Live(
                    console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
                    auto_refresh=False,
                    redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),  # A pipe keeps its own.
                )
                self._live.start()
                self._live.console.show_cursor()  # Or a kill would leave the terminal without it.
                screen.erasers.add(self._erase)
            self._live.update(Group(*[table] * bool(rows), Text(printable(status))), refresh=True)

    def close(self, status: str, last_words: str | None) -> None:
        with screen.lock:
            if self._live is None:
                tell(status)
            else:
                self.draw(status)
                self._stop()
        if last_words:
            tell(last_words)

    def _erase(self) -> None:
        self._live.transient = True
        self._stop()

    def _stop(self) -> None:
        screen.erasers.discard(self._erase)
        live, self._live = self._live, None
        with contextlib.suppress(OSError):
            live.stop()
