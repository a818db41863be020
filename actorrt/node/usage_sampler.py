"""Samples a node's use of CPUs, memory and GPUs, for its heartbeats."""

import threading
from collections.abc import Mapping, Sequence

from actorrt.resources import nvml
from actorrt.resources.meters import CpuMeter, MemoryMeter
from actorrt.wire.frames import pack

SAMPLE_S = 1.9  # Every second heartbeat, even one that comes a little early.
_FIRST_SAMPLE_S = 0.9


class UsageSampler:
    """Takes the samples. It reads nothing until it is first asked, so a daemon starts no slower."""

    def __init__(self, gpu_ids: Sequence[str], nvml_indexes: Mapping[str, int]) -> None:
        self._gpu_ids = gpu_ids
        self._nvml_indexes = nvml_indexes
        self._meters: tuple[CpuMeter, MemoryMeter] | None = None
        self._due_s = float("-inf")
        self._gpus: dict[str, nvml.GpuUse] = {}
        self._gpu_reader: threading.Thread | None = None

    def take(self, now_s: float) -> bytes | None:
        """A sample, if one is due. It is packed, since the head only keeps it until somebody asks."""
        if now_s < self._due_s:
            return None
        self._due_s = now_s + (SAMPLE_S if self._meters else _FIRST_SAMPLE_S)
        gpus = self._swap_gpus()
        try:
            if self._meters is None:
                self._meters = CpuMeter(now_s), MemoryMeter()
                return None
            cpu, memory = self._meters
            usage: object = {
                "cpu": round(cpu.cores_busy(now_s), 3),
                "cpu_total": cpu.total,
                "memory": memory.bytes_used(),
                "memory_total": memory.total,
                "gpus": [{"id": gpu, **gpus.get(gpu, nvml.GpuUse())._asdict()} for gpu in self._gpu_ids],
            }
        except (OSError, LookupError, ValueError):  # A sandbox may hide these files, and a cgroup may go.
            usage = self._meters = None
        return pack(usage)

    def _swap_gpus(self) -> dict[str, nvml.GpuUse]:
        """The last reading, as the next begins. A sick driver can hang one for good, so nothing waits."""
        if self._gpu_reader and self._gpu_reader.is_alive():
            return {device: nvml.GpuUse(use.name) for device, use in self._gpus.items()}
        gpus = self._gpus
        if self._nvml_indexes:
            self._gpu_reader = threading.Thread(target=self._read_gpus, name="actorrt-gpus", daemon=True)
            self._gpu_reader.start()
        return gpus

    def _read_gpus(self) -> None:
        self._gpus = nvml.measure(self._nvml_indexes)
