"""A run's progress: live in a notebook or on a terminal, or else as plain lines on stderr."""

import os
import sys
import time
from contextvars import ContextVar
from typing import NamedTuple, Protocol, Self

from actorrt._util.notebooks import in_notebook
from actorrt.actors.debugger import screen as shared_screen
from actorrt.display.notebook import NotebookScreen
from actorrt.display.terminal import TerminalScreen
from actorrt.runs.formatting.text import tell
from actorrt.runs.records import Record, Reported
from actorrt.runs.summary import Summary

_WAITING_NOTICE_S = 2.0


class ResumeCommand(NamedTuple):
    line: str
    folder: str  # Where to run it.
    retry_flag: str  # Added to the line, it runs failed trials again.


# `actorrt tune` and the Hydra sweeper set this.
resume_command: ContextVar[ResumeCommand | None] = ContextVar("resume_command", default=None)


class Screen(Protocol):
    interval_s: float  # Between two drawings.

    def say(self, text: str) -> None: ...

    def draw(self, status: str) -> None: ...

    def close(self, status: str, last_words: str | None) -> None: ...


class _PlainLines:
    interval_s = 5.0

    def say(self, text: str) -> None:
        tell(text)

    draw = say

    def close(self, status: str, last_words: str | None) -> None:
        for text in filter(None, (status, last_words)):
            tell(text)


class Progress:
    def __init__(
        self, summary: Summary, *, visible: bool, detached: bool = False, began_s: float | None = None
    ) -> None:
        self._summary = summary
        self._detached = detached
        self._screen = _choose_screen(summary) if visible else None
        self._began_s = self._shown_s = self._news_s = began_s or time.monotonic()
        self._shown_status = ""
        self._unsaid: list[str] = []  # Held back while a debugger has the screen.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self._screen is not None:
            self._say_unsaid(self._screen)
            last_words = self._summary.conclusion() if error is None else self._how_to_go_on()
            self._screen.close(self._timed(self._summary.status_line()), last_words)

    def on_record(self, record: Record) -> None:
        if self._screen is not None and type(record) is not Reported:
            self._news_s = time.monotonic()
            if text := self._summary.describe(record):
                self._unsaid.append(text)
                with shared_screen.lock:
                    if not shared_screen.is_taken:
                        self._say_unsaid(self._screen)

    def refresh(self) -> None:
        with shared_screen.lock:
            if self._screen is not None and not shared_screen.is_taken:
                self._say_unsaid(self._screen)
                self._draw(self._screen)

    def _say_unsaid(self, screen: Screen) -> None:
        unsaid, self._unsaid = self._unsaid, []
        for text in unsaid:
            screen.say(text)

    def _draw(self, screen: Screen) -> None:
        now_s = time.monotonic()
        if now_s - self._shown_s < screen.interval_s:
            return
        self._shown_s, status = now_s, self._summary.status_line()
        awaited = self._summary.waiting_for() if now_s - self._news_s >= _WAITING_NOTICE_S else None
        note = f"; waiting for {awaited} to be free" if awaited else ""
        is_repeated = isinstance(screen, _PlainLines) and status + note == self._shown_status
        if status and not is_repeated:
            self._shown_status = status + note
            screen.draw(self._timed(status) + note)

    def _timed(self, status: str) -> str:
        return status and f"{status} ({time.monotonic() - self._began_s:.1f} s)"

    def _how_to_go_on(self) -> str | None:
        kind, ledger = self._summary.kind, self._summary.ledger
        if not kind.is_resumable or (ledger.end and (ledger.end.failure or ledger.end.state == "finished")):
            return None  # The error has its own advice.
        if command := resume_command.get():
            return f"The {kind.noun} stopped early. To resume: {command.line}"
        storage, name = os.path.split(ledger.run)
        what = "goes on. Attach to it" if self._detached and not ledger.end else "stopped early. Resume it"
        return f"The {kind.noun} {what} with name={name!r}, storage={storage!r}."


def _choose_screen(summary: Summary) -> Screen:
    has_status = bool(summary.status_line())
    if has_status and in_notebook():
        return NotebookScreen(summary)
    tell(summary.heading)
    if has_status and sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        return TerminalScreen(summary)
    return _PlainLines()
