"""A sweep's kind of run, and which changes of its settings forbid a resume."""

from actorrt.runs.opening import RunKind, Settings, changed
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import RECORDS_VERSION


def _changes(found: Settings, wanted: Settings) -> list[str]:
    names = ["metric", "mode", "checkpoints"] + ["seed"] * (wanted["seed"] is not None)
    changes = changed(found, wanted, names)
    old, new = found["space"], wanted["space"]
    for path in {**old, **new}:
        if old.get(path) != new.get(path):
            was, now = (_shorten(space.get(path, "absent")) for space in (old, new))
            changes.append(f"the space's {path!r} was {was} and is now {now}")
    if not changes and found["parameters"] != wanted["parameters"]:  # Their order decides the draws.
        changes.append(f"the space's parameters were in the order {', '.join(found['parameters'])}")
    return changes


def _shorten(text: str) -> str:
    return text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}"


SWEEP = RunKind("sweep", RECORDS_VERSION, TuneError, _changes)
