"""Fake time, and processes that share it. Each process is an event loop for the real asyncio code in it."""

import asyncio
import contextlib
import heapq
import itertools
from dataclasses import dataclass

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.wire import references


class Killed(BaseException):
    """Unwinds a process that has died in the middle of an event."""


@dataclass(eq=False)
class Machine:
    name: str
    cut_until_s: float = 0.0
    slow_until_s: float = 0.0


class Timer:
    __slots__ = ("args", "callback", "process")

    def __init__(self, process, callback, args):
        self.process, self.callback, self.args = process, callback, args

    def cancel(self):
        self.callback = None


class Clock:
    def __init__(self, rng):
        self.rng = rng
        self.now_s = 0.0
        self.running = None
        self.processes = {}  # The live ones, oldest first.
        self.errors = []  # What was raised with nobody to catch it.
        self.everyone = []
        self._timers = []
        self._order = itertools.count()

    def at(self, when_s, process, callback, args=()):
        timer = Timer(process, callback, args)
        heapq.heappush(self._timers, (when_s, when_s, next(self._order), timer))
        return timer

    def step(self):
        """Run the next event."""
        while True:
            when_s, first_due_s, order, timer = heapq.heappop(self._timers)
            process = timer.process
            if timer.callback is None or not process.is_alive:
                continue
            if process.paused_until_s <= when_s:
                break
            # It keeps its place in line, or a pause that is prolonged would reorder a stream.
            heapq.heappush(self._timers, (process.paused_until_s, first_due_s, order, timer))
        self.now_s = when_s
        if process is not self.running:
            self.switch_to(process)
        try:  # noqa: SIM105 (this is the hot path)
            timer.callback(*timer.args)
        except Killed:
            pass

    def exit(self, code):
        """As `os._exit`."""
        self.running.kill()
        raise Killed

    def switch_to(self, process):
        """Swap the product's few per-process globals."""
        if self.running:
            self.running.session, self.running.on_given_up = session.active, worker_state.on_given_up
            self.running.counter = references.counter
        self.running = process
        references.counter = process and process.counter
        asyncio._set_running_loop(process)
        session.active = process and process.session
        worker_state.setup = process and process.begin
        worker_state.on_given_up = process and process.on_given_up


class Process(asyncio.AbstractEventLoop):
    def __init__(self, clock, machine, kind):
        self.clock, self.machine, self.kind = clock, machine, kind
        self.pid = len(clock.everyone)
        self.is_alive = True
        self.paused_until_s = 0.0
        self.session = self.begin = self.worker = self.on_given_up = self.counter = None
        self.on_death = []  # Each is told whether the machine went down with it.
        self._coroutines = []
        clock.processes[self.pid] = self
        clock.everyone.append(self)

    def __str__(self):
        return f"{self.kind}[{self.pid}]"

    def kill(self, *, with_machine=False):
        if self.is_alive:
            self.is_alive = False
            del self.clock.processes[self.pid]
            for callback in self.on_death:
                callback(with_machine)

    def unwind(self):
        """Or the garbage collector would run its `finally` blocks, as some other process."""
        self.clock.switch_to(self)
        for coroutine, _ in self._coroutines:
            with contextlib.suppress(Exception, Killed):
                coroutine.close()

    def start(self, coroutine):
        """A task whose failure is a fault of the run."""

        def on_done(task):
            if not task.cancelled() and task.exception():
                self.clock.errors.append(task.exception())

        self.create_task(coroutine).add_done_callback(on_done)

    def time(self):
        return self.clock.now_s

    def call_soon(self, callback, *args, context=None):
        return self.clock.at(self.clock.now_s, self, callback, args)

    call_soon_threadsafe = call_soon

    def call_later(self, delay, callback, *args, context=None):
        return self.clock.at(self.clock.now_s + delay, self, callback, args)

    def call_at(self, when, callback, *args, context=None):
        return self.clock.at(max(when, self.clock.now_s), self, callback, args)

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coro, **_):
        task = asyncio.Task(coro, loop=self)
        self._coroutines.append((coro, task))
        return task

    def run_in_executor(self, executor, func, *args):
        """Work on a thread happens a little later, and is heard of later still."""
        future, rng = self.create_future(), self.clock.rng

        def work():
            try:
                outcome = future.set_result, func(*args)
            except OSError as error:
                outcome = future.set_exception, error
            self.call_later(rng.expovariate(100), *outcome)

        self.call_later(rng.expovariate(100), work)
        return future

    def get_debug(self):
        return False

    def call_exception_handler(self, context):
        if self.is_alive and "future" not in context:  # Those come from the garbage collector, at any time.
            self.clock.errors.append(context.get("exception") or RuntimeError(context["message"]))
