"""The real head, less its listeners and its thread, and the keeper that starts it again."""

from actorrt.head.core import TICK_S
from actorrt.head.server import SYNC_S, HeadServer
from actorrt.wire.schemas import HEAD_SERVICE
from tests.simulation.clock import Process

FOLDER = "/head"
NODE_TIMEOUT_S = 1.5


class Head:
    def __init__(self, world, machine):
        self.machine = machine
        self.process = self._server = None
        self._world = world
        self._asked = set()

    @property
    def state(self):
        return self._server._core.state

    def start(self):
        self.process = process = Process(self._world.clock, self.machine, "head")
        process.on_death.append(lambda _: self._world.later(0.02, 0.5, self.start))
        process.call_soon(self._serve)
        self._world.network.listeners[HEAD_SERVICE] = (process, self._on_connection)

    def _serve(self):
        self._server = HeadServer(FOLDER, NODE_TIMEOUT_S)
        self._server._ended.add_done_callback(lambda ended: ended.result())
        self._tick()
        self._sync()

    def _tick(self):
        self.process.call_later(TICK_S, self._tick)
        self._server._core.tick(self.process.time())
        self._server._commit()

    def _sync(self):
        self.process.call_later(SYNC_S, self._sync)
        if self._server._unsynced:
            self._server._unsynced = False
            self._server._journal.sync()

    def _on_connection(self, connection):
        self._server._on_connection(connection)
        on_messages, pid = connection.on_messages, connection.peer.process.pid

        def count_duplicates(batch):
            for kind, *fields in batch:
                if kind == "Ask":
                    if (pid, fields[0]) in self._asked:
                        self._world.note("fault", "question heard twice")
                    self._asked.add((pid, fields[0]))
                elif kind == "Join" and fields[3]:
                    self._world.note("fault", "reports repeated")
            on_messages(batch)

        connection.on_messages = count_duplicates
