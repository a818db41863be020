"""The ranks of a quorum of replica groups, any of which may be lost at any time."""

import contextlib
import datetime
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import distributed

from actorrt.elastic.quorum_protocol import ExchangeLog, Quorum
from actorrt.errors import ActorrtError
from actorrt.gang.rank.process_group import STORE_TIMEOUT, reach_store
from actorrt.gang.rpc import ControllerClient
from actorrt.train.exchange.buckets import Buckets, Tensor, as_bytes
from actorrt.train.exchange.nccl import NcclGroup
from actorrt.train.exchange.peers import Interrupted, Peers

T = TypeVar("T")

# All ranks connect at once. The limit only frees a thread that was left behind with a dead peer.
_CONNECT_TIMEOUT = datetime.timedelta(seconds=60)


class QuorumPeers(Peers):
    """Whatever may block runs on a thread, which is left behind if a peer's death has it stuck."""

    def __init__(self, device: Any, quorum: Quorum, rank: int, client: ControllerClient) -> None:
        super().__init__(device, quorum.sizes, quorum.own, rank, is_sharded=quorum.is_sharded)
        self.quorum = quorum
        self._client = client
        self.log = ExchangeLog()
        self._error: str | None = None
        self._has_told = False  # Whether the controller has this rank's status.
        self._nccl_groups: list[NcclGroup] = []
        self._jobs: queue.SimpleQueue[tuple[Callable[[], Any], Any] | None] = queue.SimpleQueue()
        self._results: queue.SimpleQueue[Any] = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="actorrt-exchange", daemon=True).start()
        threading.Thread(target=self._watch, name="actorrt-quorum", daemon=True).start()

    @property
    def has_ended(self) -> bool:  # type: ignore[override]
        return self.log.has_ended

    def connect(self, *, uses_nccl: bool) -> None:
        """Form the process groups. If that fails, the first exchange says so."""
        if self.size > 1:
            with contextlib.suppress(Interrupted):
                self._everyone, self._lane = self._wait_for(lambda: self._form_groups(uses_nccl))

    def start_next(self, buckets: Buckets) -> None:
        try:
            if not self.has_ended:
                super().start_next(buckets)
                return
        except RuntimeError as error:
            self.end(error)
        buckets.started += 1

    def end(self, error: Exception | None = None) -> None:
        """Make no more exchanges in this quorum, which ends it for all. Any thread may call this."""
        if error is not None and not self.has_ended:
            self._error = f"{type(error).__name__}: {error}"
        status = self.log.end()
        self._results.put(Interrupted)
        if not self._has_told:
            self._client.ask("status", self.quorum.id, status, self._error)
            self._has_told = True

    def close(self) -> None:
        """Let go of a quorum that a later one has replaced."""
        self.log.end()
        held = [self._everyone, self._lane, self._works]
        self._everyone, self._lane, self._works = None, None, []
        self._jobs.put((held.clear, None))  # Destroying a process group waits for its stuck work.
        self._jobs.put(None)

    def _finish(self, last: Tensor) -> Tensor:
        with contextlib.suppress(Interrupted):
            result = super()._finish(last)
            if self.log.commit(as_bytes(result)):
                return result
        self.end()
        missed = self._client.ask("outcome", self.quorum.id, self.log.end().exchanges)
        if missed is None:
            raise Interrupted
        self.log.catch_up(missed)
        return torch.frombuffer(bytearray(missed), dtype=last.dtype)

    def _run(self, job: Callable[[], T]) -> T:
        if self.has_ended:
            raise Interrupted
        if self.size == 1:
            return job()
        self._jobs.put((job, torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None))
        result: T = self._results.get()
        if isinstance(result, Exception):
            self.end(result)
        if self.has_ended:
            raise Interrupted
        return result

    def _serve(self) -> None:
        while item := self._jobs.get():
            if item[1] is not None:
                torch.cuda.set_stream(item[1])
            try:
                self._results.put(item[0]())
            except Exception as error:
                self._results.put(error.with_traceback(None))
            del item  # Or this thread would keep a copy of the model.

    def _watch(self) -> None:
        with contextlib.suppress(ActorrtError, OSError):  # No rank may go on unwatched, so that ends it too.
            while self._client.ask("watch", self.quorum.id, self.has_newcomer):
                self.has_newcomer = True
        with contextlib.suppress(ActorrtError, OSError):  # The main thread tries again.
            self.end()
            if self._nccl_groups:  # An abort may send wrong sums, so first all must have stopped counting.
                self._client.ask("outcome", self.quorum.id, self.log.end().exchanges)
        while self._nccl_groups:  # Their kernels would wait for the lost peer, and hold up the GPU.
            self._nccl_groups.pop().abort()

    def _form_groups(self, uses_nccl: bool) -> tuple[Any, Any]:
        store = reach_store(self.quorum.host, self.quorum.port, _CONNECT_TIMEOUT)

        def form(name: str, position: int, size: int) -> Any:
            prefixed = distributed.PrefixStore(f"{self.quorum.id}/{name}", store)
            if uses_nccl:
                return self._form_nccl(prefixed, position, size)
            group = distributed.ProcessGroupGloo(prefixed, position, size, _CONNECT_TIMEOUT)
            group.set_timeout(STORE_TIMEOUT)
            return group

        everyone = form("all", self.position, self.size)
        if self.lane_size == self.size:
            return everyone, everyone
        if self.lane_size == 1:
            return everyone, None
        return everyone, form(str(self.rank), self.lane_position, self.lane_size)

    def _form_nccl(self, store: Any, position: int, size: int) -> NcclGroup:
        self._nccl_groups.append(group := NcclGroup(store, position, size))
        if self.has_ended:
            raise Interrupted
        group.connect(self.device)
        return group
