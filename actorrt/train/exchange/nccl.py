"""An NCCL process group that a peer's death does not end this process with."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import distributed

from actorrt._util.environment import variables_set
from actorrt.gang.rank.process_group import STORE_TIMEOUT
from actorrt.train.exchange.buckets import Tensor

# This leaves out torch's watchdog. If that saw a peer's death, it would hold up the group for a minute and
# have the process killed eight minutes later, whatever TORCH_NCCL_ASYNC_ERROR_HANDLING says.
_NO_WATCHDOG = {"TORCH_NCCL_BLOCKING_WAIT": "1"}


class Work(NamedTuple):
    wait: Callable[[], None]  # It has the current stream wait, and returns at once.


class NcclGroup:
    def __init__(self, store: Any, position: int, size: int) -> None:
        options = distributed.ProcessGroupNCCL.Options()
        options.config.blocking = 0  # NCCL can abort only such a communicator while a thread is using it.
        options._timeout = STORE_TIMEOUT
        with variables_set(_NO_WATCHDOG):
            self._group = distributed.ProcessGroupNCCL(store, position, size, options)
        self._is_aborted = False
        # Each holds its tensors. Freed earlier, their memory could be reused while a kernel writes to it.
        self._unawaited: dict[int, Any] = {}

    def connect(self, device: Any) -> None:
        """Block until all ranks have called this."""
        self._group.eager_connect_single_device(device)
        if self._is_aborted:  # That came before there was a communicator to abort.
            self._abort()
        self.allreduce([torch.zeros(1, device=device)]).wait()

    def allreduce(self, tensors: list[Tensor]) -> Work:
        return self._hold(self._group.allreduce(tensors))

    def broadcast(self, tensors: list[Tensor], options: Any) -> Work:
        return self._hold(self._group.broadcast(tensors, options))

    def abort(self) -> None:
        """End its kernels, which then leave wrong values here and may send them to peers.

        That takes a thread, because it may wait for another group's kernels, or for a set-up that is stuck.
        """
        self._is_aborted = True
        threading.Thread(target=self._abort, name="actorrt-abort", daemon=True).start()

    def _abort(self) -> None:
        self._group.abort()
        self._unawaited.clear()

    def _hold(self, work: Any) -> Work:
        def wait() -> None:
            work.get_future().wait()  # With no watchdog, `work.wait` would poll, and abort on any error.
            self._unawaited.pop(id(work), None)

        self._unawaited[id(work)] = work
        return Work(wait)
