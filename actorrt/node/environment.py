"""Keeps a forked worker honest about variables that libraries read when they are imported.

A template serves one environment, apart from `PER_WORKER_VARIABLES`. What remains is code that sets
a variable and then imports a library, which a template has already imported without it.
"""

import builtins
import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from actorrt.node import imports
from actorrt.resources import tpus

PER_WORKER_VARIABLES = frozenset(
    {
        *("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"),
        *("GROUP_RANK", "GROUP_WORLD_SIZE", "ROLE_RANK", "ROLE_WORLD_SIZE", "CUDA_VISIBLE_DEVICES"),
        *(f"TORCHELASTIC_{name}" for name in ("RUN_ID", "RESTART_COUNT", "MAX_RESTARTS", "USE_AGENT_STORE")),
        *("TORCHELASTIC_ERROR_FILE", "TORCHELASTIC_SIGNALS_TO_HANDLE", "ROLE_NAME"),
        *tpus.WORKER_VARIABLES,
        "PYTEST_CURRENT_TEST",  # Or each test that shares a session would get new templates.
    }
)
_ENGINE_RANK_PREFIXES = (
    *("OMPI_COMM_WORLD_", "MV2_COMM_WORLD_", "PMI_", "PMIX_", "MPI_LOCAL", "JSM_NAMESPACE_"),
    "TORCHELASTIC_",
)
_ENGINE_RANK_NAMES = (
    *("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NODEID", "SLURM_GTIDS", "SLURM_NTASKS", "SLURM_NPROCS"),
    *("SLURM_NTASKS_PER_NODE", "NODE_RANK", "JOB_COMPLETION_INDEX", "TF_CONFIG", "MASTER_PORT"),
)
# Read by C code, or by a scan of the whole environment, where no recording sees it.
_UNSEEN_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO_", "BLIS_", "NUMEXPR_", "NPY_", "DNNL_", "ONEDNN_"),
    *("TORCH_", "PYTORCH_", "ATEN_", "TF_", "XLA_", "JAX_", "GRPC_", "ARROW_", "RAYON_", "POLARS_", "TQDM_"),
)

read_by_imports: set[str] = set()
preloaded_packages: set[str] = set()


def is_engine_rank_variable(name: str) -> bool:
    """Whether it makes libraries take a process for a task of the engine that started a caller or daemon."""
    return name in _ENGINE_RANK_NAMES or name.startswith(_ENGINE_RANK_PREFIXES)


@contextlib.contextmanager
def recording_reads() -> Iterator[None]:
    plain: Any = type(os.environ)

    def read(environ: object, key: str) -> Any:
        read_by_imports.add(key)
        return plain.__getitem__(environ, key)

    os.environ.__class__ = type(plain.__name__, (plain,), {"__getitem__": read})
    try:
        yield
    finally:
        os.environ.__class__ = plain


def may_matter_to_imports(key: str) -> bool:
    return key in read_by_imports or key.startswith(_UNSEEN_PREFIXES)


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    file = frame.f_code.co_filename
    return package != "actorrt" and not file.startswith("<frozen") and not imports.is_installed_file(file)


class WriteGuard:
    """Calls `on_too_late` with a reason when a write is followed by an import that it should have reached.

    It wraps `os.putenv`, not an audit hook, which would tax every `open` and `id` for good. Imports
    are watched only after such a write.
    """

    def __init__(self, on_too_late: Callable[[str], None]) -> None:
        self._on_too_late = on_too_late
        self._putenv, self._unsetenv, self._import = os.putenv, os.unsetenv, builtins.__import__
        self._written: str | None = None

    def install(self) -> None:
        vars(os).update(putenv=self._put, unsetenv=self._unset)

    def _put(self, key: Any, value: Any) -> None:
        self._putenv(key, value)
        self._on_write(os.fsdecode(key), os.fsdecode(value))

    def _unset(self, key: Any) -> None:
        self._unsetenv(key)
        self._on_write(os.fsdecode(key), None)

    def _on_write(self, key: str, value: str | None) -> None:
        if os.environ.get(key) == value:
            return
        writer: FrameType | None = sys._getframe(2)
        while writer and writer.f_globals.get("__name__") in ("os", "collections.abc", "_collections_abc"):
            writer = writer.f_back
        by_user = writer is not None and _is_users(writer)
        if by_user and key not in PER_WORKER_VARIABLES:
            imports.recorder.recording = False  # What follows must not be imported ahead of the write.
        matters = may_matter_to_imports(key)
        # Libraries set their own variables all the time; only thread counts are meant for others.
        if preloaded_packages and (key.endswith("_NUM_THREADS") or (by_user and matters)):
            if self._written is None:
                self._import = builtins.__import__
                vars(builtins)["__import__"] = self._watch_import
            self._written = key

    def _watch_import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> Any:
        package = name.partition(".")[0]
        if self._written and not level and package in preloaded_packages:
            importer = sys._getframe(1)
            own_package = str(importer.f_globals.get("__name__")).partition(".")[0]
            held = [*importer.f_globals.values(), *importer.f_locals.values()]
            had_it = any(value is sys.modules.get(package) for value in held)
            if own_package not in preloaded_packages and own_package != "actorrt" and not had_it:
                key, self._written = self._written, None
                vars(builtins)["__import__"] = self._import
                self._on_too_late(f"it sets {key} and then imports {package}")
        return self._import(name, globals, locals, fromlist, level)
