"""The names of checkpoints inside a gang's folder. Each holds the generation, so attempts never share one."""

import os
import re
from collections.abc import Collection

MANIFEST_VERSION = 1
STAGED_PREFIX = ".staged-"

OWNED_NAME = re.compile(r"(?:(?P<checkpoint>checkpoint_\d+-(\d+))|\.staged-(\d+)-\w+)(?:\.json(?:\.tmp)?)?")


def checkpoint_name(iteration: int, generation: int) -> str:
    return f"checkpoint_{iteration:06d}-{generation}"


def staged_name(generation: int) -> str:
    return f"{STAGED_PREFIX}{generation}-{os.urandom(6).hex()}"


def is_leftover(name: str, generation: int, keep: Collection[str]) -> bool:
    """Whether an attempt up to `generation` made this, and it is not part of the checkpoints `keep`."""
    match = OWNED_NAME.fullmatch(name)
    return match is not None and int(match[2] or match[3]) <= generation and match["checkpoint"] not in keep
