"""What the simulation seldom meets: a reference that was passed on, and whose report never came."""

from actorrt.wire import messages as m
from tests.head.harness import Head


def test_what_a_worker_had_is_kept_if_its_node_is_lost_and_freed_if_it_alone_ends():
    head = Head()
    head.add_node("origin")
    head.add_node("far", CPU=2)
    head.tell("origin", m.HoldsObjects("job"))
    for serial, name in enumerate(["exits", "vanishes"], 1):
        head.spawn(name, {"CPU": 1})
        head.tell("origin", m.Stored(serial, f"of {name}", "job", f"{name}.0"))
    head.tell("origin", m.Stored(3, "sent late", "job", "job"))
    head.exit("exits")
    head.disconnect("far")
    head.advance(1, beating=["origin"])
    assert "far" in head.state.lost_nodes
    head.ask(m.Counted(1, [("sent late", "job", "vanishes.0", 1), ("sent late", "job", "job", -1)]))
    head.advance(1, beating=["origin"])
    assert head.of_kind(m.Drop) == [m.Drop(["of exits"])]
