"""What else a simulated head spends on a large, full cluster. All times are CPU time."""

import time

import psutil

from actorrt.head import records
from actorrt.head.core import HeadCore
from actorrt.storage.journal import read_journal
from actorrt.wire import messages as m
from actorrt.wire.codec import encode
from benchmarks.workloads.checks import require_equal
from benchmarks.workloads.simulated_cluster import CPUS, SimulatedCluster, need_of

_IDLE_S = 5
_EVENTS = 50


def measure(nodes: int, shapes: int) -> dict[str, float]:
    actors, process = nodes * CPUS, psutil.Process()
    empty_bytes = process.memory_info().rss
    with SimulatedCluster() as cluster:
        for number in range(nodes):
            cluster.join(number)
        for _ in range(actors):
            cluster.spawn(need_of(num_cpus=1))
        return {
            "memory_mb": (process.memory_info().rss - empty_bytes) / 1e6,
            "idle_percent": _idle_percent(cluster),
            "status_s": _status_s(cluster),
            "compaction_s": _compaction_s(cluster),
            "replay_s": _replay_s(cluster),
            "shapes_ms": _crowded_event_ms(cluster, shapes),
        }


def _idle_percent(cluster: SimulatedCluster) -> float:
    cluster.head_s = 0.0
    for _ in range(_IDLE_S):
        cluster.pass_a_second()
    return 100 * cluster.head_s / _IDLE_S


def _status_s(cluster: SimulatedCluster) -> float:
    cluster.head_s = 0.0
    cluster.ask(m.Inspect(False))
    require_equal("actors listed", len(cluster.last_answer["actors"]), len(cluster.running))
    return cluster.head_s


def _compaction_s(cluster: SimulatedCluster) -> float:
    started_s = time.process_time()
    cluster.journal.compact(map(encode, cluster.core.state.snapshot()))
    return time.process_time() - started_s


def _replay_s(cluster: SimulatedCluster) -> float:
    started_s = time.process_time()
    history = read_journal(cluster.journal.folder, kind=records.JOURNAL_KIND, version=records.JOURNAL_VERSION)
    successor = HeadCore(map(records.record.decode, history), 0.0)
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
