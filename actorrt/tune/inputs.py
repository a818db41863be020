"""A sweep's inputs, and which changes of them a resume accepts."""

import re
from collections.abc import Mapping

from actorrt.runs.configs import is_plain
from actorrt.runs.inputs.parts import OF_SOURCE, Fingerprint, differences, in_words
from actorrt.runs.kinds import Resume
from actorrt.runs.records import InputsTaken, Reported, Row
from actorrt.tune.errors import TuneError
from actorrt.tune.search.domains import Choice
from actorrt.tune.search.matching import OptionDigests
from actorrt.tune.search.space import Space, describe, objects_in

OF_A_CONFIG_FILE = "the config file "
_OF_THE_SPACE = "the space's "
_PARAMETERS = f"{_OF_THE_SPACE}list of parameters"
_IN_OPTIONS = re.compile(rf"(option|object) (\d+) of ({_OF_THE_SPACE}.*)", re.DOTALL)
_DISTRIBUTION = re.compile(r"(q?(log)?(uniform|randint|normal)|choice|grid_search)\(")
_RESTART = 'resume="restart" starts again, and keeps the old sweep under another name'


def given_by(space: Space, stop: object) -> dict[str, tuple[object, str | None]]:
    """What `fingerprinting.take` is to know besides the function and the data."""
    given: dict[str, tuple[object, str | None]] = {}
    for path, leaf in space.leaves():
        given[name := f"{_OF_THE_SPACE}{path!r}"] = (leaf, space.description[path])
        if isinstance(leaf, Choice):  # What is not plain data must be known again in a changed list.
            for index, option in enumerate(leaf.options):
                if not is_plain(option):
                    given[f"option {index} of {name}"] = (option, path)
            for index, part in enumerate(objects_in(leaf.options)):
                given[f"object {index} of {name}"] = (part, describe(part))
    given[_PARAMETERS] = (space.parameters, ", ".join(space.parameters))
    thresholds = {name: float(it) for name, it in stop.items()} if isinstance(stop, Mapping) else None
    given["the stop rule"] = (thresholds, repr(stop)) if thresholds else (stop or None, None)
    return given


def of_the_space(inputs: Fingerprint) -> Fingerprint:
    return {
        name: part
        for name, part in inputs.items()
        if name.startswith(_OF_THE_SPACE) or _IN_OPTIONS.match(name)
    }


def without_options(inputs: Fingerprint) -> Fingerprint:
    """Without the parts for single options, which the part for their whole list covers."""
    return {name: part for name, part in inputs.items() if not _IN_OPTIONS.match(name)}


def option_digests(inputs: Fingerprint) -> OptionDigests:
    digests: OptionDigests = {}
    for name, (digest, path) in inputs.items():
        if (found := _IN_OPTIONS.match(name)) and found[1] == "option":
            digests.setdefault(str(path), {})[int(found[2])] = digest
    return digests


def changes_of(old: Fingerprint, new: Fingerprint) -> list[str]:
    """The changes of inputs, in words. Another range or list of options is none, nor is a pin."""
    grown = {name for name in old.keys() & new.keys() if _has_grown(name, old, new)} | _pins(old, new)
    if grown:  # Options that come or go take with them the code and files that only they use.
        grown |= {
            name
            for name in old.keys() ^ new.keys()
            if name.startswith(("the script's ", OF_A_CONFIG_FILE))
            or str((old.get(name) or new[name])[0]).startswith(OF_SOURCE)
        }
    old, new = (
        {name: part for name, part in it.items() if name not in grown}
        for it in map(without_options, (old, new))
    )
    return differences(old, new)


def _has_grown(name: str, old: Fingerprint, new: Fingerprint) -> bool:
    """Whether a parameter has another distribution, in which no object has been edited."""
    (was_digest, was), (digest, now) = old[name], new[name]
    if was_digest == digest or not name.startswith(_OF_THE_SPACE):
        return False
    if not (_DISTRIBUTION.match(was or "") and _DISTRIBUTION.match(now or "")):
        return False
    before, after = _objects(name, old), _objects(name, new)
    edited = {shown for _, shown in before - after} & {shown for _, shown in after - before}
    return was != now and not edited


def _pins(old: Fingerprint, new: Fingerprint) -> set[str]:
    """The parts that differ because a distribution of plain values has become a constant, or the reverse."""
    pins = {
        name
        for ranged, pinned in ((old, new), (new, old))
        for name in of_the_space(ranged).keys() & without_options(pinned).keys()
        if _DISTRIBUTION.match(ranged[name][1] or "")
        and not _objects(name, ranged)
        and not _DISTRIBUTION.match(shown := pinned[name][1] or "")
        and not shown.startswith("sample_from(")
    }
    return pins | {_PARAMETERS} if pins else pins


def _objects(name: str, inputs: Fingerprint) -> set[tuple[str | None, ...]]:
    """The digest and the description of each object in a parameter's options."""
    return {
        tuple(part)
        for key, part in inputs.items()
        if key.startswith("object ") and key.endswith(f" of {name}")
    }


def check_changes(run: str, rows: list[Row], inputs: Fingerprint, resume: Resume) -> bool:
    """Refuse changed inputs, unless they may be accepted. Returns whether to retry the failed trials."""
    earlier = next((row[1] for row in reversed(rows) if row[0] == InputsTaken.__name__), inputs)
    if not (changes := changes_of(earlier, inputs)):
        return False
    has_results = any(row[0] == Reported.__name__ for row in rows)
    pins = _pins(earlier, inputs)
    if resume != "changed" and (has_results or _shown(earlier, pins) != _shown(inputs, pins)):
        raise TuneError(
            f"Cannot resume the sweep in {run}, as its inputs have changed: {in_words(changes)}. "
            f'resume="changed" keeps its trials and goes on; {_RESTART}.'
        )
    return not has_results


def _shown(inputs: Fingerprint, pins: set[str]) -> dict[str, str | None]:
    """How the space reads, apart from its ranges, options and pinned parameters."""
    return {
        name: None if _DISTRIBUTION.match(shown or "") else shown
        for name, (_, shown) in inputs.items()
        if name.startswith(_OF_THE_SPACE) and name not in pins
    }
