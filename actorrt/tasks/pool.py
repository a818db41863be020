"""A queue of tasks that need alike workers. This is the shell of `core.PoolCore`, shared by all threads."""

import asyncio
import pickle
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.client import runtime_env, session, spawning, unfetched_calls
from actorrt.actors.client.session import ActorView, Session
from actorrt.actors.debugger import clock
from actorrt.actors.futures import announce
from actorrt.actors.serialization import failures
from actorrt.actors.serialization.definitions import Call
from actorrt.actors.state import receiving
from actorrt.errors import ActorrtError
from actorrt.tasks import core
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.leased_worker import LeasedWorker, Reply
from actorrt.tasks.program_state import ProgramVersion
from actorrt.tasks.reader import ReplyReader
from actorrt.tasks.settings import TaskSettings, holds_cpus
from actorrt.tasks.tally import Tally, Unfinished
from actorrt.tasks.worker import TaskWorker
from actorrt.wire.schemas import Death, Interface, LeaseSpec, new_id

TICK_S = 0.1
_INTERFACE: Interface = {"label": "task", "methods": [], "streams": [], "coroutines": [], "max_retries": 0}

# The leases that the head has asked back, and whether at once. It may ask before their pool knows their ids.
asked_back: weakref.WeakKeyDictionary[ActorView, bool] = weakref.WeakKeyDictionary()


