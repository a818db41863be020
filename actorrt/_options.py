"""The public `options`. It joins the settings of actors, tasks and groups, so it lies above all three.

Its methods import their front end when they are called, as most programs use only one.
"""

from __future__ import annotations

import functools
import os
from asyncio import Future
from collections.abc import Callable, Coroutine, Iterable, Mapping
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, overload

from actorrt.actors.client import spawning
from actorrt.actors.client.handle import ActorHandle
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.resources.selectors import SelectorArgument

if TYPE_CHECKING:
    from actorrt.groups.group import ActorGroup
    from actorrt.runs.kinds import Resume
    from actorrt.tasks.mapping import MapResults
    from actorrt.tasks.settings import TaskSettings

P = ParamSpec("P")
T = TypeVar("T")


def _refuse(settings: dict[str, Any], meant_for: str) -> None:
    if given := [name for name, value in settings.items() if value is not None]:
        raise ValueError(f"{given[0]} is an option of {meant_for}.")


class Options:
    """Settings for actors, groups and tasks; see `options`. One can be used any number of times."""

    def __init__(
        self,
        of_worker: spawning.Options,
        of_tasks: dict[str, Any],
        of_groups: dict[str, Any],
        has_cpus: bool,
        has_retries: bool,
    ) -> None:
        self._of_worker = of_worker
        self._of_tasks = of_tasks
        self._of_groups = of_groups
        self._has_cpus = has_cpus
        self._has_retries = has_retries

    async def spawn(self, cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> ActorHandle[T]:
        """Start `cls(*args, **kwargs)` in a process of its own, and return once the constructor has."""
        _refuse(self._of_tasks, "tasks, not of actors")
        _refuse(self._of_groups, "groups, not of single actors")
        return await self._of_worker.spawn(cls, *args, **kwargs)

    async def spawn_group(
        self, size: int, cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ActorGroup[T]:
        """Start `size` ranked actors of `cls(*args, **kwargs)`, and return once every constructor has."""
        from actorrt.groups.spawning import spawn_group_with

        _refuse(self._of_tasks, "tasks, not of groups")
        return await spawn_group_with(self._of_worker, size, cls, args, kwargs, **self._of_groups)

    @overload
    def submit(self, fn: Callable[..., T], a: Future[Any], /, *args: Any, **kwargs: Any) -> Future[T]: ...
    @overload
    def submit(
        self, fn: Callable[..., T], a: Any, b: Future[Any], /, *args: Any, **kwargs: Any
    ) -> Future[T]: ...
    @overload
    def submit(
        self, fn: Callable[..., T], a: Any, b: Any, c: Future[Any], /, *args: Any, **kwargs: Any
    ) -> Future[T]: ...
    @overload
    def submit(
        self, fn: Callable[P, Coroutine[Any, Any, T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> Future[T]: ...
    @overload
    def submit(self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Run `fn(*args, **kwargs)` in a worker. An argument that is a call becomes its value."""
        from actorrt.tasks.submitting import submit_with

        return submit_with(self._task_settings, fn, args, kwargs)

    def map(
        self,
        fn: Callable[[Any], T],
        items: Iterable[Any],
        *,
        ordered: bool = True,
        return_exceptions: bool = False,
        max_concurrent: int | None = None,
        name: str | None = None,
        storage: str | os.PathLike[str] | None = None,
        resume: Resume = "auto",
        progress: bool = True,
    ) -> MapResults[T]:
        """The results of `fn(item)` for each item, which is read only when a worker is about to need it.

        With `name` they are kept under `storage`, and the same call again computes only what is missing.
        """
        from actorrt.tasks.mapping import NAMED_RETRIES, map_with

        settings = self._task_settings
        if name is not None and not self._has_retries:
            settings = settings._replace(max_retries=NAMED_RETRIES)
        return map_with(
            settings,
            fn,
            items,
            ordered=ordered,
            return_exceptions=return_exceptions,
            max_concurrent=max_concurrent,
            name=name,
            storage=storage,
            resume=resume,
            progress=progress,
        )

    @functools.cached_property
    def _task_settings(self) -> TaskSettings:
        from actorrt.tasks.settings import settings_of

        _refuse(self._of_groups, "groups, not of tasks")
        return settings_of(self._of_worker, has_cpus=self._has_cpus, **self._of_tasks)


def options(
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    label_selector: SelectorArgument = None,
    placement_group: PlacementGroup | None = None,
    bundle: int | None = None,
    env: Mapping[str, str] | None = None,
    name: str | None = None,
    get_if_exists: bool = False,
    detached: bool = False,
    max_restarts: int = 0,
    max_retries: int | None = None,
    max_concurrency: int | None = None,
    threads: int | None = None,
    strategy: str | None = None,
    backend: str | None = None,
    isolate: bool | None = None,
    timeout: float | None = None,
) -> Options:
    """Settings for `.spawn`, `.spawn_group`, `.submit` and `.map`.

    By default an actor reserves nothing and is never restarted. A task has one CPU, and runs at most once.
    """
    if timeout is not None and (
        type(timeout) is bool or not (isinstance(timeout, int | float) and timeout > 0)
    ):
        raise ValueError(f"timeout must be a positive number of seconds, or None, not {timeout!r}.")
    of_worker = spawning.options(
        num_cpus=num_cpus,
        num_gpus=num_gpus,
        resources=resources,
        label_selector=label_selector,
        placement_group=placement_group,
        bundle=bundle,
        env=env,
        name=name,
        get_if_exists=get_if_exists,
        detached=detached,
        max_restarts=max_restarts,
        max_retries=0 if max_retries is None else max_retries,
        max_concurrency=max_concurrency,
        threads=threads,
    )
    has_cpus = num_cpus is not None or "CPU" in (resources or ())
    of_groups = {"strategy": strategy, "backend": backend}
    return Options(
        of_worker, {"isolate": isolate, "timeout": timeout}, of_groups, has_cpus, max_retries is not None
    )


map = options().map
