"""`jobs.submit`: checking an application, and handing its replicas to an engine."""

import os
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from actorrt.jobs import local
from actorrt.jobs.checks import check_application
from actorrt.jobs.job import Job, Options
from actorrt.jobs.replicas import Replica, replicas_of
from actorrt.jobs.specs import Application
from actorrt.runs.arguments import new_name, seconds

GRACE_S = 30.0


class Engine(NamedTuple):
    describe: Callable[[list[Replica]], str]
    start: Callable[[list[Replica], Options], Awaitable[Job]]


_ENGINES = {"local": Engine(local.describe, local.start)}


async def submit(
    app: Application,
    engine: str = "local",
    *,
    grace: float = GRACE_S,
    storage: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> Job:
    """Start every replica of every role, and return without waiting for them.

    The local engine uses the open cluster or that of `ACTORRT_ADDRESS`, or else starts one that ends with
    the job. `grace` is the seconds from SIGTERM to SIGKILL, whenever a replica is stopped.
    """
    grace_s = 0.0 if grace == 0 else seconds("grace", grace)
    if grace_s is None:
        raise ValueError(f"grace must be a finite number of seconds, not {grace!r}.")
    chosen, replicas = _prepare(app, engine)
    return await chosen.start(replicas, Options(grace_s, storage, progress))


def describe(app: Application, engine: str) -> str:
    """What `submit` would run."""
    chosen, replicas = _prepare(app, engine)
    return chosen.describe(replicas)


def _prepare(app: Application, engine: str) -> tuple[Engine, list[Replica]]:
    if engine not in _ENGINES:
        raise ValueError(f"There is no engine {engine!r}. Choose from: {', '.join(_ENGINES)}.")
    check_application(app)
    return _ENGINES[engine], replicas_of(app, new_name(app.name), engine)
