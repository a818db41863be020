"""Describes a trial's ranks to the driver, for both shells of a sweep's core."""

from actorrt.actors.client.nodes import nodes
from actorrt.gang.bundles import GangRequest
from actorrt.gang.control.starting import Launch
from actorrt.gang.program import Program
from actorrt.gang.topology import DistributedConfig
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.selectors import SelectorArgument, parse_selectors
from actorrt.runs.configs import config_json
from actorrt.storage.run_folder import write_file_soon
from actorrt.tune.control.plan import Plan
from actorrt.tune.ledger import SweepLedger


class TrialLauncher:
    def __init__(self, ledger: SweepLedger, label_selector: SelectorArgument, plan: Plan) -> None:
        self._ledger = ledger
        self._label_selector = label_selector
        self._plan = plan
        self._requests: dict[str, GangRequest] = {}

    def prepare(self, key: int, program: Program, distributed: DistributedConfig | None) -> Launch:
        trial, folder = self._ledger.states[key], self._ledger.states[key].folder
        write_file_soon(f"{folder}/params.json", config_json(trial.config).encode())
        if (shape := repr((trial.resources, distributed, trial.bad_nodes))) not in self._requests:
            self._requests[shape] = GangRequest(
                trial.resources,
                self._avoiding(trial.bad_nodes, distributed),
                always_group=self._plan.always_group,
                distributed=distributed,
            )
        context = {"trial_id": trial.id}
        run_id = f"{self._ledger.name}-{trial.id}"
        return Launch(
            f"trial {trial.id}",
            trial.config,
            context,
            program,
            self._requests[shape],
            run_id,
            self._plan.max_failures,
            can_save=self._plan.can_save,
            seed=self._ledger.seed if self._ledger.settings.get("seeds_trials") else None,
        )

    def _avoiding(self, node_ids: tuple[str, ...], distributed: DistributedConfig | None) -> SelectorArgument:
        """The trial's selectors, first without these nodes, and then as they are."""
        if distributed is None or not node_ids:
            return self._label_selector
        selectors = parse_selectors(self._label_selector or distributed.selectors)
        return [*({NODE_ID_LABEL: f"!in({','.join(node_ids)})", **it} for it in selectors), *selectors]


async def node_totals() -> list[dict[str, float]]:
    return [dict(node.resources) for node in await nodes() if node.alive]
