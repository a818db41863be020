"""A sweep's inputs, and which changes of them a resume accepts."""

from collections.abc import Mapping
from typing import Any

from actorrt.runs.inputs.parts import Fingerprint, differences, in_words
from actorrt.runs.kinds import Resume
from actorrt.runs.records import InputsTaken, Reported, Row
from actorrt.tune.errors import TuneError
from actorrt.tune.search.space import Space

_OF_THE_SPACE = "the space's "
_RESTART = 'resume="restart" begins anew, and keeps the old sweep under another name'


def given_by(space: Space, stop: object) -> dict[str, tuple[object, str | None]]:
    """What `fingerprinting.take` is to know besides the function and the data."""
    given: dict[str, tuple[object, str | None]] = {
        f"{_OF_THE_SPACE}{path!r}": (leaf, space.description[path]) for path, leaf in space.leaves()
    }
    given[f"{_OF_THE_SPACE}list of parameters"] = (space.parameters, ", ".join(space.parameters))
    thresholds = {name: float(it) for name, it in stop.items()} if isinstance(stop, Mapping) else None
    given["the stop rule"] = (thresholds, repr(stop)) if thresholds else (stop or None, None)
    return given


def of_the_space(inputs: Fingerprint) -> Fingerprint:
    return {name: part for name, part in inputs.items() if name.startswith(_OF_THE_SPACE)}


def check_changes(run: str, rows: list[Row], inputs: Fingerprint, resume: Resume) -> bool:
    """Refuse changed inputs, unless they may be accepted. Returns whether to retry the failed trials."""
    earlier = next((row[1] for row in reversed(rows) if row[0] == InputsTaken.__name__), inputs)
    if not (changes := differences(earlier, inputs)):
        return False
    refusal = f"Cannot resume the sweep in {run}, as its inputs have changed: {in_words(changes)}."
    if _grids(earlier) != _grids(inputs):  # A trial's number says which point of the grid it is.
        raise TuneError(f"{refusal} A grid cannot change within a sweep. {_RESTART}.")
    has_results = any(row[0] == Reported.__name__ for row in rows)
    if resume != "changed" and (has_results or _shown(earlier) != _shown(inputs)):
        raise TuneError(f'{refusal} resume="changed" keeps its trials and goes on; {_RESTART}.')
    return not has_results


def _shown(inputs: Fingerprint) -> dict[str, Any]:
    return {name: shown for name, (_, shown) in of_the_space(inputs).items()}


def _grids(inputs: Fingerprint) -> list[tuple[str, str]]:
    return [item for item in _shown(inputs).items() if (item[1] or "").startswith("grid_search(")]
