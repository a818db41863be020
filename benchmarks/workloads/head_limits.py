"""What else a simulated head spends on a large, full cluster.

Times are CPU time, except for a compaction's stall, which includes its waits for the disk.
"""

import time

import psutil

from actorrt._util.startup import collector_paused
from actorrt.head import records
from actorrt.head.core import HeadCore
from actorrt.head.garbage import GarbageCollector
from actorrt.storage.journal import read_journal
from actorrt.wire import messages as m
from actorrt.wire.codec import encode
from benchmarks.workloads.checks import require_equal
from benchmarks.workloads.placements import PLACEMENTS_PER_SECOND
from benchmarks.workloads.simulated_cluster import CPUS, SimulatedCluster, need_of

_IDLE_S = 5
_EVENTS = 50


def measure(nodes: int, shapes: int) -> dict[str, float]:
    actors, process = nodes * CPUS, psutil.Process()
    empty_bytes = process.memory_info().rss
    with SimulatedCluster() as cluster:
        for number in range(nodes):
            cluster.join(number)
        need = need_of(num_cpus=1)
        for number in range(actors):
            cluster.spawn(need)
            if (number + 1) % PLACEMENTS_PER_SECOND == 0:
                cluster.pass_a_second()
        return {
            "memory_mb": (process.memory_info().rss - empty_bytes) / 1e6,
            "idle_percent": _idle_percent(cluster),
            **_status(cluster),
            **_compaction(cluster),
            "replay_s": _replay_s(cluster),
            "shapes_ms": _crowded_event_ms(cluster, shapes),
        }


def _idle_percent(cluster: SimulatedCluster) -> float:
    cluster.head_s = 0.0
    for _ in range(_IDLE_S):
        cluster.pass_a_second()
    return 100 * cluster.head_s / _IDLE_S


def _status(cluster: SimulatedCluster) -> dict[str, float]:
    cluster.head_s = cluster.longest_s = 0.0
    cluster.ask(m.Inspect(False))
    require_equal("actors listed", cluster.actors_listed, len(cluster.running))
    return {"status_s": cluster.head_s, "status_stall_ms": 1000 * cluster.longest_s}


def _compaction(cluster: SimulatedCluster) -> dict[str, float]:
    started_s, longest_s, step_at = time.process_time(), 0.0, time.perf_counter()
    for slow_work in cluster.journal.compact(map(encode, cluster.core.state.snapshot())):
        longest_s = max(longest_s, time.perf_counter() - step_at)
        if slow_work:  # A real head leaves it to a thread.
            slow_work()
        step_at = time.perf_counter()
    return {"compaction_s": time.process_time() - started_s, "compaction_stall_ms": 1000 * longest_s}


def _replay_s(cluster: SimulatedCluster) -> float:
    started_s = time.process_time()
    with collector_paused():
        folder = cluster.journal.folder
        history = read_journal(folder, kind=records.JOURNAL_KIND, version=records.JOURNAL_VERSION)
        successor = HeadCore(map(records.record.decode, history), 0.0)
        GarbageCollector(successor.state)
    replay_s = time.process_time() - started_s
    require_equal("actors replayed", successor.state.actors.keys(), cluster.core.state.actors.keys())
    return replay_s


def _crowded_event_ms(cluster: SimulatedCluster, shapes: int) -> float:
    """An end, and the placement that follows it, while requests wait of which no two are alike."""
    for number in range(shapes + _EVENTS):
        cluster.spawn(need_of(num_cpus=1, resources={"memory": 1 + number}))
    cluster.head_s, cluster.placements = 0.0, 0
    for position in range(_EVENTS):
        cluster.end(position)
    require_equal("placements", cluster.placements, _EVENTS)
    return 1000 * cluster.head_s / _EVENTS
