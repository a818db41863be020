"""The caller's side of one leased worker: its connection, and the news of its start and its end."""

import time
from asyncio import Future, InvalidStateError
from collections.abc import Callable
from typing import Any, Protocol

from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import RESULT
from actorrt.actors.client.call_sender import UNREACHABLE_S_MAX
from actorrt.actors.client.session import ActorView
from actorrt.actors.client.spawning import KILL_GRACE_S, request_kill
from actorrt.actors.debugger import clock
from actorrt.errors import AuthenticationError
from actorrt.tasks import protocol
from actorrt.tasks.calls import TaskCall
from actorrt.tasks.core import Lease, PoolCore
from actorrt.tasks.functions import PackedFunction
from actorrt.tasks.reader import ReplyReader
from actorrt.tasks.tally import Tally
from actorrt.wire.connection import Connection, dial
from actorrt.wire.frames import pack
from actorrt.wire.memory import no_memory
from actorrt.wire.path_check import PathCheck
from actorrt.wire.schemas import ActorStatus, Death, worker_id

_FUNCTIONS_MAX = 64
_FUNCTION_BYTES_MAX = 256 << 20
_VERDICT_S_MAX = 2.0  # After a broken connection. By then the head has reported a worker that died.
_CUT_OFF = "The connection to a worker for tasks broke. Check the network from this process to its node."

Reply = tuple[list[Any], Connection | None] | Exception


class PoolProtocol(Protocol):
    """What a worker needs of its pool."""

    core: PoolCore[TaskCall]
    lock: Any
    tally: Tally
    ended: list[TaskCall]  # They have an outcome, and waiters that are yet to hear.
    replies: list[tuple[TaskCall, Reply]]  # These are unpickled outside the lock.

    def handle(self, event: Callable[..., object], *args: Any, is_loop_callback: bool = False) -> None: ...


