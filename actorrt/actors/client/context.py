"""Where this code runs."""

import time
from dataclasses import dataclass, field

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.node import signals


@dataclass(frozen=True, kw_only=True)
class Context:
    """Where a process runs, as `context()` returns it.

    Outside a run or a group, the process counts as rank 0 of 1, so the same function also works on its own.

    Attributes:
        node_id: The id of this node, or None without a cluster.
        node_labels: The labels of this node.
        gpu_ids: The GPUs that this worker was granted, as `CUDA_VISIBLE_DEVICES` names them.
        trial_id: In a sweep, the id of this trial.
        trial_dir: A folder for this trial's own files, or None outside a run.
        rank: This process's number in its group, from 0.
        world_size: The number of ranks in the group.
        local_rank: This process's number among the group's ranks on this node.
        local_world_size: The number of the group's ranks on this node.
        node_rank: This node's number among the group's nodes.
        replica_group: The number of this rank's replica group.
        generation: A number that starts at 0 and grows each time the group restarts.
        job_name: In `run_roles`, the name of this process's role.
        task_index: In `run_roles`, this process's number within its role.
        cluster_spec: In `run_roles`, the addresses of each role's processes, as in `TF_CONFIG`.
    """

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
        """Whether this process will soon be stopped, for example because its node is being drained.

        A rank that sees this should report a checkpoint and return. It does not count as finished.
        """
        if time.monotonic() >= worker_state.warning_hidden_until_s:
            worker_state.knows_of_preemption |= signals.is_pending(signals.PREEMPTING)
        return worker_state.knows_of_preemption


def context() -> Context:
    """Return this process's node and GPUs and, in a run or a group, its trial and rank.

    It also works without a cluster.

    Example:
        ```python
        assert (actorrt.context().rank, actorrt.context().world_size) == (0, 1)
        ```
    """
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
