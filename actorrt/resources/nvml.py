"""What NVIDIA's driver says of this host's GPUs. NVML, unlike CUDA, leaves a process free to fork."""

import contextlib
import ctypes
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

logger = logging.getLogger("actorrt")

_LIBRARY = "libnvidia-ml.so.1"


class Gpu(NamedTuple):
    index_: int
    uuid: str
    name: str
    instances: list[str]  # The UUIDs of its MIG instances, if it is split.


@contextlib.contextmanager
def _session() -> Iterator[Any]:
    import pynvml

    pynvml.nvmlInit()
    try:
        yield pynvml
    finally:
        with contextlib.suppress(pynvml.NVMLError):
            pynvml.nvmlShutdown()


def list_gpus() -> list[Gpu | None] | None:
    """Every physical GPU by index, None standing for a broken one. With no working driver, None."""
    try:
        ctypes.CDLL(_LIBRARY)  # Most hosts have none, and are spared the import of pynvml.
    except OSError as error:
        if not str(error).startswith(f"{_LIBRARY}: cannot open"):
            logger.warning("This node offers no GPUs, because NVIDIA's library does not load: %s", error)
        return None
    import pynvml

    try:
        with _session() as nvml:
            return [_describe(nvml, index) for index in range(nvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError as error:
        if error.value not in (pynvml.NVML_ERROR_LIBRARY_NOT_FOUND, pynvml.NVML_ERROR_DRIVER_NOT_LOADED):
            logger.warning(
                "This node offers no GPUs, because NVIDIA's driver is broken: %s. Try nvidia-smi.", error
            )
        return None


def _describe(nvml: Any, index: int) -> Gpu | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        return Gpu(
            index, nvml.nvmlDeviceGetUUID(handle), nvml.nvmlDeviceGetName(handle), _instances(nvml, handle)
        )
    except nvml.NVMLError as error:
        logger.warning("GPU %d is left out, because NVIDIA's driver says: %s. Try nvidia-smi.", index, error)
        return None


def _instances(nvml: Any, handle: object) -> list[str]:
    uuids = []
    with contextlib.suppress(nvml.NVMLError):  # Most GPUs, and older drivers, know nothing of MIG.
        if nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE:
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
                with contextlib.suppress(nvml.NVMLError):  # An empty slot.
                    uuids.append(
                        nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, slot))
                    )
    return uuids


def devices_in_use(indexes: Mapping[str, int]) -> set[str]:
    """Of these device ids, with their NVML indexes, those on which some process computes."""
    processes = _ask_each(indexes, lambda nvml, handle: nvml.nvmlDeviceGetComputeRunningProcesses(handle))
    return {device for device, running in processes.items() if running}


class GpuUse(NamedTuple):
    """None is what the driver does not tell."""

    name: str | None = None
    utilization: float | None = None
    memory: int | None = None
    memory_total: int | None = None


def measure(indexes: Mapping[str, int]) -> dict[str, GpuUse]:
    """The use of these device ids, with their NVML indexes. A broken one is left out."""
    return _ask_each(indexes, _use_of)


def _ask_each(indexes: Mapping[str, int], ask: Callable[[Any, object], Any]) -> dict[str, Any]:
    import pynvml

    answers = {}
    with contextlib.suppress(pynvml.NVMLError), _session() as nvml:
        for device, index in indexes.items():
            with contextlib.suppress(nvml.NVMLError):
                answers[device] = ask(nvml, nvml.nvmlDeviceGetHandleByIndex(index))
    return answers


def _use_of(nvml: Any, handle: object) -> GpuUse:
    use = GpuUse(nvml.nvmlDeviceGetName(handle))
    with contextlib.suppress(nvml.NVMLError):
        use = use._replace(utilization=nvml.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
    with contextlib.suppress(nvml.NVMLError):
        try:  # The first version counts what the driver keeps for itself as used.
            memory = nvml.nvmlDeviceGetMemoryInfo(handle, version=nvml.nvmlMemory_v2)
        except nvml.NVMLError:
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
        use = use._replace(memory=memory.used, memory_total=memory.total)
    return use
