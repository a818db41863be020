"""A distributed gang's settings, and the order of its ranks' slots."""

import importlib.util
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from actorrt.resources.fit import STRATEGIES
from actorrt.resources.rank_layout import Slot as Slot
from actorrt.resources.rank_layout import by_node
from actorrt.wire.schemas import GroupView

PREEMPTION_GRACE_S = 30.0
LEARNED_TIMEOUT_S_MIN = 60.0
SERVICE_ROLES = ("ps", "evaluator")  # They never end by themselves.


@dataclass(frozen=True, kw_only=True)
class DistributedConfig:
    """The settings of a distributed gang. Without them, a gang is one process with no rank variables."""

    backend: str | None = None
    strategy: str = "PACK"
    selectors: list[dict[str, str]] = field(default_factory=lambda: [{}])
    progress_timeout_s: float | None = None
    learned_timeout_s_min: float | None = None  # If set, the deadline is learned from the run instead.
    counts_collectives: bool = False  # As progress, for code that may never report.
    grace_s: float = PREEMPTION_GRACE_S
    roles: tuple[tuple[str, int], ...] = ()  # Each rank's TensorFlow job name and task index, services last.

    @property
    def has_deadline(self) -> bool:
        return bool(self.progress_timeout_s or self.learned_timeout_s_min)

    def with_learned_timeout(self) -> "DistributedConfig":
        return replace(self, learned_timeout_s_min=LEARNED_TIMEOUT_S_MIN, counts_collectives=True)

    @property
    def services(self) -> int:
        return sum(name in SERVICE_ROLES for name, _ in self.roles)


def check_backend_and_strategy(backend: str | None, strategy: str) -> None:
    if backend not in (None, "torch"):
        raise ValueError(
            f"backend must be 'torch' or None, not {backend!r}. 'torch' chooses gloo or NCCL; to choose for "
            "yourself, leave it out and call init_process_group."
        )
    if backend and importlib.util.find_spec("torch") is None:
        raise ImportError("backend='torch' needs PyTorch: pip install torch.")
    if strategy not in STRATEGIES:
        raise ValueError(f"strategy must be one of {', '.join(STRATEGIES)}, not {strategy!r}.")


def slots_of(view: GroupView) -> list[Slot]:
    return [Slot(*slot) for slot in view["seats"]]


def in_rank_order(slots: Sequence[Slot], distributed: DistributedConfig) -> list[Slot]:
    """Order slots by node, the longest held first, so that survivors keep their order; roles, by bundle."""
    if distributed.roles:
        return sorted(slots)
    return [slot for on_node in by_node(slots).values() for slot in on_node]
