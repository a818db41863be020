import os

import pytest

import actorrt
from actorrt.resources.host_limits import detect_cpus, detect_memory
from tests.workers import Plain

V1 = "4:cpu,cpuacct:/job/step\n3:cpuset:/job\n2:memory:/job\n"
V2 = "0::/job/step\n"


def mock_root(root, membership, files):
    for name, text in {
        "proc/self/cgroup": membership,
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


@pytest.mark.parametrize(
    ("membership", "files", "found"),
    [
        (V2, {"job/step/cpu.max": "150000 100000"}, (1.5, "cgroup cpu.max")),
        (V2, {"job/step/cpu.max": "max 100000", "job/cpu.max": "300000 100000"}, (3, "cgroup cpu.max")),
        (V2, {"cpu.max": "150000 100000"}, (1.5, "cgroup cpu.max")),
        (V2, {"job/step/cpu.max": "max 100000", "job/step/cpuset.cpus": ""}, (16, "CPU affinity")),
        (V2, {"job/step/cpuset.cpus.effective": "0-2,8"}, (4, "cgroup cpuset.cpus.effective")),
        (
            V1,
            {"cpu/job/cpu.cfs_quota_us": "75000", "cpu/job/cpu.cfs_period_us": "50000"},
            (1.5, "cgroup cpu.cfs_quota_us"),
        ),
        (V1, {"cpu/job/cpu.cfs_quota_us": "-1", "cpu/job/cpu.cfs_period_us": "100000"}, (16, "CPU affinity")),
        (V1, {"cpuset/job/cpuset.cpus": "3,5-6"}, (3, "cgroup cpuset.cpus")),
    ],
)
def test_the_tightest_cpu_limit_wins_and_is_named(tmp_path, monkeypatch, membership, files, found):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    assert detect_cpus({}, mock_root(tmp_path, membership, files)) == found


@pytest.mark.parametrize(
    ("membership", "files", "source"),
    [
        (V2, {"job/memory.max": "4096", "job/step/memory.max": "max"}, "cgroup memory.max"),
        (V1, {"memory/job/memory.limit_in_bytes": "4096"}, "cgroup memory.limit_in_bytes"),
        (V1, {"memory/job/memory.limit_in_bytes": str(2**63 - 4096)}, "physical memory"),
    ],
)
def test_the_tightest_memory_limit_wins(tmp_path, membership, files, source):
    amount, found = detect_memory({}, mock_root(tmp_path, membership, files))
    assert (found, amount == 4096) == (source, source != "physical memory")


def test_slurms_grant_is_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    env = {"SLURM_CPUS_ON_NODE": "3", "SLURM_MEM_PER_NODE": "100"}
    assert detect_cpus(env, tmp_path) == (3, "SLURM_CPUS_ON_NODE")
    assert detect_memory(env, tmp_path) == (100 << 20, "SLURM_MEM_PER_NODE")
    assert detect_memory({**env, "SLURM_MEM_PER_CPU": "10"}, tmp_path) == (30 << 20, "SLURM_MEM_PER_CPU")


async def test_memory_is_reserved_in_bytes():
    await actorrt.init(resources={"memory": 2 << 40})
    await actorrt.options(resources={"memory": (1 << 40) + 1}).spawn(Plain)
    assert (await actorrt.nodes())[0].available["memory"] == (1 << 40) - 1
    with pytest.raises(actorrt.Unschedulable, match="memory"):
        await actorrt.options(resources={"memory": 3 << 40}).spawn(Plain)
