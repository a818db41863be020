"""The mean of a step's gradients and buffers over all its parts, among one set of peers."""

import zlib
from collections.abc import Sequence
from typing import Any

from actorrt.train.errors import TrainError
from actorrt.train.exchange.buckets import Tensor, local
from actorrt.train.exchange.peers import Interrupted, Peers
from actorrt.train.replica import preemption
from actorrt.train.replica.buffers import Buffers
from actorrt.train.replica.gradients import GradientBuckets
from actorrt.train.replica.shares import relative_costs, share_out

# What every step checks, since the replicas would otherwise drift apart in silence.
_DISAGREEMENTS = (
    "The ranks disagree on the step or on its number of parts. All must call parts() with the same number.",
    "The ranks disagree on which parameters are trained. Set requires_grad from "
    "replica.step alone, as in `replica.step >= 100`, so that a group that joins later "
    "sets it too.",
    "The ranks disagree on the learning rate. Pass its scheduler in state=. Do not step "
    "the scheduler with a value that differs between ranks, such as a rank's own loss.",
)
_DIGEST_BYTES = 3  # Each is summed by itself, which keeps the sums exact.


class StepMean:
    def __init__(self, peers: Peers, buffers: Buffers, *, is_sharded: bool) -> None:
        self.peers = peers
        self.has_newcomer = False  # As all ranks know it after the same exchange.
        self.seconds = [0.0] * peers.size  # What each rank takes for one part.
        self._buffers = buffers
        # FSDP2's ranks compute in lockstep, and it takes the mean over them by itself.
        self._lockstep = peers.group_size if is_sharded else 1
        self._costs = (1.0,) * (peers.size // self._lockstep)
        self._parts = 0
        # The first exchange has no gradients. It shows that the ranks agree on which they are to send.
        self._gradients = GradientBuckets([], peers)

    def close(self) -> None:
        self._gradients.close()

    def begin(self, parts: range) -> range:
        """Begin a step of these parts, and return this rank's share."""
        lockstep, self._parts = self._lockstep, len(parts)
        self._gradients.begin_step(self._scale)
        self._buffers.begin_step()
        turns = share_out(len(parts) // lockstep, self._costs)[self.peers.position // lockstep]
        return parts[
            turns.start * lockstep + self.peers.position % lockstep : turns.stop * lockstep : lockstep
        ]

    def begin_last_part(self) -> None:
        self._gradients.begin_last_part()

    def take(self, parameters: Sequence[Tensor], step: int, rates: Sequence[Any], own_s: float) -> None:
        """Set the gradients and the buffers to their means, or raise `Interrupted`."""
        is_only_holder = self.peers.lane_size == 1  # Of these gradients, which then need no bucket.
        if self.peers.size == 1:
            if self.peers.has_ended:  # Then some parts may have been skipped.
                raise Interrupted
            self._buffers.fill(max(self._parts, 1))
            self._buffers.apply()
            self.has_newcomer = self.peers.has_newcomer
        else:
            trained = (
                [] if is_only_holder else [parameter for parameter in parameters if parameter.requires_grad]
            )
            self._take_with_peers(trained, _digests(parameters, (step, self._parts), rates), own_s)
        if is_only_holder:
            for parameter in parameters:
                if parameter.grad is not None:
                    local(parameter.grad).mul_(self._scale)

    def _take_with_peers(self, trained: list[Tensor], digests: bytes, own_s: float) -> None:
        while not self._exchange(trained, digests, own_s):
            if not _are_same(self._gradients.parameters[::-1], trained):
                self._gradients.close()
                self._gradients = GradientBuckets(trained, self.peers)
                self._gradients.begin_step(self._scale)

    @property
    def _scale(self) -> float:
        return self._lockstep / max(self._parts, 1)

    def _exchange(self, trained: list[Tensor], digests: bytes, own_s: float) -> bool:
        """Returns False, on all ranks, if any has sent other gradients than those that it has now."""
        peers, gradients = self.peers, self._gradients
        is_current = gradients.fill() and _are_same(gradients.parameters[::-1], trained)
        seconds = [0.0] * peers.size
        seconds[peers.position] = own_s
        warned = [False] * peers.group_count
        warned[peers.group] = preemption.is_warned()
        outdated, newcomers, *totals = peers.exchange(
            [gradients.buckets, self._buffers.fill(max(self._parts, 1))],
            [not is_current, peers.has_newcomer, *digests, *seconds, *gradients.used(), *warned],
        )
        for place, (total, own) in enumerate(zip(totals, digests, strict=False)):
            if total != own * peers.size:
                raise TrainError(_DISAGREEMENTS[place // _DIGEST_BYTES])
        if outdated:
            return False
        seconds, used = totals[len(digests) :][: peers.size], totals[len(digests) + peers.size :]
        used, warnings = used[: -len(warned)], used[-len(warned) :]
        if peers.group_size > 1:
            preemption.agree(is_group_warned=warnings[peers.group] > 0)
        gradients.apply(used)
        self._buffers.apply()
        self.has_newcomer = newcomers > 0
        if seconds != self.seconds:
            self.seconds, width = seconds, self._lockstep
            self._costs = relative_costs(
                [max(seconds[at : at + width]) for at in range(0, peers.size, width)]
            )
        return True


def _digests(parameters: Sequence[Tensor], position: tuple[int, int], rates: Sequence[Any]) -> bytes:
    """A few bytes for each of `_DISAGREEMENTS`."""
    flags = bytes(parameter.requires_grad for parameter in parameters)
    rounded = [f"{float(rate or 0):.6g}" for rate in rates]  # Machines may differ in the last digits.
    sums = [zlib.crc32(repr(value).encode()) for value in (position, flags, rounded)]
    return b"".join(checksum.to_bytes(4)[:_DIGEST_BYTES] for checksum in sums)


def _are_same(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return list(map(id, some)) == list(map(id, others))
