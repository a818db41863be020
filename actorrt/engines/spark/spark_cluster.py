"""`spark.cluster`: a head on the driver, a node on each executor, and a session with them."""

import asyncio
import contextlib
import dataclasses
import math
import os
import threading
import time
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

from actorrt._util.environment import variables_set
from actorrt._util.user_warnings import warn
from actorrt.actors.client import session
from actorrt.actors.client.lifecycle import init
from actorrt.cluster import admin
from actorrt.engines.base import EngineError
from actorrt.engines.run_host import dismiss, joining_variables, serving
from actorrt.engines.spark import spark_api
from actorrt.engines.spark.barrier_task import ExecutorConfig, GpuShortage, run_node
from actorrt.errors import Unschedulable
from actorrt.node.setup import NodeSetup
from actorrt.resources.labels import SPARK_DRIVER_LABEL, SPARK_EXECUTOR_LABEL
from actorrt.resources.offer import make_offer
from actorrt.runs.arguments import seconds, whole_number
from actorrt.wire.auth import tls, tokens

TIMEOUT_S = 120.0
_POLL_S = 0.05
_WATCH_S = 1.0
_NOTICE_S = 10.0
_END_S_MAX = 10.0

_in_use = threading.Lock()


@contextlib.asynccontextmanager
async def cluster(
    spark_context: Any,
    num_executors: int,
    *,
    num_gpus: int | None = None,
    working_dir: str | os.PathLike[str] | None = None,
    timeout: float | None = TIMEOUT_S,
) -> AsyncIterator[None]:
    """Run a cluster on Spark's executors for the length of an `async with` block, like `actorrt.init`.

    Each executor hosts a node, whose label `actorrt.io/spark-executor` is its number from 0. The driver hosts
    the head, and a node with no CPUs or GPUs.

    Args:
        spark_context: A `SparkContext`, such as `session.sparkContext`.
        num_executors: How many executors get a node.
        num_gpus: GPUs for each node. By default a node has those that Spark assigned to it, or else one idle
            GPU of its host if there is one.
        working_dir: A folder to ship to the nodes, as in `actorrt.init`.
        timeout: Seconds to wait for executors with a free task slot, or None for no limit.

    Raises:
        Unschedulable: Spark has too few executors or GPUs.
        ActorrtError: An executor died, or the Spark job was cancelled. This interrupts the block.

    Example:
        ```python
        from actorrt.engines import spark

        async with spark.cluster(session.sparkContext, num_executors=2):
            print(await actorrt.nodes())
        ```
    """
    count = whole_number("num_executors", num_executors, 1)
    config = ExecutorConfig(
        executors=count,
        tasks={number: ("executor", number) for number in range(count)},
        num_gpus=None if num_gpus is None else whole_number("num_gpus", num_gpus, 0),
    )
    async with SparkCluster(spark_context, config, working_dir, timeout).running():
        yield


