"""`train.average`."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from actorrt.gang.rank.member import Member
from actorrt.runs.arguments import whole_number

if TYPE_CHECKING:
    from actorrt.train.exchange.quorum_client import QuorumClient

_client: "QuorumClient | None" = None


def average(tensors: Iterable[Any] | Mapping[str, Any], step: int) -> int:
    """Average tensors in place across the live replica groups, as local SGD does.

    Every rank must call this equally often. A group that has restarted contributes nothing in its first call,
    and so receives the others' values and step. With one group, or outside a run, nothing changes.

    Each rank averages with the same rank of the other groups, so a model may be sharded. While the groups
    differ in size, every rank must hold the whole model. Sums use one more copy of the tensors, in at least
    32 bits.

    Args:
        tensors: Torch tensors, such as `model.parameters()` or `model.state_dict()`.
        step: This group's step.

    Returns:
        The highest step among the groups. Continue from that step.

    Example:
        ```python
        def fit(config):
            import torch

            model, step = torch.nn.Linear(8, 1), 0
            while step < 100:
                step += 10  # Train for ten steps here.
                step = train.average(model.parameters(), step)
        ```
    """
    from actorrt.train.exchange.buckets import assign
    from actorrt.train.exchange.peers import Interrupted
    from actorrt.train.exchange.quorum_client import QuorumClient

    global _client
    step, listed = whole_number("step", step), _as_list(tensors)
    member = Member.current
    if member is None or member.membership.replica_groups == 1:
        return step
    _client = _client or QuorumClient(member, restores=False, is_sharded=True)
    while True:
        peers = _client.convene(step, listed)
        quorum = peers.quorum
        if len(quorum.sizes) > 1:
            try:
                means = peers.weighted_mean(listed, quorum.own in quorum.sources)
            except Interrupted:
                continue
            for tensor, mean in zip(listed, means, strict=True):
                assign(tensor, mean)
        if quorum.own not in quorum.sources:
            _client.count_on_from(quorum)
        _client.has_model = True
        return quorum.step


def _as_list(tensors: Any) -> list[Any]:
    import torch

    from actorrt.train.exchange.buckets import local

    if isinstance(tensors, torch.Tensor):
        tensors = [tensors]
    if isinstance(tensors, Mapping):
        tensors = tensors.values()
    listed = list(tensors) if isinstance(tensors, Iterable) else [tensors]
    if wrong := [type(item).__name__ for item in listed if not isinstance(item, torch.Tensor)]:
        raise TypeError(f"average takes torch tensors, such as model.parameters(), not a {wrong[0]}.")
    if not listed:
        raise ValueError("average was given no tensors. Note that model.parameters() can be read only once.")
    return [local(item) for item in listed]  # Of a DTensor, each rank averages its own shard.
