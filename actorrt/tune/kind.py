"""A sweep's kind of run, and which changes of its settings forbid a resume."""

import math

from actorrt.runs.inputs.parts import shorten
from actorrt.runs.kinds import RunKind, changed
from actorrt.runs.records import Settings
from actorrt.tune.errors import TuneError


def _is_as_tight(wanted: Settings, found: Settings) -> bool:
    """Whether a rule for checkpoints ranks them as the other does, and keeps no more of them."""
    limits = ("num_to_keep", "num_to_keep_in_all")
    return all(wanted[name] == found[name] for name in ("metric", "mode")) and all(
        (wanted[name] or math.inf) <= (found.get(name) or math.inf) for name in limits
    )


def _changes(found: Settings, wanted: Settings) -> list[str]:
    names = ["metric", "mode", "constraints"] + ["seed"] * (wanted["seed"] is not None)
    # Checkpoints are ranked by the objective, so they would be named for a change that nobody made to them.
    has_same_objective = all(found[name] == wanted[name] for name in ("metric", "mode"))
    if has_same_objective and not _is_as_tight(wanted["checkpoints"], found["checkpoints"]):
        names.append("checkpoints")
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