class SparkCluster:
    """A cluster on Spark's executors. It checks its arguments at once, and starts only in `running`."""

    def __init__(
        self,
        sc: Any,
        config: ExecutorConfig,
        working_dir: str | os.PathLike[str] | None,
        timeout: float | None,
    ) -> None:
        self._timeout_s = seconds("timeout", timeout) or math.inf
        self._session = init(working_dir=working_dir)
        self._sc, self._config = spark_api.checked_context(sc), config
        self._job: spark_api.SparkJob | None = None
        self._began_s, self._has_told = 0.0, False
        if session.active or _in_use.locked():
            raise ValueError(
                "This process already has a session, so it cannot open one on Spark. `await "
                "actorrt.shutdown()` first. Inside spark.cluster, use train.run_roles."
            )
        if (most := spark_api.most_executors(sc)) and most[0] < config.executors:
            raise Unschedulable(
                f"This needs {config.executors} executors, but {most[1]} gives only {most[0]}. "
                "Ask for fewer, or give Spark more."
            )

    @property
    def returned(self) -> list[Any]:
        """What the stage's tasks have returned, once `running` has ended without an error."""
        assert self._job is not None
        return list(self._job.value)

    @contextlib.asynccontextmanager
    async def running(self, dealt: Any = None) -> AsyncIterator[None]:
        """Run the cluster for the length of the block. `dealt` is an RDD of each executor's rows."""
        if not _in_use.acquire(blocking=False):
            raise ValueError("This process already has a cluster on Spark. Run one after the other.")
        try:
            tls.configure_from_environment()
            # Spark carries the token, so one that outlives this cluster is used only if the user sets it.
            token = os.fsencode(os.environ.get(tokens.TOKEN_VARIABLE, "")).strip() or tokens.new_token()
            host = self._sc.getConf().get("spark.driver.host").strip("[]")
            async with serving(host, 0, token) as head:
                self._config = dataclasses.replace(self._config, head_address=head.address, token=token)
                async with (
                    admin.running_node(head, token, _driver_node(host, head.address), "the lines above"),
                    self._stage(head, dealt),
                    self._interrupted_by_loss(head),
                ):
                    with variables_set(joining_variables(head.address, token)):
                        async with self._session:
                            yield
        finally:
            _in_use.release()

    @contextlib.asynccontextmanager
    async def _stage(self, head: admin.Observer, dealt: Any) -> AsyncIterator[None]:
        """Run the barrier stage of the executors' nodes for the length of the block."""
        try:
            job = await self._start_stage(head, dealt)
            try:
                yield
            except BaseException as error:
                await _end(head, job, _END_S_MAX)
                if job.failure and isinstance(error, Exception):  # The stage's failure is the cause.
                    raise _failed(job) from (None if isinstance(error, _NodesLost) else error)
                raise
            await _end(head, job, None if self._config.collects else _END_S_MAX)
            if job.failure:
                raise _failed(job)
        finally:
            if self._job:
                await self._job.cancel()

    async def _start_stage(self, head: admin.Observer, dealt: Any) -> spark_api.SparkJob:
        sc, count = self._sc, self._config.executors
        self._began_s = time.monotonic()
        while (usable := spark_api.usable_executors(sc)) < count:
            await self._pause(f"Spark has only {usable} of the {count} executors that this needs")
        rdd = sc.parallelize([], count) if dealt is None else dealt
        barrier = rdd.barrier().mapPartitions(partial(run_node, self._config, spark_api.is_local(sc)))
        crowded = f"Spark does not have {count} executors with a free task slot each"
        while True:
            job = self._job = spark_api.SparkJob(sc, f"actorrt: {count} node(s)", barrier.collect)
            has_begun = False
            while not job.ended.done():
                if len(await _executors(head)) == count:
                    return job
                # The timeout ends when the tasks begin, because reading their rows may take long.
                if has_begun := has_begun or job.has_begun():
                    await asyncio.wait([job.ended], timeout=_POLL_S)
                else:
                    await self._pause(crowded)
            if job.failure or not job.value:
                raise _failed(job)
            if isinstance(job.value[0], GpuShortage):
                raise Unschedulable(job.value[0].reason)
            await self._pause(crowded, _WATCH_S)

    async def _pause(self, lack: str, pause_s: float = _POLL_S) -> None:
        waited_s = time.monotonic() - self._began_s
        if waited_s > self._timeout_s:
            raise Unschedulable(
                f"After {self._timeout_s:g} s, {lack}. Ask for fewer, give Spark more, or raise timeout."
            )
        if waited_s > _NOTICE_S and not self._has_told:
            self._has_told = True
            warn(f"Waiting: {lack}.")
        await asyncio.sleep(pause_s)

    @contextlib.asynccontextmanager
    async def _interrupted_by_loss(self, head: admin.Observer) -> AsyncIterator[None]:
        """Cancel the block if its nodes are lost, as Spark never replaces them."""
        job, interruption = self._job, asyncio.timeout(None)
        assert job is not None

        async def watch() -> str:
            needed = self._config.executors if self._config.has_roles else 0  # A role cannot move.
            while not job.ended.done() and len(await _executors(head)) >= needed:
                await asyncio.wait([job.ended], timeout=_WATCH_S)
            interruption.reschedule(0)
            return "All nodes have left" if job.ended.done() else "A node has left"

        watching = asyncio.create_task(watch())
        try:
            async with interruption:
                yield
        except TimeoutError:
            if not interruption.expired():
                raise
            raise _NodesLost(
                f"{watching.result()}, and Spark cannot restart a node of a barrier stage."
            ) from None
        finally:
            if not watching.cancel():
                watching.exception()  # The block notices a lost head itself.


class _NodesLost(EngineError):
    pass


def _driver_node(host: str, head_address: str) -> NodeSetup:
    """The head node. Controllers run there, so that runs are kept on the driver's disk."""
    offer = make_offer(0, 0, {"TPU": 0}, None)
    offer["labels"][SPARK_DRIVER_LABEL] = "true"
    return NodeSetup(offer, host, head_address, is_head=True)


def _failed(job: spark_api.SparkJob) -> EngineError:
    return EngineError(f"The Spark stage of the nodes has ended. {job.failure or 'They have all left.'}")


async def _end(head: admin.Observer, job: spark_api.SparkJob, wait_s: float | None) -> None:
    """Dismiss the nodes, so that the stage succeeds. Cancelling it would kill Spark's Python workers."""
    await dismiss(head)
    await asyncio.wait([job.ended], timeout=wait_s)


async def _executors(head: admin.Observer) -> list[dict[str, Any]]:
    return [node for node in await head.live_nodes() if SPARK_EXECUTOR_LABEL in node["labels"]]
