"""Tasks: the real pool and the head's leases, with a model of the worker."""

import asyncio
import contextlib
import itertools
from collections import deque
from types import SimpleNamespace

import actorrt
from actorrt.actors.call_protocol import CALL, CANCEL, RESULT
from actorrt.actors.client import session, spawning
from actorrt.errors import ActorDied, ActorrtError
from actorrt.tasks import protocol
from actorrt.tasks.pool import Pool
from actorrt.tasks.settings import settings_of
from actorrt.tasks.submitting import Pools, start_task
from actorrt.wire.frames import unpack
from tests.simulation.invariants import ONLY_ITSELF
from tests.simulation.users import Plain, User

_FUNCTION = SimpleNamespace(id=0, name="work", kind="work", pickled=b"", imports=[], enclosure=None)
_FOR_EVER_S = 1e6
_SLOW_S = 0.01


class TaskWorker:
    """A task is its name, how long it takes, and whether it crashes. It returns its name."""

    def __init__(self, world, worker):
        self.last_task = 0
        self._world, self._worker, self._process = world, worker, worker.process
        self._queue, self._running, self._depth = deque(), None, 1
        world.network.listeners[worker.id] = (self._process, self._serve)

    def _serve(self, connection):
        self._connection = connection
        connection.on_messages, connection.on_close = self._on_messages, lambda _: self._go_on()

    def _tell(self, *message):
        self._connection.send([list(message)])

    def _on_messages(self, batch):
        for message in batch:
            if message[0] == CALL:
                self._queue.append(message)
            elif message[0] == CANCEL and (found := [it for it in self._queue if it[1] == message[1]]):
                self._queue.remove(found[0])
                self._tell(protocol.RETURNED, [message[1]])
        self._go_on()

    def _go_on(self):
        if self._running:
            return
        if not self._connection.is_open:
            self._worker.exit_with(protocol.LOST_CALLER_EXIT_CODE)
        elif self._queue:
            _, self.last_task, _, _, extra, (name, duration_s, crashes) = self._running = (
                self._queue.popleft()
            )
            self._world.task_runs[name] += 1
            if extra:
                self._tell(protocol.STARTED, self.last_task)
            self._process.call_later(duration_s, self._end, name, duration_s, crashes)
            self._process.call_later(_SLOW_S, self._look, self._running)

    def _look(self, task):
        if task is self._running:
            self._set_depth(1)
            if self._queue:
                self._tell(protocol.RETURNED, [self._queue.popleft()[1] for _ in range(len(self._queue))])
            self._process.call_later(0.3, self._look, task)

    def _end(self, name, duration_s, crashes):
        if crashes:
            self._worker.exit_with(1)
            return
        self._running = None
        self._tell(RESULT, self.last_task, [name])
        self._set_depth(min(8, self._depth * 2) if duration_s < _SLOW_S else 1)
        self._go_on()

    def _set_depth(self, depth):
        if depth != self._depth:
            self._depth = depth
            self._tell(protocol.DEPTH, depth)


class PolledConnection:
    """A simulated connection that delivers only when it is read, as a real one does."""

    is_local = True  # So that nobody asks the kernel about it.

    def __init__(self, network, address, token, service, on_messages, on_close, lock):
        self.closed = self.proven = False
        self.on_readable = self.after_read = None
        self._on_messages, self._on_close, self._arrived = on_messages, on_close, deque()
        self._inner = network.dial(address, token, service, self._arrive, self._arrive)
        self._inner.on_proven = self._on_proven
        self._held = []

    def fileno(self):
        return self

    def _on_proven(self):
        self.proven = True
        self.flush()

    def _arrive(self, batch_or_error):
        self._arrived.append(batch_or_error)
        if not self.closed:
            self.on_readable()

    def read(self):
        if self.closed or not self._arrived:
            return False
        if isinstance(arrived := self._arrived.popleft(), list):
            self._on_messages(arrived)
            self.after_read()
        else:
            self.close(arrived)
        return not self.closed

    def queue(self, packed):
        self._held.append(unpack(packed))

    def write(self, packed):
        self.queue(packed)
        self.flush()
        return not self.closed

    def write_buffers(self, message, buffers):
        """Only a function comes this way, and the model has no use for it."""

    def flush(self):
        if self.proven and self._held:
            self._inner.send(self._held)
            self._held = []

    def close(self, error=None):
        if not self.closed:
            self.closed = True
            self._inner.close()
            self._on_close(error)


class Reader:
    def add(self, connection, read):
        connection.on_readable = lambda: read(False)

    def remove(self, connection, read):
        pass

    def attach(self, loop):
        pass


class TaskUser(User):
    """Quick, slow, crashing and endless tasks in two pools, and then an actor that needs their CPUs."""

    def __init__(self, world):
        super().__init__(world)
        self._names = itertools.count(1)

    async def program(self):
        pools = Pools(session.current(), Reader())
        await asyncio.gather(self._bursts(pools), self._bursts(pools))
        with contextlib.suppress(ActorrtError):
            await actorrt.kill(await actorrt.options(num_cpus=2).spawn(Plain))

    async def _bursts(self, pools):
        rng = self.rng
        options = spawning.options(num_cpus=rng.choice([0.5, 1]), max_retries=rng.choice([0, 0, 2]))
        settings = settings_of(options, has_cpus=True, isolate=rng.random() < 0.15)
        pool = Pool(pools.session, pools.reader, settings, Version(), pools._on_active, pools.tally)
        for _ in range(3):
            await asyncio.sleep(rng.random() * 1.5)
            count = rng.randint(1, 5 if settings.is_isolated else 30)
            await asyncio.gather(*(self._task(pool, settings) for _ in range(count)))

    async def _task(self, pool, settings):
        rng, runs = self.rng, self.world.task_runs
        name = next(self._names)
        fate = rng.choices(["quick", "slow", "crash", "cancel", "time"], [30, 3, 1, 1, 1])[0]
        duration_s = {"slow": 0.3, "cancel": _FOR_EVER_S, "time": _FOR_EVER_S}.get(fate, 0.001)
        timed = settings._replace(timeout_s=0.2 if fate == "time" else None)
        task = start_task(pool, timed, _FUNCTION, (name, duration_s, fate == "crash"), (), None, 0)
        if fate == "cancel":
            self.process.call_later(rng.random() * 0.5, task.cancel)
        await asyncio.wait([task])
        value, error = task.outcome
        require = self.world.witness.require
        require(error is not None or value == name, ONLY_ITSELF, f"task {name} gave {value}")
        require(settings.max_retries or runs[name] <= 1, ONLY_ITSELF, f"task {name} ran {runs[name]} times")
        if isinstance(error, ActorDied) and error.exit_code is not None:  # Its daemon has seen it end.
            require(runs[name], ONLY_ITSELF, f"task {name} never ran, but failed: {error}")


class Version:
    arrival = None
