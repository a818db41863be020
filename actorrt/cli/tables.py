"""Tables and times for a terminal."""

import time
from collections.abc import Iterator, Sequence

from actorrt.runs.formatting.text import printable

ROWS_MAX = 50


def table(header: Sequence[str], rows: Sequence[Sequence[object]], rows_max: int = ROWS_MAX) -> Iterator[str]:
    cells = [[printable(str(cell)) for cell in row] for row in (header, *rows[:rows_max])]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()
    if len(rows) > rows_max:
        yield f"  ... and {len(rows) - rows_max} more; see --json"


def moment(time_s: float | None) -> str:
    return "-" if time_s is None else time.strftime("%Y-%m-%d %H:%M", time.localtime(time_s))
