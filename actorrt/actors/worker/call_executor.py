"""Runs an actor's calls, in the order in which they came, on the thread of its loop.

Plain methods run inline, with no hand-over to another thread, which is most of why calls are fast.
"""

import asyncio
import contextvars
import functools
import os
from collections import deque
from collections.abc import Callable
from time import perf_counter
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from actorrt.actors import call_protocol
from actorrt.actors.call_protocol import CALL, POST, RESULT
from actorrt.actors.worker import generator_methods, warm_start
from actorrt.actors.worker.replies import Caller, fail_lost_call, run_posts
from actorrt.node.imports import recorder
from actorrt.wire.connection import Connection
from actorrt.wire.frames import ProtocolError
from actorrt.wire.schemas import ActorSpec

_SLICE_S = 0.001  # After this long the loop, other callers and cancellations get their turn.
_QUICK_S = 0.0001  # Replies are batched only ahead of a method whose last run was this quick.
_READS_MAX = 64


class CallExecutor:
    def __init__(self, instance: object, spec: ActorSpec, lost_nodes: list[str]) -> None:
        self._lost_nodes = set(lost_nodes)
        self._nodes_of: dict[Caller, str] = {}
        self._callers: set[Caller] = set()
        self.instance = instance
        if threads := spec.get("threads"):
            from actorrt.actors.worker.threaded_methods import ThreadedActor

            self.instance = ThreadedActor(instance, spec["interface"], threads)
        self._label = spec["interface"]["label"]
        self._streams = spec["interface"]["streams"]
        self._tasks_max = spec["max_concurrency"]
        self._loop = asyncio.get_running_loop()
        # The constructor's, for every caller's calls. numpy and decimal keep their settings in it.
        self._context = contextvars.copy_context()
        # A class without async methods sees no running loop, so it may call asyncio.run.
        self._hides_loop = not spec["interface"]["coroutines"]
        self._queue: deque[tuple[Caller, Any]] = deque()
        self._quick: set[str] = set()
        self._async = set(spec["interface"]["coroutines"])
        self._holding: Caller | None = None
        self._tasks = 0
        self._tasks_unstarted = False
        self._slice = 0
        self._busy = False
        self._forked = False
        os.register_at_fork(after_in_child=functools.partial(setattr, self, "_forked", True))

    def serve(self, connection: Connection) -> None:
        caller, queue = Caller(connection, self._label), self._queue
        self._callers.add(caller)

        def on_messages(batch: list[Any]) -> None:
            caller.read_in_slice = self._slice
            for message in batch:
                if message[0] == CALL:
                    if len(message) < 5 or type(message[1]) is not int or type(message[2]) is not str:
                        raise ProtocolError("a call is malformed")
                    if caller.posts:  # Later ones must not overtake this call.
                        caller.posts = []
                    queue.append((caller, message))
                elif message[0] == POST:
                    if len(message) != 5 or type(message[1]) is not int:
                        raise ProtocolError("a post is malformed")
                    if not caller.posts:
                        queue.append((caller, functools.partial(self._run_posts, caller, caller.posts)))
                    caller.posts.append(message)
                elif message[0] in call_protocol.HINTS:
                    caller.on_hint(*message)
                elif message[0] != call_protocol.FROM_NODE:
                    self._on_control(caller, *message)
                elif message[1] in self._lost_nodes:
                    raise ConnectionRefusedError("the caller's node was declared dead")
                else:
                    self._nodes_of[caller] = message[1]

        def on_close(error: Exception | None) -> None:
            self._nodes_of.pop(caller, None)
            self._callers.discard(caller)
            # Calls that were sent still run, but nobody is left to read a stream.
            for call_id in list(caller.windows):
                caller.running[call_id]()
            self._loop.call_soon(self._run)

        connection.on_messages, connection.on_close, connection.after_read = on_messages, on_close, self._run
        connection.on_lost = functools.partial(fail_lost_call, connection)

    def count_served(self) -> int | None:
        """From any thread: a number that changes when a call starts. None while a reply is on its way."""
        callers = list(self._callers)
        return None if any(it.is_replying() for it in callers) else sum(it.last_started for it in callers)

    def fence(self, node_id: str) -> None:
        """Refuse calls from a node that was declared dead. Its workers may live on behind a partition."""
        self._lost_nodes.add(node_id)
        for caller in [caller for caller, node in self._nodes_of.items() if node == node_id]:
            caller.connection.close()

    def _on_control(self, caller: Caller, tag: int, call_id: int, count: int = 0) -> None:
        if tag == call_protocol.CONSUMED:
            if on_consumed := caller.windows.get(call_id):
                on_consumed(count)
        elif cancel := caller.running.get(call_id):
            cancel()
        elif call_id > caller.last_started:
            caller.cancelled.add(call_id)

    def _run(self) -> None:
        if self._busy or not self._queue:
            return
        self._busy = True
        if self._hides_loop:
            asyncio._set_running_loop(None)
        try:
            more = self._context.run(self._run_slice)
        finally:
            if self._hides_loop:
                asyncio._set_running_loop(self._loop)
        self._flush()
        if recorder.started:
            warm_start.report_imports()
        if more or self._tasks_unstarted:
            self._loop.call_soon(self._resume)
        else:
            self._busy = False

    def _resume(self) -> None:
        self._busy = self._tasks_unstarted = False
        self._run()

    def _run_slice(self) -> bool:
        """Returns whether to go on at the loop's next turn."""
        queue, quick = self._queue, self._quick
        began_s = before_s = perf_counter()
        while queue:
            caller, message = queue[0]
            if caller.read_in_slice != self._slice:
                self._catch_up(caller)
            is_call = type(message) is list  # Or else posts, or one step of a generator.
            name = message[2] if is_call else ""
            if name in self._async:
                if self._tasks == self._tasks_max and message[1] not in caller.cancelled:
                    return False
            elif self._tasks_unstarted:  # They came first, so they start first.
                return True
            if name not in quick or caller is not self._holding:
                self._flush()
            queue.popleft()
            if is_call:
                self._start(caller, message)
            else:
                message()
            if self._forked:  # A child has returned from the method that forked it.
                os._exit(0)
            now_s = perf_counter()
            if now_s - before_s < _QUICK_S:
                quick.add(name)
            else:
                quick.discard(name)
            before_s = now_s
            if now_s - began_s > _SLICE_S:
                self._slice += 1
                return bool(queue)
        return False

    def _catch_up(self, caller: Caller) -> None:
        """Read what the caller has sent meanwhile, since it may have cancelled the next call."""
        for _ in range(_READS_MAX):
            if not caller.connection.read():
                break
        caller.read_in_slice = self._slice

    def _flush(self) -> None:
        if self._holding:
            self._holding.connection.flush()
            self._holding = None

    def _start(self, caller: Caller, message: list[Any]) -> None:
        call_id = caller.last_started = message[1]
        if call_id in caller.cancelled:
            caller.cancelled.remove(call_id)
            caller.send_dropped(call_id)
            return
        name, keywords, args = message[2], message[3], message[4]
        try:
            if type(args) is not list:
                args = call_protocol.decode(args, message)
            if keywords:
                positional = len(args) - len(keywords)
                result = getattr(self.instance, name)(
                    *args[:positional], **dict(zip(keywords, args[positional:], strict=True))
                )
            else:
                result = getattr(self.instance, name)(*args)
            del args  # So that a shared segment is released along with the reply.
            if type(result) is CoroutineType:
                self._start_task(caller, call_id, name, result)
            elif name in self._streams:
                self._start_stream(caller, call_id, name, result)
            elif self._queue:
                self._holding = caller
                caller.send_value(RESULT, call_id, name, result, True)
            else:
                caller.send_value(RESULT, call_id, name, result)
        except SystemExit:
            raise
        except BaseException as error:
            caller.send_error(call_id, error)

    def _run_posts(self, caller: Caller, posts: list[Any]) -> None:
        if posts is caller.posts:
            caller.posts = []
        caller.last_started = posts[-1][1]
        run_posts(caller.connection, self.instance, posts)

    def _start_stream(self, caller: Caller, call_id: int, name: str, items: Any) -> None:
        if caller.connection.closed:
            return
        if isinstance(items, AsyncGeneratorType):
            self._start_task(caller, call_id, name, generator_methods.produce(caller, call_id, name, items))
        else:  # A decorator may have turned the generator into another iterable.
            steps = items if isinstance(items, GeneratorType) else (item for item in items)
            generator_methods.PlainProducer(caller, call_id, name, steps, self._enqueue).step()

    def _enqueue(self, caller: Caller, step: Callable[[], None]) -> None:
        self._queue.append((caller, step))

    def _start_task(self, caller: Caller, call_id: int, name: str, work: Any) -> None:
        self._async.add(name)
        self._tasks += 1
        caller.run_task(self._loop, call_id, name, work, self._on_task_done)
        self._tasks_unstarted = True

    def _on_task_done(self) -> None:
        self._tasks -= 1
        warm_start.report_imports()
        self._run()
