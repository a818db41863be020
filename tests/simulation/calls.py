"""A model of calls to an actor: in order, at most once, and failing when the connection does."""

import asyncio
import inspect
import itertools

from actorrt._util.aio import settle
from actorrt.actors.client.handle import view_of
from actorrt.errors import ActorrtError
from actorrt.wire.schemas import worker_id


def serve(network, service, process, instance):
    def on_connection(connection):
        async def answer(call_id, task):
            try:
                connection.send([(call_id, await task, None)])
            except ActorrtError as error:
                connection.send([(call_id, None, error)])

        def on_messages(batch):
            for call_id, method, args, keywords in batch:
                if inspect.iscoroutine(value := getattr(instance, method)(*args, **keywords)):
                    process.start(answer(call_id, process.create_task(value)))
                elif call_id is not None:
                    connection.send([(call_id, value, None)])

        connection.on_messages = on_messages

    network.listeners[service] = (process, on_connection)


class Line:
    def __init__(self, network, service):
        self._connection = network.dial("", b"", service, self._on_messages, self._on_close)
        self._ids = itertools.count()
        self._pending = {}

    def send(self, method, *args, call_id=None, **keywords):
        if not (self._connection.is_open and self._connection.peer):
            raise ConnectionResetError
        self._connection.send([(call_id, method, args, keywords)])

    def call(self, method, *args, **keywords):
        self.send(method, *args, call_id=(call_id := next(self._ids)), **keywords)
        self._pending[call_id] = asyncio.get_running_loop().create_future()
        return self._pending[call_id]

    def _on_messages(self, batch):
        for call_id, value, error in batch:
            settle(self._pending.pop(call_id), value, error)

    def _on_close(self, error):
        for answer in self._pending.values():
            settle(answer, None, ConnectionResetError())


class Handle:
    """Repeats a call to the actor's next incarnation, as `max_retries` does."""

    def __init__(self, network, actor):
        self._network, self._view, self._line = network, view_of(actor), None

    async def call(self, method, *args, **keywords):
        while (status := await self._view.reaching("alive", "dead"))["state"] == "alive":
            self._line = self._line or Line(self._network, worker_id(status["id"], status["incarnation"]))
            try:
                return await self._line.call(method, *args, **keywords)
            except ConnectionResetError:
                self._line = None
                await asyncio.sleep(0.1)
        raise ActorrtError(status["death"]["message"])
