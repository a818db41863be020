"""`spark.run_roles`: `train.run_roles` with one task on each executor, fed by Spark."""

import asyncio
import itertools
import os
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, overload

from actorrt.actors.client.nodes import nodes
from actorrt.elastic.policies import ElasticPlan
from actorrt.engines.base import EngineError
from actorrt.engines.spark import shares, spark_api
from actorrt.engines.spark.barrier_task import ExecutorConfig, ResultChunk, executor_resource
from actorrt.engines.spark.feed import call_with_feed
from actorrt.engines.spark.shuffle import shuffled
from actorrt.engines.spark.spark_cluster import TIMEOUT_S, SparkCluster
from actorrt.gang.program import pack_program
from actorrt.gang.topology import SERVICE_ROLES, DistributedConfig
from actorrt.runs.arguments import choose_path, whole_number
from actorrt.train.arguments import checked_function
from actorrt.train.roles import Roles, Task, call_in_role, gpu_count, run_tasks, tasks_of

BATCH_SIZE = 128


@overload
async def run_roles(
    spark_context: Any,
    fn: Callable[[Any, Any], Any],
    args: Any,
    roles: Roles,
    *,
    num_gpus: int | None = None,
    data: Any = None,
    batch_size: int = BATCH_SIZE,
    collect: Literal[False] = False,
    max_failures: int = 0,
    working_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = TIMEOUT_S,
) -> dict[str, list[Any]]: ...


@overload
async def run_roles(
    spark_context: Any,
    fn: Callable[[Any, Any], Any],
    args: Any,
    roles: Roles,
    *,
    num_gpus: int | None = None,
    data: Any,
    batch_size: int = BATCH_SIZE,
    collect: Literal[True],
    max_failures: int = 0,
    working_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = TIMEOUT_S,
) -> list[Any]: ...


async def run_roles(
    spark_context: Any,
    fn: Callable[[Any, Any], Any],
    args: Any,
    roles: Roles,
    *,
    num_gpus: int | None = None,
    data: Any = None,
    batch_size: int = BATCH_SIZE,
    collect: bool = False,
    max_failures: int = 0,
    working_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = TIMEOUT_S,
) -> dict[str, list[Any]] | list[Any]:
    """Run a function as the tasks of a TensorFlow-style cluster, with one task on each Spark executor.

    Args:
        spark_context: A `SparkContext`, such as `session.sparkContext`.
        fn: Each task calls `fn(args, ctx)`, as in `train.run_roles`.
        args: Any value, which is passed to `fn`.
        roles: For each role, a count or a list of executor numbers, as in `{"chief": [0], "worker": 3}`.
            Counts take the lowest numbers that are left.
        num_gpus: GPUs for each task. The default is `args.num_gpus` if that exists. Otherwise a task has the
            GPUs that Spark assigned to it, or else one idle GPU if its host has GPUs, and `ps` has none.
        data: A DataFrame or an RDD. Its rows are split evenly among all tasks except `ps` and `evaluator`.
            Tasks read them from `ctx.feed`.
        batch_size: The number of rows in a batch. The last batches may be shorter.
        collect: Whether to return the results that tasks pass to `ctx.feed.put`.
        max_failures: How many crashes to retry, or -1 for no limit.
        working_dir: A folder to ship to the executors, as in `actorrt.init`.
        timeout: Seconds to wait for executors with a free task slot, or None for no limit.

    Returns:
        For each role, its tasks' return values in order. With `collect`, a list with one result for each
            row of `data`, in order.

    Example:
        ```python
        from actorrt.engines import spark

        def count(args, ctx):
            return sum(len(batch) for batch in ctx.feed)

        await spark.run_roles(session.sparkContext, count, None, {"worker": 2}, data=session.range(1000))
        ```
    """
    checked_function(fn, "fn(args, ctx)")
    tasks, gpus = executors_of(roles), gpu_count(num_gpus, args)
    batch_size = whole_number("batch_size", batch_size, 1)
    if collect and data is None:
        raise ValueError("collect=True gathers one result for each row of `data`. Give that too.")
    plan = ElasticPlan(
        distributed=DistributedConfig(roles=tuple(tasks.values())),
        least=len(tasks),
        most=len(tasks),
        max_failures=whole_number("max_failures", max_failures, -1),
    )
    config = ExecutorConfig(
        executors=max(tasks) + 1,
        tasks=tasks,
        num_gpus=None if gpus is None else int(gpus),
        has_roles=True,
        feeds=data is not None,
        collects=bool(collect),
    )
    spark_cluster = SparkCluster(spark_context, config, working_dir, timeout)
    caller = call_in_role if data is None else partial(call_with_feed, batch_size, collect)
    program = pack_program(fn, "the function or its args", config=args, caller=caller)
    path = choose_path(None, None, "never", program.name)
    receivers = [number for number, (name, _) in tasks.items() if name not in SERVICE_ROLES]
    dealt = None if data is None else await _deal(spark_context, data, receivers, config.executors)
    async with spark_cluster.running(dealt):
        offers = [node.resources for node in await nodes()]
        # A task takes its node whole.
        bundles = [
            {
                name: amount
                for name, amount in offer.items()
                if name in ("CPU", "GPU", executor_resource(number))
            }
            for number in tasks
            for offer in [next(offer for offer in offers if executor_resource(number) in offer)]
        ]
        values = await run_tasks(fn, program, roles, plan, bundles, path)
    return _collected(spark_cluster.returned, len(receivers)) if collect else values


def executors_of(roles: Roles) -> dict[int, Task]:
    """The tasks by executor number, in the order of the cluster spec. Counts take the numbers left over."""
    tasks = tasks_of(roles)
    listed = {name: given for name, given in roles.items() if isinstance(given, list | tuple | range)}
    taken = {number for numbers in listed.values() for number in numbers}
    left = (number for number in itertools.count() if number not in taken)
    return {
        int(listed[name][index]) if name in listed else next(left): (name, index) for name, index in tasks
    }


async def _deal(sc: Any, data: Any, receivers: list[int], executors: int) -> Any:
    from pyspark import RDD

    if not isinstance(data, RDD) and not hasattr(type(data), "rdd"):
        raise TypeError(
            f"data must be a Spark DataFrame or an RDD, not {type(data).__name__}. "
            "spark_context.parallelize makes an RDD of a list."
        )

    def shuffle() -> Any:
        """Run the shuffle before the stage, which reuses its files, so that `timeout` does not count it."""
        rows = data if isinstance(data, RDD) else data.rdd
        dealt = shuffled(rows.mapPartitionsWithIndex(partial(shares.partition_rows, receivers)), executors)
        sc.runJob(dealt, lambda _: [], [0])
        return dealt

    job = spark_api.SparkJob(sc, "actorrt: dealing out the rows", shuffle)
    try:
        await asyncio.wait([job.ended])
    finally:
        await job.cancel()
    if job.failure:
        raise EngineError(f"Spark could not read the data. {job.failure}")
    return job.value


def _collected(returned: list[ResultChunk], receivers: int) -> list[Any]:
    by_executor = [list(parts) for _, parts in itertools.groupby(returned, lambda part: part.executor)]
    files = [(parts[0].pieces, b"".join(part.data for part in parts)) for parts in by_executor]
    return shares.in_row_order(files, receivers)
