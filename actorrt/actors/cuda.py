"""CUDA through torch in this process: which device is its own, and whether torch can use it."""

import ctypes
import os
import socket
import sys
from typing import Any, NoReturn

from actorrt.actors import worker_state
from actorrt.errors import ActorrtError
from actorrt.resources.gpus import DRIVER_LIBRARY, MASK

_BUILT_ON_TORCH = {"torch", "torchvision", "lightning", "pytorch_lightning", "transformers", "accelerate"}
# A program with one of these may have its GPUs for that, and torch only to load data.
_OTHER_FRAMEWORKS = (
    *("jax", "tensorflow", "paddle", "cupy", "numba.cuda", "cudf", "xgboost", "lightgbm", "catboost"),
    *("onnxruntime", "tensorrt", "ctranslate2", "llama_cpp", "faiss"),
)


def own_index() -> int | None:
    """The CUDA index of the first GPU that this worker was granted, if it has one."""
    setup = worker_state.setup
    if setup is None or not (granted := setup.devices.get("GPU")) or os.getpid() != worker_state.pid:
        return None
    visible = os.environ.get(MASK, "").split(",")
    return visible.index(granted[0]) if granted[0] in visible else 0


def own_device() -> str:
    """Where arriving CUDA tensors go. Only a worker that was granted a GPU starts CUDA for them."""
    cuda = sys.modules["torch"].cuda
    if (index := own_index()) is not None and cuda.is_available():
        return f"cuda:{index}"
    return f"cuda:{cuda.current_device()}" if cuda.is_initialized() else "cpu"


def needs_gpus_for_torch(*, is_rank: bool = False) -> bool:
    """Whether this worker has real GPUs, and a program that would use them through torch."""
    setup = worker_state.setup
    if setup is None or not setup.has_real_gpus or "torch" not in sys.modules:
        return False
    # Its template may have imported torch for other workers.
    names_torch = any(name.partition(".")[0] in _BUILT_ON_TORCH for name in setup.spec["preload"])
    return (is_rank or names_torch) and not any(name in sys.modules for name in _OTHER_FRAMEWORKS)


def check_installation() -> None:
    """Raises if torch's build or the driver rules out CUDA. It does not start CUDA, so forks stay usable."""
    torch = sys.modules["torch"]
    if not torch.version.cuda:
        _refuse(f"torch {torch.__version__} was built without CUDA. Install a CUDA build of torch")
    try:
        driver = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError as error:
        _refuse(f"the driver does not load ({error}). Add its folder to the node's LD_LIBRARY_PATH")
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    if 0 < (major := version.value // 1000) < int(torch.version.cuda.partition(".")[0]):
        _refuse(
            f"torch {torch.__version__} needs CUDA {torch.version.cuda}, and the driver supports "
            f"CUDA {major}. Upgrade the driver, or install torch for CUDA {major}"
        )


def check_available() -> None:
    """Raises with the cause unless torch can use CUDA, which this starts."""
    cuda: Any = sys.modules["torch"].cuda
    if os.environ.get(MASK) == "" or cuda.is_available():  # A program may hide its own devices.
        return
    check_installation()
    try:
        cuda.init()
        cause = "it finds no device"
    except Exception as error:
        cause = str(error).strip().rstrip(".")
    _refuse(f"{cause}. Check the node with nvidia-smi")


def _refuse(cause_and_fix: str) -> NoReturn:
    assert worker_state.setup is not None
    granted = ",".join(worker_state.setup.devices["GPU"])
    raise ActorrtError(
        f"This worker was granted GPU {granted} on {socket.gethostname()}, but torch cannot use CUDA: "
        f"{cause_and_fix}, or ask for no GPUs."
    )
