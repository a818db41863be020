"""What actorrt uses of torch's ProcessGroupNCCL, on gloo. It shows the order of our calls, and no more."""

import os
import threading
import types

from torch import distributed


class ProcessGroupNCCL:
    @staticmethod
    def Options():
        return types.SimpleNamespace(config=types.SimpleNamespace(blocking=1))

    def __init__(self, store, rank, size, options):
        self.has_watchdog = os.environ.get("TORCH_NCCL_BLOCKING_WAIT") != "1"
        self.aborted = threading.Event()
        self._place = store, rank, size

    def eager_connect_single_device(self, device):
        self._gloo = distributed.ProcessGroupGloo(*self._place)

    def allreduce(self, tensors):
        return self._communicator().allreduce(tensors)

    def broadcast(self, tensors, options):
        return self._communicator().broadcast(tensors, options)

    def abort(self):
        self.aborted.set()
        self._gloo = None  # That waits for its threads, which would crash an interpreter that is exiting.

    def _communicator(self):
        if self.aborted.is_set():
            raise distributed.DistBackendError("NCCL communicator was aborted.")
        return self._gloo


def install():
    distributed.ProcessGroupNCCL = ProcessGroupNCCL