class Pool:
    label = "task"

    def __init__(
        self,
        current: Session,
        reader: ReplyReader,
        settings: TaskSettings,
        version: ProgramVersion,
        on_active: Callable[["Pool", bool], None],
        tally: Tally,
    ) -> None:
        self.key = version, settings.key
        self.core: core.PoolCore[TaskCall] = core.PoolCore(
            is_isolated=settings.is_isolated, borrows=holds_cpus(), leases_max=settings.workers_max
        )
        self.lock = threading.RLock()
        self.ended: list[TaskCall] = []
        self.replies: list[tuple[TaskCall, Reply]] = []
        self.waiting_for_arguments: set[TaskCall] = set()
        self.attach = reader.attach
        self.tally = tally
        self._session, self._reader, self._settings, self._version = current, reader, settings, version
        self._captured_env = runtime_env.capture(settings.options._variables())
        self._spec: LeaseSpec = {"pool": new_id(), "holder": current.client_id, "owner": current.owner or ""}
        self._workers: dict[core.Lease[TaskCall], LeasedWorker] = {}
        self._on_active = on_active
        self._is_active = False

    def handle(self, event: Callable[..., object], *args: Any, is_loop_callback: bool = False) -> None:
        """Give the core an event, and act on its commands.

        Only sending happens under the lock. All else may take other locks, or run the user's code.
        """
        later: list[core.Command[TaskCall]] = []
        with self.lock:
            event(*args)
            while commands := self.core.commands:
                self.core.commands = []
                for command in commands:
                    if type(command) is core.Send:
                        self._workers[command.lease].send(command.tasks)
                    elif type(command) is core.Recall:
                        self._workers[command.lease].recall(command.task)
                    else:
                        later.append(command)
                        if type(command) is core.Request:
                            self._workers[command.lease] = LeasedWorker(self, command.lease, self._reader)
            if not (later or self.ended or self.replies):
                return
            ended, replies, self.ended, self.replies = self.ended, self.replies, [], []
        if ended:  # The user's code may run at once only if nothing is left to do here.
            announce(ended, is_loop_callback=is_loop_callback and not (replies or later))
        for task, reply in replies:
            _finish(task, reply, self.tally)
        for command in later:
            self._run(command)

    def _run(self, command: core.Command[TaskCall]) -> None:
        match command:
            case core.Request(lease, first_task):
                self._request(lease, first_task)
            case core.Kill(lease) if worker := self._workers.get(lease):
                worker.kill()
            case core.TimeOut(task):
                text = f"The task {task.method} was killed after its timeout of {task.timeout_s:g} s."
                _fail(task, TimeoutError(text), self.tally)
            case core.Fail(tasks, death, may_have_run):
                for index, task in enumerate(tasks):
                    task.request = None
                    self.fail(task, _error_of(task, death, may_have_run), is_repeat=index > 0)

    def fail(self, task: TaskCall, error: BaseException, *, is_repeat: bool = False) -> None:
        """If nobody looks at the errors, one cause is logged only once, and the session's end not at all."""
        _fail(task, error, self.tally)
        if not task.cancelled() and (is_repeat or self._has_session_ended()):
            task.exception()

    def submit(self, task: TaskCall) -> None:
        self.handle(self._submit_large if task.runs_alone else self.core.submit, task)

    def _submit_large(self, task: TaskCall) -> None:
        """Large arguments are copied only if they cannot leave at once, and for good."""
        lease = self.core.next_idle()
        if not (lease and self._workers[lease].has_taken(task)):
            task.keep_arguments()
        self.core.submit(task)

    def give_way(self, actor_id: str, at_once: bool) -> None:
        self.core.withdraw_requests()  # Or those would take the place of the lease that ends.
        for lease, worker in self._workers.items():
            if worker.view and worker.view.id == actor_id:
                self.core.give_way(lease, at_once)

    def give_up_unreserved(self) -> None:
        """End the workers that reserve nothing once they are idle. The head never asks for those."""
        for lease in self._workers:
            if lease.is_borrowed or not self._settings.options._need["bundles"][0]:
                self.core.give_way(lease, at_once=False)

    def unfinished(self) -> Unfinished:
        """A worker runs the first task that it was sent, and the others wait behind that."""
        with self.lock:
            sent = [list(lease.sent.values()) for lease in self.core.ready]
            waiting = [*self.core.queue, *self.waiting_for_arguments]
        waiting += (task for tasks in sent for task in tasks[1:])
        return waiting, [tasks[0] for tasks in sent if tasks]

    # Leases

    def _request(self, lease: core.Lease[TaskCall], first_task: TaskCall) -> None:
        worker, function = self._workers[lease], first_task.function
        payload, imports = pickle.dumps((TaskWorker, (), {}), 5), [TaskWorker.__module__]
        if arrival := self._version.arrival:
            payload = pickle.dumps(Call(receiving.load_call, arrival, payload), 5)
            imports.append(receiving.__name__)
        try:
            if self._has_session_ended():
                raise self._session.failure or ActorrtError("The session was shut down.")
            view, _ = spawning.request_worker(
                self._settings.borrowing() if lease.is_borrowed else self._settings.options,
                _INTERFACE,
                payload,
                kind=function.kind,
                preload=[*imports, *function.imports],
                captured_env=self._captured_env,
                lease=self._spec,
            )
        except (ActorrtError, ValueError) as error:
            worker.is_gone, death = True, {"message": str(error), "error": failures.pack_exception(error)}
            self.handle(lambda: self.core.on_failed_start(lease, death, is_refusal=False, is_certain=True))
            return
        worker.follow(view)
        with self.lock:
            was_active, self._is_active = self._is_active, True
            self._on_active(self, True)
        if not was_active:
            self._session.call_later(TICK_S, self._tick)
        if view in asked_back:
            self.handle(self.give_way, view.id, asked_back[view])

    def _has_session_ended(self) -> bool:
        return self._session is not session.active or self._session.failure is not None

    def _tick(self) -> None:
        self.handle(self._advance, time.monotonic())
        with self.lock:
            if is_over := not self._workers:
                self._is_active = False
                self._on_active(self, False)
        if not is_over:
            asyncio.get_running_loop().call_later(TICK_S, self._tick)

    def _advance(self, now_s: float) -> None:
        for lease, worker in list(self._workers.items()):
            if worker.is_gone:
                del self._workers[lease]
            else:
                worker.tick(now_s)
        self.core.tick(now_s, clock.paused_s())

    # What a pending call may ask

    @property
    def actor_id(self) -> str:
        """For finding deadlocks: the worker on which every task depends, if there is one."""
        busy = [lease for lease in self.core.ready if lease.sent]
        leases = busy if self.core.ready else list(self.core.starting)[:1]
        if len(leases) != 1 or self.waiting_for_arguments or (busy and self.core.queue):
            return ""
        return view.id if (view := self._workers[leases[0]].view) else ""

    def cancel(self, call: Any) -> None:
        self.handle(self.core.cancel, call)

    def request_sync(self) -> None:
        """The reader never stops."""


def _fail(task: TaskCall, error: BaseException, tally: Tally) -> None:
    if not task.done():
        tally.add_failure(task.method, error)
    task.finish(None, error)


def _finish(task: TaskCall, reply: Reply, tally: Tally) -> None:
    if task.done():
        return
    try:
        if isinstance(reply, Exception):
            _fail(task, reply, tally)
        elif (message := reply[0])[0] == call_protocol.RESULT:
            task.size = len(message[2]) if type(message[2]) is bytes else sum(map(len, message[-1]))
            future, value = unfetched_calls.open_reply(task, *reply)
            tally.finished[task.method] += 1
            future.finish(value, None)
        else:
            _fail(task, failures.unpack_exception(message[2]), tally)
    except Exception as error:
        error.add_note(f"This was raised in loading the result of the task {task.method}.")
        _fail(task, error, tally)


def _error_of(task: TaskCall, death: Death, may_have_run: bool) -> BaseException:
    if not may_have_run:
        return failures.cause_of(death, task.method)
    consequence = f"It was running {task.method}. options(max_retries=...) would run such a task again."
    return failures.error_of(death, task.method, consequence=consequence)
