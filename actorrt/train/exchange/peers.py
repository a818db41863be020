"""The ranks that a rank exchanges tensors with, where a failure of one ends them all: its own group."""

import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import distributed

from actorrt.train.exchange.buckets import Buckets, Tensor, precise_type

T = TypeVar("T")

# Buckets that are this small travel in an exchange's last all-reduce, and so cost none of their own. After a
# failure every rank sends that result to the controller, hence the limit on all ranks together.
_CARRIED_BYTES_MAX = 256 << 10
_CARRIED_BYTES_MAX_IN_ALL = 16 << 20


class Interrupted(Exception):
    """A peer was lost, so this exchange does not count."""


class Peers:
    """A *lane* is the ranks that have the same shards of a model. With no sharding, that is all of them."""

    has_ended = False  # Whether every exchange from now on is interrupted.
    has_newcomer = False  # Whether a replica group waits to join.

    def __init__(self, device: Any, sizes: Sequence[int], own: int, rank: int, *, is_sharded: bool) -> None:
        """This is rank `rank` of the group whose size is `sizes[own]`."""
        self.device = device
        self.rank = rank
        self.group, self.group_count, self.group_size = own, len(sizes), sizes[own]
        self.size = sum(sizes)
        self.position = sum(sizes[:own]) + rank
        self.lane_size = len(sizes) if is_sharded else self.size
        self.lane_position = own if is_sharded else self.position
        self.waiting_since_s: float | None = None
        self._everyone: Any = None  # Process groups, where they would have more than one rank.
        self._lane: Any = None
        self._works: list[Any] = []

    def is_carried(self, buckets: Buckets) -> bool:
        limit = min(_CARRIED_BYTES_MAX, _CARRIED_BYTES_MAX_IN_ALL // self.size)
        return buckets.bytes <= limit and not (buckets.is_sharded and self.lane_size < self.size)

    def start_next(self, buckets: Buckets) -> None:
        """Start to sum the next bucket in the background. All ranks must start theirs in the same order."""
        if (group := self._lane if buckets.is_sharded else self._everyone) is not None:
            self._works.append(group.allreduce([buckets.flats[buckets.started]]))
        buckets.started += 1

    def exchange(self, sums: Sequence[Buckets] = (), numbers: Sequence[float] = ()) -> list[float]:
        """Sum the buckets in place, and return the sums of the numbers, which are exact for counts."""
        carried = []
        for buckets in sums:
            if self.is_carried(buckets):
                carried += buckets.flats
            else:
                while buckets.started < len(buckets.flats):
                    self.start_next(buckets)
                buckets.started = 0
        last = torch.tensor([1.0, *numbers], dtype=torch.float32, device=self.device)
        if carried:
            last = torch.cat([last, *carried])  # That promotes them all to the widest type.
        result, start = self._finish(last), 1 + len(numbers)
        totals: list[float] = result[1:start].tolist()
        for flat in carried:
            flat.copy_(result[start : (start := start + flat.numel())])
        return totals

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def weighted_mean(self, tensors: Sequence[Tensor], weight: int) -> Sequence[Tensor]:
        """The mean over the replica groups, each with its weight. It is one copy, on the tensors' device."""
        buckets = Buckets(tensors, self.device, precise_type, is_sharded=True)
        for view, tensor in zip(buckets.views, tensors, strict=True):
            view.copy_(tensor) if weight else view.zero_()
        for flat in buckets.flats:
            flat.mul_(weight / self.group_size if self.lane_size == self.size else weight)
        (total,) = self.exchange([buckets], [weight if self.rank == 0 else 0])
        for flat in buckets.flats:
            flat.div_(total)
        return buckets.views if total else tensors

    def broadcast(self, tensor: Tensor, source: int) -> None:
        """Fill a flat tensor from the rank at position `source` of this lane."""
        lane, options = self._lane, distributed.BroadcastOptions()
        options.rootRank = source

        def broadcast() -> None:
            lane.broadcast([tensor.view(torch.uint8)], options).wait()
            tensor[:1].cpu()  # On a GPU, only this waits.

        if len(tensor):
            self._wait_for(broadcast)

    def _finish(self, last: Tensor) -> Tensor:
        """Make the last all-reduce of an exchange, once the others are done. The result is on the CPU."""
        everyone, works, self._works = self._everyone, self._works, []

        def finish() -> Tensor:
            for work in works:
                work.wait()
            if everyone is not None:
                everyone.allreduce([last]).wait()
            result = last.cpu()
            if result[0].item() != self.size:
                raise RuntimeError("An all-reduce ended without the values of every rank.")
            return result

        return self._wait_for(finish)

    def _wait_for(self, job: Callable[[], T]) -> T:
        self.waiting_since_s = time.monotonic()
        try:
            return self._run(job)
        finally:
            self.waiting_since_s = None

    def _run(self, job: Callable[[], T]) -> T:
        return job()


def alone(device: Any) -> Peers:
    return Peers(device, [1], 0, 0, is_sharded=False)


def own_group(device: Any, *, is_sharded: bool) -> Peers:
    """The ranks of torch's default process group. All of them must call this."""
    peers = Peers(device, [distributed.get_world_size()], 0, distributed.get_rank(), is_sharded=is_sharded)
    # A group of its own keeps these all-reduces in order, whatever collectives the model runs meanwhile.
    peers._everyone = distributed.new_group()
    peers._lane = None if is_sharded else peers._everyone
    return peers
