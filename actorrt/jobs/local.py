"""The local engine: a job is a run on an actorrt cluster, which its submitter follows."""

import asyncio
import logging
import os
import shlex

from actorrt._util.aio import first_of
from actorrt.actors.client import session
from actorrt.actors.client.nodes import nodes
from actorrt.display.progress import Progress
from actorrt.elastic.controller import ElasticDetails
from actorrt.elastic.ledger import ElasticLedger, group_folder
from actorrt.elastic.policies import NODE_WAIT_S
from actorrt.gang.bundles import Bundles
from actorrt.gang.program import pack_command
from actorrt.gang.topology import DistributedConfig
from actorrt.jobs.controller import JOB, JobController
from actorrt.jobs.job import Job, Status, SubmitOptions, outcome
from actorrt.jobs.policy import JobPlan
from actorrt.jobs.replica_process import resolve, run_replica
from actorrt.jobs.replicas import Replica
from actorrt.jobs.summary import JobSummary
from actorrt.runs.client import RunClient
from actorrt.runs.configs import pack_config
from actorrt.runs.controller import RunSpec
from actorrt.runs.formatting.text import in_shell, printable
from actorrt.runs.records import Record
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
        lines.append(f"# {replica.label}: {' '.join(f'{name}={value}' for name, value in facts.items())}")
        lines.append(f"cd {shlex.quote(root)} && {in_shell(words, env)}")
    return "\n".join(map(printable, lines))


def _resolve_here(replica: Replica) -> tuple[str, list[str], dict[str, str]]:
    try:
        return resolve(replica)
    except ValueError as error:
        raise ValueError(f"Role {replica.role!r}: {error}") from None


class LocalJob(Job):
    _node_wait_s = NODE_WAIT_S

    def __init__(self, replicas: list[Replica], options: SubmitOptions) -> None:
        super().__init__(replicas, options)
        self.path = self._choose_path()
        # No commands or variables, which may hold the user's secrets.
        self._settings = {"created_by": self.id, "replicas": [[it.role, it.number] for it in replicas]}
        self._summary = JobSummary(JOB, ElasticLedger(self.path, self._settings))
        self._status = self._summary.status(is_over=False)

    def _choose_path(self) -> str:
        return run_path(self._options.storage, self.id)

    def _log_path(self, key: int) -> str:
        return os.path.join(group_folder(self.path, key), "rank-0.log")

    def _last_status(self, failure: Exception | None) -> Status:
        return self._summary.status(is_over=True, error=failure, was_stopped=self._stop_request.done())

    def _bundles(self, cpus_max: float | None) -> Bundles:
        """Each replica's bundle. Beyond `cpus_max` they share CPUs, so a large job can be tried."""
        wanted, share = sum(replica.resource.cpu for replica in self._replicas), 1.0
        if cpus_max is not None and wanted > cpus_max:
            share = cpus_max / wanted
            logger.warning(
                "The application asks for %g CPUs, so its replicas share this machine's %g.", wanted, cpus_max
            )
        bundles = []
        for resource in (replica.resource for replica in self._replicas):
            cpu = resource.cpu if share == 1 else int(resource.cpu * share * 1000) / 1000
            amounts = {"CPU": cpu, "GPU": resource.gpu, "memory": resource.memMB << 20}
            bundles.append({name: amount for name, amount in amounts.items() if amount})
        return bundles

    async def _run(self) -> None:
        async with RunClient(JobController) as client:
            cpus_max = None
            if session.current().private:  # Elsewhere, only the nodes need to have the images.
                for replica in self._replicas:
                    _resolve_here(replica)
                cpus_max = max(node.resources.get("CPU", 0) for node in await nodes())
            async with client.host(self._spec(cpus_max)):
                await client.controller.check_fit()
                with Progress(self._summary, visible=self._options.progress) as progress:
                    self._admitted.set_result(None)
                    following = client.follow(self._summary.ledger, progress, self._on_record)
                    await first_of(following, self._pass_on_stop(client))

    def _spec(self, cpus_max: float | None) -> RunSpec:
        count = len(self._replicas)
        distributed = DistributedConfig(grace_s=self._options.grace_s)
        plan = JobPlan(
            distributed=distributed,
            least=1,
            most=1,
            groups=count,
            least_groups=count,
            node_wait_s=self._node_wait_s,
            replicas=self._replicas,
        )
        details = ElasticDetails(plan, self._bundles(cpus_max), pack_config({}))
        return RunSpec(
            self.path, self._settings, "never", pack_command(run_replica, None), details, distributed.grace_s
        )

    async def _pass_on_stop(self, client: RunClient) -> None:
        await client.stop(*await outcome(self._stop_request))
        await asyncio.Event().wait()  # The job's end comes through its journal.

    def _on_record(self, record: Record, is_new: bool) -> None:
        self._status = self._summary.status(is_over=False)
