"""What `options(...)` means for tasks."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.client import spawning
from actorrt.actors.client.spawning import Options
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.quantities import UNIT
from actorrt.wire.schemas import Need, new_id

UNRESERVED_WORKERS_MAX = 64  # For tasks that reserve nothing, which the cluster would not limit.


class TaskSettings(NamedTuple):
    options: Options  # Of a worker.
    is_isolated: bool
    workers_max: float
    max_retries: int
    timeout_s: float | None
    key: str  # Tasks with equal keys share workers.
    enqueue: Callable[[Any, Any], None] | None = None  # Takes a pool and a task, in place of `Pool.submit`.

    def limited_to(self, workers_max: int | None) -> "TaskSettings":
        """With a limit, the tasks get workers of their own."""
        return self if workers_max is None else self._replace(workers_max=workers_max, key=new_id())

    def borrowing(self) -> Options:
        """The options of a worker that runs on the CPUs of this one, and so on its node if it can."""
        assert worker_state.setup is not None
        need = self.options._need
        bundle = {name: units for name, units in need["bundles"][0].items() if name != "CPU"}
        selectors = need["selectors"]
        if not (bundle or need["group"]):
            selectors = [{NODE_ID_LABEL: worker_state.setup.node_id, **selectors[0]}, *selectors]
        return _with_need(self.options, {**need, "bundles": [bundle], "selectors": selectors})


def settings_of(
    options: Options, *, has_cpus: bool = False, isolate: bool | None = None, timeout: float | None = None
) -> TaskSettings:
    """`has_cpus` is whether their number was given, even as 0."""
    if misplaced := [name for name, value in options._spec.items() if value]:
        advice = " To keep a map's results, give map() the name." if misplaced[0] == "name" else ""
        raise ValueError(f"{misplaced[0]} is an option of actors, not of tasks.{advice}")
    bundle = {**({} if has_cpus else {"CPU": UNIT}), **options._need["bundles"][0]}
    need: Need = {**options._need, "bundles": [bundle]}
    is_isolated = "GPU" in bundle if isolate is None else bool(isolate)
    return TaskSettings(
        _with_need(options, need),
        is_isolated,
        math.inf if bundle else UNRESERVED_WORKERS_MAX,
        options._max_retries,
        timeout,
        repr((need, sorted(options._env.items()), is_isolated)),
    )


def holds_cpus() -> bool:
    """Whether this process is a worker whose CPUs its own tasks might otherwise wait for."""
    setup = worker_state.setup
    return setup is not None and ("lease" in setup.spec or "CPU" in setup.spec["need"]["bundles"][0])


def _with_need(options: Options, need: Need) -> Options:
    return Options(need, options._env, False, 0, **options._spec)


DEFAULTS = settings_of(spawning.options())
