"""A leased worker. It runs one caller's tasks, one at a time, on its main thread."""

import asyncio
import contextvars
import functools
import os
import pickle
import select
import sys
import threading
from collections import deque
from collections.abc import Callable
from time import perf_counter
from types import CoroutineType, MethodType
from typing import Any, NoReturn

from actorrt._util import linux
from actorrt.actors import call_protocol, cuda, worker_state
from actorrt.actors.call_protocol import CALL, RESULT
from actorrt.actors.loops import outside_loop
from actorrt.actors.serialization import pickling
from actorrt.actors.worker import warm_start
from actorrt.actors.worker.replies import Caller, fail_lost_call
from actorrt.node.imports import recorder
from actorrt.node.protocol import IDLE_PROCESS_NAME, RunsFunction, ShareLastTask
from actorrt.tasks import protocol
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.codec import encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import Buffer, ProtocolError, pack

DEPTH_MAX = 256
_DEPTH_STEP = 4
_QUEUED_WORK_S = 0.004  # About this much work waits in a worker, which hides the trip to the caller.
_SLOW_S = 0.001  # What waits behind a task that has run this long is given back.
_NAME_S = 0.1  # An idle worker keeps its last function's name for at most this long.
_UNUSED_S = 1.0
_NAMES_MAX = 100


class _Function:
    def __init__(self, name: str, enclosure: object, buffers: list[Buffer]) -> None:
        self.name = name
        self._pickled = buffers[0]
        self._enclosure = enclosure  # It keeps the shared values that the pickle refers to.

    @functools.cached_property
    def loaded(self) -> Callable[..., Any]:
        function: Callable[..., Any] = pickling.loads(self._pickled)
        if cuda.needs_gpus_for_torch():
            cuda.check_installation()
        if not protocol.has_state(function):
            del self._pickled
        return function

    def load_fresh(self) -> Callable[..., Any]:
        return _with_state_of(pickling.loads(self._pickled), self.loaded)


def _with_state_of(fresh: Any, first: Any) -> Callable[..., Any]:
    """Take the object or the arguments from a new copy, and keep the function, whose globals last."""
    if type(first) is functools.partial:
        return functools.partial(_with_state_of(fresh.func, first.func), *fresh.args, **fresh.keywords)
    if type(first) is MethodType:
        return MethodType(first.__func__, fresh.__self__)
    function: Callable[..., Any] = fresh if protocol.has_state(first) else first
    return function


