import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.simulation.__main__ import run_seed
from tests.simulation.launches import LaunchUser
from tests.simulation.users import ActorUser, BadHostUser, Operator
from tests.simulation.world import World

SEEDS = range(200)
EXPECTED_FAULTS = {
    *("kill worker", "kill controller", "kill head", "kill daemon", "kill caller", "lose machine", "pause"),
    *("partition", "slow link", "stall stream", "reset connection"),
    *("question heard twice", "reports repeated", "every value freed"),
    *("kill between two system calls", "torn write", "power cut", "unsynced bytes lost"),
    *("restart from memory", "state replaced before it is stored"),
    *("preempt node", "drain node", "engine error"),
    *("agent leaves: launch", "script fails", "replica fails", "cancel trial: sweep"),
    *("rank dies in an all-reduce", "link fails in an all-reduce"),
    *("a result is passed on", "a group takes its peer's state"),
    *(f"{event}: {run}" for event in ("cancel", "SIGTERM") for run in ("sweep", "training", "launch", "job")),
}


def test_the_invariants_hold():
    failures, _, faults = zip(*map(run_seed, SEEDS), strict=True)
    assert not any(failures), "\n".join(filter(None, failures))
    assert not EXPECTED_FAULTS - sum(faults, Counter()).keys()


def trace_of(seed):
    lines = []
    World(seed, lines.append).run()
    return lines


def test_a_seed_replays_in_another_interpreter_whatever_its_hashes():
    seeds = range(8)
    here = [line for seed in seeds for line in trace_of(seed)]
    assert {"controller", "autoscaler", "rank"} <= {line.split()[1].partition("[")[0] for line in here}
    script = f"from tests.simulation.world import World\nfor seed in {seeds}: World(seed, print).run()"
    for hash_seed in ("1", "2"):
        there = subprocess.check_output(
            [sys.executable, "-c", script],
            cwd=Path(__file__).parents[2],
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            text=True,
        )
        assert there.splitlines() == "\n".join(here).splitlines()


def test_tracing_changes_nothing():
    plain, traced = World(3).run(), World(3, lambda line: None).run()
    assert (plain.events, plain.rng.getstate()) == (traced.events, traced.rng.getstate())


def test_the_invariants_hold_for_an_autoscaler_that_keeps_dying():
    """The usual seeds seldom restart one that has nodes."""
    for seed in range(12):
        World(seed, users=[ActorUser, Operator], faults=["kill_controller"]).run()


def test_the_invariants_hold_for_a_launch_whose_controller_keeps_dying():
    """The usual seeds seldom kill one between the end of its launch and the exit of its agents."""
    for seed in range(12):
        World(seed, users=[LaunchUser], faults=["kill_controller"]).run()


def test_a_run_leaves_a_bad_node_while_its_controller_and_head_die():
    worlds = [
        World(seed, users=[BadHostUser], faults=["kill_controller", "kill_head"]).run() for seed in range(8)
    ]
    assert any(record[0] == "NodeBlamed" for it in worlds for record in it.witness.records(BadHostUser.run))
