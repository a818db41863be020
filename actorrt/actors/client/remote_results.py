"""Large results that stay on the node that made them, owned by the caller, until somebody wants them."""

import asyncio
import concurrent.futures
import operator
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from actorrt.actors.client import objects, session
from actorrt.actors.client.objects import ObjectRef
from actorrt.actors.client.unfetched_calls import StandIn, Unfetched
from actorrt.actors.futures import AnyLoopFuture
from actorrt.actors.serialization.definitions import Call
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.wire.frames import Buffer
from actorrt.wire.references import Hold

_unfetched = weakref.WeakValueDictionary[tuple[int, str], Unfetched]()  # By `id` and node.


def store(buffers: Sequence[Buffer], inside: list[Hold], owner: str, source: str) -> Call | None:
    """In a worker: store a reply's payload. Returns what to send in its place, or None if it has to go."""
    try:
        return Call(RemoteResult, objects.put_pickled_now(buffers, inside, owner), source)
    except (ActorrtError, MemoryError, OSError, RuntimeError):
        return None


class RemoteResult(StandIn):
    """Where a call's result is. Sent on as an argument, it arrives as the value."""

    def __init__(self, ref: ObjectRef[tuple[Any]], source: str) -> None:
        self._ref, self._source = ref, source
        self._session = session.active
        self.size_bytes = ref._fetch.size
        self._reduced: tuple[Any, ...] = _get_now, (ref, source)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def fetch_if_node_leaves(self, call: Unfetched) -> None:
        if current := self._session:
            node_id = self._ref._fetch.origin_id
            current.on_node_leaving = _fetch_all_from
            _unfetched[id(call), node_id] = call
            if node_id in current.leaving_nodes:
                call.fetch()

    def fetch_for(self, call: AnyLoopFuture[Any]) -> None:
        if (current := self._session) is None or current is not session.active or current.failure:
            call.finish(None, self._ended())
            return
        reading = asyncio.run_coroutine_threadsafe(current.stream_from_origin(self._ref._fetch), current.loop)
        # Loading may import, and take long, so it has a thread of its own.
        loader = threading.Thread(target=self._load, args=[reading, call], name="actorrt-load", daemon=True)

        def start_loader(_: object) -> None:
            try:
                loader.start()
            except RuntimeError as error:
                call.finish(None, error)

        reading.add_done_callback(start_loader)

    def _load(self, reading: concurrent.futures.Future[memoryview], call: AnyLoopFuture[Any]) -> None:
        if reading.cancelled() or self._session is not session.active:
            call.finish(None, self._ended())
            return
        try:
            if isinstance(cause := reading.exception(), ActorrtError) and not isinstance(cause, OSError):
                call.finish(None, _lost(self._ref, self._source, cause))
            else:
                loaded = objects.load(self._ref, reading.result())
                if self._session and self._ref._fetch.origin_id in self._session.leaving_nodes:
                    # A call that has yet to be sent gets the value from here, and the node need not wait.
                    self._reduced = operator.getitem, (loaded, 0)
                    self._ref = ObjectRef(self._ref._fetch, self._ref._sizes)
                call.finish(loaded[0], None)
        except Exception as error:
            error.add_note(f"This was raised in loading the result of {self._source}.")
            call.finish(None, error)

    def _ended(self) -> ObjectLost:
        return ObjectLost(
            f"The result of {self._source} was large, so it stayed on its node until it was wanted, and the "
            "session has ended since. Await it, or block() on it, before that."
        )


def _fetch_all_from(node_id: str) -> None:
    for reference in _unfetched.valuerefs():  # Unlike iteration, this is safe while other threads add calls.
        if (call := reference()) and (id(call), node_id) in _unfetched:
            call.fetch()


def _get_now(ref: ObjectRef[tuple[Any]], source: str) -> Any:
    try:
        return objects.get_now(ref)[0]
    except ObjectLost as error:
        raise _lost(ref, source, error) from None


def _lost(ref: ObjectRef[Any], source: str, cause: Exception) -> ObjectLost:
    error = ObjectLost(
        f"The result of {source} is lost. It was large, so it stayed on node {ref._fetch.origin_id} until it "
        "was wanted, and that node has ended or is out of reach. Make the call again."
    )
    error.__cause__ = cause
    return error
