"""The local engine: a job is a run on an actorrt cluster, which its submitter follows."""

import asyncio
import contextlib
import logging
import os
import shlex
from typing import Any

from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.client.nodes import nodes
from actorrt.errors import ActorrtError
from actorrt.gang.bundles import Bundles
from actorrt.gang.program import pack_command
from actorrt.gang.topology import DistributedConfig
from actorrt.jobs.command import resolve, run_replica
from actorrt.jobs.controller import JOB, JobController
from actorrt.jobs.followed import FollowedJob, outcome
from actorrt.jobs.job import Options, Status
from actorrt.jobs.ledger import JobLedger
from actorrt.jobs.replicas import Replica
from actorrt.runs.configs import pack_config
from actorrt.runs.controller import Spec
from actorrt.runs.elastic import NODE_WAIT_S, ElasticPlan
from actorrt.runs.elastic_controller import Details
from actorrt.runs.elastic_ledger import group_folder
from actorrt.runs.hosting import follow, hosted
from actorrt.runs.opening import Record
from actorrt.runs.text import printable
from actorrt.storage.run_folder import run_path

logger = logging.getLogger("actorrt")


def describe(replicas: list[Replica]) -> str:
    lines = [f"# Job {replicas[0].app_id}"]
    for replica in replicas:
        root, words, env = _resolve_here(replica)
        facts = {
            **vars(replica.resource),
            "max_retries": replica.max_retries,
            "retry_policy": replica.retry_policy,
            **{f"port:{name}": port for name, port in replica.ports.items()},
        }
        variables = "".join(f"{name}={shlex.quote(value)} " for name, value in env.items())
        lines.append(f"# {replica.label}: {' '.join(f'{name}={value}' for name, value in facts.items())}")
        lines.append(f"cd {shlex.quote(root)} && {variables}{shlex.join(words)}")
    return "\n".join(map(printable, lines))


def _resolve_here(replica: Replica) -> tuple[str, list[str], dict[str, str]]:
    try:
        return resolve(replica)
    except ValueError as error:
        raise ValueError(f"Role {replica.role!r}: {error}") from None


def _bundles(replicas: list[Replica], cpus_max: float | None) -> Bundles:
    """Beyond `cpus_max` they share, so that an application for larger machines can be tried here."""
    wanted, share = sum(replica.resource.cpu for replica in replicas), 1.0
    if cpus_max is not None and wanted > cpus_max:
        share = cpus_max / wanted
        logger.warning(
            "The application asks for %g CPUs, so its replicas share this machine's %g.", wanted, cpus_max
        )
    bundles = []
    for resource in (replica.resource for replica in replicas):
        cpu = resource.cpu if share == 1 else int(resource.cpu * share * 1000) / 1000
        amounts = {"CPU": cpu, "GPU": resource.gpu, "memory": resource.memMB << 20}
        bundles.append({name: amount for name, amount in amounts.items() if amount})
    return bundles


class LocalJob(FollowedJob):
    _node_wait_s = NODE_WAIT_S

    def __init__(self, replicas: list[Replica], options: Options) -> None:
        super().__init__(replicas, options)
        self.path = run_path(options.storage, self.id)
        self._ledger = JobLedger(self.path, replicas)
        self._status = self._ledger.status(False)

    def _log_path(self, key: int) -> str:
        return os.path.join(group_folder(self.path, key), "rank-0.log")

    def _last_status(self, failure: Exception | None) -> Status:
        return self._ledger.status(True, failure)

    def _bundles(self, cpus_max: float | None) -> Bundles:
        return _bundles(self._replicas, cpus_max)

    async def _run(self) -> None:
        async with ensure_session() as session:
            cpus_max = None
            if session.private:  # Elsewhere, only the nodes need to have the images.
                for replica in self._replicas:
                    _resolve_here(replica)
                cpus_max = max(node.resources.get("CPU", 0) for node in await nodes())
            grace_s = self._options.grace_s  # Replicas on other nodes may be the last to end.
            async with hosted(JobController, self._spec(cpus_max), None, False, grace_s) as controller:
                await controller.check_fit()
                self._say(f"Job {self.id} is in {self.path}")
                self._admitted.set_result(None)
                canceller = asyncio.create_task(self._pass_on_cancel(controller))
                try:
                    await self._follow(controller)
                finally:
                    canceller.cancel()

    def _spec(self, cpus_max: float | None) -> Spec:
        count = len(self._replicas)
        distributed = DistributedConfig(grace_s=self._options.grace_s)
        plan = ElasticPlan(
            distributed=distributed,
            least=1,
            most=1,
            groups=count,
            least_groups=count,
            node_wait_s=self._node_wait_s,
        )
        details = Details(plan, self._bundles(cpus_max), pack_config({}))
        # No commands or variables, which may hold the user's secrets.
        settings = {"created_by": self.id, "replicas": [[it.role, it.number] for it in self._replicas]}
        program = pack_command(run_replica, None)
        return Spec(self.path, settings, "never", program, (details, self._replicas))

    async def _pass_on_cancel(self, controller: Any) -> None:
        await outcome(self._cancelled)
        with contextlib.suppress(ActorrtError):  # `_follow` meets the same.
            await controller.shut_down()

    async def _follow(self, controller: Any) -> None:
        ledger = self._ledger
        async for news in follow(
            controller, JOB, self.path, lambda: bool(ledger.outcome or ledger.is_cancelled)
        ):
            for record in news.records:
                ledger.apply(record)
                self._note(record)
            self._status = ledger.status(False)

    def _note(self, record: Record) -> None:
        match record:
            case ["ended", group, "failed" | "lost" | "preempted", *_]:
                if failure := self._ledger.latest[group].failure:
                    self._say(self._ledger.describe(group, failure))
            case ["attempt", group, generation, *_] if generation:
                self._say(f"{self._replicas[group].label} starts again.")
            case ["waiting", shortage, _]:
                self._say(f"Waiting for a node. {shortage}")
