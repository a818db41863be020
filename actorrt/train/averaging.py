"""`train.average`: a rank's side of averaging across replica groups. `elastic/quorum.py` is the other."""

import contextlib
import datetime
import queue
import threading
import zlib
from collections.abc import Iterable, Mapping
from typing import Any

from actorrt.elastic.quorum import EXCHANGE_S_MAX, Part
from actorrt.errors import ActorrtError
from actorrt.gang.rank.member import Member
from actorrt.gang.rank.process_group import reach_store, serve_store
from actorrt.runs.arguments import whole_number
from actorrt.train.errors import TrainError


def average(tensors: Iterable[Any] | Mapping[str, Any], step: int) -> int:
    """Average `tensors` in place across the live replica groups, and return the highest of their steps.

    Every rank calls it, with such as `model.parameters()` or `model.state_dict()`. A group that has
    restarted adds nothing in its first call, and so takes the others' values and step. With one group,
    or outside a run, nothing changes.
    """
    global _averager
    step, listed = whole_number("step", step), _as_list(tensors)
    member = Member.current
    if member is None or member.membership.replica_groups == 1:
        return step
    _averager = _averager or _Averager(member)
    return _averager.average(listed, step)


def _as_list(tensors: Any) -> list[Any]:
    import torch

    if isinstance(tensors, torch.Tensor):
        return [tensors]
    if isinstance(tensors, Mapping):
        tensors = tensors.values()
    listed = list(tensors) if isinstance(tensors, Iterable) else [tensors]
    if wrong := [type(item).__name__ for item in listed if not isinstance(item, torch.Tensor)]:
        raise TypeError(f"average takes torch tensors, such as model.parameters(), not a {wrong[0]}.")
    if not listed:
        raise ValueError("average was given no tensors. Note that model.parameters() can be read only once.")
    with torch.no_grad():  # Of a DTensor, each rank averages its own shard.
        return [item.to_local() if hasattr(item, "to_local") else item for item in listed]


def _sum_type(tensor: Any) -> Any:
    """Half precision would lose too much, and integers cannot be weighted."""
    import torch

    is_fractional = tensor.is_floating_point() or tensor.is_complex()
    return torch.promote_types(tensor.dtype, torch.float32) if is_fractional else torch.float64


class _Averager:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._store = serve_store(member.membership.host, 0)
        self._lane: _Lane | None = None

    def average(self, tensors: list[Any], step: int) -> int:
        member, by_type = self._member, dict[Any, list[Any]]()
        for tensor in tensors:
            by_type.setdefault(_sum_type(tensor), []).append(tensor)
        shapes = zlib.crc32(repr([(tensor.shape, tensor.dtype) for tensor in tensors]).encode())
        layout = (
            f"{len(tensors)} with {sum(t.numel() for t in tensors)} values, shapes and types {shapes:08x}"
        )
        address = member.membership.host, self._store.port
        while True:
            answer = member.client.ask("average", step, member.reporter.iteration, layout, *address)
            if answer is None:  # The others have finished the model.
                member.reporter.stop()
            if isinstance(answer, str):
                raise TrainError(answer)
            part = Part(*answer)
            if part.size == 1 or self._exchange(part, by_type):
                member.reporter.skip_to(part.iteration)
                return part.step

    def _exchange(self, part: Part, by_type: dict[Any, list[Any]]) -> bool:
        """On copies, so that a failure midway leaves the tensors as they were."""
        import torch

        if self._lane is None or self._lane.name != part.lane:
            if self._lane is not None:
                self._lane.work.put(None)
            self._lane = _Lane(self._member, part)
        with torch.no_grad():
            sums = [torch.cat([t.reshape(-1).to("cpu", kind) for t in ts]) for kind, ts in by_type.items()]
            for flat in sums:
                flat.mul_(part.weight) if part.weight else flat.zero_()
            self._lane.work.put((part.exchange, sums))
            if not self._member.client.ask("outcome", part.exchange):
                return False
            for flat, tensors in zip(sums, by_type.values(), strict=True):
                for tensor, values in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
                    is_fractional = tensor.is_floating_point() or tensor.is_complex()
                    tensor.copy_((values if is_fractional else values.round()).view(tensor.shape))
        return True


class _Lane:
    """A process group on a thread of its own, which can be left behind if a peer's death has it stuck."""

    def __init__(self, member: Member, part: Part) -> None:
        self.name = part.lane
        self.work: queue.SimpleQueue[tuple[int, list[Any]] | None] = queue.SimpleQueue()
        threading.Thread(target=self._serve, args=(member, part), name="actorrt-average", daemon=True).start()

    def _serve(self, member: Member, part: Part) -> None:
        from torch import distributed

        timeout = datetime.timedelta(
            seconds=member.membership.distributed.progress_timeout_s or EXCHANGE_S_MAX
        )
        group: Any = None
        error = None
        while error is None and (work := self.work.get()):
            try:
                if group is None:
                    store = distributed.PrefixStore(part.lane, reach_store(part.host, part.port, timeout))
                    group = distributed.ProcessGroupGloo(store, part.position, part.size, timeout)
                for flat in work[1]:
                    group.allreduce([flat]).wait()
            except Exception as failure:
                error = f"{type(failure).__name__}: {failure}"
            number, work, flat = work[0], None, None  # Or this thread would keep a copy of the model.
            with contextlib.suppress(ActorrtError, OSError):  # The main thread meets that too.
                member.client.ask("vote", number, error)


_averager: _Averager | None = None
