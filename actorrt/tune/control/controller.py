"""The controller of a sweep."""

import asyncio
import time
from typing import NamedTuple

from actorrt.actors.serialization.pickling import loads
from actorrt.actors.state.receiving import adopt
from actorrt.gang.control.starting import Launch
from actorrt.resources.selectors import SelectorArgument
from actorrt.runs.controller import RunController
from actorrt.runs.records import RECORDS, Row
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.plan import Plan
from actorrt.tune.control.trial_launch import TrialLauncher
from actorrt.tune.inputs import check_changes
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.records import TrialFailed
from actorrt.tune.trial_files import write_all
from actorrt.tune.trial_state import trial_folder


class SweepDetails(NamedTuple):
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

    def _recover(self, rows: list[Row]) -> SweepCore:
        self._details: SweepDetails = self._spec.details
        self._inputs = inputs = self._spec.inputs if self._settings.get("has_inputs") else None
        is_mended = inputs is not None and check_changes(self.run, rows, inputs, self._spec.resume)
        self._retries = is_mended or self._details.retry_errored
        # The plan may hold the user's functions, and classes of the user's modules.
        adopt(self._spec.program.state, self._spec.program.sources)
        plan: Plan = loads(self._details.packed_plan)
        try:
            ledger = SweepLedger(self.run, self._settings, plan.space, plan.resources, inputs)
            core = SweepCore(plan, ledger, time.time)
            core.algorithms.node_resources = self._details.node_resources
            core.replay(map(RECORDS.decode, rows))
        except Exception:  # This names a damaged journal, and raises nothing if the user's code is at fault.
            self.kind.fold(SweepLedger, self.run, self._settings, rows)
            raise
        self._launcher = TrialLauncher(ledger, self._details.label_selector, plan)
        self._distributed = plan.distributed
        return core

    def _begin(self) -> None:
        core, budget_s = self._core, self._details.time_budget_s
        kept = CheckpointConfig(**self._spec.settings["checkpoints"])
        self._driver.send(
            lambda: core.start(retry_errored=self._retries, inputs=self._inputs, retention=kept)
        )
        if budget_s is not None:
            core.has_deadline = True
            left_s = max(0.0, core.ledger.calls[-1].time_s + budget_s - time.time())
            asyncio.get_running_loop().call_later(
                left_s, self._driver.send, core.on_time_budget_spent, budget_s
            )

    def _attachments_of(self, rows: list[Row]) -> dict[int, bytes]:
        """The exception of each trial that has failed."""
        exceptions = self._core.attachments
        failed = [row[1] for row in rows if row[0] == TrialFailed.__name__] if exceptions else []
        return {key: exceptions.pop(key) for key in failed if key in exceptions}

    def _export(self) -> None:
        write_all(self.run)
