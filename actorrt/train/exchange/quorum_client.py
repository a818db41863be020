"""A rank's way into the quorums of its run. `elastic/quorum.py` is the controller's side."""

import contextlib
from collections.abc import Sequence

from torch import distributed

from actorrt.actors.client.context import context
from actorrt.elastic.quorum_protocol import Call, Quorum
from actorrt.errors import ActorrtError
from actorrt.gang.rank.member import Member
from actorrt.gang.rank.process_group import serve_store
from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Tensor, device_of, layout_of
from actorrt.train.exchange.progress import Progress
from actorrt.train.exchange.quorum_peers import QuorumPeers


class QuorumClient:
    _is_taken = False

    def __init__(self, member: Member, *, restores: bool, is_sharded: bool) -> None:
        if QuorumClient._is_taken:
            raise TrainError(
                "With several replica groups, a function may make one train.Replica, or else call "
                "train.average. Put several models into one torch.nn.ModuleDict."
            )
        QuorumClient._is_taken = True
        self.has_model = False  # Its user sets this after the first exchange that counts.
        self.progress = Progress(member)
        self._peers: QuorumPeers | None = None
        self._member = member
        self._restores = restores
        self._is_sharded = is_sharded
        self._rank = context().rank
        self._store = serve_store(member.membership.host, 0) if self._rank == 0 else None
        member.before_leaving = self._leave
        member.reporter.last_exchange = self._last_exchange

    def convene(self, step: int, tensors: Sequence[Tensor], *, admits: bool = True) -> QuorumPeers:
        """Wait for the other live groups. With `admits`, those that have just started are among them."""
        member = self._member
        if self._peers is not None and self._peers.has_ended:
            self._peers.end()  # Its peers may be waiting for this rank's status.
        address = member.membership.host, self._store.port if self._store else 0
        standing = step, member.reporter.iteration, self.has_model, admits, self._restores
        answer = member.client.ask(
            "convene", *Call(*standing, self._is_sharded, layout_of(tensors), *address)
        )
        if answer is None:  # The others have finished the model.
            member.reporter.stop()
        if isinstance(answer, str):
            raise ActorrtError(answer)
        quorum, device = Quorum(*answer), device_of(tensors)
        if self.has_model:
            self.count_on_from(quorum)
        if self._peers is not None and self._peers.quorum.id == quorum.id:
            self._peers.quorum = quorum
            return self._peers
        if self._peers is not None:
            self._peers.close()
        self._peers = self.progress.peers = QuorumPeers(device, quorum, self._rank, member.client)
        may_use_nccl = member.membership.has_gpu_each and distributed.is_nccl_available()
        self._peers.connect(uses_nccl=may_use_nccl and device.type == "cuda")
        if quorum.own in quorum.sources and len(quorum.sources) < len(quorum.sizes):
            member.reporter.flush()  # Or a new group's reports could overtake these, and leave a gap.
        return self._peers

    def count_on_from(self, quorum: Quorum) -> None:
        """Skip the iterations that other groups have reported and this one has not."""
        reporter = self._member.reporter
        reporter.skip_to(max(quorum.iteration, reporter.iteration))

    def _last_exchange(self) -> tuple[int, int] | None:
        return None if self._peers is None else (self._peers.quorum.id, self._peers.log.exchanges)

    def _leave(self) -> None:
        """Leave the last result with the controller, for a peer that does not have it yet."""
        if self._peers is not None:
            with contextlib.suppress(ActorrtError, OSError):
                self._member.client.ask("leaving", self._member.reporter.iteration, self._last_exchange())
                self._peers.end()
