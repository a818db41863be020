"""The autoscaler's core, with no head and no engine."""

from random import Random

import pytest

from actorrt.engines.autoscaling import bin_packing
from actorrt.engines.autoscaling.core import DrainIfIdle, ScalingCore, StartUnit, StopUnit
from actorrt.engines.autoscaling.node_types import ScalingSettings, node_type_of
from actorrt.engines.base import UnitState
from actorrt.resources.fit import fit
from actorrt.resources.pool import planned_node
from actorrt.resources.quantities import request_bundle


def wanted(*bundles, strategy="PACK", most=None, selector=None):
    units = [request_bundle(None, None, bundle) for bundle in bundles]
    return {
        "title": "work",
        "bundles": units,
        "most": most or len(units),
        "strategy": strategy,
        "selector": selector or {},
        "avoids": [],
        "earmarks": {},
    }


class Rig:
    def __init__(self, **types):
        parsed = [node_type_of(name, {"max_workers": 10, **given}) for name, given in types.items()]
        self.settings = ScalingSettings(types=parsed, idle_timeout_s=5, start_timeout_s=20)
        self.core = ScalingCore(self.settings, "c", Random(0))
        self.now_s, self.nodes = 0.0, []

    def tick(self, *requests, after_s=1):
        self.now_s += after_s
        self.core.on_demand({"requests": list(requests), "nodes": self.nodes}, self.now_s)
        return self.core.take_commands()

    def launched(self, *requests):
        return sorted(command.node_type.name for command in self.tick(*requests))

    def join(self, start):
        self.core.on_started(start.name, None, self.now_s)
        node_type = start.node_type
        free = planned_node(request_bundle(None, None, node_type.resources))
        origin = {"unit": start.name, "type": node_type.name}
        node = {"id": start.name, "origin": origin, "labels": node_type.labels, "free": free}
        self.nodes.append({**node, "is_idle": True, "is_draining": False})


SIZES = {
    "small": {"resources": {"CPU": 1}},
    "large": {"resources": {"CPU": 4}, "labels": {"region": "eu"}},
    "gpu": {"resources": {"CPU": 16, "GPU": 2}, "max_workers": 3},
}
CPU = {"CPU": 1}


@pytest.mark.parametrize(
    ("requests", "launched"),
    [
        ([wanted(CPU)], ["small"]),
        ([wanted(CPU)] * 5, ["large", "small"]),
        ([wanted(*[CPU] * 8)], ["large", "large"]),
        ([wanted(CPU, CPU, strategy="SPREAD")], ["large"]),
        ([wanted(CPU, CPU, strategy="STRICT_SPREAD")], ["small", "small"]),
        ([wanted(CPU, most=8)], ["large", "large"]),
        ([wanted({"CPU": 8})], ["gpu"]),
        ([wanted({"GPU": 0.6})] * 3, ["gpu", "gpu"]),
        ([wanted({"GPU": 1}), wanted(CPU)], ["gpu"]),
        ([wanted({"GPU": 2})] * 9, ["gpu"] * 3),
        ([wanted(*[{"GPU": 2}] * 4)], []),
        ([wanted(CPU, selector={"region": "eu"})], ["large"]),
        ([wanted({}, selector={"region": "!eu"})], ["small"]),
    ],
)
def test_the_fewest_nodes_that_fit_are_launched_once(requests, launched):
    rig = Rig(**SIZES)
    assert rig.launched(*requests) == launched
    assert rig.launched(*requests) == []


def test_a_long_queue_costs_few_fit_tests(monkeypatch):
    tests = []
    monkeypatch.setattr(bin_packing, "fit", lambda *arguments: tests.append(None) or fit(*arguments))
    rig = Rig(a={"resources": CPU, "max_workers": 30})
    assert rig.launched(*[wanted(*[CPU] * 31)] * 500, *[wanted(*[CPU] * 29)] * 500) == ["a"] * 29
    assert len(tests) < 20


