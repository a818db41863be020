"""How the ranks of a gang work together, and where each of them sits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorrt.node.env.worker_variables import is_engine_rank_variable
from actorrt.resources.gpus import is_mig_slice
from actorrt.wire.specs import GroupView

PREEMPTION_GRACE_S = 30.0
SERVICE_ROLES = ("ps", "evaluator")  # They never end by themselves.


@dataclass(frozen=True, kw_only=True)
class Team:
    """A gang with no team is a lone trial, which meets nobody and has no ranks' variables."""

    backend: str | None = None
    strategy: str = "PACK"
    selectors: list[dict[str, str]] = field(default_factory=lambda: [{}])
    progress_timeout_s: float | None = None
    grace_s: float = PREEMPTION_GRACE_S
    roles: tuple[tuple[str, int], ...] = ()  # Each rank's job name and task index, services last.

    @property
    def services(self) -> int:
        return sum(name in SERVICE_ROLES for name, _ in self.roles)


class Seat(NamedTuple):
    """A bundle of a gang's placement group."""

    bundle: int
    node_id: str
    host: str
    gpus: list[str]
    draining: bool = False

    def is_same(self, other: "Seat | None") -> bool:
        return other is not None and other[:2] == self[:2]


class Place(NamedTuple):
    """One rank's position in its world. The fields are those of `context()`."""

    rank: int
    world_size: int
    local_rank: int
    local_world_size: int
    node_rank: int


def seats_of(view: GroupView) -> list[Seat]:
    return [Seat(*seat) for seat in view["seats"]]


def in_rank_order(seats: Sequence[Seat], team: Team) -> list[Seat]:
    """Node by node, the longest held first, so that survivors keep their order. A role has its own bundle."""
    if team.roles:
        return sorted(seats)
    return [seat for on_node in by_node(seats).values() for seat in on_node]


def by_node(seats: Sequence[Seat]) -> dict[str, list[Seat]]:
    nodes: dict[str, list[Seat]] = {}
    for seat in seats:
        nodes.setdefault(seat.node_id, []).append(seat)
    return nodes


def places_of(seats: Sequence[Seat]) -> list[Place]:
    nodes = by_node(seats)
    node_ranks, seen = {node_id: rank for rank, node_id in enumerate(nodes)}, dict.fromkeys(nodes, 0)
    places = []
    for rank, (_, node_id, *_) in enumerate(seats):
        places.append(Place(rank, len(seats), seen[node_id], len(nodes[node_id]), node_ranks[node_id]))
        seen[node_id] += 1
    return places


def has_mig_slices(on_node: Sequence[Seat]) -> bool:
    """CUDA gives a process only one slice, however many it sees, and NCCL cannot connect slices."""
    return any(is_mig_slice(gpu) for seat in on_node for gpu in seat.gpus)


def shared_gpus(on_node: Sequence[Seat]) -> list[str]:
    """The GPUs of a node's ranks, each one's first ahead of the rest, so `cuda:LOCAL_RANK` is its own."""
    firsts = [gpu for seat in on_node for gpu in seat.gpus[:1]]
    return list(dict.fromkeys(firsts + [gpu for seat in on_node for gpu in seat.gpus]))


def rank_variables(place: Place, node_count: int, master_host: str) -> dict[str, str]:
    """Those of torchrun that follow from the seating. MASTER_PORT is set once rank 0 has claimed one."""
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


def team_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    """What all ranks set or, with None, unset."""
    outer = [name for name in environment if is_engine_rank_variable(name)]
    handling = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
    return {**dict.fromkeys(outer), handling: environment.get(handling, "1")}
