"""Whether a template can still be forked after what it has imported."""

import ctypes
import os
import sys
import time
import warnings

from actorrt._util import linux
from actorrt.node.template.preloaded import preloaded
from actorrt.resources.gpus import DRIVER_LIBRARY, MASK

_HARMLESS_THREADS = {"jemalloc_bg_thd"}
_CUDA_ERROR_NOT_INITIALIZED = 3
_THREAD_EXIT_S = 0.1


def fork() -> int:
    if sys.version_info < (3, 12):
        return os.fork()
    with warnings.catch_warnings():  # It warns of threads that `find_hazard` has judged harmless.
        warnings.simplefilter("ignore", DeprecationWarning)
        return os.fork()


def find_hazard() -> str | None:
    """Why a child would hang or fail, if it would."""
    # A throw-away fork also stops the thread pools, like OpenBLAS's, that know how to survive one.
    pid = fork()
    if pid == 0:
        os._exit(_torch_sees_bad_fork())
    torch_used_cuda = bool(os.waitpid(pid, 0)[1])
    if os.environ.get(MASK) == "":
        # CUDA found no device, which is right for workers without GPUs. A failed start leaves no sign in
        # the driver, so once that is loaded, workers with GPUs need templates of their own.
        if torch_used_cuda or linux.loaded_library(DRIVER_LIBRARY):
            preloaded.add_native_read(MASK)
    elif torch_used_cuda or _cuda_is_initialised():
        return "its imports initialise CUDA, which does not survive a fork"
    deadline_s = time.monotonic() + _THREAD_EXIT_S  # A joined thread stays listed for a moment.
    while threads := set(linux.other_thread_names()) - _HARMLESS_THREADS:
        if time.monotonic() > deadline_s:
            return f"its imports start threads ({', '.join(sorted(threads))}), which a fork would lose"
        time.sleep(0.001)
    return None


def _torch_sees_bad_fork() -> bool:
    try:
        return bool(sys.modules["torch"].cuda._is_in_bad_fork())
    except Exception:
        return False


def _cuda_is_initialised() -> bool:
    driver = linux.loaded_library(DRIVER_LIBRARY)
    if driver is None:
        return False
    return bool(driver.cuDeviceGetCount(ctypes.byref(ctypes.c_int())) != _CUDA_ERROR_NOT_INITIALIZED)
