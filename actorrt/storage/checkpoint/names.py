"""The names of checkpoints inside a gang's folder. Each holds the generation, so attempts never share one."""

import os
import re
from collections.abc import Collection

MANIFEST_VERSION = 1
STAGED_PREFIX = ".staged-"

OWNED_NAME = re.compile(r"(?:(?P<checkpoint>checkpoint_\d+-(\d+))|\.staged-(\d+)-\w+)(?:\.json(?:\.tmp)?)?")
_STAGED_STATE = re.compile(r"\.staged-(\d+)-(\d+)_")


def checkpoint_name(iteration: int, generation: int) -> str:
    return f"checkpoint_{iteration:06d}-{generation}"


def staged_name(generation: int) -> str:
    return f"{STAGED_PREFIX}{generation}-{os.urandom(6).hex()}"


def staged_state_name(checkpoint: str) -> str:
    """It says which checkpoint it is for, since a state is still written after its attempt has ended."""
    iteration, _, generation = checkpoint.removeprefix("checkpoint_").partition("-")
    return f"{STAGED_PREFIX}{generation}-{iteration}_{os.urandom(6).hex()}"


def is_leftover(name: str, generation: int, keep: Collection[str]) -> bool:
    """Whether an attempt up to `generation` made this, and it is not part of the checkpoints `keep`."""
    if (state := _STAGED_STATE.match(name)) and checkpoint_name(int(state[2]), int(state[1])) in keep:
        return False
    match = OWNED_NAME.fullmatch(name)
    return match is not None and int(match[2] or match[3]) <= generation and match["checkpoint"] not in keep
