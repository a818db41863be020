"""`train.run_roles`: one task for each place in a TensorFlow-style cluster."""

import asyncio
import dataclasses
import inspect
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from actorrt.actors.client import session
from actorrt.actors.client.context import Context, context
from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.client.nodes import NodeInfo, nodes
from actorrt.actors.serialization.pickling import dumps, loads
from actorrt.elastic.controller import ElasticDetails
from actorrt.elastic.policies import ElasticPlan
from actorrt.errors import Unschedulable
from actorrt.gang.bundles import Bundles
from actorrt.gang.program import Program, pack_program
from actorrt.gang.rank.member import Member
from actorrt.gang.topology import PREEMPTION_GRACE_S, SERVICE_ROLES, DistributedConfig
from actorrt.resources.selectors import SelectorArgument, matches
from actorrt.runs.arguments import PROCESSES_MAX, choose_path, new_settings, whole_number
from actorrt.runs.configs import pack_config
from actorrt.runs.controller import RunSpec
from actorrt.train import arguments
from actorrt.train.client import run_to_end
from actorrt.train.controller import RolesController
from actorrt.train.errors import TrainError
from actorrt.wire.messages import Inspect

Roles = Mapping[str, int | Sequence[int]]
Task = tuple[str, int]  # Its role and index.

_LEADERS = ("chief", "master")


async def run_roles(
    fn: Callable[[Any, Any], Any],
    args: Any,
    roles: Roles,
    *,
    num_gpus: float | None = None,
    num_cpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    label_selector: SelectorArgument = None,
    strategy: str = "PACK",
    max_failures: int = 0,
    preemption_grace: float = PREEMPTION_GRACE_S,
    storage: str | os.PathLike[str] | None = None,
    progress: bool = False,
) -> dict[str, list[Any]]:
    """Run a function in every task of a TensorFlow-style cluster, with `TF_CONFIG` set.

    Args:
        fn: Each task calls `fn(args, ctx)`. `ctx` has `job_name`, `task_index` and `cluster_spec`. A task
            may bind its own address in the spec.
        args: Any value, which is passed to `fn`.
        roles: For each role, a count or a list of task numbers, as in `{"chief": 1, "worker": 3}`.
        num_gpus: Whole GPUs for each task. The default is `args.num_gpus` if that exists. Otherwise every
            task except `ps` gets one GPU, if the cluster has any.
        num_cpus: CPUs for each task. The default is 1, or an equal share if there are more tasks than CPUs.
        resources: Other resources for each task, such as `{"memory": 8e9}`.
        label_selector: Use only nodes with these labels.
        strategy: How tasks are placed on nodes: "PACK", "SPREAD", "STRICT_PACK" or "STRICT_SPREAD".
        max_failures: How many crashes to retry, or -1 for no limit. Each retry restarts all tasks.
        preemption_grace: Seconds that tasks have to save, from `context().preempting` to SIGKILL.
        storage: The folder or URL that holds runs. The default is `$ACTORRT_HOME/runs`.
        progress: Whether to show progress.

    Returns:
        For each role, its tasks' return values in order. `ps` and `evaluator` tasks are killed when the
            others have returned, and their value is then None.

    Example:
        ```python
        def task(args, ctx):
            return ctx.task_index

        print(await train.run_roles(task, None, {"chief": 1, "worker": 2}, num_gpus=0))
        ```
    """
    arguments.checked_function(fn, "fn(args, ctx)")
    tasks = tasks_of(roles)
    distributed = arguments.distributed_config_of(None, strategy, label_selector, None, preemption_grace)
    plan = ElasticPlan(
        distributed=dataclasses.replace(distributed, roles=tuple(tasks)),
        least=len(tasks),
        most=len(tasks),
        max_failures=whole_number("max_failures", max_failures, -1),
    )
    num_gpus = gpu_count(num_gpus, args)
    arguments.worker_bundle(num_cpus, num_gpus, resources)
    program = pack_program(fn, "the function or its args", config=args, caller=call_in_role)
    path = choose_path(storage, None, "never", program.name)
    async with ensure_session():
        bundles = await _bundles(tasks, num_cpus, num_gpus, resources, await _usable_nodes(distributed))
        return await run_tasks(fn, program, roles, plan, bundles, path, progress)


