from actorrt.head import records as r
from actorrt.head.effects import Effects
from actorrt.head.prospects import Expectations
from actorrt.head.state import ClusterState
from actorrt.wire.messages import Expect


def test_status_counts_a_node_that_joined_after_the_autoscalers_last_report():
    state = ClusterState()
    expectations = Expectations(state, Effects(state))
    prospect = {"type": "cpu", "resources": {}, "labels": {}, "most": 2}
    report = {"node_types": [{"name": "cpu", "running": 0, "starting": 2}]}
    expectations.renew(Expect("autoscaler", [prospect], report), 0)
    origin = {"unit": "first", "type": "cpu"}
    spec = {"id": "n", "address": None, "resources": {}, "devices": {}, "labels": {}, "origin": origin}
    state.apply(r.NodeAdded(spec))
    assert expectations.overview()["autoscaler"]["node_types"] == [
        {"name": "cpu", "running": 1, "starting": 1}
    ]
