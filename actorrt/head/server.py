"""The head's shell: sockets, the clock and the journal around the core."""

import asyncio
import contextlib
import functools
import os
import socket
import threading
import time
from collections.abc import Sequence
from typing import Any

from actorrt._util.aio import OwnedTasks, settle
from actorrt._util.startup import collector_paused
from actorrt.head import records
from actorrt.head.core import TICK_S, HeadCore
from actorrt.head.garbage import GarbageCollector
from actorrt.head.package_store import PackageStore
from actorrt.head.state import ClusterState
from actorrt.storage.damage import damage_named
from actorrt.storage.journal import JournalError
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.wire import messages as m
from actorrt.wire.client import answer_shortage
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import ProtocolError, pack
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import HEAD_SERVICE

SYNC_S = 0.5
COMPACT_BYTES_MIN = 32 << 20
OUTPUT_BACKLOG_BYTES_MAX = 16 << 20


def _must_be_synced(record: Message, state: ClusterState) -> bool:
    """Whether a record's subject outlives a power cut here: a node, a name or a detached actor."""
    if isinstance(record, records.NodeAdded):
        return not record.spec["is_head"]
    if (actor := state.actors.get(getattr(record, "actor_id", ""))) is None:
        return False
    is_elsewhere = actor.place is not None and not actor.place.node.spec["is_head"]
    return actor.spec["detached"] or (is_elsewhere and actor.spec["name"] is not None)


