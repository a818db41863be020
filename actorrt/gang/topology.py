"""The layout of a distributed gang: its settings, its ranks' slots, and their torchrun variables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorrt.node.env.worker_variables import is_engine_rank_variable
from actorrt.resources.gpus import is_mig_slice
from actorrt.wire.schemas import GroupView

PREEMPTION_GRACE_S = 30.0
SERVICE_ROLES = ("ps", "evaluator")  # They never end by themselves.


@dataclass(frozen=True, kw_only=True)
class DistributedConfig:
    """The settings of a distributed gang. Without them, a gang is one process with no rank variables."""

    backend: str | None = None
    strategy: str = "PACK"
    selectors: list[dict[str, str]] = field(default_factory=lambda: [{}])
    progress_timeout_s: float | None = None
    grace_s: float = PREEMPTION_GRACE_S
    roles: tuple[tuple[str, int], ...] = ()  # Each rank's TensorFlow job name and task index, services last.

    @property
    def services(self) -> int:
        return sum(name in SERVICE_ROLES for name, _ in self.roles)


class Slot(NamedTuple):
    """A bundle of a gang's placement group."""

    bundle: int
    node_id: str
    host: str
    gpus: list[str]
    draining: bool = False

    def is_same(self, other: "Slot | None") -> bool:
        return other is not None and other[:2] == self[:2]


class RankPosition(NamedTuple):
    """One rank's position in its world. The fields are those of `context()`."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int


def slots_of(view: GroupView) -> list[Slot]:
    return [Slot(*slot) for slot in view["seats"]]


def in_rank_order(slots: Sequence[Slot], distributed: DistributedConfig) -> list[Slot]:
    """Order slots by node, the longest held first, so that survivors keep their order; roles, by bundle."""
    if distributed.roles:
        return sorted(slots)
    return [slot for on_node in by_node(slots).values() for slot in on_node]


def by_node(slots: Sequence[Slot]) -> dict[str, list[Slot]]:
    nodes: dict[str, list[Slot]] = {}
    for slot in slots:
        nodes.setdefault(slot.node_id, []).append(slot)
    return nodes


def positions_of(slots: Sequence[Slot]) -> list[RankPosition]:
    nodes = by_node(slots)
    node_ranks, seen = {node_id: rank for rank, node_id in enumerate(nodes)}, dict.fromkeys(nodes, 0)
    places = []
    for rank, (_, node_id, *_) in enumerate(slots):
        places.append(RankPosition(rank, len(slots), seen[node_id], len(nodes[node_id]), node_ranks[node_id]))
        seen[node_id] += 1
    return places


def has_mig_slices(on_node: Sequence[Slot]) -> bool:
    """Whether any GPU is a MIG slice. A process can use only one slice, and NCCL cannot connect them."""
    return any(is_mig_slice(gpu) for slot in on_node for gpu in slot.gpus)


def shared_gpus(on_node: Sequence[Slot]) -> list[str]:
    """The GPUs of a node's ranks, each one's first ahead of the rest, so `cuda:LOCAL_RANK` is its own."""
    firsts = [gpu for slot in on_node for gpu in slot.gpus[:1]]
    return list(dict.fromkeys(firsts + [gpu for slot in on_node for gpu in slot.gpus]))


def rank_variables(place: RankPosition, node_count: int, master_host: str) -> dict[str, str]:
    """The torchrun variables that follow from the slots. MASTER_PORT is set once rank 0 has claimed one."""
    values: dict[str, Any] = {
        "RANK": place.rank,
        "WORLD_SIZE": place.world_size,
        "LOCAL_RANK": place.local_rank,
        "LOCAL_WORLD_SIZE": place.local_world_size,
        "GROUP_RANK": place.node_rank,
        "GROUP_WORLD_SIZE": node_count,
        "ROLE_RANK": place.rank,
        "ROLE_WORLD_SIZE": place.world_size,
        "ROLE_NAME": "default",
        "MASTER_ADDR": master_host,
    }
    return {name: str(value) for name, value in values.items()}


def elastic_variables(run_id: str, restart_count: int, max_restarts: int) -> dict[str, str]:
    values = {"RUN_ID": run_id, "RESTART_COUNT": restart_count, "MAX_RESTARTS": max_restarts}
    return {f"TORCHELASTIC_{name}": str(value) for name, value in values.items()}


def common_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    """The variables that all ranks set or, with None, unset."""
    outer = [name for name in environment if is_engine_rank_variable(name)]
    handling = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
    return {**dict.fromkeys(outer), handling: environment.get(handling, "1")}
