"""The numbers in results, for tables, plots and trackers."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from actorrt.storage.metrics import added_names, flatten


def as_number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) else None


def reported_numbers(result: Mapping[str, Any]) -> Iterator[tuple[str, float]]:
    """Yield a result's numbers under flat names, without the fields that actorrt adds."""
    added = added_names(result)
    for name, value in flatten(result):
        if name not in added and (number := as_number(value)) is not None:
            yield name, number


def number_names(results: Iterable[Mapping[str, Any]], *, with_step: bool = False) -> list[str]:
    """Name the metrics that are numbers, in the order in which they first appear."""
    names = {name: None for result in results for name, _ in reported_numbers(result)}
    return [name for name in names if with_step or name != "step"]
