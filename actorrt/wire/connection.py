"""One socket that carries messages.

A connection owns its socket rather than sit on an asyncio transport, because it must write with no
loop running, be read by whichever of its thread's loops runs, and pass descriptors.
Any thread may use it.
"""

import _thread
import array
import asyncio
import contextlib
import logging
import select
import socket
import struct
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from actorrt._util import forks, linux
from actorrt._util.descriptors import Descriptor
from actorrt.wire import frames, sockets
from actorrt.wire.attachments import Attachments
from actorrt.wire.auth import tls
from actorrt.wire.auth.handshake import ClientHandshake, Handshake
from actorrt.wire.auth.handshake_driver import HandshakeDriver
from actorrt.wire.background_io import LATER, io_thread
from actorrt.wire.frames import Buffer, ProtocolError, batch_frame, unpack
from actorrt.wire.memory import no_memory
from actorrt.wire.references import PINNED, Enclosure, receive_enclosure
from actorrt.wire.send_queue import SendQueue

logger = logging.getLogger("actorrt")

_READ_BYTES = 1 << 16  # Under malloc's threshold for a fresh mapping.
_FLUSH_AGAIN_S = 0.001
_ANCILLARY_BYTES = socket.CMSG_SPACE(16 * 4)
_RECEIVE_FLAGS = int(socket.MSG_CMSG_CLOEXEC)
_DESCRIPTORS_CUT = int(socket.MSG_CTRUNC)
_SEND_FLAGS = int(socket.MSG_NOSIGNAL)

open_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()


