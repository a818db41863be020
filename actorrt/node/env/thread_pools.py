"""The variables that size numeric libraries' thread pools to the CPUs that a worker has reserved."""

import os
from collections.abc import Mapping

from actorrt.wire.schemas import Profile

_OMP = "OMP_NUM_THREADS"  # The other libraries follow it.
_VARIABLES = (_OMP, "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
# Lists the values that actorrt chose, so that a worker does not take them for the user's.
_CHOSEN = "_ACTORRT_CHOSEN_NUM_THREADS"


def limits(num_cpus: float, given: Mapping[str, str | None]) -> dict[str, str | None]:
    """What to set or unset for a worker that also gets `given`. The user's own values are left alone."""
    chosen = os.environ.get(_CHOSEN, "").split()
    ours = [name for name in _VARIABLES if chosen and f"{name}={os.environ.get(name)}" in chosen]
    free = [name for name in _VARIABLES if name not in given and (name in ours or name not in os.environ)]
    if _OMP not in free:
        return dict.fromkeys([*ours, _CHOSEN] if chosen else [])
    count = str(max(1, int(num_cpus)))
    return {**dict.fromkeys(free, count), _CHOSEN: " ".join(f"{name}={count}" for name in free)}


def added_limits(plain: Profile, limited: Profile) -> dict[str, str]:
    """The limits of the second profile, if they are all that sets it apart from the first."""
    added = {name: limited["env"][name] for name in (*_VARIABLES, _CHOSEN) if name in limited["env"]}
    is_same = {**plain, "env": plain["env"] | added, "changed": []} == {**limited, "changed": []}
    return added if is_same else {}
