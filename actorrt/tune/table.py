"""The live table of a sweep on a terminal. All text goes in as `Text`, so none is read as markup."""

import sys
from itertools import islice

from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from actorrt.runs.text import format_value, printable
from actorrt.tune.summary import Summary, parameter_value
from actorrt.tune.trial import Trial

_RUNNING_ROWS_MAX = 8
_PARAMETER_COLUMNS_MAX = 6


class LiveTable:
    """The best finished trials, then some running ones, redrawn in place below other output."""

    def __init__(self, summary: Summary) -> None:
        self._summary = summary
        self._parameters = summary.parameters[:_PARAMETER_COLUMNS_MAX]
        self._live = Live(
            console=Console(file=sys.stderr, markup=False, emoji=False, highlight=False),
            auto_refresh=False,
            redirect_stdout=sys.stdout is not None and sys.stdout.isatty(),  # A pipe keeps its output.
        )
        self._live.start()

    def draw(self, note: str = "") -> None:
        summary, metric = self._summary, self._summary.ledger.metric
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for heading in ("trial", "status", *self._parameters):
            table.add_column(Text(printable(heading)), no_wrap=heading in ("trial", "status"))
        for heading in ("iter", *([] if metric is None else [metric])):
            table.add_column(Text(printable(heading)), justify="right", no_wrap=True)
        for place, trial in enumerate(summary.leaders):
            table.add_row(*self._cells(trial), style="bold green" if metric and place == 0 else None)
        for trial in islice(summary.running.values(), _RUNNING_ROWS_MAX):
            table.add_row(*self._cells(trial), style="cyan")
        self._live.update(Group(table, Text(summary.status_line() + note)), refresh=True)

    def say(self, text: str) -> None:
        self._live.console.print(Text(text), soft_wrap=True)

    def close(self) -> None:
        try:
            self.draw()
        finally:
            self._live.stop()

    def _cells(self, trial: Trial) -> list[Text]:
        cells = [trial.id, trial.status.value]
        cells += [parameter_value(trial.config, path) for path in self._parameters]
        cells.append(str(len(trial.history)))
        if (metric := self._summary.ledger.metric) is not None:
            value = trial._last_value(metric)
            cells.append("" if value is None else format_value(value))
        return [Text(cell) for cell in cells]
