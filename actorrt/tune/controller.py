"""The controller of a sweep."""

import asyncio
import time
from typing import NamedTuple

from actorrt.actors.serialization.pickling import loads
from actorrt.actors.state.receiving import adopt
from actorrt.gang.control.starting import Launch
from actorrt.resources.selectors import SelectorArgument
from actorrt.runs.controller import RunController
from actorrt.runs.opening import Record
from actorrt.tune.core import SweepCore
from actorrt.tune.exports import write_all
from actorrt.tune.hosting import TrialLauncher
from actorrt.tune.inputs import check_changes
from actorrt.tune.ledger import Ledger
from actorrt.tune.plan import Plan
from actorrt.tune.settings import SWEEP
from actorrt.tune.trial import trial_folder


class Details(NamedTuple):
    packed_plan: bytes
    label_selector: SelectorArgument
    time_budget_s: float | None
    retry_errored: bool
    node_resources: list[dict[str, float]]


class SweepController(RunController):
    kind = SWEEP
    _core: SweepCore

    def folder_of(self, key: int) -> str:
        return trial_folder(self.run, key)

    def prepare_launch(self, key: int) -> Launch:
        return self._launcher.prepare(key, self._spec.program, self._distributed)

    def _recover(self, records: list[Record]) -> SweepCore:
        self._details: Details = self._spec.details
        self._inputs = inputs = self._spec.inputs if self._settings.get("has_inputs") else None
        is_mended = inputs is not None and check_changes(self.run, records, inputs, self._spec.resume)
        self._retries = is_mended or self._details.retry_errored
        # The plan may hold the user's functions, and classes of the user's modules.
        adopt(self._spec.program.state, self._spec.program.sources)
        plan: Plan = loads(self._details.packed_plan)
        try:
            core = SweepCore(plan, Ledger(self.run, self._settings, plan.space, plan.resources, inputs))
            core.advisers.node_resources = self._details.node_resources
            core.replay(records)
        except Exception:
            self.kind.fold(Ledger, self.run, self._settings, records)  # Raises unless user code is at fault.
            raise
        self._launcher, self._distributed = (
            TrialLauncher(core.ledger, self._details.label_selector, plan),
            plan.distributed,
        )
        return core

    def _begin(self, own_records: list[Record]) -> None:
        core, details, opened_s = self._core, self._details, own_records[0][2]
        retries = self._retries and len(own_records) == 1
        self._driver.send(lambda: core.start(retry_errored=retries, inputs=self._inputs))
        if details.time_budget_s is not None:
            left_s = max(0.0, opened_s + details.time_budget_s - time.time())
            asyncio.get_running_loop().call_later(left_s, self._driver.send, core.on_time_budget_spent)

    def _attachments(self, records: list[Record]) -> dict[int, bytes]:
        exceptions = self._core.exceptions
        failed = [record[1] for record in records if record[0] == "error"] if exceptions else []
        return {key: exceptions.pop(key) for key in failed if key in exceptions}

    def _export(self) -> None:
        write_all(self.run)
