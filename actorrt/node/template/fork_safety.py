"""Makes forking safe: finds the imports that rule it out, and undoes what forks would otherwise share."""

import atexit
import ctypes
import os
import sys
import time
import warnings
import weakref
from typing import Any

from actorrt._util import linux
from actorrt.node.template import randomness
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


def reseed() -> None:
    """Draw again what the template's imports drew from the system. `random` reseeds itself."""
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()
    randomness.reseed()
    for name in ("multiprocessing.process", "multiprocess.process"):
        if process := sys.modules.get(name):
            process.current_process().authkey = os.urandom(32)
    if dummy := getattr(sys.modules.get("sympy.core.symbol"), "Dummy", None):
        # This keeps apart the dummy symbols of different processes.
        dummy._base_dummy_index = 10**6 + int.from_bytes(os.urandom(3)) % (8 * 10**6)


def disarm_exit_handlers() -> None:
    """Drop the exit handlers that the template's imports registered, since the template runs them."""
    atexit._clear()
    finalize: Any = weakref.finalize
    if finalize._registry:
        for entry in finalize._registry.values():
            entry.atexit = False
    finalize._registered_with_atexit = False
    # These two were registered on import, but act on what this worker will create.
    for module_name, handler in (("logging", "shutdown"), ("multiprocessing.util", "_exit_function")):
        if module := sys.modules.get(module_name):
            atexit.register(getattr(module, handler))
