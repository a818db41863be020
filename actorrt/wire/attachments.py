"""The buffers and descriptors that travel with messages on one connection.

Such a message has a carrier frame. Its buffers are in a shared segment, or else in blob frames before it.
"""

import os
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from actorrt._util import descriptors
from actorrt._util.descriptors import Descriptor
from actorrt.wire import broadcast, frames, shared_memory
from actorrt.wire.frames import Buffer
from actorrt.wire.send_queue import SendQueue

_JOINED_BYTES_MAX = 1 << 14


class Attachments:
    """It queues frames and takes in frames. Its connection holds the lock, and does the I/O."""

    def __init__(self, send_queue: SendQueue) -> None:
        self.notices: list[tuple[int, int]] = []  # For the peer's lender. Any thread may append.
        self.received_fds: deque[list[int]] = deque()  # What arrived of each carrier's.
        self.blob_error: Exception | None = None  # Why a blob of the next carrier was skipped.
        self._send_queue = send_queue
        self._blobs: list[memoryview] = []
        self._lender: shared_memory.Lender | None = None
        self._broadcasts: broadcast.BroadcastLender | None = None
        self._borrower: shared_memory.Borrower | None = None

    # Sending

    def queue_in_segment(self, message: Any, buffers: Sequence[Buffer]) -> bool:
        """Queue a message with its buffers in shared memory. Returns False if no segment is to be used."""
        sizes = [len(buffer) for buffer in buffers]
        if type(buffers) is broadcast.Broadcast:
            self._broadcasts = self._broadcasts or broadcast.BroadcastLender()
            if loan_id := self._broadcasts.lend(buffers):
                self._send_queue.add_frame(frames.CARRIER, [message, 1, loan_id, sizes], [buffers.memory])
                return True
        if sum(sizes) < shared_memory.SHARED_BYTES_MIN:
            return False
        self._lender = self._lender or shared_memory.Lender()
        if filled := self._lender.fill(buffers):
            fds = [] if filled[1] is None else [filled[1]]
            self._send_queue.add_frame(frames.CARRIER, [message, len(fds), filled[0], sizes], fds)
        return bool(filled)

    def queue_joined(self, message: Any, buffers: Sequence[Buffer]) -> bool:
        """Queue small buffers and their message for a single write. Returns False if they are not small."""
        if sum(map(len, buffers)) > _JOINED_BYTES_MAX:
            return False
        parts = [
            *((frames.BLOB, it) for it in buffers),
            (frames.CARRIER, frames.pack([message, 0, None, None])),
        ]
        self._send_queue.add(b"".join(frames.header(kind, len(body)) + body for kind, body in parts))
        return True

    def queue_blobs(self, buffers: Sequence[Buffer]) -> None:
        """Queue two chunks for each buffer, without a copy."""
        for buffer in buffers:
            self._send_queue.add(frames.header(frames.BLOB, len(buffer)))
            self._send_queue.add(memoryview(buffer))

    def queue_carrier(self, message: Any, fds: Sequence[Descriptor] = ()) -> None:
        """Queue the message that the blobs or descriptors belong to. None makes the peer drop the blobs."""
        self._send_queue.add_frame(frames.CARRIER, [message, len(fds), None, None], fds)

    def queue_notices(self) -> None:
        count = len(self.notices)
        self._send_queue.add_frame(frames.NOTICES, [self.notices[:count], []])
        del self.notices[:count]

    def drop_idle_segments(self) -> None:
        if self._lender and (dropped := self._lender.drop_idle()):
            self._send_queue.add_frame(frames.NOTICES, [[], dropped])

    @property
    def has_idle_segments(self) -> bool:
        return bool(self._lender and self._lender.has_idle)

    # Receiving

    def on_blob(self, body: Buffer) -> None:
        self._blobs.append(memoryview(bytearray(body) if isinstance(body, bytes) else body))

    def on_notices(self, notices: list[tuple[int, int]], dropped: list[int]) -> None:
        if self._borrower:
            for segment_id in dropped:
                self._borrower.drop(segment_id)
        for segment_id, notice in notices:
            if lender := self._broadcasts if segment_id < 0 else self._lender:
                lender.on_notice(segment_id, notice)

    def take(
        self, fd_count: int, segment_id: int | None, sizes: list[int], notify: Callable[[int, int], None]
    ) -> list[Any] | Exception:
        """A carrier's buffers or descriptors, or why they are lost. `notify` is as for a `Borrower`."""
        blobs, error, self._blobs, self.blob_error = self._blobs, self.blob_error, [], None
        fds = self.received_fds.popleft() if fd_count and self.received_fds else []
        if len(fds) != fd_count:
            for fd in fds:
                os.close(fd)
            error = descriptors.exhausted()
            descriptors.raise_limit()
        if segment_id is None:
            return error or fds or blobs
        borrower = self._borrower = self._borrower or shared_memory.Borrower(notify)
        try:
            if error:
                raise error
            if segment_id < 0:
                return broadcast.borrow(segment_id, fds[0], sizes, notify)
            if fds:
                borrower.add(segment_id, fds[0])
            return borrower.borrow(segment_id, sizes)
        except (OSError, MemoryError) as cause:
            if not isinstance(cause, MemoryError):  # Otherwise it was mapped, and its loan has ended.
                borrower.refuse(segment_id)
            return shared_memory.explain_shortage(cause.with_traceback(None), "receive a message", sum(sizes))

    def close(self) -> None:
        while self.received_fds:
            for fd in self.received_fds.pop():
                os.close(fd)
        if self._borrower:
            self._borrower.drop_all()
        self._lender = self._broadcasts = None
