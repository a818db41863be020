"""The template that a program starts for its ranks before it asks for any, and whom that template fits."""

import os
from collections.abc import Mapping

from actorrt.node.env import thread_pools
from actorrt.node.env.worker_variables import common_variables
from actorrt.wire.schemas import Profile

KIND = "first ranks"  # The import cache has their modules under this.

# scikit-learn, Lightning and torch set these on import, so they often appear after the guess.
_ROUTINE_VALUES = {
    "KMP_DUPLICATE_LIB_OK": "True",
    "KMP_INIT_AT_FORK": "FALSE",
    "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
    "TORCHINDUCTOR_CACHE_DIR": "torchinductor_",  # A folder whose name begins so.
}


def rank_variables(num_cpus: float, is_distributed: bool) -> dict[str, str | None]:
    """What the variables of ranks differ by from this process's. None unsets one."""
    common = common_variables(os.environ) if is_distributed else {}
    return {**thread_pools.limits(num_cpus, common), **common}


def without_routine(env: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in env.items()
        if name not in _ROUTINE_VALUES or not os.path.basename(value).startswith(_ROUTINE_VALUES[name])
    }


def missing_variables(guessed: Profile, wanted: Profile) -> dict[str, str] | None:
    """What a template of the first profile must set to serve the second, or None if it cannot."""
    first, second = ({**it, "env": without_routine(it["env"]), "changed": []} for it in (guessed, wanted))
    if first != second or not guessed["env"].items() <= wanted["env"].items():
        return None
    return dict(wanted["env"].items() - guessed["env"].items())