class Connection:
    """A message sent with buffers or descriptors arrives with a list of them appended.

    A message that this process has no memory or no descriptor for goes to `on_lost` instead, as its first
    fields and the error. Unless that returns True, the connection closes.
    """

    def __init__(
        self,
        sock: socket.socket,
        on_messages: Callable[[list[Any]], None],
        on_close: Callable[[Exception | None], None],
        handshake: Handshake | None = None,
        lock: _thread.RLock | None = None,
    ) -> None:
        """`lock` is held while it writes, reads and calls `on_messages`. Its owner may share its own."""
        self.on_messages = on_messages
        self.on_close = on_close
        self.on_lost: Callable[[list[Any], Exception], bool] | None = None
        self.on_proven: Callable[[], None] | None = None
        self.after_read: Callable[[], None] | None = None  # Unlike on_messages, it may read again.
        self.peer_holder = PINNED  # For whom the references that are sent here are counted.
        self.closed = False
        self.proven = handshake is None
        self.is_local = sockets.is_unix(sock)
        self._sock = sock
        self._fd = sock.fileno()
        self._encrypted = not isinstance(sock, socket.socket)
        self._loops: list[asyncio.AbstractEventLoop] = []
        self._readers: list[weakref.ref[Callable[[], bool]]] = []
        self._lock = lock or _thread.RLock()
        self._unwritable = False
        self._is_scheduled = False
        self._flushing_on: set[asyncio.AbstractEventLoop] = set()
        self._held: list[bytes] = []
        self._send_queue = SendQueue(sock)
        self._parser = frames.FrameParser()
        self._attachments = Attachments(self._send_queue)
        self._notices = self._attachments.notices
        self._handshake_driver = HandshakeDriver(sock, handshake) if handshake else None
        open_connections.add(self)

    def fileno(self) -> int:
        return self._fd

    def is_undelivered(self) -> bool:
        """Whether something that was written has yet to reach the peer's host."""
        with self._lock:
            if self._unwritable:
                return False
            return bool(self._send_queue.size_bytes or (not self.is_local and linux.unsent_bytes(self._fd)))

    def own_host(self) -> str:
        """The address of this host on the route to the peer."""
        return str(self._sock.getsockname()[0])

    @property
    def backlog_bytes(self) -> int:
        return self._send_queue.size_bytes

    def watch(self, loop: asyncio.AbstractEventLoop) -> None:
        """Read whenever this loop runs."""
        if loop not in self._loops and not self.closed:
            self._loops = [known for known in self._loops if not known.is_closed()] + [loop]
            reader = self.read
            self._readers = [known for known in self._readers if known()]
            self._readers.append(weakref.ref(reader, lambda _: self._on_reader_dropped(loop)))
            if _runs_elsewhere(loop):
                loop.call_soon_threadsafe(self._add_reader, loop, reader)
            else:
                loop.add_reader(self._fd, reader)

    def _add_reader(self, loop: asyncio.AbstractEventLoop, reader: Callable[[], bool]) -> None:
        with self._lock:
            if not self.closed:
                loop.add_reader(self._fd, reader)

    def _on_reader_dropped(self, loop: asyncio.AbstractEventLoop) -> None:
        """When a peer resets the socket, uvloop calls the reader once and then silently drops it."""
        if not self.closed and asyncio._get_running_loop() is loop:
            loop.call_soon(self._read_to_end)

    def _read_to_end(self) -> None:
        while self.read():
            pass
        self.close(ConnectionResetError("the peer reset the connection"))

    # Writing

    def queue(self, packed: bytes) -> None:
        """Keep a message for a flush that the caller is about to make."""
        self._held.append(packed)

    def hold(self, packed: bytes) -> int:
        """Keep a message for the next flush, or else the I/O thread. Returns how many are held."""
        self._held.append(packed)
        if not self._is_scheduled:
            self._schedule_io()
        return len(self._held)

    def write(self, packed: bytes) -> bool:
        """Send now. Returns False only if the peer is gone and certainly did not get the message."""
        with self._lock:
            if (
                self._held
                or self._notices
                or self._send_queue.size_bytes
                or not self.proven
                or self._unwritable
            ):
                if self._unwritable:
                    return False
                self._held.append(packed)
                self.flush()
                return True
            try:
                frame = batch_frame(packed, 1)
            except MemoryError:
                self._held.append(packed)
                self.flush()
                return not self._unwritable
            try:
                if (sent := self._sock.send(frame, _SEND_FLAGS)) < len(frame):
                    self._send_queue.add(memoryview(frame)[sent:])
                    self._schedule_io()
            except OSError:
                self._send_queue.add(frame)
                self.flush()
                return not self._unwritable
            except BaseException:
                self._break()
                raise
            return True

    def write_buffers(self, message: Any, buffers: Sequence[Buffer]) -> bool:
        """As `write`, with flat byte buffers, which the sender is free to change afterwards.

        The message's last field may be an `Enclosure`. After a MemoryError the peer gets nothing of the
        message, and the connection goes on.
        """
        with self._lock:
            if self._unwritable:
                return False
            if type(message[-1]) is Enclosure:
                message = (*message[:-1], message[-1].give_to(self.peer_holder))
            self._frame_held()
            is_queued = self._attachments.queue_joined(message, buffers)
            if not (is_queued or (self.is_local and self._attachments.queue_in_segment(message, buffers))):
                try:
                    self._write_blobs(buffers)
                except BaseException as error:
                    self._attachments.queue_carrier(None)
                    self.flush()
                    if isinstance(error, MemoryError):
                        raise no_memory("send a message", sum(map(len, buffers))) from None
                    raise
                self._attachments.queue_carrier(message)
            self.flush()
            return not self._unwritable

    def write_constant(self, message: Any, buffer: Buffer) -> None:
        """Send now, with a buffer that never changes and so needs no copy."""
        with self._lock:
            self._frame_held()
            self._attachments.queue_blobs([buffer])
            self._attachments.queue_carrier(message)
            self.flush()

    def _write_blobs(self, buffers: Sequence[Buffer]) -> None:
        """Send what the socket takes now, and queue a copy of the rest."""
        try:
            self._attachments.queue_blobs(buffers)
            if self.proven:
                self._send_queue.push()
        except BaseException as error:
            self._break()
            self._send_queue.discard()
            if not isinstance(error, OSError):
                raise
        self._send_queue.release_borrowed(2 * len(buffers))

    def write_fds(self, message: Any, fds: Sequence[int | Descriptor]) -> None:
        """Send now, with descriptors. This connection takes over those that are bare numbers."""
        with self._lock:
            self._frame_held()
            self._attachments.queue_carrier(
                message, [Descriptor(fd) if isinstance(fd, int) else fd for fd in fds]
            )
            self.flush()

    def flush(self) -> None:
        with self._lock:
            try:
                self._frame_held()
                if self.proven and not self._unwritable:
                    self._send_queue.push()
            except OSError:
                self._break()
            except BaseException:
                self._break()
                raise
            if self._unwritable:
                self._send_queue.discard()
            elif self._send_queue.size_bytes and not self._is_scheduled:
                self._schedule_io()

    def _break(self) -> None:
        """The stream cannot go on: the peer is gone, or an interrupt has cut a frame in two.

        What has arrived is still read, and then the reader closes the connection.
        """
        self._unwritable = True
        with contextlib.suppress(OSError):
            self._sock.shutdown(socket.SHUT_RDWR)

    def _frame_held(self) -> None:
        if self._notices:
            self._attachments.queue_notices()
        # Other threads and finalizers append without the lock, so only a counted prefix is taken.
        if count := len(self._held):
            batch = self._held[:count]
            del self._held[:count]
            self._send_queue.add_messages(batch)

    def _schedule_io(self) -> None:
        self._is_scheduled = True
        if io_thread.schedule(self):
            return
        self._is_scheduled = False  # A process that can start no thread flushes from its loops.
        for loop in set(self._loops) - self._flushing_on:
            self._flushing_on.add(loop)
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(loop.call_later, _FLUSH_AGAIN_S, self._flush_on, loop)

    def _flush_on(self, loop: asyncio.AbstractEventLoop) -> None:
        self._flushing_on.discard(loop)
        self.flush()

    def do_io(self) -> tuple[int, int] | None:
        with self._lock:
            self._is_scheduled = False
            if self.closed:
                return None
            if not self.proven:
                self._shake_hands()
                if self.proven:
                    self._wake_readers()
            self._attachments.drop_idle_segments()
            self._is_scheduled = True  # So that flush does not call the I/O thread to itself.
            self.flush()
            self._is_scheduled = False
            if self._unwritable:
                return None
            if self._send_queue.size_bytes or self._held or self._notices:
                return self._fd, select.POLLOUT if self.proven else select.POLLIN
            return LATER if self._attachments.has_idle_segments else None

    # The handshake, which the reader or the I/O thread advances

    def _shake_hands(self) -> None:
        assert self._handshake_driver is not None
        self.proven = self._handshake_driver.advance()
        if self._handshake_driver.failure:
            self._break()

    def _wake_readers(self) -> None:
        """A reader calls `on_proven`, and the peer may send nothing more that would wake one."""
        for loop in self._loops:
            with contextlib.suppress(RuntimeError):  # The loop is closed.
                loop.call_soon_threadsafe(self.read)

    def _read_handshake(self, driver: HandshakeDriver) -> bool:
        if not self.proven:
            self._shake_hands()
        self.flush()
        if driver.failure:
            self.close(driver.failure)
        elif self.proven:
            self._handshake_driver = None
            if self.on_proven:
                self.on_proven()
        return self.proven

    # Reading

    def read(self) -> bool:
        """Read once and deliver what is complete. Returns whether there may be more."""
        with self._lock:
            if self.closed:
                return False
            if self._handshake_driver is not None:
                return self._read_handshake(self._handshake_driver)
            try:
                parsed = self._receive()
                if parsed is None:
                    self.close(None)
                    return False
                for kind, body in parsed:
                    if kind == frames.MESSAGES:
                        try:
                            batch = unpack(body)
                        except MemoryError:
                            self._skip(kind, len(body), body)
                        else:
                            self.on_messages(batch)
                    else:
                        self._read_special(kind, body)
                    if self.closed:
                        return False
            except BlockingIOError:
                return False
            except Exception as error:
                if not isinstance(error, OSError) or isinstance(error, ProtocolError):
                    logger.warning("Closed a connection after a bad message: %r", error, exc_info=True)
                self.close(error)
                return False
            except BaseException:
                self.close(ConnectionAbortedError("reading was interrupted"))
                raise
        if self.after_read:
            self.after_read()
        return True

    def _receive(self) -> list[tuple[int, Buffer]] | None:
        parser = self._parser
        if parser.gap is not None and not self._encrypted:
            count = self._sock.recv_into(parser.gap)
            return parser.filled(count) if count else None
        if self.is_local:
            data, ancillary, flags, _ = self._sock.recvmsg(_READ_BYTES, _ANCILLARY_BYTES, _RECEIVE_FLAGS)
            if ancillary or flags & _DESCRIPTORS_CUT:  # One read never has those of two carriers.
                fds = [fd for _, _, rights in ancillary for fd in array.array("i", rights)]
                self._attachments.received_fds.append(fds)
        else:
            data = self._sock.recv(tls.READ_BYTES if self._encrypted else _READ_BYTES)
        return parser.feed(data) if data else None

    def _read_special(self, kind: int, body: Buffer) -> None:
        if kind == frames.BLOB:
            self._attachments.on_blob(body)
        elif kind == frames.NOTICES:
            self._attachments.on_notices(*unpack(body))
            if self._attachments.has_idle_segments and not self._is_scheduled:
                self._schedule_io()  # Which unmaps them if they stay idle.
        elif kind == frames.SKIPPED:
            self._skip(*frames.open_skipped(body))
        else:
            message, fd_count, segment_id, sizes = unpack(body)
            attached = self._attachments.take(fd_count, segment_id, sizes, self._notify_lender)
            if message is None:  # Its sender gave it up.
                return
            message[-1] = receive_enclosure(message[-1])
            if isinstance(attached, Exception):
                self._lose(message, attached)
            else:
                message.append(attached)
                del attached  # So that only the message keeps a segment on loan.
                self.on_messages([message])

    def _skip(self, kind: int, size: int, start: Buffer) -> None:
        error = no_memory("receive a message", size)
        if kind == frames.BLOB:
            self._attachments.blob_error = error
        else:
            self._lose(frames.leading_fields(start) if kind == frames.MESSAGES else [], error)

    def _lose(self, fields: list[Any], error: Exception) -> None:
        if not (len(fields) > 1 and self.on_lost and self.on_lost(fields, error)):
            raise error

    def _notify_lender(self, segment_id: int, notice: int) -> None:
        if not self.closed:
            self._notices.append((segment_id, notice))
            if not self._is_scheduled:
                self._schedule_io()

    # Closing

    def close(self, error: Exception | None = None) -> None:
        with self._lock:
            if self.closed:
                return
            elsewhere = [loop for loop in self._loops if _runs_elsewhere(loop)]
            for loop in self._loops:
                if not (loop.is_closed() or loop in elsewhere):
                    loop.remove_reader(self._fd)
            self.flush()
            if elsewhere:  # The descriptor's number stays taken until those loops have let go of it.
                self._break()
                descriptor = Descriptor(self._sock.detach())
                for loop in elsewhere:
                    with contextlib.suppress(RuntimeError):  # The loop has closed meanwhile.
                        loop.call_soon_threadsafe(_remove_reader, loop, descriptor)
            self.abandon()
            self.on_close(error)

    def abort(self, error: Exception) -> None:
        """Close, and keep the kernel from delivering later what it still holds."""
        self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close(error)

    def abandon(self) -> None:
        """Let go of the socket without touching any loop, whose poller a forked child shares."""
        self.closed = self._unwritable = True
        self._loops, self._readers = [], []
        self._sock.close()
        self._send_queue.discard()
        self._attachments.close()
        self.on_lost = None

    def __del__(self) -> None:
        if not self.closed:
            self.abandon()


def _runs_elsewhere(loop: asyncio.AbstractEventLoop) -> bool:
    return loop.is_running() and loop is not asyncio._get_running_loop()


def _remove_reader(loop: asyncio.AbstractEventLoop, descriptor: Descriptor) -> None:
    loop.remove_reader(descriptor.fd)


def dial(
    address: str,
    token: bytes,
    service: str,
    on_messages: Callable[[list[Any]], None],
    on_close: Callable[[Exception | None], None],
    lock: _thread.RLock | None = None,
) -> Connection:
    """Start to connect. What is written meanwhile leaves once both ends are proven."""
    sock = tls.secure(sockets.start_connecting(address), server_side=False)
    connection = Connection(sock, on_messages, on_close, ClientHandshake(token, service), lock)
    connection.peer_holder = service  # A worker's service is its id.
    return connection


def _abandon_all() -> None:
    """A forked child must neither take its parent's messages nor keep its sockets open."""
    for connection in list(open_connections):
        connection._lock = _thread.RLock()
        connection.abandon()
    open_connections.clear()


forks.after_fork(_abandon_all)
