"""One task of the barrier stage: it runs a node until the head dismisses it."""

import asyncio
import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorrt._util.home_folder import home_dir
from actorrt.cluster import admin
from actorrt.cluster.keeper_config import start_keeper
from actorrt.engines.base import EngineError
from actorrt.engines.local_engine import with_gpus
from actorrt.engines.spark.gpu_assignment import ExecutorGpus, assign_gpus, find_gpus
from actorrt.engines.spark.shares import Piece, Share
from actorrt.errors import Unschedulable
from actorrt.node.setup import NodeSetup
from actorrt.resources import nvml
from actorrt.resources.labels import SPARK_EXECUTOR_LABEL, SPARK_SHARE_LABEL
from actorrt.resources.offer import Offer, make_offer
from actorrt.resources.quantities import UNIT
from actorrt.wire.auth import tls

_HEAD_PATIENCE_S = 30.0  # A lost driver never returns, so the executor is freed soon.


@dataclass(frozen=True, kw_only=True)
class ExecutorConfig:
    """What the driver tells each executor. It travels in a closure, which Spark neither logs nor shows."""

    head_address: str = ""
    token: bytes = field(default=b"", repr=False)
    executors: int
    tasks: dict[int, tuple[str, int]]  # By executor number, in the order of the cluster spec.
    num_gpus: int | None
    has_roles: bool = False
    feeds: bool = False
    collects: bool = False


class SharedExecutor(NamedTuple):
    """Spark has put two tasks on one executor, so nothing was started."""


class GpuShortage(NamedTuple):
    reason: str


class ResultChunk(NamedTuple):
    """A chunk of an executor's results file. Only the first chunk lists the pieces."""

    executor: int
    pieces: list[Piece]
    data: bytes


def executor_resource(executor: int) -> str:
    """The resource that only this executor's node has."""
    return f"spark-executor-{executor}"


def run_node(
    config: ExecutorConfig, is_local: bool, dealt: Iterable[Any]
) -> Iterator[SharedExecutor | GpuShortage | ResultChunk]:
    from pyspark import BarrierTaskContext

    task = BarrierTaskContext.get()
    number, addresses = task.partitionId(), [info.address for info in task.getTaskInfos()]
    if not is_local and len(set(addresses)) < len(addresses):
        yield SharedExecutor()
        return
    folder = os.environ.get("SPARK_LOCAL_DIRS", "").split(",")[0] or None
    with contextlib.closing(Share(folder, dealt if config.feeds else ())) as share:
        tls.configure_from_environment()
        resource = task.resources().get("gpu")
        host = asyncio.run(admin.reach_head(config.head_address, config.token))
        own = find_gpus(host, resource.addresses if resource else (), os.environ)
        told = [json.loads(text) for text in task.allGather(json.dumps([own, share.rows]))]
        findings = {name: ExecutorGpus(*told[other][0]) for other, name in config.tasks.items()}
        try:
            gpus = assign_gpus(findings, config.num_gpus, may_run_out=not config.has_roles)
        except Unschedulable as error:
            yield GpuShortage(str(error))
            return
        offer = _offer(task.cpus(), own, dict(zip(config.tasks, gpus, strict=True)).get(number, []))
        offer["labels"][SPARK_EXECUTOR_LABEL] = str(number)
        if config.has_roles:
            offer["resources"][executor_resource(number)] = UNIT
            offer["sources"][executor_resource(number)] = "Spark"
        if config.feeds:
            offer["labels"][SPARK_SHARE_LABEL] = share.seal(max(rows for _, rows in told))
        _ensure_writable_home(folder)
        asyncio.run(_serve(config, host, offer))
        if config.collects:
            yield ResultChunk(number, share.pieces, b"")
            yield from (ResultChunk(number, [], data) for data in share.results())


def _offer(cpus: float, found: ExecutorGpus, gpus: list[str]) -> Offer:
    is_detected = bool(gpus) and not found.assigned
    offer = with_gpus(make_offer(cpus, None if is_detected else 0, None, None), gpus)
    offer["sources"]["CPU"] = "Spark"
    if gpus:
        offer["sources"].setdefault("GPU", "Spark")
    if gpus and found.assigned and nvml.list_gpus():
        offer["real_gpus"] = gpus
    return offer


def _ensure_writable_home(folder: str | None) -> None:
    """Move ACTORRT_HOME if it is read-only, as it is in YARN's containers and most Kubernetes images."""
    home = home_dir()
    if not os.access(home if os.path.exists(home) else os.path.dirname(home), os.W_OK):
        os.environ["ACTORRT_HOME"] = os.path.join(folder or os.getcwd(), "actorrt")


async def _serve(config: ExecutorConfig, host: str, offer: Offer) -> None:
    # Spark cancels a task by SIGKILL, and the node then ends with it.
    node = NodeSetup(offer, host, config.head_address, head_patience_s=_HEAD_PATIENCE_S)
    keeper = start_keeper(config.token, node=node)
    try:
        await keeper.wait()
    finally:
        await keeper.stop()
    if keeper.exit_code:
        raise EngineError(f"The daemon on {host} has died. Its errors are in that executor's stderr.")
