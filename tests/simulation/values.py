"""Shared values, whose references are passed from process to process, put into other values, and dropped.

The counters, the nodes' stores and the head are real. The calls that carry the references are a model.
"""

import asyncio
import contextlib
from types import SimpleNamespace

import actorrt
from actorrt.actors.client import session
from actorrt.actors.client.handle import view_of
from actorrt.errors import ActorrtError
from actorrt.wire import messages as m
from actorrt.wire import references
from actorrt.wire.references import Enclosure, Hold
from actorrt.wire.schemas import new_id, worker_id
from tests.simulation import calls
from tests.simulation.faults import FAULTS_UNTIL_S
from tests.simulation.invariants import ALL_FREED, STILL_THERE, Violation
from tests.simulation.users import User

_FREEING_S_MAX = 10.0


class Counter(references.ReferenceCounter):
    """The running process's. Once that has died, the finalizers of its references do nothing."""

    def __init__(self, world, holder, report, *, is_worker):
        self.process = world.clock.running
        super().__init__(holder, report, is_worker=is_worker)
        references.counter = self

    is_open = property(lambda self: self.process.is_alive, lambda self, _: None)


def schedule(counter):
    """As the I/O thread does."""
    return bool(
        counter.process.call_later(counter.process.clock.rng.random() * 0.05, counter.report_scheduled)
    )


class Values:
    """The truth about every value, and the check that none is freed too early."""

    def __init__(self, world):
        self.inside = {}  # By the key of each value that was ever stored: the keys of those in it.
        self.freed = set()
        self.power_cut_s = -1.0
        self._world = world
        self._hands = []

    def on_freed(self, object_id):
        self.freed.add(object_id)
        for hand in self._hands:
            self.check(hand)

    def check(self, hand):
        """A worker that the head has given up or forgotten is about to be killed, and does not count."""
        worker = hand.process.worker
        if hand not in self._hands:
            self._hands.append(hand)
        if worker and (self._world.witness.is_condemned(worker.daemon) or hand.began_s <= self.power_cut_s):
            return
        keys = [hold.key for hold in hand.holds] if hand.process.is_alive else []
        for key in keys:
            if key[0] in self.freed:
                raise Violation(STILL_THERE, f"{key[0]} was freed, and {hand.process} has it")
            keys += self.inside[key]


class Hand:
    """The references of one process, and what it does with them."""

    def __init__(self, world):
        self.holds, self.peers = [], []
        self.process, self.began_s = world.clock.running, world.clock.now_s
        self._world, self._lines = world, {}

    def take(self, keys):
        self.holds += [references.take_hold(tuple(key)) for key in keys]
        self._world.values.check(self)

    def receive(self, field, peers):
        enclosure, self.peers = references.receive_enclosure(field), peers
        if self._world.rng.random() < 0.9:  # Or else the call was cancelled.
            self.take(hold.key for hold in enclosure.holds)
        self.process.call_later(self._world.rng.random() * 0.1, self.play)

    def play(self):
        rng = self._world.rng
        if self.holds and self._world.clock.now_s < FAULTS_UNTIL_S:
            hold = rng.choice(self.holds)
            self.take(self._world.values.inside[hold.key] if rng.random() < 0.5 else [])
            for _ in range(rng.choice([0, 1, 1, 1, 2])):
                self.send(hold, rng.choice(self.peers))
        self.holds = [hold for hold in self.holds if rng.random() < 0.3]

    def send(self, hold, peer):
        if peer in self._world.network.listeners:
            if peer not in self._lines:
                self._lines[peer] = calls.Line(self._world.network, peer)
            with contextlib.suppress(ConnectionResetError):
                self._lines[peer].send("receive", Enclosure([hold]).give_to(peer), self.peers)

    def put(self, daemon, owner):
        key, inside = (new_id(), owner), [hold for hold in self.holds if self._world.rng.random() < 0.3]
        self._world.values.inside[key] = [hold.key for hold in inside]
        hold, stored = Hold(references.counter, key), self.process.create_future()

        def on_stored(_):
            self.process.call_soon(stored.set_result, None)

        question, line = m.StoreObject(*key, references.counter.holder), SimpleNamespace(write=on_stored)
        daemon.process.call_soon(daemon.store.on_question, line, 0, question, [memoryview(b"value")])

        async def finish():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1.0):
                    await asyncio.shield(stored)
                if inside:
                    Enclosure(inside).give_to(key[0])
                self.holds.append(hold)

        return finish()


class Argument:
    """A reference among a constructor's arguments."""

    def __init__(self, hold):
        self.hold = hold

    def __reduce__(self):
        return tuple, (self.hold.key,)


class Holder(Hand):
    """An actor. It reports through its daemon, which reads its last words before it reports its end."""

    def __init__(self, *keys):
        worker = asyncio.get_running_loop().worker
        super().__init__(world := worker.world)
        daemon, unread = worker.daemon, []

        def read():
            while unread:
                daemon.uplink.report(m.Counted(daemon.uplink.next_serial, unread.pop(0)))

        def report(changes):
            unread.append(changes)
            daemon.process.call_soon(read)

        counter = Counter(world, worker.id, report, is_worker=True)
        self.take(keys)
        counter.flush()


class ValueUser(User):
    async def program(self):
        world, rng, current = self.world, self.rng, session.current()
        serials = iter(range(1, 1 << 30))
        Counter(world, current.id, lambda it: current.head.ask(m.Counted(next(serials), it)), is_worker=False)
        hand, actors = Hand(world), []
        for step in range(12):
            if daemons := [it for it in world.daemons.values() if it.uplink.joined]:
                await hand.put(rng.choice(daemons), current.id)
            if step < 4:
                actors += await self._spawn(hand)
            statuses = [view_of(actor).status for actor in actors]
            hand.peers = [worker_id(status["id"], status["incarnation"]) for status in statuses]
            if hand.peers:
                hand.play()
            await asyncio.sleep(rng.random() * 0.2)
        await asyncio.sleep(max(0.0, FAULTS_UNTIL_S - world.clock.now_s))
        hand.holds = []
        for actor in actors:
            await actorrt.kill(actor)
        await self._check_all_are_freed(current)

    async def _spawn(self, hand):
        restarts, arguments = self.rng.choice([0, -1]), map(Argument, hand.holds[-1:])
        try:
            return [await actorrt.options(num_cpus=0.25, max_restarts=restarts).spawn(Holder, *arguments)]
        except ActorrtError as error:
            error.__traceback__ = None  # Its frames would keep the references until some collection.
            return []

    async def _check_all_are_freed(self, current):
        """While their owner lives. After a loss of the head or of a node, some may be kept in doubt."""
        world, values = self.world, self.world.values
        deadline_s = world.clock.now_s + _FREEING_S_MAX
        while left := [
            key[0] for key in values.inside if key[1] == current.id and key[0] not in values.freed
        ]:
            heads = sum(process.kind == "head" for process in world.clock.everyone)
            if heads > 1 or world.head.state.lost_nodes or current.failure:
                return
            if world.clock.now_s > deadline_s:
                raise Violation(ALL_FREED, f"nobody has {left}")
            await asyncio.sleep(0.2)
        world.note("fault", "every value freed")
