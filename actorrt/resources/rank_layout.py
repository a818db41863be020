"""What follows from where ranks are placed: their positions, their GPUs and their torchrun variables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from actorrt.resources.gpus import is_mig_slice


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


class RankLayout(NamedTuple):
    position: RankPosition
    variables: dict[str, str]
    visible_gpus: list[str] | None  # If they are not just its own.
    has_gpu_each: bool  # Whether every rank of the world has a whole GPU to itself.


def lay_out(slots: Sequence[Slot], *, shares_gpus: bool = True) -> list[RankLayout]:
    """`slots` are in rank order. With `shares_gpus`, the ranks of a node see each other's GPUs."""
    nodes = by_node(slots)
    gpus = {node_id: _shared_gpus(on_node) for node_id, on_node in nodes.items()}
    sliced = {node_id for node_id, on_node in nodes.items() if _has_mig_slices(on_node)}
    has_gpu_each = not sliced and all(
        len(gpus[node_id]) >= len(on_node) for node_id, on_node in nodes.items()
    )
    layouts = []
    for slot, position in zip(slots, positions_of(slots), strict=True):
        variables = rank_variables(position, len(nodes), slots[0].host)
        if shares_gpus and slot.node_id in sliced:
            variables["LOCAL_RANK"] = "0"  # As with torchrun's --virtual-local-rank: it indexes visible GPUs.
        visible = gpus[slot.node_id] if shares_gpus and slot.node_id not in sliced else None
        layouts.append(RankLayout(position, variables, visible, has_gpu_each))
    return layouts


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


def _has_mig_slices(on_node: Sequence[Slot]) -> bool:
    """Whether any GPU is a MIG slice. A process can use only one slice, and NCCL cannot connect them."""
    return any(is_mig_slice(gpu) for slot in on_node for gpu in slot.gpus)


def _shared_gpus(on_node: Sequence[Slot]) -> list[str]:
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
