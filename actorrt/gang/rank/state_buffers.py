"""The shared memory that a rank copies its states into. The daemon holds it too, so it outlives the rank.

Fresh pages cost several times more than the copy, so two buffers stay mapped and take turns.
"""

import asyncio
import errno
import mmap
import os
import sys
from collections.abc import Callable, Container
from typing import Any

from actorrt._util import linux
from actorrt._util.descriptors import Descriptor, write_at
from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.gang.messages import part_id, states_prefix
from actorrt.resources.meters import check_free_memory
from actorrt.storage.checkpoint.state.file import CheckedState
from actorrt.wire import messages as m
from actorrt.wire.client import Attachment
from actorrt.wire.codec import Message

_CHECKED_BYTES = 128 << 20  # Other ranks may be taking memory too, so it looks again after this much.
_DEFERRED_BYTES_MIN = 1 << 18
_NO_MEMORY = (errno.ENOMEM, errno.ENOSPC, errno.EFBIG)


class _Buffer:
    """A file in memory, for a state to be written to."""

    def __init__(self) -> None:
        self.memory = Descriptor(linux.create_shared_memory(0, "actorrt-state"))
        self.state_id = ""
        self.size = 0
        self._view = memoryview(bytearray())
        self._position = self._expected_size = self._checked_size = 0
        self._error: Exception | None = None
        self._lasting: Container[int] = ()
        self._deferred: list[tuple[Any, Any]] = []

    def fill(self, state: CheckedState) -> None:
        self._position, self._expected_size, self._checked_size = 0, state.size, self.size
        self._lasting = state.lasting.keys() if "numpy" in sys.modules else ()
        try:
            state.write(self)
            if self._deferred:
                from actorrt.gang.rank.bulk_copy import copy_all

                copy_all(self._deferred)
        finally:
            self._lasting, self._deferred = (), []
        if self._error:
            raise self._error
        if self._position != self.size:
            os.ftruncate(self.memory.fd, self._position)
            self.size, self._view = self._position, self._view[: self._position]
        if self.size - len(self._view) > self.size // 64:
            self._view = memoryview(bytearray())
            self._view = memoryview(mmap.mmap(self.memory.fd, self.size, mmap.MAP_SHARED | mmap.MAP_POPULATE))

    def release(self) -> None:
        """Give the memory back now, though a traceback still holds this object."""
        self._view = memoryview(bytearray())
        os.ftruncate(self.memory.fd, 0)

    def write(self, data: Any) -> int:
        data, start = memoryview(data).cast("B"), self._position
        self._position += len(data)
        warm = self._view[start : self._position]
        if not (self._lasting and len(warm) >= _DEFERRED_BYTES_MIN and self._defer(warm, data)):
            warm[:] = data[: len(warm)]
        try:
            for offset in range(len(warm), 0 if self._error else len(data), _CHECKED_BYTES):
                self._write_cold(data[offset : offset + _CHECKED_BYTES], start + offset)
        except (OSError, MemoryError) as error:  # torch's writer would turn it into one that says nothing.
            self._error = error
        return len(data)

    def _defer(self, target: memoryview, data: memoryview) -> bool:
        """Leave data that will still be there for one copy on several threads, at the end."""
        from actorrt.gang.rank.bulk_copy import as_array

        if is_lasting := (source := as_array(data)).ctypes.data in self._lasting:
            self._deferred.append((as_array(target), source[: len(target)]))
        return is_lasting

    def _write_cold(self, data: memoryview, offset: int) -> None:
        if offset + len(data) > self._checked_size:
            check_free_memory(max(self._expected_size - offset, len(data)), "a state")
            self._checked_size = offset + _CHECKED_BYTES
        write_at(self.memory.fd, data, offset)

    def seek(self, position: int) -> int:
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def flush(self) -> None:
        pass


class StateBuffers:
    def __init__(self, controller: str, key: int, generation: int, rank: int) -> None:
        setup = worker_state.setup
        assert setup is not None
        self.node = setup.node_id, setup.node_address or setup.node_local_address
        self._controller, self._generation, self._rank = controller, generation, rank
        self._prefix = f"{states_prefix(controller, key)}{generation}/"
        # An actor's id, so that the states outlast a restart of it. Some controllers run in the caller.
        self._owner = controller.partition(".")[0] if "." in controller else setup.spec["job"]
        self._buffers: list[_Buffer] = []

    def hold(self, state: CheckedState, keep: list[str], count_reports: Callable[[], int]) -> str:
        """Overwrite any state but those to `keep`, and return the new one's id, which all ranks agree on."""
        free = [buffer for buffer in self._buffers if buffer.state_id not in keep]
        # A signal handler that reports in the meantime must not find this buffer.
        self._buffers = [buffer for buffer in self._buffers if buffer not in free]
        for buffer in free:  # First, so that whatever a daemon has is whole.
            _tell_daemon(m.DropStates(part_id(buffer.state_id, self._rank), self._generation, []))
        buffer = free[0] if free else _Buffer()
        try:
            buffer.fill(state)
        except (OSError, MemoryError) as error:
            buffer.release()
            if isinstance(error, OSError) and error.errno not in _NO_MEMORY:
                raise
            raise MemoryError(
                f"report(state=...) keeps two copies of this state of {state.size:,} bytes in memory, and "
                f"there is no room. {str(error).removesuffix('.') or 'None is left'}. Give the node more "
                "memory, or save into actorrt.new_checkpoint() and report that."
            ) from None
        buffer.state_id = f"{self._prefix}{count_reports()}/{self._controller}/"
        part = m.HoldState(
            part_id(buffer.state_id, self._rank), self._owner, self._generation, state.name, buffer.size
        )
        _tell_daemon(part, buffer.memory)
        self._buffers.append(buffer)
        return buffer.state_id


def _tell_daemon(message: Message, attached: Attachment = ()) -> None:
    current = session.current()
    asyncio.run_coroutine_threadsafe(current.ask_node(message, attached), current.loop).result()
