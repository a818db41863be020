"""The controller of a run of replica groups: it holds their placement group, and hosts their core."""

import asyncio
import os
import signal
import time
from typing import NamedTuple

from actorrt._util import linux
from actorrt.actors import worker_state
from actorrt.actors.client.context import context
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.gang.bundles import Bundles, GangRequest
from actorrt.gang.control.reservation import Reservation
from actorrt.gang.control.starting import Launch
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.topology import slots_of
from actorrt.runs.configs import unpack_config
from actorrt.runs.controller import RunController
from actorrt.runs.elastic import ElasticCore, ElasticPlan
from actorrt.runs.elastic_ledger import ElasticLedger, group_folder
from actorrt.runs.inputs.parts import differences, in_words
from actorrt.runs.opening import Record
from actorrt.storage.files import is_url
from actorrt.wire.schemas import GroupView


class Details(NamedTuple):
    plan: ElasticPlan
    bundles: Bundles  # Of all groups at their largest.
    config: bytes  # For the journal. The ranks' own is part of their program.


class ElasticController(RunController):
    _core: ElasticCore
    _reservation: Reservation | None = None  # A run that had finished already reserves nothing.
    _is_moving = False

    async def shut_down(self) -> None:
        """Give the ranks their grace period, and then end the run so that it can be resumed."""
        if self._is_moving:  # With no answer, the call is repeated to the next controller.
            await asyncio.Event().wait()
        self._driver.send(self._core.on_shutdown)

    def folder_of(self, key: int) -> str:
        return group_folder(self.run, key)

    def prepare_launch(self, key: int) -> Launch:
        plan: ElasticPlan = self._details.plan
        if not is_url(self.run):
            os.makedirs(self.folder_of(key), exist_ok=True)  # It is the ranks' `trial_dir`.
        return Launch(
            f"group {key}" if plan.groups > 1 else "",
            {},
            {"replica_group": key},
            self._spec.program,
            self._request,
            run_id=self.run.rpartition("/")[2],
            max_restarts=plan.max_failures,
            replica_groups=plan.groups,
            group=self._group,
        )

    @property
    def _group(self) -> PlacementGroup | None:
        assert self._reservation is not None
        return self._reservation.group

    def _recover(self, records: list[Record]) -> ElasticCore:
        self._details: Details = self._spec.details
        ledger = self.kind.fold(ElasticLedger, self.run, self._settings, records)
        if not any(record[:2] == ["open", self._spec.settings["created_by"]] for record in records):
            ledger.withdraw()  # As this call's `open` will have every other reader do.
        return self._make_core(ledger)

    def _make_core(self, ledger: ElasticLedger) -> ElasticCore:
        if (
            ledger.outcome == "finished"
            and not ledger.checkpoints.kept
            and (changes := self._changes(ledger))
        ):
            raise self.kind.error(
                f"The {self.kind.name} in {self.run} has finished with other inputs ({in_words(changes)}), "
                'and has no checkpoint to go on from. resume="restart" begins anew, and keeps the old run '
                "under another name."
            )
        return ElasticCore(self._details.plan, ledger, time.time)

    def _changes(self, ledger: ElasticLedger) -> list[str]:
        if ledger.inputs and self._spec.inputs:
            return differences(ledger.inputs, self._spec.inputs)
        if ledger.config in (None, self._details.config):
            return []
        return [f"the config was {unpack_config(ledger.config)!r}"]

    def _is_done(self) -> bool:
        """Whether an earlier call has left nothing for this one to do."""
        return self._core.ledger.outcome == "finished" and not self._changes(self._core.ledger)

    def _begin(self, own_records: list[Record]) -> None:
        (plan, bundles, config), core, driver = self._details, self._core, self._driver
        is_new = not (any(record[0] == "begun" for record in own_records) or self._is_done())
        if is_new and self._spec.inputs and self._spec.inputs != core.ledger.inputs:
            driver.send(core.take_inputs, self._spec.inputs, self._changes(core.ledger))
        driver.send(core.start, config if is_new else None)
        if core.is_finished():
            return
        self._request = GangRequest(bundles, distributed=plan.distributed)
        need = self._request.need
        assert need is not None
        if not plan.distributed.roles:
            need["least"] = plan.groups * plan.least
        self._reservation = Reservation(need, self._on_view)
        driver.on_refresh_slots = self._reservation.refresh
        driver.keep_time()
        linux.yield_on_waking()  # No rank waits for a ruling, so a report need not stop the training.
        # An engine signals every process at once, and this one has yet to commit what the ranks then save.
        worker_state.on_sigterm = lambda: None
        self._moving = asyncio.create_task(self._move_when_drained())

    async def _move_when_drained(self) -> None:
        """Rather than be cut off at the end of the grace period, with ranks that have not saved."""
        while not context().preempting:
            await asyncio.sleep(TICK_S)
        self._driver.send(self._core.on_own_node_draining, context().node_id)
        while self._over.is_set() or not self._core.has_handed_over():
            await asyncio.sleep(TICK_S)
        self._is_moving = True
        await self._driver.finish()
        self._journal.close()
        worker_state.on_sigterm = None
        os.kill(os.getpid(), signal.SIGTERM)  # On a draining node, that spends no restart.

    def _on_view(self, view: GroupView) -> None:
        self._driver.send(self._core.on_all_slots, slots_of(view), view["shortage"])

    def _attachments(self, records: list[Record]) -> dict[int, bytes]:
        return (
            self._core.attachments if any(record[0] in ("finished", "failed") for record in records) else {}
        )

    async def _finish(self) -> None:
        await super()._finish()
        if self._reservation:
            self._reservation.release()
