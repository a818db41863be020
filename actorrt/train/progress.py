"""A training run's progress, as one display in a notebook, or else as plain lines on stderr."""

import os
import sys
import time
from typing import Self

from actorrt.runs.elastic_ledger import Attempt, ElasticLedger
from actorrt.runs.notebook import REDRAW_INTERVAL_S, LiveDisplay, in_notebook
from actorrt.runs.opening import Record
from actorrt.runs.text import format_value, printable_lines
from actorrt.storage.metrics import added_names
from actorrt.train.display import history_html, status_line

_INTERVAL_S = 5.0
_METRICS_SHOWN_MAX = 6


class Progress:
    def __init__(self, ledger: ElasticLedger, groups: int, visible: bool, is_resumable: bool) -> None:
        self._ledger = ledger
        self._is_resumable = is_resumable
        self._groups = groups
        self._visible = visible and sys.stderr is not None
        self._shown_s = time.monotonic()
        self._display: LiveDisplay | None = None

    def __enter__(self) -> Self:
        heading = f"Training in {self._ledger.run}"
        if self._visible and in_notebook():
            self._display = LiveDisplay(heading)
            self._draw()
        else:
            self.say(heading)
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        if error_type is not None and self._ledger.outcome is None and self._is_resumable:
            storage, name = os.path.split(self._ledger.run)
            self.say(f"This call ended early. To go on, call it with name={name!r}, storage={storage!r}.")
        self._draw()

    def refresh(self) -> None:
        if self._display is not None and time.monotonic() - self._shown_s >= REDRAW_INTERVAL_S:
            self._shown_s = time.monotonic()
            self._draw()

    def say(self, text: str) -> None:
        if self._display is not None:
            self._display.messages.append(text)
        elif self._visible:
            print(printable_lines(text), file=sys.stderr, flush=True)

    def note(self, record: Record) -> None:
        ledger = self._ledger
        match record:
            case ["result", *_] if not self._display and time.monotonic() - self._shown_s >= _INTERVAL_S:
                self._shown_s = time.monotonic()
                self.say(self._last_result())
            case ["attempt", group, *_]:
                attempt = ledger.latest[group]
                source = f", from iteration {attempt.iteration}" if attempt.iteration else ""
                size = f"{len(attempt.node_ids)} rank(s) on {len(set(attempt.node_ids))} node(s)"
                self.say(f"{self._name(attempt)} starts with {size}{source}.")
            case ["ended", group, "failed" | "lost", *_]:
                attempt = ledger.latest[group]
                assert attempt.failure is not None
                where = f" in {attempt.failure.place}" if attempt.failure.place else ""
                self.say(f"{self._name(attempt)} failed{where}: {attempt.failure.summary.splitlines()[0]}")
            case ["ended", group, "preempted" | "resized" as ending, *_]:
                self.say(f"{self._name(ledger.latest[group])} was {ending}.")
            case ["waiting", shortage, _]:
                self.say(f"Waiting for a node. {shortage}")
            case ["finished", _]:
                self.say(f"Finished. {self._last_result() if ledger.history else ''}".rstrip())

    def _draw(self) -> None:
        if self._display is not None:
            self._display.draw(history_html(self._ledger), status_line(self._ledger))

    def _name(self, attempt: Attempt) -> str:
        group = f" of group {attempt.group}" if self._groups > 1 else ""
        return f"Generation {attempt.generation}{group}"

    def _last_result(self) -> str:
        result = self._ledger.history[-1]
        shown = [item for item in result.items() if item[0] not in added_names(result)]
        values = ", ".join(f"{name}={format_value(value)}" for name, value in shown[:_METRICS_SHOWN_MAX])
        return f"Iteration {self._ledger.iteration}: {values}"
