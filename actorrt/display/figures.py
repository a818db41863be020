"""What the plots of sweeps and training runs share. Importing this imports matplotlib."""

import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorrt.runs.formatting.numbers import as_number, number_names
from actorrt.runs.formatting.text import printable
from actorrt.storage.metrics import find_metric

try:
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator
except ImportError as error:
    raise ImportError("plot() needs matplotlib: pip install matplotlib.") from error

BLUE, ORANGE, RED = "#3b76af", "#e8710a", "#c62828"
_PANEL_INCHES = (5.2, 3.6)
_COLUMNS_MAX = 3
_NAMES_LISTED_MAX = 30

Point = tuple[float, float]


class _Plot(Figure):
    """A figure that pyplot does not know, since pyplot would keep it and a notebook show it twice."""

    def _repr_png_(self) -> bytes:
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


def new_figure(panel_count: int) -> tuple[Any, list[Any]]:
    rows = math.ceil(panel_count / _COLUMNS_MAX)
    columns = math.ceil(panel_count / rows)
    figure = _Plot(figsize=(_PANEL_INCHES[0] * columns, _PANEL_INCHES[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, place + 1) for place in range(panel_count)]


def finish_panel(panel: Any, title: str, x: str, y: str, log: bool) -> None:
    panel.set_title(title, loc="left")
    panel.set_xlabel(printable(x), parse_math=False)
    panel.set_ylabel(printable(y), parse_math=False)
    if log:
        panel.set_yscale("log")
    panel.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    panel.autoscale_view()
    panel.grid(alpha=0.25)
    panel.spines[["top", "right"]].set_visible(False)
    if panel.get_legend_handles_labels()[0]:
        panel.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderaxespad=0)


def curve(history: Iterable[Mapping[str, Any]], x: str, metric: str) -> list[Point]:
    """The points of a curve. A result that lacks either number is left out, and a NaN leaves a gap."""
    points = (
        (as_number(find_metric(result, x)), as_number(find_metric(result, metric))) for result in history
    )
    return [(across, up) for across, up in points if across is not None and up is not None]


def nothing_to_plot(results: Iterable[Mapping[str, Any]], wanted: Sequence[str]) -> ValueError:
    if not (names := number_names(results)):
        return ValueError("There is nothing to plot: no number has been reported.")
    return ValueError(
        f"There is nothing to plot: no report has numbers for {' and '.join(map(repr, wanted))}. "
        f"The reports hold: {printable(', '.join(names[:_NAMES_LISTED_MAX]))}."
    )
