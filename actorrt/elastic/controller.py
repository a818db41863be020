"""The controller of a run of replica groups: it holds their placement group, and hosts their core."""

import os
import time
from typing import ClassVar, NamedTuple

from actorrt._util import linux
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger, group_folder
from actorrt.elastic.policies import ElasticPlan
from actorrt.gang.bundles import Bundles, GangRequest
from actorrt.gang.control.reservation import Reservation
from actorrt.gang.control.starting import Launch
from actorrt.gang.topology import slots_of
from actorrt.runs.controller import RunController
from actorrt.runs.inputs.parts import differences, in_words
from actorrt.runs.records import Row
from actorrt.storage.files import is_url
from actorrt.wire.schemas import GroupView


class ElasticDetails(NamedTuple):
    plan: ElasticPlan
    bundles: Bundles  # Of all groups at their largest.
    config: bytes  # For the journal. The ranks' own is part of their program.


class ElasticController(RunController):
    has_agents: ClassVar[bool] = False
    _core: ElasticCore
    _reservation: Reservation | None = None  # A run that had finished already reserves nothing.

    def folder_of(self, key: int) -> str:
        return group_folder(self.run, key)

    def prepare_launch(self, key: int) -> Launch:
        plan = self._details.plan
        if not is_url(self.run):
            os.makedirs(self.folder_of(key), exist_ok=True)  # It is the ranks' `trial_dir`.
        return Launch(
            f"group {key}" if plan.groups > 1 else "",
            {},
            {"replica_group": key},
            self._spec.program,
            self._request,
            run_id=self._core.ledger.name,
            max_restarts=plan.max_failures,
            replica_groups=plan.groups,
            group=self._group,
        )

    @property
    def _group(self) -> PlacementGroup | None:
        assert self._reservation is not None
        return self._reservation.group

    def _recover(self, rows: list[Row]) -> ElasticCore:
        self._details: ElasticDetails = self._spec.details
        return self._make_core(self.kind.fold(ElasticLedger, self.run, self._settings, rows))

    def _make_core(self, ledger: ElasticLedger) -> ElasticCore:
        is_dead_end = ledger.outcome == "finished" and not (ledger.has_begun or ledger.checkpoints.kept)
        if is_dead_end and (changes := self._changes(ledger)):
            raise self.kind.error(
                f"The {self.kind.noun} in {self.run} has finished with other inputs ({in_words(changes)}), "
                'and has no checkpoint to go on from. resume="restart" starts again, and keeps the old run '
                "under another name."
            )
        return ElasticCore(self._details.plan, ledger, time.time)

    def _changes(self, ledger: ElasticLedger) -> list[str]:
        if ledger.inputs and self._spec.inputs:
            return differences(ledger.inputs[-1], self._spec.inputs)
        if ledger.packed_config in (None, self._details.config):
            return []
        return [f"the config was {ledger.config!r}"]

    def _is_done(self) -> bool:
        """Whether an earlier call has left nothing for this one to do."""
        return self._core.ledger.outcome == "finished" and not self._changes(self._core.ledger)

    def _begin(self) -> None:
        (plan, bundles, config), core, driver = self._details, self._core, self._driver
        is_new = not (core.ledger.has_begun or self._is_done())
        if is_new and self._spec.inputs and [self._spec.inputs] != core.ledger.inputs[-1:]:
            driver.send(core.take_inputs, self._spec.inputs, self._changes(core.ledger))
        driver.send(core.start, config if is_new else None)
        if core.is_finished():
            return
        self._request = GangRequest(bundles, distributed=plan.distributed)
        need = self._request.need
        assert need is not None
        need["run"], need["is_of_agents"] = core.ledger.name, self.has_agents
        if not plan.distributed.roles:
            need["least"] = plan.groups * plan.least
        self._reservation = Reservation(need, self._on_view)
        driver.on_refresh_slots = self._refresh_slots
        driver.keep_time()
        linux.yield_on_waking()  # No rank waits for a decision, so a report need not stop the training.

    def _refresh_slots(self) -> None:
        assert self._reservation is not None
        if bad := self._core.bad_nodes:
            self._reservation.move_off(bad, self._core.held_bundles)
        self._reservation.refresh()

    def _on_view(self, view: GroupView) -> None:
        self._driver.send(self._core.on_all_slots, slots_of(view), view["shortage"])

    async def _finish(self) -> None:
        await super()._finish()
        if self._reservation:
            self._reservation.release()
