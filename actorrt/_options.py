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
    """Settings for actors, groups and tasks, as `options()` returns them. You can reuse one many times."""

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
        """Create an actor with these settings. The arguments are those of `actorrt.spawn`."""
        _refuse(self._of_tasks, "tasks, not of actors")
        _refuse(self._of_groups, "groups, not of single actors")
        return await self._of_worker.spawn(cls, *args, **kwargs)

    async def spawn_group(
        self, size: int, cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> ActorGroup[T]:
        """Create a group with these settings. The arguments are those of `actorrt.spawn_group`."""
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
        """Run a task with these settings. The arguments are those of `actorrt.submit`."""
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
        """Run a function on each item as a task, and iterate over the results with `for` or `async for`.

        Items are read and started only while you ask for results, so the input may be endless. Closing or
        dropping the iterator cancels the remaining tasks.

        Args:
            fn: A function of one argument, plain or `async`.
            items: Any iterable, or an object with a length and an index, such as a torch `Dataset`.
            ordered: Whether results come in the order of the items. Later items then run ahead of a slow
                one, until 10,000 results or 256 MiB are waiting. With False, results come as they finish.
            return_exceptions: Whether a failed item's exception is returned as its result. Otherwise the
                exception is raised, and the remaining tasks are cancelled.
            max_concurrent: The most items that run at once.
            name: A name under which to store the results. The same call then computes only the results that
                are missing or have failed. Results cannot hold handles or references from `put`.
            storage: The folder or URL for a named map. Only this process needs to reach it. The default is
                `$ACTORRT_HOME/runs`.
            resume: What a named map does if its function, `env` or seeds have changed. `"auto"` raises,
                `"changed"` keeps the stored results, and `"restart"` always begins anew. `"must"` is like
                `"auto"`, but also raises if the map does not exist yet.
            progress: Whether to show progress once the map has taken two seconds. Nothing is shown inside a
                worker, or while a tqdm bar is open.

        Example:
            ```python
            with actorrt.init():
                assert list(actorrt.map(abs, [-1, 2, -3])) == [1, 2, 3]
            ```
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
    """Choose resources and other settings for `.spawn`, `.spawn_group`, `.submit` or `.map`.

    In a group, resources count for each member. A setting that does not apply raises `ValueError`.

    Args:
        num_cpus: CPUs to reserve. The default is none for an actor, and 1 for a task. Thread pools are
            sized to this, unless you set `OMP_NUM_THREADS`. Tasks that reserve nothing use up to 64 workers.
        num_gpus: GPUs to reserve: a whole number, or a fraction of one.
        resources: Other resources to reserve, such as `{"memory": 2**30}` or `{"licence": 1}`. All amounts
            are rounded down to steps of 0.0001.
        label_selector: The labels that the node must have. Each key maps to `"v"`, `"!v"`, `"in(a,b)"` or
            `"!in(a,b)"`. In a list of selectors, the first one that some node could satisfy applies.
        placement_group: A placement group from which to take the resources. If it has one bundle for each
            member of a group, rank `i` takes bundle `i`.
        bundle: The index of the bundle to use. The default is any.
        env: Environment variables to set, on top of the caller's.
        name: A name under which `get_actor` finds the actor or the group.
        get_if_exists: Whether to return the actor that already has this name, if there is one.
        detached: Whether the actor or the group outlives its creator. A private cluster refuses this.
        max_restarts: How often to run the constructor again after a crash. A group restarts as a whole.
            -1 means no limit.
        max_retries: How often to repeat a call or a task after its worker died or became unreachable, so
            it may run more than once. An exception or a timeout is never retried. -1 means no limit. The
            default is 0, or 3 in a named map. Groups do not take it.
        max_concurrency: How many of an actor's `async` methods may run at once. The default is no limit.
        threads: How many threads run an actor's plain methods, which then count towards `max_concurrency`.
            By default they run one at a time, on the main thread.
        strategy: How a group's members share nodes, as in `placement_group`. The default is `"PACK"`.
        backend: With `"torch"`, a group's members form a process group before their constructors run.
        isolate: Whether each task gets a fresh process. The default is True only for tasks with a GPU, so
            that its memory is freed.
        timeout: Seconds after which a running task is killed, and raises `TimeoutError`. Time spent waiting
            for a worker does not count.

    Example:
        ```python
        with actorrt.init():
            careful = actorrt.options(num_cpus=0.5, max_retries=2, timeout=60)
            assert actorrt.block(careful.submit(pow, 2, 3)) == 8
        ```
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
"""Run a function on each item as a task, and iterate over the results. `Options.map` has the arguments."""
