"""How fast a simulated head places actors, and how that changes with the number of nodes."""

import functools
import gc
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.selectors import matches
from actorrt.wire.schemas import Need
from benchmarks.workloads.checks import require, require_equal
from benchmarks.workloads.simulated_cluster import (
    CPUS,
    GPUS,
    MEMORY_BYTES,
    ZONES,
    SimulatedCluster,
    need_of,
    node_id_of,
)

ACTORS_PER_NODE = CPUS
PLACEMENTS_PER_SECOND = 5000  # Of simulated time, which brings its heartbeats and ticks.


class Case(NamedTuple):
    need: Callable[[int, int], Need]  # From the actor's number and the count of nodes.
    is_grouped: bool = False  # One placement group holds the cluster, and each actor takes its own bundle.
    is_queued: bool = False  # The cluster is full, a queue waits, and each end places one more.


def _alike(**options: Any) -> Callable[[int, int], Need]:
    need = need_of(**options)
    return lambda number, nodes: need


@functools.cache  # Or checking options would be much of the time that this takes to run.
def _in_zone(zone: int) -> Need:
    return need_of(num_cpus=1, label_selector={"zone": f"z{zone}"})


@functools.cache
def _on_node(number: int) -> Need:
    return need_of(label_selector=[{NODE_ID_LABEL: node_id_of(number)}, {}])


CASES = {
    "spread": Case(_alike()),
    "cpus": Case(_alike(num_cpus=1)),
    "gpu-fractions": Case(_alike(num_gpus=GPUS / ACTORS_PER_NODE)),
    "all-different": Case(
        lambda number, nodes: need_of(num_cpus=1, resources={"memory": MEMORY_BYTES // CPUS - number})
    ),
    "zones": Case(lambda number, nodes: _in_zone(number % ZONES)),
    "pinned": Case(lambda number, nodes: _on_node(number % nodes)),
    "ranks": Case(_alike(num_cpus=1), is_grouped=True),
    "queue": Case(_alike(num_cpus=1), is_queued=True),
    "zoned-queue": Case(lambda number, nodes: _in_zone(number % ZONES), is_queued=True),
}


def placement_s(case: Case, nodes: int) -> float:
    """The head's time for each placement, with everything else that happens to it meanwhile."""
    actors, rng = nodes * ACTORS_PER_NODE, random.Random(0)
    gc.collect()
    with SimulatedCluster() as cluster:

        def repeat(step: Callable[[int], None], numbers: range) -> None:
            for number in numbers:
                step(number)
                if (number + 1) % PLACEMENTS_PER_SECOND == 0:
                    cluster.pass_a_second()

        def spawn(number: int) -> None:
            need = case.need(number, nodes)
            cluster.spawn(need | {"group": group_id, "bundle": number} if group_id else need)

        def replace(number: int) -> None:
            spawn(number)
            cluster.end(rng.randrange(actors))

        for number in range(nodes):
            cluster.join(number)
        group_id = cluster.reserve([{"CPU": 1}] * actors, "PACK") if case.is_grouped else None
        repeat(spawn, range(actors))
        if case.is_queued:
            queued = actors // 2
            repeat(spawn, range(actors, actors + queued))
            require_equal("placements on a full cluster", cluster.placements, actors)
            cluster.head_s, cluster.placements = 0.0, 0
            repeat(replace, range(actors + queued, actors + queued + actors // 4))
        require_equal("placements", cluster.placements, actors // 4 if case.is_queued else actors)
        _check(cluster)
        return cluster.head_s / cluster.placements


def _check(cluster: SimulatedCluster) -> None:
    for node in cluster.core.state.nodes.values():
        require_equal(f"actors on node {node.id}", len(node.actors), ACTORS_PER_NODE)
        selectors = (actor.need["selectors"][0] for actor in node.actors.values())
        require(all(matches(it, node.spec["labels"]) for it in selectors), "an actor is on a wrong node")


def measure(nodes: int) -> dict[str, float]:
    """Each figure is that of its worst case."""
    require(nodes % (10 * ZONES) == 0, "the zones would be unequal")
    rates, growths = [], []
    for name, case in CASES.items():
        small_s, large_s = placement_s(case, nodes // 10), placement_s(case, nodes)
        rates.append(1 / large_s)
        growths.append(large_s / small_s)
        print(f"{name}: {rates[-1]:,.0f} a second, {growths[-1]:.2f} times the cost", file=sys.stderr)
    return {"per_s": min(rates), "growth": max(growths)}