class HeadServer:
    def __init__(self, folder: str, node_timeout_s: float) -> None:
        self._packages = PackageStore(os.path.join(folder, "packages"))
        self._packages_in_use: dict[str, str] = {}  # By client.
        self._package_requests = OwnedTasks()
        with collector_paused():
            self._journal, history = LocalJournal.open(
                os.path.join(folder, "journal"),
                kind=records.JOURNAL_KIND,
                version=records.JOURNAL_VERSION,
                private=True,
            )
            with damage_named(f"The journal in {self._journal.folder}", JournalError):
                self._core = HeadCore(map(records.record.decode, history), time.monotonic(), node_timeout_s)
            self._garbage = GarbageCollector(self._core.state)
        self._compact_at_bytes = COMPACT_BYTES_MIN if not history else 0
        self._peers: dict[str, Connection] = {}
        self._dropped_bytes: dict[str, int] = {}
        self._unsynced = False
        self._compaction = OwnedTasks()
        self._is_part_due = False
        self._loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = self._loop.create_future()

    async def serve(self, socks: Sequence[socket.socket], token: bytes, stop_signal: int) -> None:
        """Until `stop_signal`. A head that cannot write its journal raises rather than act unrecorded."""
        self._loop.add_signal_handler(stop_signal, self._end, None)
        listeners = [Listener(sock, token, HEAD_SERVICE, self._on_connection) for sock in socks]
        threading.Thread(target=self._sync_forever, name="journal", daemon=True).start()
        while not self._ended.done():
            self._garbage.tick()
            await asyncio.wait([self._ended], timeout=TICK_S)
            self._core.tick(time.monotonic())
            self._commit()
        del listeners
        await self._ended

    def _end(self, error: Exception | None) -> None:
        settle(self._ended, None, error)

    def _sync_forever(self) -> None:
        while True:
            time.sleep(SYNC_S)
            if self._unsynced:
                self._unsynced = False
                try:
                    self._journal.sync()
                except OSError as error:
                    self._loop.call_soon_threadsafe(self._end, error)

    def _on_connection(self, connection: Connection) -> None:
        peer: str | None = None

        def on_messages(batch: list[Any]) -> None:
            nonlocal peer
            try:
                for fields in batch:
                    attached = fields.pop() if fields[0] == "Ask" and len(fields) > 3 else []
                    message = m.decode(fields)
                    peer = peer or self._introduce(connection, message)
                    if isinstance(message, m.Ask) and message.question[0].endswith("Package"):
                        self._package_requests.start(
                            self._answer_package_request(peer, connection, message, attached)
                        )
                    else:
                        self._core.on_message(peer, message, time.monotonic())
            finally:
                self._commit()

        def on_close(error: Exception | None) -> None:
            # Break the cycle through these hooks, since a large head seldom collects cycles.
            connection.on_messages, connection.on_close = lambda batch: None, lambda error: None
            if peer is not None and self._peers.get(peer) is connection:
                del self._peers[peer]
                self._dropped_bytes.pop(peer, None)
                self._packages_in_use.pop(peer, None)
                self._core.on_disconnect(peer, time.monotonic())

        connection.on_messages, connection.on_close = on_messages, on_close
        connection.on_lost = functools.partial(answer_shortage, connection)

    def _introduce(self, connection: Connection, message: Message) -> str:
        if not isinstance(message, m.Hello | m.Join):
            raise ProtocolError(f"the first message was {type(message).__name__}")
        peer = message.client_id if isinstance(message, m.Hello) else message.spec["id"]
        stale, self._peers[peer] = self._peers.get(peer), connection
        if stale:
            stale.close()
        return peer

    async def _answer_package_request(
        self, peer: str, connection: Connection, ask: m.Ask, attached: list[memoryview]
    ) -> None:
        value: bool | bytes | None = None
        failure = None
        try:
            match m.decode(ask.question):
                case m.HasPackage(digest):
                    self._packages_in_use[peer] = digest
                    value = self._packages.has(digest)
                case m.StorePackage(digest):
                    in_use = {actor.spec["package"] or "" for actor in self._core.state.actors.values()}
                    in_use.update(self._packages_in_use.values())
                    await asyncio.to_thread(self._packages.store, digest, attached[0], in_use)
                case m.ReadPackage(digest, offset, size):
                    value = await asyncio.to_thread(self._packages.read, digest, offset, size)
        except Exception as error:
            failure = ("ActorrtError", f"The head cannot keep the working directory: {error}")
        connection.write(pack(encode(m.Answer(ask.request_id, value, failure))))

    def _commit(self) -> None:
        """Write the core's records and then send its messages, so that nothing unrecorded is announced."""
        if self._ended.done():
            return
        try:
            new_records, outgoing = self._core.take_effects()
            if new_records:
                self._record(new_records)
        except Exception as error:  # The state is now ahead of the journal; a new head replays it.
            self._end(error)
            return
        written: dict[Connection, None] = {}
        for peer, message in outgoing:
            connection = self._peers.get(peer)
            if connection and not (isinstance(message, m.Output) and self._drops(peer, connection, message)):
                connection.queue(pack(encode(message)))
                written[connection] = None
        for connection in written:
            connection.flush()
        if self._core.listings and not self._is_part_due:
            self._is_part_due = True
            self._loop.call_soon(self._send_part)

    def _send_part(self) -> None:
        """One part of a long answer in each turn of the loop, so that every socket is read in between."""
        self._is_part_due = False
        self._core.listings.send_part()
        self._commit()

    def _record(self, new_records: list[Message]) -> None:
        self._journal.append([encode(record) for record in new_records])
        self._unsynced = True
        if any(_must_be_synced(record, self._core.state) for record in new_records):
            self._journal.sync()
        if self._journal.size_bytes > self._compact_at_bytes and not self._compaction:
            self._compaction.start(self._compact())

    async def _compact(self) -> None:
        """The head goes on meanwhile. Between two callbacks, its state is exactly what the journal holds."""
        if self._ended.done():
            return
        snapshot = self._core.state.snapshot()
        steps = self._journal.compact(map(encode, snapshot))
        try:
            with contextlib.closing(snapshot), contextlib.closing(steps):
                for slow_work in steps:
                    await (asyncio.to_thread(slow_work) if slow_work else asyncio.sleep(0))
        except OSError:
            pass  # The journal is whole without it; try again later.
        except Exception as error:
            self._end(error)
        self._compact_at_bytes = max(COMPACT_BYTES_MIN, 3 * self._journal.size_bytes)

    def _drops(self, peer: str, connection: Connection, output: m.Output) -> bool:
        """Whether to drop this output, because its caller reads so slowly that it would fill our memory."""
        if connection.backlog_bytes > OUTPUT_BACKLOG_BYTES_MAX:
            self._dropped_bytes[peer] = self._dropped_bytes.get(peer, 0) + len(output.text)
            return True
        if dropped := self._dropped_bytes.pop(peer, 0):
            connection.queue(pack(encode(m.dropped_output(peer, dropped))))
        return False
