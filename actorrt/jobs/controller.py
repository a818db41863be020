"""A job's kind of run, and its controller."""

import asyncio
import copy
import dataclasses
import time

from actorrt.elastic.controller import ElasticController
from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger
from actorrt.errors import ActorrtError
from actorrt.gang.control.starting import Launch
from actorrt.jobs.policy import JobFailures, JobScaling
from actorrt.runs.kinds import RunKind
from actorrt.wire.schemas import GroupView

JOB = RunKind("job", "job", ActorrtError, is_resumable=False)


class JobController(ElasticController):
    kind = JOB

    async def check_fit(self) -> None:
        """Raise if the cluster could never hold the application."""
        if not self._core.is_finished():
            await self._has_view.wait()
        if self._error:
            raise self._error

    def prepare_launch(self, key: int) -> Launch:
        replica, request = self._spec.details.plan.replicas[key], copy.copy(self._request)
        request.distributed = dataclasses.replace(
            self._details.plan.distributed, roles=((replica.role, replica.number),)
        )
        return Launch("", {"replica": replica}, {}, self._spec.program, request, group=self._group)

    def _make_core(self, ledger: ElasticLedger) -> ElasticCore:
        self._has_view, plan = asyncio.Event(), self._spec.details.plan
        core = ElasticCore(plan, ledger, time.time, JobScaling(plan), JobFailures(plan.replicas))
        core.expects_progress = False  # A replica may be a server, which is quiet by design.
        return core

    def _on_view(self, view: GroupView) -> None:
        super()._on_view(view)
        self._has_view.set()
