"""How much of its CPUs and memory a node is using.

Each is measured where the kernel's tightest limit applies: in that cgroup, or else on the whole host, of
whose CPUs only those count that this process may run on.
"""

import contextlib
import os
from collections.abc import Callable, Collection
from functools import partial

from actorrt._util import linux
from actorrt.resources.host_limits import cgroup_folders, cpu_quotas, memory_limits, read_table, read_text

_BUSY_COLUMNS = (1, 2, 3, 6, 7)  # Of /proc/stat: user, nice, system, irq and softirq.

_SPARE_BYTES_MAX = 256 << 20


class CpuMeter:
    def __init__(self, now_s: float, root: str = "/") -> None:
        self.total, self._read_busy_s = _cpu_counter(root)
        self._last = now_s, self._read_busy_s()

    def cores_busy(self, now_s: float) -> float:
        """The mean since the last reading."""
        (then_s, before_s), self._last = self._last, (now_s, self._read_busy_s())
        return min(self.total, max(0.0, (self._last[1] - before_s) / (now_s - then_s)))


def _cpu_counter(root: str) -> tuple[float, Callable[[], float]]:
    cpus = os.sched_getaffinity(0)
    for quota, _, folder in sorted(cpu_quotas(root)):
        if quota < len(cpus):
            with contextlib.suppress(OSError, KeyError, ValueError):
                counter = partial(_cgroup_busy_s, _accounting_folder(root, folder))
                counter()
                return quota, counter
    return float(len(cpus)), partial(_host_busy_s, root, {f"cpu{number}" for number in cpus})


def _accounting_folder(root: str, folder: str) -> str:
    """Version 1 counts in a controller of its own, which may be mounted apart."""
    mounts = os.path.join(root, "sys/fs/cgroup")
    twin = folder.replace(f"{mounts}/cpu", f"{mounts}/cpuacct", 1)
    return twin if twin in cgroup_folders(root, "cpuacct") and os.path.isdir(twin) else folder


def _cgroup_busy_s(folder: str) -> float:
    try:
        return int(read_text(folder, "cpuacct.usage")) / 1e9
    except FileNotFoundError:
        return read_table(folder, "cpu.stat")["usage_usec"] / 1e6


def _host_busy_s(root: str, cpus: Collection[str]) -> float:
    rows = [line.split() for line in read_text(root, "proc/stat").splitlines() if line.startswith("cpu")]
    ticks = sum(int(row[column]) for row in rows if row[0] in cpus for column in _BUSY_COLUMNS)
    if not any(int(count) for row in rows for count in row[1:]):  # gVisor counts only for each process.
        ticks = linux.process_ticks()
    return ticks / os.sysconf("SC_CLK_TCK")


class MemoryMeter:
    def __init__(self, root: str = "/") -> None:
        self._root = root
        self._folder: str | None = None
        self.total = read_table(root, "proc/meminfo")["MemTotal:"] << 10
        for limit, _, folder in memory_limits(root):
            if 0 < limit < self.total:
                self.total, self._folder = limit, folder

    def bytes_used(self) -> int:
        """Without the file cache that the kernel would give up."""
        if self._folder is None:
            return self.total - (read_table(self._root, "proc/meminfo")["MemAvailable:"] << 10)
        stat = read_table(self._folder, "memory.stat")
        try:
            used = int(read_text(self._folder, "memory.current")) - stat.get("inactive_file", 0)
        except FileNotFoundError:
            used = int(read_text(self._folder, "memory.usage_in_bytes")) - stat.get("total_inactive_file", 0)
        return max(0, used)

    def bytes_available(self) -> int:
        """With all of the file cache. In a container, data that is read often fills the limit with that."""
        stat = read_table(self._folder, "memory.stat") if self._folder else {}
        return self.total - self.bytes_used() + stat.get("total_active_file", stat.get("active_file", 0))


def check_free_memory(size: int, purpose: str) -> None:
    """Raise before shared memory is filled, since the kernel would kill a process and not refuse."""
    meter = MemoryMeter()
    if size > (free := max(0, meter.bytes_available() - min(meter.total // 20, _SPARE_BYTES_MAX))):
        raise MemoryError(
            f"The node needs {size:,} more bytes of memory for {purpose}, and has {free:,} free."
        )
