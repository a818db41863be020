"""Several runs side by side, as `actorrt compare` sets them. A run is read again only once it has changed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from actorrt.catalog.comparing import RunFacts, cells_of, differences
from actorrt.catalog.library import Library
from actorrt.runs.formatting.numbers import number_names
from actorrt.runs.formatting.plain_json import name_meant

RUNS_MAX = 8
_LISTING_S = 0.5


class _Known(NamedTuple):
    facts: RunFacts
    metric_names: list[str]


class Comparisons:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._known: dict[str, _Known] = {}

    def of(self, names: Sequence[str]) -> dict[str, Any]:
        listed = {run["name"]: run for run in self._library.overviews(_LISTING_S)[0]}
        meant = [name_meant(name, listed.keys) for name in names]
        self._known = {name: self._up_to_date(name, listed.get(name)) for name in meant}
        runs = [known.facts for known in self._known.values()]
        found = {
            title: None
            if rows is None
            else {name: cells_of(runs, title, it, str) for name, it in rows.items()}
            for title, rows in differences(runs).items()
        }
        return {"runs": [_describe(*known) for known in self._known.values()], "differences": found}

    def _up_to_date(self, name: str, overview: dict[str, Any] | None) -> _Known:
        known = self._known.get(name)
        if known and known.facts.overview == overview:
            return known
        reader = self._library.reader(name)
        return _Known(RunFacts(reader), number_names(reader.summary.ledger.result_samples.values()))


def _describe(facts: RunFacts, metric_names: list[str]) -> dict[str, Any]:
    return {**facts.overview, "metrics": facts.metrics, "metric_names": metric_names, "notes": facts.notes}