class LeasedWorker:
    def __init__(self, pool: PoolProtocol, lease: Lease[TaskCall], reader: ReplyReader) -> None:
        self.view: ActorView | None = None
        self.lease = lease
        self.is_gone = self._is_cut_off = False
        self._pool, self._core = pool, pool.core
        self._reader = reader
        self._finished = pool.tally.finished
        self._connection: Connection | None = None
        self._functions: dict[int, PackedFunction] = {}
        self._has_had_retries = False
        self._death: Death | None = None
        self._in_doubt_since_s: float | None = None
        self._path = PathCheck()

    # Outside the pool's lock

    def follow(self, view: ActorView) -> None:
        self.view = view
        view.listen(self._on_status)
        if self.lease.is_killed:
            self.kill()

    def kill(self) -> None:
        if self.view:
            request_kill(self.view, KILL_GRACE_S)

    def _on_status(self, status: ActorStatus) -> bool:
        if status["state"] == "alive":
            self._pool.handle(self._connect, status)
        elif status["state"] == "dead":
            self._pool.handle(self._on_death, status["death"] or {})
        return status["state"] == "dead"

    def _read(self, is_loop_callback: bool) -> None:
        assert self._connection is not None
        self._pool.handle(self._connection.read, is_loop_callback=is_loop_callback)

    # Sending

    def send(self, tasks: list[TaskCall]) -> None:
        connection = self._connection
        assert connection is not None
        if not self.lease.sent:  # It has died since the command was given, and the tasks are queued again.
            return
        for index, task in enumerate(tasks):
            try:
                if task.function.id not in self._functions:
                    self._define(connection, task.function)
                if task.retries_left and not self._has_had_retries:
                    self._has_had_retries = True
                    connection.queue(call_protocol.introduction(None))
                if type(request := task.request) is not bytes:
                    assert isinstance(request, tuple)
                    if not (is_sent := connection.write_buffers(*request)):
                        task.keep_arguments()
                    elif task.runs_alone and self.has_taken(task) and not task.has_copies():
                        task.request = None
                elif index:
                    connection.queue(request)
                    continue
                else:
                    is_sent = connection.write(request)
            except MemoryError:
                self._pool.replies.append((self._take(task.id), no_memory(f"send the task {task.method}")))
                self._core.after_replies(self.lease)
                continue
            if not is_sent:  # The worker had died already.
                self._core.on_returned(self.lease, [it.id for it in tasks[index:]])
                self._core.on_disconnected(self.lease)
                break
        if len(tasks) > 1:
            connection.flush()

    def has_taken(self, task: TaskCall) -> bool:
        """Whether the task's request cannot be needed again."""
        return bool(self._connection and self._connection.proven and not task.retries_left)

    def recall(self, task: TaskCall) -> None:
        assert self._connection is not None
        self._connection.write(pack((call_protocol.CANCEL, task.id)))

    def _define(self, connection: Connection, function: PackedFunction) -> None:
        held_bytes = sum(len(it.pickled) for it in self._functions.values())
        # One that has been replaced, as by a closure over the next weights, must not keep its shared values.
        is_stale = any(it.enclosure and it.kind == function.kind for it in self._functions.values())
        if len(self._functions) >= _FUNCTIONS_MAX or held_bytes > _FUNCTION_BYTES_MAX or is_stale:
            self._functions.clear()
            connection.queue(pack((protocol.FORGET,)))
        connection.write_buffers(
            (protocol.DEFINE, function.id, function.name, function.enclosure), [function.pickled]
        )
        self._functions[function.id] = function

    # Receiving

    def _on_messages(self, batch: list[Any]) -> None:
        lease, core, pool = self.lease, self._core, self._pool
        for message in batch:
            tag = message[0]
            if tag == RESULT and type(message[2]) is list:
                task = core.on_reply(lease, message[1])
                task.request = None
                try:  # As `set_outcome`, which costs more.
                    Future.set_result(task, message[2][0])
                except InvalidStateError:
                    continue
                self._finished[task.method] += 1
                if task.waiters:
                    pool.ended.append(task)
            elif tag == protocol.DEPTH:
                lease.depth = message[1]
            elif tag == protocol.RETURNED:
                core.on_returned(lease, message[1])
            elif tag == protocol.PAUSE:
                assert self._connection is not None
                self._connection.write(pack(message))
            elif tag == protocol.STARTED:
                timeout_s = lease.sent[message[1]].timeout_s or 0
                core.on_started(lease, time.monotonic() - clock.paused_s() + timeout_s)
            else:
                pool.replies.append((self._take(message[1]), (message, self._connection)))

    def _after_read(self) -> None:
        self._core.after_replies(self.lease)

    def _on_lost(self, fields: list[Any], error: Exception) -> bool:
        task = self._take(fields[1])
        error.add_note(f"The task {task.method} has run, and its result is lost.")
        self._pool.replies.append((task, error))
        return True

    def _take(self, task_id: int) -> TaskCall:
        task = self._core.on_reply(self.lease, task_id)
        task.request = None
        return task

    # The connection, and the worker's end

    def _connect(self, status: ActorStatus) -> None:
        assert self.view is not None
        if self.lease.is_killed:
            return
        session = self.view.session
        nearby = session.is_on(status["node_id"]) or not status["address"]
        try:
            connection = self._connection = dial(
                status["local_address" if nearby else "address"] or "",
                session.token,
                worker_id(status["id"], status["incarnation"]),
                self._on_messages,
                self._on_close,
                self._pool.lock,
            )
        except OSError as error:
            self._on_unreachable(error)
            return
        connection.on_lost, connection.after_read = self._on_lost, self._after_read
        connection.queue(call_protocol.introduction(session.owner))
        self._reader.add(connection.fileno(), self._read)
        self._core.on_ready(self.lease, time.monotonic())

    def _on_unreachable(self, error: Exception | None) -> None:
        death: Death = {"message": f"A worker for tasks could not be reached ({error or 'it hung up'})."}
        is_certain = isinstance(error, AuthenticationError)
        self._core.on_failed_start(self.lease, death, is_refusal=False, is_certain=is_certain)

    def _on_close(self, error: Exception | None) -> None:
        assert self._connection is not None
        self._reader.remove(self._connection.fileno(), self._read)
        self._functions.clear()
        if not self._connection.proven:
            self._on_unreachable(error)
        elif self._death is None:
            self._in_doubt_since_s = time.monotonic()
            self._core.on_disconnected(self.lease)
        else:
            self._end(self._death)

    def _on_death(self, death: Death) -> None:
        assert self.view is not None
        self._death, connection = death, self._connection
        if connection is None:
            self.is_gone, is_certain = True, "error" in death or self.view.session.failure is not None
            is_refusal = death.get("unschedulable", False)
            self._core.on_failed_start(self.lease, death, is_refusal=is_refusal, is_certain=is_certain)
            return
        while connection.read():
            pass
        if connection.closed or not (self.lease.sent and "last_task" in death):
            self._end(death)
        else:  # Its last replies may still be on their way from another node.
            self._in_doubt_since_s = time.monotonic()

    def _end(self, death: Death) -> None:
        assert self._connection is not None
        if self.is_gone:
            return
        self.is_gone, self._death = True, death
        self._connection.close()
        if "last_task" in death and (
            self._is_cut_off or death["exit_code"] == protocol.LOST_CALLER_EXIT_CODE
        ):
            death = {**death, "message": _CUT_OFF, "signal": None, "exit_code": None}
        # A task whose large arguments were not kept cannot be sent again, even if it never started.
        unkept = (task.id for task in self.lease.sent.values() if task.request is None)
        last_started = next(unkept, death.get("last_task"))
        self._core.on_death(self.lease, death, last_started, death.get("preempted", False))

    def tick(self, now_s: float) -> None:
        """Give up on a worker that is out of reach, although the head sees nothing wrong."""
        connection = self._connection
        if connection is None or self.is_gone:
            return
        if self._path.is_broken(connection, now_s):
            connection.abort(TimeoutError("nothing that is sent there is acknowledged"))
        in_doubt_s = 0.0 if self._in_doubt_since_s is None else now_s - self._in_doubt_since_s
        if in_doubt_s > UNREACHABLE_S_MAX:
            self._end(self._death or {"message": _CUT_OFF})
        elif in_doubt_s > _VERDICT_S_MAX and not self.lease.is_killed:
            self._is_cut_off = self._death is None
            self._core.kill(self.lease)
