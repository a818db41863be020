"""How a rank finds its peers, and how all of them come to have the same state."""

import contextlib
from collections.abc import Sequence
from typing import Any

from torch import distributed

from actorrt.actors.client.context import context
from actorrt.gang.rank.member import Member
from actorrt.gang.rank.reporting import get_checkpoint
from actorrt.train.errors import TrainError
from actorrt.train.exchange import peers as fixed
from actorrt.train.exchange.buckets import Tensor, device_of
from actorrt.train.exchange.peers import Interrupted, Peers
from actorrt.train.exchange.quorum_client import QuorumClient
from actorrt.train.exchange.quorum_peers import QuorumPeers
from actorrt.train.replica import state_transfer
from actorrt.train.replica.state import TrainingState


def own_group(tensors: Sequence[Tensor], mesh: Any) -> Peers:
    """The ranks of this replica group. Outside a run, only a sharded model has any."""
    if mesh is None and (Member.current is None or context().world_size == 1):
        return fixed.alone(device_of(tensors))
    if not distributed.is_initialized():
        raise TrainError(
            'Replica needs the process group of its ranks. Pass backend="torch" to the run or, in a launched '
            "script, call torch.distributed.init_process_group first."
        )
    return fixed.own_group(device_of(tensors), is_sharded=mesh is not None)


def start_together(peers: Peers, state: TrainingState, mesh: Any) -> None:
    """Give the only replica group the last checkpoint's state, or else its first rank's."""
    if peers.lane_position == 0:
        _restore(state)
    if peers.lane_size > 1 and peers.lane_position == 0:
        state_transfer.send(peers, state.state_dict())
    elif peers.lane_size > 1:
        state.load(state_transfer.receive(peers, 0, mesh, is_wanted=True))


def join_quorum(
    client: QuorumClient, state: TrainingState, tensors: Sequence[Tensor], mesh: Any
) -> QuorumPeers:
    """Meet the live replica groups, between two steps. Those that have just started take another's state."""
    while True:
        peers, received = client.convene(state.step, tensors), None
        quorum = peers.quorum
        source = quorum.sources[0] if quorum.is_sharded else sum(quorum.sizes[: quorum.sources[0]])
        is_needed = peers.lane_size > 1 and not (
            quorum.has_model and len(quorum.sources) == len(quorum.sizes)
        )
        if peers.lane_position == source and not quorum.has_model:
            _restore(state)
        with contextlib.suppress(Interrupted):
            if is_needed and peers.lane_position == source:
                state_transfer.send(peers, state.state_dict())
            elif is_needed:
                received = state_transfer.receive(peers, source, mesh, is_wanted=not client.has_model)
            peers.exchange()  # So the ranks of a group all have the state, or all try again.
            break
    if not client.has_model:
        assert Member.current is not None
        Member.current.reporter.skip_to(quorum.iteration)
        if received is not None:
            state.load(received)
    client.has_model = True
    return peers


def _restore(state: TrainingState) -> None:
    if (checkpoint := get_checkpoint()) is not None:
        state.restore(checkpoint)
