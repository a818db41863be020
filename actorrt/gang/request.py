"""What a gang reserves: a list of bundles, of which a lone rank takes the first."""

from collections.abc import Mapping, Sequence

from actorrt.actors import session
from actorrt.actors.groups import PlacementGroup, group_need
from actorrt.actors.spawning import Options, options
from actorrt.gang.program import thread_limits
from actorrt.resources.quantities import request_bundle, to_floats
from actorrt.resources.selectors import SelectorArgument
from actorrt.wire import messages as m

Bundles = list[dict[str, float]]
BundlesArgument = Mapping[str, float] | Sequence[Mapping[str, float]] | None


def trial_bundles(num_cpus: float | None, num_gpus: float | None, resources: BundlesArgument) -> Bundles:
    """One bundle has one CPU unless it names CPUs. A list is taken as it is."""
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
    """A lone bundle needs none: the rank's own reservation is that bundle."""
    return any(bundles if always else bundles[1:])


class Request:
    def __init__(
        self, bundles: Bundles, label_selector: SelectorArgument = None, *, always_group: bool = False
    ) -> None:
        self._bundles = bundles
        self._env = thread_limits(bundles[0].get("CPU", 0))
        self.options = options(resources=bundles[0], label_selector=label_selector, env=self._env)
        self._need = None
        if needs_group(bundles, always_group):
            self._need = group_need([bundle for bundle in bundles if bundle], "PACK", label_selector)

    def reserve(self) -> tuple[Options, str | None]:
        """The rank's options, and the id of a group to release. The rank waits at the head for both."""
        if self._need is None:
            return self.options, None
        group = PlacementGroup(session.new_id(), self._need)
        session.current().head.ask(m.Reserve(group.id, self._need), _ignore)  # A refusal reaches the rank.
        return options(resources=self._bundles[0], placement_group=group, bundle=0, env=self._env), group.id

    @staticmethod
    def release(group_id: str) -> None:
        session.current().head.ask(m.Release(group_id), _ignore)


def _ignore(value: object, error: Exception | None) -> None:
    pass
