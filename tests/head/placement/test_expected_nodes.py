from actorrt.head import records as r
from actorrt.head.effects import Effects
from actorrt.head.placement.expected_nodes import ExpectedNodes, is_idle
from actorrt.head.state import ClusterState
from actorrt.wire.messages import Drain, Expect
from actorrt.wire.schemas import AUTOSCALER_NAME
from tests.head.harness import Head, need


def test_status_counts_a_node_that_joined_after_the_autoscalers_last_report():
    state = ClusterState()
    expectations = ExpectedNodes(state, Effects(state))
    expected_type = {"type": "cpu", "resources": {}, "labels": {}, "most": 2}
    report = {"node_types": [{"name": "cpu", "running": 0, "starting": 2}]}
    expectations.renew(Expect("autoscaler", [expected_type], report), 0)
    origin = {"unit": "first", "type": "cpu"}
    spec = {"id": "n", "address": None, "resources": {}, "devices": {}, "labels": {}, "origin": origin}
    state.apply(r.NodeAdded(spec))
    assert expectations.overview()["autoscaler"]["node_types"] == [
        {"name": "cpu", "running": 1, "starting": 1}
    ]


def test_an_autoscaler_keeps_a_node_of_its_own_busy_only_while_the_head_node_is_away():
    head = Head()
    head.add_node("first")
    head.add_node("cloud", {"kind": "cloud"}, {"unit": "one", "type": "cpu"})
    head.spawn("scaler", need({}, selectors=[{"kind": "cloud"}]), name=AUTOSCALER_NAME)
    assert head.node_of("scaler") == "cloud" and is_idle(head.state, "cloud")
    head.ask(Drain("first", 30))
    assert not is_idle(head.state, "cloud")