def test_a_type_that_refuses_backs_off_and_one_that_never_starts_is_released():
    rig = Rig(**{name: {"resources": CPU} for name in "abc"})
    [first] = rig.tick(wanted(CPU))
    rig.core.on_started(first.name, "quota exceeded", rig.now_s)
    stop, second = rig.tick(wanted(CPU))
    assert (first.node_type.name, stop, second.node_type.name) == ("a", StopUnit(first.name), "b")
    rig.core.on_started(second.name, None, rig.now_s)
    rig.core.on_states({second.name: UnitState("pending", None, "Priority")}, rig.core.accepted, rig.now_s)
    assert rig.tick(wanted(CPU), after_s=19) == []
    stop, third = rig.tick(wanted(CPU), after_s=2)
    assert (stop, third.node_type.name) == (StopUnit(second.name), "c")
    told = " ".join(decision["text"] for decision in rig.core.report(rig.now_s)["decisions"])
    assert (
        "a node could not be launched: quota exceeded" in told and "did not join in 20 s (Priority)" in told
    )


def test_backing_off_doubles():
    rig, starts = Rig(a={"resources": CPU}), []
    for _ in range(40):
        for command in rig.tick(wanted(CPU)):
            if isinstance(command, StartUnit):
                starts.append(rig.now_s)
                rig.core.on_started(command.name, None, rig.now_s)
                rig.core.on_states(
                    {command.name: UnitState("ended", 1, "bad image")}, rig.core.accepted, rig.now_s
                )
    assert starts == [1, 6, 16, 36]


def test_the_minimum_stays_without_churn_and_only_the_spare_is_drained():
    rig = Rig(a={"resources": CPU, "min_workers": 2})
    starts = rig.tick(*[wanted(CPU)] * 3)
    for start in starts:
        rig.join(start)
    assert len(starts) == 3
    assert [command for _ in range(50) for command in rig.tick()] == [DrainIfIdle(starts[0].name)]
    del rig.nodes[0]
    assert [command for _ in range(50) for command in rig.tick()] == [StopUnit(starts[0].name)]


@pytest.mark.parametrize("is_answered", [False, True])
def test_a_drained_node_that_joins_again_under_a_new_id_is_drained_again(is_answered):
    rig = Rig(a={"resources": CPU})
    rig.join(start := rig.tick(wanted(CPU))[0])
    assert [command for _ in range(10) for command in rig.tick()] == [DrainIfIdle(start.name)]
    if is_answered:
        rig.core.on_drain_answered(start.name, True, rig.now_s)
    rig.nodes[0]["id"] = "new"
    assert [command for _ in range(10) for command in rig.tick()] == [DrainIfIdle("new")]


def test_a_drain_that_the_head_has_forgotten_is_asked_for_again():
    rig = Rig(a={"resources": CPU})
    rig.join(start := rig.tick(wanted(CPU))[0])
    for _ in range(2):
        assert [command for _ in range(10) for command in rig.tick()] == [DrainIfIdle(start.name)]
        rig.core.on_drain_answered(start.name, True, rig.now_s)


def test_an_idle_node_that_a_waiting_gang_counts_on_stays():
    rig, gang = Rig(a={"resources": CPU}), wanted(CPU, CPU)
    rig.join(rig.tick(gang)[0])
    assert [command for _ in range(15) for command in rig.tick(gang)] == []


def test_a_restarted_autoscaler_launches_nothing_twice():
    rig = Rig(a={"resources": CPU, "min_workers": 2})
    joined, pending = rig.tick()
    rig.join(joined)
    rig.core = ScalingCore(rig.settings, "c", Random(1))
    rig.core.on_states({pending.name: UnitState("pending")}, set(), rig.now_s)
    assert rig.tick() == [] and rig.core.unit_names == {joined.name, pending.name}


def test_a_node_of_a_type_that_was_taken_from_the_file_is_drained_once_idle():
    old, rig = Rig(a={"resources": CPU, "min_workers": 1}), Rig(b={"resources": CPU})
    [start] = old.tick()
    rig.join(start)
    assert [command for _ in range(10) for command in rig.tick()] == [DrainIfIdle(start.name)]


def test_nodes_that_keep_dying_as_they_join_are_backed_off_from():
    rig, starts = Rig(a={"resources": CPU, "min_workers": 1}), []
    for _ in range(30):
        commands = rig.tick()
        rig.nodes = [node for node in rig.nodes if rig.now_s - starts[-1] < 1]
        for command in commands:
            if isinstance(command, StartUnit):
                starts.append(rig.now_s)
                rig.join(command)
            else:
                rig.core.on_stopped(command.name)
    assert starts == [1, 3, 10, 22]
