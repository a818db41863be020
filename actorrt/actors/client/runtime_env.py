"""Captures the caller's interpreter, working directory, import path and variables, for its workers."""

import asyncio
import functools
import os
import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from actorrt._util import linux
from actorrt._util.home_folder import home_dir
from actorrt.actors import worker_state
from actorrt.node.env import hash_seed, interpreter, keep_warm
from actorrt.node.env.runtime_env import mark_of, relocate
from actorrt.node.env.worker_variables import PER_WORKER_VARIABLES
from actorrt.wire import messages as m
from actorrt.wire.auth.tokens import TOKEN_VARIABLE
from actorrt.wire.client import Client
from actorrt.wire.frames import pack, unpack
from actorrt.wire.schemas import Package, Profile

_Value = TypeVar("_Value")

_MARKS_MAX = 8

# The last directory, path and variables seen, their packed profile, and the per-worker variables.
_last: tuple[tuple[Any, ...], bytes, dict[str, str]] | None = None
_package: Package | None = None
_inherited: dict[bytes, bytes] = {}  # In a worker: its variables before the user's code ran.


def _fingerprint() -> tuple[Any, ...]:
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise FileNotFoundError("The working directory was deleted, so no worker can start in it.") from None
    return cwd, list(sys.path), dict(vars(os.environ)["_data"])


def use_package(package: Package | None) -> None:
    """Set the working directory that this caller's workers start in and import from."""
    global _last, _package
    _last, _package = None, package


async def upload_working_dir(root: str, head: Client) -> Package:
    """Give the head a copy, for the nodes that lack this folder."""
    package, data = await asyncio.to_thread(_pack_folder, root)
    if not await head.request(m.HasPackage(package["hash"])):
        await head.request(m.StorePackage(package["hash"]), [data])
    return package


def _pack_folder(root: str) -> tuple[Package, bytes]:
    from actorrt.storage import packages  # Most programs ship nothing.

    names = packages.list_files(root, never=home_dir())  # The home folder holds the token.
    data = packages.pack_files(root, names)
    code = [name for name in names if name.endswith(".py")]
    code.sort(key=lambda name: os.stat(os.path.join(root, name)).st_ctime_ns)
    sample = [".", *code[-_MARKS_MAX:]]
    marks = {name: mark for name in sample if (mark := mark_of(os.path.join(root, name)))}
    return {"hash": packages.hash_of(data), "root": root, "marks": marks}, data


def share_hash_seed(shared_name: str) -> None:
    """Derive the hash seed from a name, so that the workers of several callers get the same one."""
    global _last
    _last, hash_seed.for_workers = None, hash_seed.derive(shared_name)


def package_hash() -> str | None:
    return (
        worker_state.setup.spec["package"] if worker_state.setup else _package["hash"] if _package else None
    )


def inherit(packed: bytes, worker_env: dict[str, str]) -> None:
    """Adopt the caller's profile in a worker, so that the actors which it spawns can share its template."""
    global _last, _inherited
    _last = _fingerprint(), packed, worker_env
    _inherited = _last[0][2]
    worker_state.first_argv = sys.argv[:]


def _changes(before: Mapping[bytes, bytes]) -> dict[str, str | None]:
    """The shared variables that this process has set since, or with None has unset."""
    names = {os.fsdecode(name) for name, _ in before.items() ^ os.environb.items()}
    return _split({name: os.environ.get(name) for name in names})[0]


def _override(profile: Profile, overrides: Mapping[str, str | None]) -> None:
    profile["env"] = _overridden(profile["env"], overrides)
    profile["changed"] = sorted({*profile.get("changed", ()), *overrides})


def _pass_on_callers(profile: Profile, callers: Profile, package_folder: str | None) -> None:
    """A worker passes on its caller's variables and paths, so that its node's do not reach other nodes."""
    profile["env"], profile["scope"] = callers["env"], callers["scope"]
    profile["changed"] = callers.get("changed", [])
    profile["hash_seed"] = callers.get("hash_seed", hash_seed.for_workers)
    _override(profile, _changes(_inherited))
    package = profile["package"] = callers["package"]
    if package and package_folder:
        relocate(profile, package_folder, package["root"])


def _add_own(profile: Profile) -> None:
    profile["changed"] = list(_changes(linux.initial_environment()))
    if _package:
        profile["package"], root = _package, _package["root"]
        if not f"{profile['cwd']}/".startswith(f"{root}/"):
            profile["cwd"] = root
        if root not in profile["path"]:
            profile["path"].insert(0, root)


def capture(overrides: Mapping[str, str | None]) -> tuple[bytes, dict[str, str]]:
    """The packed profile, and the variables that are set for each worker instead. None unsets one."""
    global _last
    fingerprint = _fingerprint()
    last = _last
    if last is None or last[0] != fingerprint:
        keep_warm.seconds(os.environ)  # A bad value is an error here, and not in a daemon.
        env, worker_env = _split(os.environ)
        program = getattr(sys.modules.get("__main__"), "__file__", None) or (sys.argv or [""])[0]
        path = [entry for entry in sys.path if isinstance(entry, str)]
        profile: Profile = {
            "executable": sys.executable,
            "program": os.path.abspath(program) if os.path.isfile(program) else program,
            "flags": interpreter.own_flags(),
            "argv": list(map(str, worker_state.first_argv)),
            "cwd": fingerprint[0],
            "path": [os.path.abspath(entry) if os.path.exists(entry or ".") else entry for entry in path],
            "env": env,
            "changed": [],
            "hash_seed": hash_seed.for_workers,
            "scope": linux.local_socket_scope(),
            "package": None,
        }
        if setup := worker_state.setup:
            _pass_on_callers(profile, unpack(setup.profile), setup.package_folder)
        else:
            _add_own(profile)
        last = _last = fingerprint, pack(profile), worker_env
    _, packed, worker_env = last
    shared, own = _split(overrides)
    return _repacked(packed, tuple(shared.items())) if shared else packed, _overridden(worker_env, own)


@functools.lru_cache(maxsize=8)  # Every trial of a sweep has the same.
def _repacked(packed: bytes, overrides: tuple[tuple[str, str | None], ...]) -> bytes:
    profile = unpack(packed)
    _override(profile, dict(overrides))
    keep_warm.seconds(profile["env"])
    return pack(profile)


def _overridden(variables: dict[str, str], overrides: Mapping[str, str | None]) -> dict[str, str]:
    return {name: value for name, value in {**variables, **overrides}.items() if value is not None}


def _split(variables: Mapping[str, _Value]) -> tuple[dict[str, _Value], dict[str, _Value]]:
    shared, own = {}, {}
    for name, value in sorted(variables.items()):
        if name in PER_WORKER_VARIABLES:
            own[name] = value
        elif name != TOKEN_VARIABLE:  # Profiles are journaled.
            shared[name] = value
    return shared, own
