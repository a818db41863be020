"""A job's kind of run, and its controller."""

import asyncio
import copy
import dataclasses
import time

from actorrt.errors import ActorrtError
from actorrt.gang.control.starting import Launch
from actorrt.jobs.core import JobCore
from actorrt.jobs.ledger import JobLedger
from actorrt.jobs.replicas import Replica
from actorrt.runs.controller import Spec
from actorrt.runs.elastic_controller import Details, ElasticController
from actorrt.runs.elastic_ledger import RECORDS_VERSION
from actorrt.runs.opening import Record, RunKind
from actorrt.wire.schemas import GroupView

JOB = RunKind("job", RECORDS_VERSION, ActorrtError, lambda found, wanted: [], is_resumable=False)


class JobController(ElasticController):
    """The `details` of its spec are the usual ones, and the replicas."""

    kind = JOB

    def __init__(self, spec: Spec) -> None:
        self._details: Details = spec.details[0]
        self._replicas: list[Replica] = spec.details[1]
        self._has_view = asyncio.Event()
        super().__init__(spec)

    async def check_fit(self) -> None:
        """Raise if the cluster could never hold the application."""
        if not self._core.is_finished():
            await self._has_view.wait()
        if self._core.verdict:
            raise self._core.verdict

    def prepare_launch(self, key: int) -> Launch:
        replica, request = self._replicas[key], copy.copy(self._request)
        request.distributed = dataclasses.replace(
            self._details.plan.distributed, roles=((replica.role, replica.number),)
        )
        config = {"replica": replica}
        return Launch("", config, {}, self._spec.program, request, group=self._group)

    def _recover(self, records: list[Record]) -> JobCore:
        ledger = JOB.fold(lambda run, _: JobLedger(run, self._replicas), self.run, self._settings, records)
        return JobCore(self._details.plan, ledger, time.time)

    def _on_view(self, view: GroupView) -> None:
        super()._on_view(view)
        self._has_view.set()
