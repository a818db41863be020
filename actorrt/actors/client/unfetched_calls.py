"""Calls whose large result is still on the node that made it.

Such a call stays pending after its reply. Calls that have it as an argument go ahead with the reference, and
`wait` returns it. Anything else that waits for it has the value fetched.

That is slower than a plain reply. So a caller tells the worker when it was already waiting for such a result,
and then gets that method's results directly for as long as it waits for them, unless they are very large.
"""

import asyncio
import contextlib
import functools
import itertools
import threading
from asyncio import Future
from collections.abc import Callable
from typing import Any, cast

from actorrt.actors import call_protocol
from actorrt.actors.client.call_futures import CallFuture
from actorrt.actors.futures import AnyLoopFuture, announce
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack


class StandIn:
    """What a reply has in place of such a result. The rest is in `remote_results.py`, imported late."""

    size_bytes: int

    def fetch_for(self, call: AnyLoopFuture[Any]) -> None:
        """End the call with the value, once that is here."""
        raise NotImplementedError

    def fetch_if_node_leaves(self, call: "Unfetched") -> None:
        """Have the call fetch its value as soon as the node is drained or stopped."""
        raise NotImplementedError


class _Dependent:
    """Marks a listener that needs only the reply."""

    def __init__(self, callback: Callable[[AnyLoopFuture[Any]], object]) -> None:
        self.callback = callback

    def __call__(self, ended: AnyLoopFuture[Any]) -> None:
        self.callback(ended)


class Unfetched(CallFuture):
    """A call turns into this kind while its result is elsewhere, so that other calls pay nothing for it."""

    __slots__ = ()

    def done(self) -> bool:
        """Whoever adds a callback or a listener asks this afterwards, and so starts the fetch."""
        if Future.done(self) or counts_as_done(self):
            return True
        self.fetch()
        return Future.done(self)

    def fetch(self) -> None:
        reply, count_wishes = self.remote
        if reply and count_wishes() == 0:
            reply.result().fetch_for(self)

    def result(self) -> Any:
        wait_for_value(self)
        return Future.result(self)

    def exception(self) -> BaseException | None:
        wait_for_value(self)
        return Future.exception(self)

    def set_outcome(self, value: Any, error: BaseException | None) -> bool:
        is_new = super().set_outcome(value, error)
        self.withdraw()
        return is_new

    def withdraw(self) -> None:
        self.remote = None, self.remote[1]  # The node's copy is no longer needed.

    def serve_on(self, loop: asyncio.AbstractEventLoop) -> None:
        """Its reply has been read."""

    def serve_in_background(self) -> None:
        """Its reply has been read."""

    def check_blockable(self) -> None:
        """It no longer waits for an actor."""

    def __repr__(self) -> str:
        if Future.done(self):
            return super().__repr__()
        return f"<call of {self.sender.label}.{self.method}, whose result is on its node>"


def wait_for_value(call: AnyLoopFuture[Any]) -> None:
    """The caller may know that the call has ended, as when a later one has. So this cannot refuse."""
    ended = threading.Event()
    call.add_listener(lambda _: ended.set())
    while not Future.done(call):  # The listener may be queued behind the code that is waiting here.
        ended.wait(0.1)


def counts_as_done(call: AnyLoopFuture[Any]) -> bool:
    """Whether `wait` takes the call for done, and nobody is waiting for its value."""
    return call.replied is not None and call.replied.done() and not _is_awaited(call)


@functools.cache
def _unfetched_kind(kind: type[CallFuture]) -> type[CallFuture]:
    return Unfetched if kind is CallFuture else type(kind.__name__, (Unfetched, kind), {"__slots__": ()})


def open_reply(
    call: CallFuture, message: list[Any], connection: Connection | None
) -> tuple[AnyLoopFuture[Any], Any]:
    """Decode a `RESULT`. Returns a future to end, which is the call if the value is here, and its value."""
    is_large = len(message) > 3 and sum(map(len, message[3])) >= call_protocol.REMOTE_RESULT_BYTES_MIN
    value = call_protocol.decode(message[2], message)[0]
    if (is_large or isinstance(value, StandIn)) and connection and not connection.is_local:
        connection.write(pack((call_protocol.AWAITS, call.method, _is_awaited(call))))
    if not isinstance(value, StandIn):
        return call, value
    call.size = value.size_bytes
    reply: AnyLoopFuture[StandIn] = AnyLoopFuture(loop=Future.get_loop(call))
    reply.add_listener(functools.partial(_on_reply, call))
    return reply, value


def _is_awaited(call: AnyLoopFuture[Any]) -> bool:
    return any(type(waiter[0]) is not _Dependent for waiter in call.waiters[:])


def _on_reply(call: CallFuture, reply: AnyLoopFuture[StandIn]) -> None:
    call.remote = reply, itertools.count().__next__  # Unlike `+=`, it is safe between threads.
    call.__class__ = _unfetched_kind(type(call))
    if Future.done(call):  # It was cancelled.
        call.withdraw()
        return
    _tell_dependents(call)
    reply.result().fetch_if_node_leaves(cast(Unfetched, call))
    if _is_awaited(call):
        call.done()


def _tell_dependents(call: CallFuture) -> None:
    if reply := call.remote[0]:
        for waiter in call.waiters[:]:
            if type(waiter[0]) is _Dependent:
                with contextlib.suppress(ValueError):  # Another thread has taken it.
                    call.waiters.remove(waiter)
                    reply.add_waiter(waiter)
        announce((reply,))


def listen_for_reply(call: AnyLoopFuture[Any], callback: Callable[[AnyLoopFuture[Any]], object]) -> None:
    """As `listen`, but with no fetch. The callback gets a future whose value may be a `StandIn`."""
    if Future.done(call):
        callback(call)
        return
    call.add_waiter((_Dependent(callback), None, None))
    if isinstance(call, Unfetched):
        _tell_dependents(call)
    if Future.done(call):
        announce((call,))
    else:
        call.serve_in_background()


def reply_of(call: AnyLoopFuture[Any]) -> AnyLoopFuture[Any]:
    """A future that ends once the call has run, even if its value is still on another node."""
    if Future.done(call):
        return call
    if call.replied is None:
        replied = call.replied = AnyLoopFuture[None]()

        def end(_: object) -> None:
            replied.parts = ()  # A cycle would keep the value until the next garbage collection.
            replied.finish(None, None)

        if follow_replies := getattr(call, "follow_replies", None):  # A group's call.
            follow_replies(replied, end)
        else:
            replied.parts = (call,)
            listen_for_reply(call, end)
    return call.replied
