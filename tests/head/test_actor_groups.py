import random

import pytest

from actorrt.wire import messages as m
from actorrt.wire.schemas import member_id
from tests.head.harness import Head

GROUP = "00000000000000a0"


def spawn_group(head, size, wants, **fields):
    interface = {"label": "W rank 0", "group": ("W", size)}
    head.spawn(GROUP, wants, interface=interface, context={}, worker_env={}, **fields)
    return [member_id(GROUP, rank) for rank in range(size)]


def test_members_get_the_gpus_and_variables_of_ranks():
    head = Head()
    for node_id in ("n1", "n2"):
        head.add_node(node_id, GPU=2)
    spawn_group(head, 3, {"GPU": 1})
    starts = head.of_kind(m.StartWorker)
    assert [it.spec["worker_env"]["LOCAL_RANK"] for it in starts] == ["0", "1", "0"]
    assert [it.spec["visible_gpus"] for it in starts] == [["0", "1"], ["0", "1"], ["0"]]
    assert [(it.payload, it.spec["has_gpu_each"]) for it in starts] == [(b"payload", True)] * 3


def test_a_detached_group_keeps_its_bundles_when_its_creator_ends():
    head = Head()
    head.add_node("n1", CPU=2)
    spawn_group(head, 2, {"CPU": 1}, detached=True)
    head.ask(m.EndSession())
    assert head.of_kind(m.StopWorker) == []
    assert [group.doomed for group in head.state.groups.values()] == [False]


def test_the_ranks_meet_although_the_head_restarts():
    head = Head()
    head.add_node("n1", CPU=2)
    ids = spawn_group(head, 3, {})
    early = head.ask(m.Rendezvous(ids[1], 0, None))
    head.ask(m.Rendezvous(ids[0], 0, ["host", 1, True]))
    assert head.answer(early).value == ["host", 1, True]
    head.restart()
    head.hello("job", returning=True)
    late = head.ask(m.Rendezvous(ids[2], 0, None))
    assert head.answer(late) is None
    head.ask(m.Rendezvous(ids[0], 0, ["host", 1, True]))  # It was never answered, so it is asked again.
    assert head.answer(late).value == ["host", 1, True]


class Daemons:
    """They obey the head's orders, late and in any order between nodes, and lose them when it restarts."""

    def __init__(self, head):
        self.head = head
        self.running = {}  # The node, by actor and incarnation.
        self.orders = []

    def collect(self):
        for entry in self.head.sent:  # A daemon ignores an order to start a worker that it has.
            if isinstance(entry[1], m.StartWorker | m.StopWorker) and entry not in self.orders:
                self.orders.append(entry)
        self.head.sent = []
        self.orders = [it for it in self.orders if it[0] in self.head.state.nodes]

    def obey_one(self, rng):
        node_id = rng.choice(self.orders)[0]
        self.orders.remove(entry := next(it for it in self.orders if it[0] == node_id))
        worker = entry[1][:2]
        if isinstance(entry[1], m.StopWorker):
            self.end(worker, node_id)
        else:
            assert {incarnation for _, incarnation in self.running} <= {worker[1]}, "generations overlap"
            self.running[worker] = node_id
            self.head.tell(node_id, m.WorkerReady(*worker, "@worker", None, None))

    def end(self, worker, node_id):
        self.running.pop(worker, None)
        self.head.tell(node_id, m.WorkerGone(*worker, {"message": "was killed", "signal": 9}))

    def settle(self, rng):
        while self.collect() or self.orders:
            self.obey_one(rng)

    def lose(self, node_id):
        self.running = {worker: node for worker, node in self.running.items() if node != node_id}
        self.head.tell(node_id, m.Leaving(done=True))

    def restart_head(self):
        self.head.restart()
        self.orders = []
        self.head.hello("job", returning=True)
        for node_id in list(self.head.state.nodes):
            self.head.rejoin(node_id, [worker for worker, node in self.running.items() if node == node_id])


@pytest.mark.parametrize("max_restarts", [-1, 2])
def test_after_any_faults_a_group_is_whole_or_gone(max_restarts):
    outcomes = set()
    for seed in range(25):
        rng, head = random.Random(seed), Head()
        for number in range(3):
            head.add_node(f"n{number}", CPU=2)
        ids, daemons, faults = spawn_group(head, 4, {"CPU": 1}, max_restarts=max_restarts), Daemons(head), 0
        for step in range(30):
            daemons.collect()
            luck = rng.random()
            if luck < 0.05:
                daemons.restart_head()
            elif luck < 0.15 and daemons.running:
                daemons.end(*rng.choice(sorted(daemons.running.items())))
                faults += 1
            elif luck < 0.2:
                head.add_node(f"new{step}", CPU=2)
                daemons.lose(rng.choice(sorted(head.state.nodes)))
                faults += 1
            elif daemons.orders:
                daemons.obey_one(rng)
        daemons.settle(rng)
        outcomes.add(is_alive := bool(head.state.actors))
        if is_alive:
            assert sorted(daemons.running) == [(it, head.state.actors[GROUP].incarnation) for it in ids], seed
            spent = sum(actor.restarts for actor in head.state.actors.values())
            assert spent <= (faults if max_restarts < 0 else min(faults, max_restarts)), seed
            head.ask(m.Kill(rng.choice(ids), 0))
            daemons.settle(rng)
        else:
            assert faults > max_restarts >= 0, seed
        assert not (daemons.running or head.state.actors or head.state.groups or head.state.actor_groups), (
            seed
        )
        assert len({head.cause(it) for it in ids}) == 1, seed
    assert outcomes == ({True} if max_restarts < 0 else {True, False})