class _Pace:
    """How many tasks the worker wants at a time: many while they are quick, and one while they are slow."""

    def __init__(self) -> None:
        self.depth = 1
        self._count, self._took_s = 0, 0.0

    def add(self, took_s: float) -> bool:
        """Note that a task has run. Returns whether the depth has changed."""
        self._count += 1
        self._took_s += took_s
        if self._took_s > 2 * _QUEUED_WORK_S:
            return self.change_to(1 if took_s > _QUEUED_WORK_S else max(1, self.depth // _DEPTH_STEP))
        if self._count < self.depth:
            return False
        is_quick = self._took_s * _DEPTH_STEP < _QUEUED_WORK_S
        return self.change_to(min(DEPTH_MAX, self.depth * _DEPTH_STEP) if is_quick else self.depth)

    def change_to(self, depth: int) -> bool:
        before, self.depth, self._count, self._took_s = self.depth, depth, 0, 0.0
        return depth != before


class TaskWorker:
    """Serves its own connection, in place of an actor's `CallExecutor`."""

    def __init__(self) -> None:
        self.instance: object = None
        self._pid, self._thread = os.getpid(), threading.get_ident()
        self._context = contextvars.copy_context()  # numpy and decimal keep their settings in it.
        self._caller: Caller | None = None
        self._functions: dict[int, _Function] = {}
        self._queue: deque[tuple[_Function, list[Any]]] = deque()
        self._pace = _Pace()
        self._pauses = 0  # Those that the caller has yet to echo.
        self._name = ""
        self._told_names: set[str] = set()
        self._started_count = self._count_at_last_look = 0
        self._is_busy = self._has_queued = self._is_watched = False
        self._lock = threading.Lock()  # While the I/O thread holds it, the running task cannot end.
        self._running_since_s: float | None = None
        self._last_task = _share_with_daemon()

    def serve(self, connection: Connection) -> None:
        if self._caller is not None:
            connection.close()
            return
        self._caller = Caller(connection, "task")
        loop = self._loop = asyncio.get_running_loop()
        self._show_idle()
        connection.on_messages, connection.after_read = self._on_messages, self._run

        def on_close(error: Exception | None) -> None:
            loop.call_soon_threadsafe(sys.exit, protocol.LOST_CALLER_EXIT_CODE)

        connection.on_close = on_close
        connection.on_lost = functools.partial(fail_lost_call, connection)

    def count_served(self) -> int | None:
        return None if self._caller and self._caller.is_replying() else self._started_count

    def fence(self, node_id: str) -> None:
        """Its only caller is its creator, with whose node it is stopped."""

    def end_when_idle(self, earlier_count: int | None = None) -> None:
        """Its caller normally ends it sooner, unless that is suspended or holds its GIL."""
        if earlier_count == self._started_count:
            sys.exit()
        asyncio.get_running_loop().call_later(_UNUSED_S, self.end_when_idle, self._started_count)

    def _on_messages(self, batch: list[Any]) -> None:
        for message in batch:
            if (tag := message[0]) == CALL:
                if self._pauses:
                    self._tell(protocol.RETURNED, [message[1]])
                else:
                    self._queue.append((self._functions[message[2]], message))
            elif tag == protocol.PAUSE:
                self._pauses -= 1
            elif tag == protocol.DEFINE:
                self._functions[message[1]] = _Function(*message[2:])
            elif tag == protocol.FORGET:
                self._functions.clear()
            elif tag in call_protocol.HINTS and self._caller:
                self._caller.on_hint(*message)
            elif tag != call_protocol.CANCEL:
                raise ProtocolError(f"a task's worker was sent message {tag}")
            elif entry := next((it for it in self._queue if it[1][1] == message[1]), None):
                self._queue.remove(entry)
                self._tell(protocol.RETURNED, [message[1]])

    def _tell(self, *message: Any) -> None:
        assert self._caller is not None
        self._caller.connection.write(pack(message))

    # Running

    def _run(self) -> None:
        if self._is_busy or not self._queue or threading.get_ident() != self._thread:
            return
        self._is_busy = True
        with outside_loop():  # A task may block, or call asyncio.run.
            self._context.run(self._run_queue)
        self._is_busy = False

    def _run_queue(self) -> None:
        caller, queue = self._caller, self._queue
        assert caller is not None
        connection, read_at_s = caller.connection, perf_counter()
        while queue and not connection.closed:
            function, message = queue.popleft()
            self._last_task[0] = message[1]
            began_s = self._running_since_s = perf_counter()
            self._started_count += 1
            if self._has_queued and not self._is_watched:
                self._is_watched = True
                self._is_watched &= io_thread.schedule(self)
            self._run_task(caller, function, message)
            del message  # Its arguments may be large.
            while connection.backlog_bytes:
                _wait_until_writable(connection)
            if recorder.started:
                warm_start.report_imports()
            if self._pace.add((ended_s := perf_counter()) - began_s):
                self._has_queued = True
                self._tell(protocol.DEPTH, self._pace.depth)
            if queue and ended_s - read_at_s > _SLOW_S:  # The caller may have cancelled the next one.
                connection.read()
                read_at_s = ended_s

    def _run_task(self, caller: Caller, function: _Function, message: list[Any]) -> None:
        try:
            try:
                result = self._call(function, message)
            finally:
                if os.getpid() != self._pid:
                    _end_forked_child(sys.exc_info()[1])
                with self._lock:
                    self._running_since_s = None
            caller.send_value(RESULT, message[1], function.name, result)
        except BaseException as error:
            caller.send_error(message[1], error)

    def _call(self, function: _Function, message: list[Any]) -> Any:
        if function.name != self._name:
            self._show_name(function.name)
        call, keywords, extra, args = function.loaded, message[3], message[4], message[5]
        if type(args) is not list:
            args = call_protocol.decode(args, message)
        if extra is not None:
            if (extra := protocol.Extra(*extra)).is_fresh:
                call = function.load_fresh()
            self._apply(message[1], extra)
        if keywords:
            positional = len(args) - len(keywords)
            result = call(*args[:positional], **dict(zip(keywords, args[positional:], strict=True)))
        else:
            result = call(*args)
        return asyncio.run(result) if type(result) is CoroutineType else result

    def _show_name(self, name: str) -> None:
        """Name this process for `ps` and `actorrt status`. The loop has its next turn only between tasks."""
        if not self._name:
            self._loop.call_later(_NAME_S, self._show_idle)
        self._name = name
        linux.set_process_name(name)
        if name not in self._told_names and len(self._told_names) < _NAMES_MAX and worker_state.control:
            self._told_names.add(name)
            worker_state.control.send(RunsFunction(name))

    def _show_idle(self) -> None:
        self._name = ""
        linux.set_process_name(IDLE_PROCESS_NAME)

    def _apply(self, call_id: int, extra: protocol.Extra) -> None:
        if extra.seeded:
            from actorrt.actors.state.settings import seeds

            for seeded in pickle.loads(extra.seeded):
                seeds.restore(seeded, (extra.stream,))
        if extra.is_timed:  # Only now, so that imports do not count.
            self._tell(protocol.STARTED, call_id)

    # On the I/O thread

    def do_io(self) -> tuple[int, int] | None:
        """Give back the tasks that wait behind a slow one, so that other workers can run them."""
        assert self._caller is not None
        connection = self._caller.connection
        with self._lock:
            if (since_s := self._running_since_s) is not None and perf_counter() - since_s > _SLOW_S:
                while connection.read():
                    pass
                if self._pace.change_to(1):
                    self._tell(protocol.DEPTH, 1)
                if waiting := [message[1] for _, message in self._queue]:
                    self._queue.clear()
                    self._tell(protocol.RETURNED, waiting)
                    self._pauses += 1  # Tasks that are on their way must not overtake these.
                    self._tell(protocol.PAUSE)
                return None if connection.closed else (connection.fileno(), select.POLLIN)
        self._is_watched = False  # First, so that a task which starts now schedules this again.
        if self._running_since_s is None and self._count_at_last_look == self._started_count:
            return None
        self._is_watched, self._count_at_last_look = True, self._started_count
        return LATER


def _end_forked_child(error: BaseException | None) -> NoReturn:
    """End a child that has left the task which forked it, as Python would end a script."""
    code = 1
    try:
        if error is None:
            code = 0
        elif not isinstance(error, SystemExit):
            sys.excepthook(type(error), error, error.__traceback__)
        elif isinstance(error.code, int | None):
            code = error.code or 0
        else:
            print(error.code, file=sys.stderr)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def _share_with_daemon() -> memoryview:
    """One number that the daemon reads after this process has died."""
    assert worker_state.control is not None
    number = linux.Mapping(fd := linux.create_shared_memory(8), 8).view().cast("Q")
    worker_state.control.connection.write_fds(encode(ShareLastTask([]))[:-1], [fd])
    return number


def _wait_until_writable(connection: Connection) -> None:
    poller = select.poll()
    poller.register(connection.fileno(), select.POLLOUT)
    poller.poll()
    connection.flush()
