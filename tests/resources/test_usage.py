"""What a node is using: from made-up kernels' files, and on a real cluster with a fake GPU driver."""

import os

import pytest

from actorrt.resources.meters import CpuMeter, MemoryMeter
from actorrt.wire import messages as m
from tests.head.harness import Head
from tests.resources.test_host_limits import V1, V2, mock_root
from tests.support import run_script

TICKS = os.sysconf("SC_CLK_TCK")
APART = "4:cpu:/job\n3:cpuacct:/job\n"
V1_QUOTA = {"cpu/job/cpu.cfs_quota_us": "150000", "cpu/job/cpu.cfs_period_us": "100000"}


@pytest.fixture(autouse=True)
def two_of_the_cpus(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 10})


def test_only_the_cpus_of_the_affinity_count_and_waiting_is_not_busy(tmp_path):
    def spend(seconds):
        busy, idle = seconds * TICKS, 9 * seconds * TICKS
        rows = [f"cpu{name} {busy} 0 {busy} {idle} {idle} 0 0 {idle} 0 0" for name in ("", *range(12))]
        (tmp_path / "proc/stat").write_text("\n".join([*rows, "intr 5"]))

    mock_root(tmp_path, V2, {"job/cpu.max": "800000 100000", "job/cpu.stat": "usage_usec 0"})
    spend(5)
    meter = CpuMeter(100, tmp_path)
    spend(6)
    assert (meter.cores_busy(108), meter.total, meter.cores_busy(110)) == (0.5, 2, 0)


@pytest.mark.parametrize(
    ("membership", "quota", "counter", "text"),
    [
        (V2, {"job/cpu.max": "150000 100000"}, "job/cpu.stat", "usage_usec {}000000\nuser_usec 1"),
        (V1, V1_QUOTA, "cpu/job/cpuacct.usage", "{}000000000"),
        (APART, V1_QUOTA, "cpuacct/job/cpuacct.usage", "{}000000000"),
    ],
)
def test_under_a_quota_its_cgroup_is_measured(tmp_path, membership, quota, counter, text):
    meter = CpuMeter(0, mock_root(tmp_path, membership, {**quota, counter: text.format(7)}))
    mock_root(tmp_path, membership, {counter: text.format(12)})
    assert (meter.cores_busy(4), meter.total) == (1.25, 1.5)


@pytest.mark.parametrize(
    ("membership", "folder", "files", "found"),
    [
        (V2, "job", {"max": "max", "current": "1"}, (3072, 8192)),
        (V2, "job", {"max": "4096", "current": "900", "stat": "inactive_file 200"}, (700, 4096)),
        (
            V1,
            "memory/job",
            {"limit_in_bytes": "4096", "usage_in_bytes": "900", "stat": "total_inactive_file 300"},
            (600, 4096),
        ),
    ],
)
def test_memory_is_measured_at_its_limit_without_the_cache(tmp_path, membership, folder, files, found):
    mock_root(tmp_path, membership, {f"{folder}/memory.{name}": text for name, text in files.items()})
    (tmp_path / "proc/meminfo").write_text("MemTotal: 8 kB\nMemFree: 1 kB\nMemAvailable: 5 kB\n")
    meter = MemoryMeter(tmp_path)
    assert (meter.bytes_used(), meter.total) == found


def test_the_head_keeps_the_last_sample_in_memory_only_and_does_not_echo_it():
    def node():
        return head.answer(head.ask(m.Inspect(False))).value["nodes"][0]

    head = Head()
    head.add_node("a", GPU=2)
    head.spawn("actor", {"GPU": 0.25})
    assert (node()["usage"], node()["devices_free"]) == (None, {"GPU": {"0": 0.75, "1": 1}})
    journal = list(head.journal)
    head.tell("a", m.Heartbeat(3, [], b"\x81\xa3cpu\x01"))
    head.tell("a", m.Heartbeat(3, []))
    assert (node()["usage"], head.journal) == ({"cpu": 1}, journal)
    assert head.of_kind(m.Heartbeat) == [m.Heartbeat(3, [])] * 2
    head.disconnect("a")
    assert node()["usage"] is None


def test_a_node_tells_its_use_even_while_the_gpu_driver_hangs(tmp_path, fake_nvml):
    source = """
        import os, pathlib, actorrt
        from tests.support import overview, wait_until

        def usage():
            return actorrt.block(overview())["nodes"][0]["usage"]

        actorrt.block(actorrt.init())
        wait_until(lambda: usage() and usage()["gpus"][0]["name"] and usage()["cpu"] > 0)
        seen = usage()
        assert seen["cpu"] <= seen["cpu_total"] <= os.cpu_count()
        assert 0 < seen["memory"] < seen["memory_total"]
        assert [list(gpu.values()) for gpu in seen["gpus"]] == [
            ["GPU-a0-beef", "NVIDIA A100-SXM4-80GB", 0.25, 1 << 30, 80 << 30],
            ["GPU-a1-beef", "Tesla T4", None, 2 << 30, 80 << 30],
            ["MIG-0-feed", None, None, None, None],
            ["MIG-1-feed", None, None, None, None],
        ]
        pathlib.Path("hang").touch()
        wait_until(lambda: usage()["gpus"][0]["memory"] is None)
        assert usage()["gpus"][0]["name"] == "NVIDIA A100-SXM4-80GB"
    """
    fake = {"FAKE_GPUS": "3", "FAKE_OTHER": "1", "FAKE_MIG": "2", "FAKE_HANG_FILE": str(tmp_path / "hang")}
    run_script(tmp_path, source, env={**fake_nvml, **fake, "PYTHONPATH": os.getcwd()})
