"""CUDA through torch in this process: which device is its own."""

import os
import sys

from actorrt.actors import worker_state
from actorrt.resources.gpus import MASK


def own_index() -> int | None:
    """The CUDA index of the first GPU that this worker was granted, if it has one."""
    begin = worker_state.begin
    if begin is None or not (granted := begin.devices.get("GPU")) or os.getpid() != worker_state.pid:
        return None
    visible = os.environ.get(MASK, "").split(",")
    return visible.index(granted[0]) if granted[0] in visible else 0


def own_device() -> str:
    """Where arriving CUDA tensors go. Only a worker that was granted a GPU starts CUDA for them."""
    cuda = sys.modules["torch"].cuda
    if (index := own_index()) is not None and cuda.is_available():
        return f"cuda:{index}"
    return f"cuda:{cuda.current_device()}" if cuda.is_initialized() else "cpu"
