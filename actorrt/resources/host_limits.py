"""How many CPUs and how much memory this process may use, and where each limit comes from."""

import contextlib
import os
from collections.abc import Iterator, Mapping

Limit = tuple[float, str]  # An amount, and its source.


def detect_cpus(env: Mapping[str, str], root: str = "/") -> Limit:
    limits: list[Limit] = [(len(os.sched_getaffinity(0)), "CPU affinity")]
    limits += [(quota, source) for quota, source, _ in cpu_quotas(root)]
    for folder in cgroup_folders(root, "cpuset"):
        for name in ("cpuset.cpus.effective", "cpuset.cpus"):
            with contextlib.suppress(OSError, ValueError):
                limits.append((_count_cpus(read_text(folder, name)), f"cgroup {name}"))
    with contextlib.suppress(KeyError, ValueError):
        limits.append((int(env["SLURM_CPUS_ON_NODE"]), "SLURM_CPUS_ON_NODE"))
    return _tightest(limits)


def detect_memory(env: Mapping[str, str], root: str = "/") -> Limit:
    limits: list[Limit] = [(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), "physical memory")]
    limits += [(limit, source) for limit, source, _ in memory_limits(root)]
    with contextlib.suppress(KeyError, ValueError):
        limits.append((int(env["SLURM_MEM_PER_NODE"]) << 20, "SLURM_MEM_PER_NODE"))
    for unit in ("CPU", "GPU"):
        with contextlib.suppress(KeyError, ValueError):
            name = f"SLURM_MEM_PER_{unit}"
            limits.append((int(env[name]) * int(env[f"SLURM_{unit}S_ON_NODE"]) << 20, name))
    return _tightest(limits)


def cpu_quotas(root: str) -> Iterator[tuple[float, str, str]]:
    """Each with its source and its cgroup's folder."""
    for folder in cgroup_folders(root, "cpu"):
        with contextlib.suppress(OSError, ValueError):
            quota, period = read_text(folder, "cpu.max").split()
            yield int(quota) / int(period), "cgroup cpu.max", folder
        with contextlib.suppress(OSError, ValueError):
            if (quota_us := int(read_text(folder, "cpu.cfs_quota_us"))) > 0:
                yield (
                    quota_us / int(read_text(folder, "cpu.cfs_period_us")),
                    "cgroup cpu.cfs_quota_us",
                    folder,
                )


def memory_limits(root: str) -> Iterator[tuple[int, str, str]]:
    """Each with its source and its cgroup's folder."""
    for folder in cgroup_folders(root, "memory"):
        for name in ("memory.max", "memory.limit_in_bytes"):
            with contextlib.suppress(OSError, ValueError):
                yield int(read_text(folder, name)), f"cgroup {name}", folder


def _tightest(limits: list[Limit]) -> Limit:
    return min((limit for limit in limits if limit[0] > 0), key=lambda limit: limit[0])


def read_text(*parts: str) -> str:
    with open(os.path.join(*parts)) as file:
        return file.read().strip()


def read_table(*parts: str) -> dict[str, int]:
    return {row[0]: int(row[1]) for row in map(str.split, read_text(*parts).splitlines())}


def _count_cpus(ranges: str) -> int:
    bounds = [part.split("-") for part in ranges.split(",")]
    return sum(int(pair[-1]) - int(pair[0]) + 1 for pair in bounds)


def cgroup_folders(root: str, controller: str) -> Iterator[str]:
    """This process's group and all above it, in v1 and v2, since a limit on any of them binds."""
    try:
        memberships = read_text(root, "proc/self/cgroup").splitlines()
    except OSError:
        return
    for membership in memberships:
        _, controllers, path = membership.split(":", 2)
        if not controllers or controller in controllers.split(","):
            mount = os.path.join(root, "sys/fs/cgroup", controller if controllers else "")
            parts = [part for part in path.split("/") if part and part != ".."]
            for depth in range(len(parts), -1, -1):
                yield os.path.join(mount, *parts[:depth])
