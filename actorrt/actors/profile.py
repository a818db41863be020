"""Captures the caller's surroundings, which its workers then share."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from actorrt.node.environment import PER_WORKER_VARIABLES
from actorrt.wire.frames import pack, unpack
from actorrt.wire.specs import Profile
from actorrt.wire.tokens import TOKEN_VARIABLE

# The last surroundings seen, their packed profile, and their per-worker variables.
_last: tuple[tuple[Any, ...], bytes, dict[str, str]] | None = None


def _surroundings() -> tuple[Any, ...]:
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError("The working directory was deleted, so no worker can start in it.") from None
    return cwd, list(sys.path), dict(vars(os.environ)["_data"])


def inherit(packed: bytes, worker_env: dict[str, str]) -> None:
    """In a worker: until it changes something, what it spawns shares its own template."""
    global _last
    _last = _surroundings(), packed, worker_env


def capture(overrides: Mapping[str, str]) -> tuple[bytes, dict[str, str]]:
    """The packed profile, and the variables that are set for each worker instead."""
    global _last
    surroundings = _surroundings()
    last = _last
    if last is None or last[0] != surroundings:
        env, worker_env = _split(os.environ)
        program = getattr(sys.modules.get("__main__"), "__file__", None) or (sys.argv or [""])[0]
        profile: Profile = {
            "executable": sys.executable,
            "program": os.path.abspath(program) if os.path.isfile(program) else program,
            "cwd": surroundings[0],
            "path": [os.path.abspath(entry) if os.path.exists(entry or ".") else entry for entry in _path()],
            "env": env,
        }
        last = _last = surroundings, pack(profile), worker_env
    _, packed, worker_env = last
    env, own = _split(overrides)
    if env:
        profile = unpack(packed)
        profile["env"].update(env)
        packed = pack(profile)
    return packed, {**worker_env, **own}


def _path() -> list[str]:
    return [entry for entry in sys.path if isinstance(entry, str)]


def _split(variables: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    shared, own = {}, {}
    for name, value in sorted(variables.items()):
        if name in PER_WORKER_VARIABLES:
            own[name] = value
        elif name != TOKEN_VARIABLE:  # Profiles are journaled.
            shared[name] = value
    return shared, own
