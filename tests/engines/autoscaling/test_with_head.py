"""The autoscaler's core against the head's, with no processes: the two must agree on what waits for what."""

from random import Random

from actorrt.engines import run_host
from actorrt.engines.autoscaling.core import DrainIfIdle, ScalingCore, StartUnit
from actorrt.engines.autoscaling.node_types import ScalingSettings, node_type_of
from actorrt.engines.base import ClusterRun, NodeGroup, UnitState
from actorrt.engines.run_host import expected_nodes
from actorrt.head.placement.expected_nodes import EXPECTATION_S
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.wire import messages as m
from tests.head.harness import Head, need

CPU = {"CPU": 1}


class Pair(Head):
    """Nodes join as soon as they are launched."""

    def __init__(self, **types):
        super().__init__()
        self.add_node("head")
        parsed = [node_type_of(name, given) for name, given in types.items()]
        self.scaler = ScalingCore(ScalingSettings(types=parsed, idle_timeout_s=2), "c", Random(0))
        self.scaler_s, self.launched, self.drained = 0, [], []
        self.scale()

    def scale(self):
        for _ in range(5):
            self.scaler_s += 1
            demand = self.answer(self.ask(m.Expect("scaler", self.scaler.expected_types, {}))).value
            self.scaler.on_demand(demand, self.scaler_s)
            for command in self.scaler.take_commands():
                if isinstance(command, StartUnit):
                    self._join(*command)
                elif isinstance(command, DrainIfIdle):
                    self.drained.append(command.node_id)

    def _join(self, name, node_type):
        self.launched.append(node_type.name)
        resources = {key: int(count) for key, count in node_type.resources.items()}
        self.add_node(name, node_type.labels, {"unit": name, "type": node_type.name}, **resources)


def test_no_node_is_launched_for_a_fallback_that_the_head_will_not_use():
    zones = {zone: {"resources": CPU, "labels": {"zone": zone}, "max_workers": 1} for zone in "ab"}
    pair = Pair(**zones)
    for name in ("first", "second"):
        pair.spawn(name, need(CPU, selectors=[{"zone": "a"}, {"zone": "b"}]))
    pair.scale()
    assert pair.launched == ["a"] and list(pair.why_waiting()) == ["second"]
    pair.spawn("third", need(CPU, selectors=[{"zone": "none"}, {"zone": "b"}]))
    pair.scale()
    assert pair.launched == ["a", "b"] and pair.node_of("third")


def test_room_that_is_earmarked_is_not_counted_on_for_younger_work():
    pair = Pair(big={"resources": {"CPU": 4}, "max_workers": 1}, small={"resources": CPU, "max_workers": 1})
    pair.spawn("holder", {"CPU": 2})
    pair.scale()
    pair.spawn("older", {"CPU": 4})
    pair.spawn("younger", CPU)
    pair.scale()
    assert pair.launched == ["big", "small"] and pair.node_of("younger")


def test_an_idle_node_stays_for_a_gang_that_also_needs_a_busy_one():
    pair = Pair(a={"resources": CPU, "max_workers": 2})
    for name in ("short", "long"):
        pair.spawn(name, CPU)
    pair.scale()
    pair.ask(m.Reserve("gang", need(CPU, CPU)))
    pair.exit("short")
    pair.scale()
    assert not pair.drained


def test_what_waits_on_its_creator_gets_a_node_or_is_refused():
    pair = Pair(a={"resources": CPU, "max_workers": 2})
    pair.spawn("parent", CPU)
    for creator, child in (("parent.0", "child"), ("child.0", "grandchild")):
        pair.scale()
        pair.hello(creator)
        pair.spawn(child, CPU, client=creator)
    assert pair.launched == ["a", "a"] and "its own creator" in pair.cause("grandchild")


def test_nodes_are_no_longer_expected_of_an_autoscaler_that_is_silent():
    pair = Pair(a={"resources": CPU, "max_workers": 1})
    pair.spawn("work", CPU)
    pair.advance(EXPECTATION_S - 1, beating=["head"])
    assert "can be launched" in pair.why_waiting()["work"]
    pair.advance(2, beating=["head"])
    assert "the most that any node has" in pair.cause("work")


async def test_the_rest_of_an_elastic_run_is_expected_with_the_labels_that_nodes_detect():
    head, model = Head(), {"actorrt.io/accelerator-type": "A100"}
    head.add_node("first", {**model, NODE_ID_LABEL: "first"}, {"unit": "u", "type": "node"}, GPU=1)

    class Observer:
        async def request(self, question):
            return head.answer(head.ask(question)).value

        async def inspect(self, nodes_only):
            return await self.request(m.Inspect(nodes_only))

    run = ClusterRun(name="run", arguments=[], groups=[NodeGroup(count=2)], least=1)
    await run_host._Nodes(run, Observer(), None).expect_the_rest()
    head.ask(m.Reserve("gang", need({"GPU": 1}, {"GPU": 1}, selectors=[model])))
    assert "a node that is expected" in head.why_waiting()["gang"]


def test_nodes_that_stay_unseen_are_given_up_in_the_end():
    """srun does not tell when one of its many daemons has ended."""
    run = ClusterRun(name="run", arguments=[], groups=[NodeGroup(count=3)], least=1)
    node = {"origin": {"type": "node"}, "resources": {}, "labels": {}, "state": "alive"}
    units = {"run-0": UnitState("running")}
    assert [expected_nodes(run, [node], units, is_late)[0]["most"] for is_late in (False, True)] == [3, 1]
    assert expected_nodes(run, [node], None, True)[0]["most"] == 3