async def run_tasks(
    fn: Callable[[Any, Any], Any],
    program: Program,
    roles: Roles,
    plan: ElasticPlan,
    bundles: Bundles,
    path: str,
    progress: bool = False,
) -> dict[str, list[Any]]:
    """`run_roles`, once its arguments are checked and each task has its bundle."""
    tasks = plan.distributed.roles
    details = ElasticDetails(plan, bundles, pack_config({"roles": dict(Counter(name for name, _ in tasks))}))
    spec = RunSpec(path, new_settings(None), "never", program, details, plan.distributed.grace_s)
    _, values = await run_to_end(RolesController, spec, fn, progress=progress)
    if lost := [
        task for rank, task in enumerate(tasks) if rank not in values and task[0] not in SERVICE_ROLES
    ]:
        raise TrainError("The tasks have finished, but the value of {} {} was lost.".format(*lost[0]))
    returned: dict[str, list[Any]] = {name: [] for name in roles}
    for rank, (name, _) in enumerate(tasks):
        returned[name].append(loads(values[rank]) if rank in values else None)
    return returned


def tasks_of(roles: Roles) -> list[Task]:
    """List the tasks in the order of their ranks: the chief first, and services last."""
    if not isinstance(roles, Mapping) or not all(isinstance(name, str) and name for name in roles):
        raise TypeError(f"roles must be like {{'chief': 1, 'worker': 3}}, not {roles!r}.")
    counts, owners = {}, dict[int, str]()
    for name, given in roles.items():
        if not isinstance(given, list | tuple | range):
            counts[name] = whole_number(f"roles[{name!r}]", given, 0, PROCESSES_MAX)
            continue
        counts[name] = len(given)
        for number in given:
            if whole_number(f"A task number in roles[{name!r}]", number, 0) in owners:
                raise ValueError(
                    f"Task {number} is listed under {owners[number]!r} and again under {name!r}."
                )
            owners[number] = name
    if not any(count for name, count in counts.items() if name not in SERVICE_ROLES):
        raise ValueError(
            f"roles needs a task that ends, such as a 'worker', but {dict(roles)!r} has none. 'ps' "
            "and 'evaluator' tasks run until the others have returned."
        )
    names = sorted(counts, key=lambda name: (name in SERVICE_ROLES, name not in _LEADERS))
    return [(name, index) for name in names for index in range(counts[name])]


def gpu_count(num_gpus: float | None, args: Any) -> float | None:
    if num_gpus is None:
        num_gpus = args.get("num_gpus") if isinstance(args, Mapping) else getattr(args, "num_gpus", None)
    if num_gpus is not None and not (isinstance(num_gpus, float) and num_gpus.is_integer()):
        whole_number("num_gpus (tasks never share a device)", num_gpus, 0)
    return num_gpus


async def _usable_nodes(distributed: DistributedConfig) -> list[NodeInfo]:
    live = [node for node in await nodes() if node.alive]
    return next(filter(None, ([n for n in live if matches(s, n.labels)] for s in distributed.selectors)), [])


async def _can_grow() -> bool:
    return bool((await session.current().head.request(Inspect(nodes_only=False)))["can_grow"])


async def _bundles(
    tasks: list[Task],
    num_cpus: float | None,
    num_gpus: float | None,
    resources: Mapping[str, float] | None,
    usable: list[NodeInfo],
) -> Bundles:
    gpus = [int(node.resources.get("GPU", 0)) for node in usable]
    if num_gpus is None and "GPU" not in (resources or {}):
        counts = [float(any(gpus) and name != "ps") for name, _ in tasks]
    else:
        counts = [num_gpus or 0] * len(tasks)
    each = max(counts)
    if (
        each
        and usable
        and sum(found // each for found in gpus) < sum(map(bool, counts))
        and not await _can_grow()
    ):
        found = ", ".join(f"{count} on node {node.id}" for count, node in zip(gpus, usable, strict=True))
        raise Unschedulable(
            f"{sum(map(bool, counts))} task(s) need {each:g} GPU(s) each, but the GPUs found are: {found}. "
            "Set num_gpus lower, or to 0, or add a node that has them."
        )
    if num_cpus is None and "CPU" not in (resources or {}):
        num_cpus = _cpu_share([node.resources.get("CPU", 0) for node in usable], len(tasks))
    return [arguments.worker_bundle(num_cpus, count, resources) for count in counts]


def _cpu_share(cpus_by_node: list[float], count: int) -> float:
    """One CPU or, where there are fewer than tasks, the largest fraction that lets all of them start."""
    parts = next((n for n in range(1, count + 1) if sum(int(cpus * n) for cpus in cpus_by_node) >= count), 1)
    return 1000 // parts / 1000


def call_in_role(fn: Callable[[Any, Any], Any], args: Any, ctx: Context | None = None) -> None:
    try:
        value = fn(args, ctx or context())
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
    except SystemExit as exit_request:
        if exit_request.code:
            raise
        value = None
    assert Member.current is not None
    Member.current.client.ask("value", dumps(value, "the task's return value"))
