"""What a gang reserves: a list of bundles, of which a lone rank takes the first."""

import os
from collections.abc import Mapping, Sequence

from actorrt.actors.client.placement_groups import PlacementGroup, group_need
from actorrt.actors.client.spawning import Options, options
from actorrt.gang.topology import DistributedConfig
from actorrt.node.env.worker_variables import common_variables
from actorrt.resources.quantities import request_bundle, to_floats
from actorrt.resources.selectors import SelectorArgument
from actorrt.wire.schemas import Need

Bundles = list[dict[str, float]]
BundlesArgument = Mapping[str, float] | Sequence[Mapping[str, float]] | None


def trial_bundles(num_cpus: float | None, num_gpus: float | None, resources: BundlesArgument) -> Bundles:
    """A trial's bundles. A single one gets one CPU unless it names CPUs, and a list is taken as it is."""
    if isinstance(resources, list | tuple):
        if num_cpus is not None or num_gpus:
            raise ValueError("With a list of bundles in resources, name CPUs and GPUs there, not by keyword.")
        if not resources:
            raise ValueError("resources needs at least one bundle: the first is the trial's own.")
        return [to_floats(request_bundle(None, None, bundle)) for bundle in resources]
    if not isinstance(resources, Mapping | None):
        raise TypeError(
            f"resources must be a bundle like {{'CPU': 2}}, or a list of them, not {resources!r}."
        )
    if num_cpus is None and "CPU" not in (resources or {}):
        num_cpus = 1
    return [to_floats(request_bundle(num_cpus, num_gpus or None, resources))]


def needs_group(bundles: Bundles, always: bool) -> bool:
    """Whether the gang needs a placement group. A single bundle is simply the rank's own resources."""
    return any(bundles if always else bundles[1:])


class GangRequest:
    """The placement request and worker options of a gang. If it is distributed, each rank has a bundle."""

    def __init__(
        self,
        bundles: Bundles,
        label_selector: SelectorArgument = None,
        *,
        always_group: bool = False,
        distributed: DistributedConfig | None = None,
    ) -> None:
        self.distributed = distributed
        self._bundles = bundles
        self._common_env = common_variables(os.environ) if distributed else {}
        self.options = self.options_in(None, 0, label_selector)
        self.need: Need | None = None
        if distributed is not None:  # Unlike in a user's group, a bundle may be empty.
            self.need = {
                **group_need([{"CPU": 1}], distributed.strategy, label_selector or distributed.selectors),
                "bundles": [request_bundle(None, None, bundle) for bundle in bundles],
            }
        elif needs_group(bundles, always_group):
            self.need = group_need([bundle for bundle in bundles if bundle], "PACK", label_selector)

    @property
    def has_fractional_gpus(self) -> bool:
        return any(bundle.get("GPU", 0) % 1 for bundle in self._bundles)

    def options_in(
        self,
        group: PlacementGroup | None,
        bundle: int,
        label_selector: SelectorArgument = None,
        env: Mapping[str, str] | None = None,
    ) -> Options:
        resources = self._bundles[bundle]
        chosen = options(
            resources=resources,
            label_selector=label_selector,
            placement_group=group,
            bundle=bundle if group else None,
        )
        chosen._env = {**self._common_env, **(env or {})}
        chosen._sizes_thread_pools = True  # A rank with no CPUs gets one thread.
        return chosen
