"""`jobs.submit`: checking an application, and handing it to an engine."""

import os
from collections.abc import Mapping
from typing import Any

from actorrt.engines.base import ClusterRun, Engine, engine_class
from actorrt.engines.run_client import run_name
from actorrt.jobs import local
from actorrt.jobs.application import Application
from actorrt.jobs.checks import check_application
from actorrt.jobs.job import Job, SubmitOptions
from actorrt.jobs.planning import plan
from actorrt.jobs.remote import RemoteJob
from actorrt.jobs.replicas import Replica, replicas_of
from actorrt.runs.arguments import duration, new_name
from actorrt.storage.files import is_url
from actorrt.storage.run_folder import locate
from actorrt.wire.auth import tokens

GRACE_S = 30.0

Folder = str | os.PathLike[str] | None


async def submit(
    app: Application,
    engine: str = "local",
    *,
    options: Mapping[str, Any] | None = None,
    grace: float = GRACE_S,
    storage: Folder = None,
    progress: bool = False,
) -> Job:
    """Start every replica of an application, and return without waiting for them to finish.

    Args:
        app: The application to run.
        engine: "local" uses the open session or the cluster at `ACTORRT_ADDRESS`, or else starts a cluster
            that ends with the job. "slurm" and "kubernetes" start a cluster with a node for each replica.
        options: The engine's options, as for `actorrt run -o`.
        grace: Seconds from SIGTERM to SIGKILL when a replica is stopped. The signal goes to the replica's
            process group.
        storage: The folder that holds the job's journal and logs, as the nodes see it. It cannot be a URL.
        progress: Whether to show the job's progress.

    Raises:
        Unschedulable: The replicas could never fit on the cluster.

    Example:
        ```python
        greeter = jobs.Role("greeter").runs("echo", "hi").on(jobs.Container("."))
        job = await jobs.submit(jobs.Application("hello").of(greeter))
        print((await job.wait()).state)
        ```
    """
    settings = _settings(grace, storage, progress)
    replicas, chosen, run = _prepare(app, engine, options, settings)
    if run is None:
        return await local.LocalJob(replicas, settings)._start()
    chosen.token = tokens.load_token(create=True)
    return await RemoteJob(replicas, settings, chosen, run)._start()


def describe(
    app: Application,
    engine: str,
    options: Mapping[str, Any] | None = None,
    grace: float = GRACE_S,
    storage: Folder = None,
) -> str:
    """What `submit` would run."""
    replicas, chosen, run = _prepare(app, engine, options, _settings(grace, storage, False))
    return local.describe(replicas) if run is None else chosen.describe(run).rstrip("\n")


def _settings(grace: float, storage: Folder, progress: bool) -> SubmitOptions:
    folder = None if storage is None else locate(storage)
    if folder and is_url(folder):
        raise ValueError(f"A job's storage must be a folder, and {storage!r} is a URL.")
    return SubmitOptions(duration("grace", grace), folder, progress)


def _prepare(
    app: Application, engine: str, options: Mapping[str, Any] | None, settings: SubmitOptions
) -> tuple[list[Replica], Engine, ClusterRun | None]:
    """Check an application, and plan its cluster. The local engine starts no nodes, so it gets no plan."""
    engine = engine.lower() if isinstance(engine, str) else engine
    cls = engine_class(engine)
    if not isinstance(app, Application):
        raise TypeError(f"Expected an Application, such as Application('name').of(role), not {app!r}.")
    check_application(app.name, app.roles)
    if not isinstance(options, Mapping | None):
        raise TypeError(f"options must be a dict of the engine's options, not {options!r}.")
    app_id = (new_name if engine == "local" else run_name)(app.name)
    replicas, chosen = replicas_of(app, app_id, engine), cls(app_id, options or {}, b"")
    if engine == "local":
        return replicas, chosen, None
    run = plan(replicas, engine, chosen.options, settings)
    for group in run.groups:
        try:
            chosen.check(group)
        except ValueError as error:
            raise ValueError(f"Role {group.type!r}: {error}") from None
    return replicas, chosen, run
