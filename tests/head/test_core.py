import random

import pytest

from actorrt.wire import messages as m
from tests.head.harness import Head, need


@pytest.fixture
def head():
    head = Head()
    head.add_node("n1", CPU=4)
    return head


def test_small_requests_cannot_starve_a_large_one(head):
    head.spawn("first", {"CPU": 1})
    head.spawn("large", {"CPU": 4})
    head.spawn("small", {"CPU": 1})
    head.spawn("free")
    assert [head.node_of(name) for name in ("large", "small", "free")] == [None, None, "n1"]
    assert "waits behind actor large" in head.why_waiting()["small"]
    head.exit("first")
    assert [head.node_of(name) for name in ("large", "small")] == ["n1", None]


def test_an_earmark_covers_only_what_the_oldest_request_needs():
    head = Head()
    head.add_node("n1", CPU=4, GPU=1)
    for name in ("holder", "waiter"):
        head.spawn(name, {"CPU": 1, "GPU": 1})
    head.spawn("beside", {"CPU": 2})
    head.spawn("one too many", {"CPU": 1})
    assert list(head.why_waiting()) == ["waiter", "one too many"]


@pytest.mark.parametrize("job_s", [1, 8])
def test_a_large_request_does_not_wait_for_a_node_that_never_empties(head, job_s):
    head.add_node("n2", CPU=4)
    head.spawn("for ever", {"CPU": 1})
    born = {}
    for second in range(60):
        if second == 10:
            head.spawn("large", {"CPU": 4})
        for number in range(8 // job_s):
            head.spawn(f"small{second}-{number}", {"CPU": 1})
        for name in [name for name in head.state.actors if name.startswith("small") and head.node_of(name)]:
            if second - born.setdefault(name, second) >= job_s:
                head.exit(name)
        if head.node_of("large"):
            break
        head.advance(1, beating=["n1", "n2"])
    assert head.node_of("large") == "n2"


def test_a_request_that_waits_for_something_else_shields_nobody_from_an_earmark():
    head = Head()
    head.add_node("n1", CPU=4, licence=1)
    for name, wants in [
        ("a", {"licence": 1}),
        ("b", {"licence": 1}),
        ("c", {"CPU": 1}),
        ("large", {"CPU": 4}),
    ]:
        head.spawn(name, wants)
    head.spawn("small", {"CPU": 1})
    assert "waits behind actor large" in head.why_waiting()["small"]


def test_a_holder_may_pass_the_request_that_waits_for_it(head):
    head.spawn("parent", {"CPU": 1})
    head.spawn("large", {"CPU": 4})
    head.hello("parent.0")
    head.spawn("child", {"CPU": 1}, client="parent.0")
    assert head.node_of("child") == "n1"


def test_a_restart_keeps_its_resources(head):
    head.spawn("restarting", {"CPU": 4}, max_restarts=1)
    head.spawn("waiting", {"CPU": 4})
    head.exit("restarting")
    assert [head.node_of(name) for name in ("restarting", "waiting")] == ["n1", None]


def test_a_question_for_stacks_is_answered_if_the_actor_restarts_meanwhile(head):
    head.spawn("restarting", max_restarts=1)
    asked = head.ask(m.ReadStacks("restarting"))
    assert head.answer(asked) is None
    head.exit("restarting")
    assert "restarting" in head.answer(asked).value


def test_a_long_wait_is_explained_once(head):
    for name in ("holder", "waiter"):
        head.spawn(name, {"CPU": 3})
    head.advance(20, beating=["n1"])
    [notice] = head.of_kind(m.StillWaiting, to="job")
    assert "Actor waiter needs {CPU: 3}" in notice.explanation


def test_a_pause_of_the_head_condemns_nobody(head):
    head.now += 3600
    head.advance(1)
    assert list(head.state.nodes) == ["n1"]


def test_a_silent_node_is_declared_dead_for_good(head):
    head.spawn("actor")
    head.advance(9.5)
    assert list(head.state.nodes) == ["n1"]
    head.advance(1)
    assert "went silent" in head.cause("actor")

    journal = list(head.journal)
    head.tell("n1", m.WorkerReady("actor", 0, "@late", None, None))
    head.rejoin("n1", workers=[("actor", 0)])
    assert "declared dead" in head.of_kind(m.Refused, to="n1")[-1].reason
    assert head.journal == journal


def test_a_late_report_of_an_old_incarnation_changes_nothing(head):
    head.spawn("actor", max_restarts=1)
    head.exit("actor")
    journal = list(head.journal)
    head.tell("n1", m.WorkerReady("actor", 0, "@late", None, None))
    head.tell("n1", m.WorkerGone("actor", 0, {"message": "again"}))
    head.hello("actor.0")
    assert head.journal == journal
    assert head.of_kind(m.Refused, to="actor.0")


def test_a_repeated_spawn_starts_one_actor(head):
    for _ in range(2):
        head.spawn("actor", name="only")
    head.exit("actor")
    assert head.answer(head.spawn("actor", name="only")).value[0]["state"] == "dead"
    assert len(head.of_kind(m.StartWorker)) == 1


def test_a_restarted_head_waits_for_its_daemons_and_then_catches_up(head):
    head.add_node("n2", CPU=1)
    for name in ("running", "ended", "unheard"):
        head.spawn(name, {"CPU": 1})
    head.ready("running")
    head.restart()
    head.hello("job", returning=True)
    head.spawn("new", {"CPU": 1})
    head.rejoin("n1", [("running", 0), ("stray", 0)], [m.WorkerGone("ended", 0, {"message": "exited"})])
    assert [start.actor_id for start in head.of_kind(m.StartWorker)] == ["unheard"]
    assert [stop.actor_id for stop in head.of_kind(m.StopWorker)] == ["stray"]
    assert head.node_of("new") is None
    head.rejoin("n2")
    assert set(head.state.actors) == {"running", "unheard", "new"}
    assert head.node_of("new") == "n1"


def test_a_caller_that_stays_away_loses_all_but_its_detached_actors(head):
    head.spawn("owned")
    head.spawn("detached", detached=True)
    head.disconnect("job")
    head.hello("job", returning=True)
    head.advance(5, beating=["n1"])
    assert head.of_kind(m.StopWorker) == []
    head.disconnect("job")
    head.advance(5, beating=["n1"])
    assert [stop.actor_id for stop in head.of_kind(m.StopWorker)] == ["owned"]


def test_a_caller_that_returns_hears_of_the_nodes_that_died_meanwhile(head):
    """Or it would go on storing values on a node that is gone."""
    head.add_node("n2", CPU=1)
    head.tell("n1", m.Leaving(done=True))
    head.restart()
    head.hello("job", returning=True)
    assert head.of_kind(m.NodeGone, to="job") == [m.NodeGone("n1")]


def test_another_version_is_refused_by_name(head):
    head.tell("other", m.Hello("actorrt 9 on Python 4.0", "other", "other", False))
    [refusal] = head.of_kind(m.Refused, to="other")
    assert m.VERSIONS in refusal.reason
    assert "actorrt 9 on Python 4.0" in refusal.reason


@pytest.mark.parametrize("seed", range(25))
def test_the_ledger_stays_exact_and_all_work_ends_under_random_events(seed):
    rng, head = random.Random(seed), Head()
    for step in range(70):
        placed = [name for name in head.state.actors if head.node_of(name)]
        client = rng.choice(
            ["job", *(f"{name}.{head.state.actors[name].incarnation}" for name in placed[:2])]
        )
        head.hello(client, returning=True)
        amounts = {"CPU": rng.choice([0, 0.5, 1, 3]), "GPU": rng.choice([0, 0, 0.6, 1])}
        action, groups, nodes = rng.random(), list(head.state.groups), list(head.state.nodes)
        if action < 0.12 or not nodes:
            head.add_node(f"n{step}", CPU=4, GPU=2)
        elif action < 0.5:
            group = rng.choice([None, None, *groups])
            name = rng.choice([None, None, "x", "y"])
            head.spawn(
                f"a{step}", need(amounts, group=group), client, max_restarts=rng.randrange(3), name=name
            )
        elif action < 0.6:
            strategy = rng.choice(["PACK", "STRICT_SPREAD"])
            head.ask(m.Reserve(f"g{step}", need({"CPU": 1, "GPU": 1}, {"CPU": 3}, strategy=strategy)), client)
        elif action < 0.65 and groups:
            head.ask(m.Release(rng.choice(groups)))
        elif action < 0.7:
            head.disconnect(lost := rng.choice(nodes))
            head.advance(0.5, beating=set(nodes) - {lost})
        elif action < 0.75:
            head.restart()
            for node in list(head.state.nodes.values()):
                head.rejoin(node.id, [(actor.id, actor.incarnation) for actor in node.actors.values()])
        elif placed:
            rng.choice([head.exit, head.ready, lambda name: head.ask(m.Kill(name, 1))])(rng.choice(placed))
    head.hello("job", returning=True)
    ending = head.ask(m.EndSession())
    while head.state.actors:
        head.exit(next(filter(head.node_of, head.state.actors)))
    assert head.answer(ending)
    assert not (head.state.groups or head.state.names or head.state.owned)
    assert all(node.pool.free == node.spec["resources"] for node in head.state.nodes.values())


@pytest.mark.parametrize(
    ("strategy", "spare_cpus", "held", "node_ids"),
    [
        ("PACK", 2, [0], ["n1", "n2"]),
        ("PACK", 1, [], ["n2", "n1"]),
        ("STRICT_PACK", 1, [], ["n1", "n1"]),
        ("STRICT_PACK", 2, [], ["n2", "n2"]),
    ],
)
def test_free_bundles_move_off_a_node_as_far_as_there_is_room(head, strategy, spare_cpus, held, node_ids):
    head.ask(m.Reserve("gang", need({"CPU": 1}, {"CPU": 1}, strategy=strategy)))
    head.add_node("n2", CPU=spare_cpus)
    head.ask(m.MoveBundles("gang", ["n1"], held))
    assert [seat[1] for seat in sorted(head.core.state.groups["gang"].view()["seats"])] == node_ids
