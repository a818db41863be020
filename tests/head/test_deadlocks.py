"""When the head fails a wait, and when it only names it."""

import pytest

from actorrt.resources.quantities import UNIT
from actorrt.wire import messages as m
from tests.head.harness import Head


def waits(*on, **fields):
    return {
        "on": list(on),
        "state": "certain",
        "takes_calls": False,
        "has_threads": False,
        "served": 0,
        **fields,
    }


class Waiting(Head):
    """Two actors hold both CPUs."""

    def __init__(self, second_job="job"):
        super().__init__()
        self.add_node("n", CPU=2)
        self.hello(second_job)
        for name, job in (("a", "job"), ("b", second_job)):
            self.spawn(name, {"CPU": 1}, client=job, job=job)
            self.ready(name)
            self.hello(f"{name}.0")

    def run(self, reports, seconds=10):
        """Clients tell of their waits, and answer each check unless their report is None."""
        for client, report in reports.items():
            if (found := report()) and found["on"]:
                self.ask(m.Waiting(found), client)
        for _ in range(seconds * 2):
            count = len(self.of_kind(m.CheckWaits))
            self.advance(0.5, beating="n")
            for check in self.of_kind(m.CheckWaits)[count:]:
                client = "job" if check.actor_id == "job" else f"{check.actor_id}.0"
                if found := reports[client]():
                    self.ask(m.Waiting(found), client)

    def named(self, words):
        return [it for it in self.of_kind(m.StillWaiting, "job") if words in it.explanation]


def test_a_certain_cycle_fails_one_call_within_two_seconds():
    head = Waiting()
    head.run({"a.0": lambda: waits(["b", "f", 1]), "b.0": lambda: waits(["a", "g", 7])}, seconds=2)
    [failure] = head.of_kind(m.FailCall)
    assert "method f of actor b" in failure.reason and "method g of actor a" in failure.reason


@pytest.mark.parametrize("doubt", ["timeout", "moves on", "silent", "cancellable"])
def test_a_cycle_in_doubt_is_named_once_and_fails_nothing(doubt):
    head, numbers = Waiting(), iter(range(1000))

    def second():
        number = next(numbers)
        found = waits(["a", "g", number if doubt == "moves on" else 0], takes_calls=doubt == "cancellable")
        if doubt == "silent" and number:
            return None
        return found | {"state": "waiting"} if doubt == "timeout" else found

    head.run({"a.0": lambda: waits(["b", "f", 1]), "b.0": second}, seconds=30)
    assert not head.of_kind(m.FailCall) and len(head.named("waits for method")) == 1


def test_a_wait_that_also_has_a_way_out_is_no_cycle():
    head = Waiting()
    head.spawn("worker")
    head.run({"a.0": lambda: waits(["b", "f", 1], ["worker", "f", 1]), "b.0": lambda: waits(["a", "g", 1])})
    assert not head.of_kind(m.FailCall | m.StillWaiting | m.CheckWaits)


def test_a_request_is_refused_once_its_whole_program_waits_for_it():
    head = Waiting()
    head.spawn("third", {"CPU": 1})
    head.run({"job": lambda: waits(["third", "", 0]), "a.0": waits, "b.0": waits}, seconds=3)
    assert "holds the rest itself, in actor a, actor b" in head.cause("third")


@pytest.mark.parametrize("holder", [lambda: None, lambda: waits(has_threads=True)])
def test_a_request_is_only_named_while_a_holder_is_at_work(holder):
    head = Waiting()
    head.spawn("third", {"CPU": 1})
    head.run({"job": lambda: waits(["third", "", 0]), "a.0": waits, "b.0": holder}, seconds=30)
    assert "third" in head.state.actors and len(head.named("holds the rest")) == 1


@pytest.mark.parametrize("hope", ["another job", "a new node"])
def test_a_request_that_others_may_make_room_for_just_waits(hope):
    head = Waiting("other" if hope == "another job" else "job")
    if hope == "a new node":
        expected_type = {"type": "t", "resources": {"CPU": UNIT}, "labels": {}, "most": 1}
        head.ask(m.Expect("autoscaler", [expected_type], None))
    head.spawn("third", {"CPU": 1})
    head.run({"job": lambda: waits(["third", "", 0]), "a.0": waits, "b.0": waits})
    assert "third" in head.state.actors and not head.named("holds the rest")
