"""The variables that differ between workers. A template serves one environment, apart from these."""

from collections.abc import Mapping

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


def is_engine_rank_variable(name: str) -> bool:
    """Whether it makes libraries take a process for a task of the engine that started a caller or daemon."""
    return name in _ENGINE_RANK_NAMES or name.startswith(_ENGINE_RANK_PREFIXES)


def common_variables(environment: Mapping[str, str]) -> dict[str, str | None]:
    """The variables that all ranks set or, with None, unset."""
    outer = [name for name in environment if is_engine_rank_variable(name)]
    handling = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
    return {**dict.fromkeys(outer), handling: environment.get(handling, "1")}
