"""Where this code runs."""

import time
from dataclasses import dataclass, field

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.node import signals


@dataclass(frozen=True, kw_only=True)
class Context:
    """Outside a run the ranks read as a world of one, so that the same function works on its own."""

    node_id: str | None = None
    node_labels: dict[str, str] = field(default_factory=dict)
    gpu_ids: list[str] = field(default_factory=list)
    trial_id: str | None = None
    trial_dir: str | None = None
    rank: int = 0
    world_size: int = 1
    local_rank: int = 0
    local_world_size: int = 1
    node_rank: int = 0
    replica_group: int = 0
    generation: int = 0
    job_name: str | None = None
    task_index: int | None = None
    cluster_spec: dict[str, list[str]] | None = None

    @property
    def preempting(self) -> bool:
        """Whether this process is soon to be stopped. A rank that sees that and returns is run again."""
        if time.monotonic() >= worker_state.warning_hidden_until_s:
            worker_state.knows_of_preemption |= signals.is_pending(signals.PREEMPTING)
        return worker_state.knows_of_preemption


def context() -> Context:
    """This process's node and devices and, in a run, its trial and rank. Works without a cluster too."""
    if setup := worker_state.setup:
        gpu_ids = list(setup.devices.get("GPU", ()))
        return Context(
            node_id=setup.node_id,
            node_labels=dict(setup.node_labels),
            gpu_ids=gpu_ids,
            **setup.spec["context"],
        )
    if current := session.active:
        return Context(node_id=current.node.id or None, node_labels=dict(current.node.labels))
    return Context()
