"""A sweep's kind of run, and which changes of its settings forbid a resume."""

from actorrt.runs.inputs.parts import shorten
from actorrt.runs.kinds import RunKind, changed
from actorrt.runs.records import Settings
from actorrt.tune.errors import TuneError


def _changes(found: Settings, wanted: Settings) -> list[str]:
    names = ["metric", "mode", "constraints", "checkpoints"] + ["seed"] * (wanted["seed"] is not None)
    changes = changed({"constraints": None, **found}, {"constraints": None, **wanted}, names)
    if found.get("has_inputs"):  # Then its journal says what the space is, and says it in full.
        return changes
    old, new = found["space"], wanted["space"]
    for path in {**old, **new}:
        if old.get(path) != new.get(path):
            was, now = (shorten(space.get(path, "absent")) for space in (old, new))
            changes.append(f"the space's {path!r} was {was} and is now {now}")
    if not changes and found["parameters"] != wanted["parameters"]:  # Their order decides the draws.
        changes.append(f"the space's parameters were in the order {', '.join(found['parameters'])}")
    return changes


SWEEP = RunKind("sweep", "sweep", TuneError, _changes)
