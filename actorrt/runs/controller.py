"""The actor that holds a run, on the head node. If it dies, it is restarted from the journal.

It owns what every kind of run meets in the same way: SIGTERM, a drain of its node, and requests to stop.
"""

import asyncio
import contextlib
import os
import signal
import time
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, ClassVar, NamedTuple

from actorrt._util.aio import OwnedTasks
from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.actors.client.context import context
from actorrt.actors.client.handle import current_actor
from actorrt.actors.client.spawning import kill
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.gang.control.driver import GangDriver
from actorrt.gang.control.starting import Launch
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.program import Program
from actorrt.gang.rpc import own_endpoint
from actorrt.runs import cancel_requests, source_copies
from actorrt.runs.core import RunCore
from actorrt.runs.inputs.parts import Fingerprint, differences, in_words
from actorrt.runs.kinds import Resume, RunKind
from actorrt.runs.records import EndState, Opened, Row, RunEnded, Settings
from actorrt.storage.files import is_url
from actorrt.storage.journal import Journal
from actorrt.storage.run_folder import journal_path
from actorrt.wire.codec import encode

_NEWS_INTERVAL_S = 0.05  # The caller is woken this often at most, however fast results come.
_SILENCE_MAX_S = 1.0
_NEWS_ROWS_MAX = 20_000
_UNREAD_ROWS_MAX = 100_000  # Past this, a caller that is away is later served from the journal.
_LINGER_S = 10.0  # How long a detached controller that has finished waits for a caller that is following.


class RunSpec(NamedTuple):
    """All that a controller needs. A restarted one is given the same."""

    run: str
    settings: Settings
    resume: Resume
    program: Program
    details: Any  # For its kind of controller.
    grace_s: float  # How long its ranks may take to save. A node that is sent SIGTERM waits that long.
    inputs: Fingerprint | None = None
    holder: Any = None  # Of a detached run: the actor that owns what its ranks read.
    node_id: str = ""  # Where the controller is meant to be, and the folder with it.

    @property
    def call_id(self) -> str:
        return str(self.settings["created_by"])


class News(NamedTuple):
    rows: list[Row]
    attachments: dict[int, bytes]  # Pickles that go with them, and that no journal holds.
    finished: bool


class RunController(ABC):
    kind: ClassVar[RunKind]
    moves_when_drained: ClassVar[bool] = True

    def __init__(self, spec: RunSpec) -> None:
        self._spec, self.run = spec, spec.run
        self._check_folder_is_here()
        # Its successor needs the journal, and would find there that the ranks it lost had failed.
        worker_state.on_given_up = lambda: os._exit(1)
        # An engine signals every process at once, and this one has yet to commit what the ranks then save.
        worker_state.on_sigterm = lambda: None
        self._settings, self._journal, rows = self.kind.open(spec.run, spec.settings, spec.resume)
        opened = encode(Opened(spec.call_id, time.time()))
        self._earlier_count = next((i for i, row in enumerate(rows) if row[:2] == opened[:2]), len(rows))
        new_rows = [opened] if self._earlier_count == len(rows) else []
        self._unread = rows + new_rows  # Kept until the caller asks for later ones.
        try:
            self._core = self._recover(self._unread)
        except Exception:
            self._journal.close()  # On remote storage, the next call then need not wait for the lease.
            raise
        self._journal.append(new_rows)
        self._read_count = 0
        self._error: Exception | None = None
        self._over = asyncio.Event()
        self._is_moving = False
        self._exported: asyncio.Future[None] | None = None
        self._followed_s = time.monotonic()
        self._driver = GangDriver(self._core, self, self._journal, own_endpoint())
        worker_state.count_run_events = self._count_events
        self._begin()
        sources = None if self._core.is_finished() else spec.program.sources
        self._source_kept = sources and asyncio.create_task(source_copies.keep(spec.run, sources))
        self._tasks = OwnedTasks()
        self._tasks.start(
            cancel_requests.serve(spec.run, spec.call_id, partial(self._driver.send, self._core.cancel))
        )
        if self.moves_when_drained:
            self._tasks.start(self._move_when_drained())
        if spec.holder:
            self._tasks.start(self._end_by_itself())

    # What a kind of run supplies

    @abstractmethod
    def _recover(self, rows: list[Row]) -> RunCore:
        """The core, as these rows leave it. They include the present call's `Opened`."""

    @abstractmethod
    def _begin(self) -> None:
        """Start the core."""

    @abstractmethod
    def folder_of(self, key: int) -> str: ...

    @abstractmethod
    def prepare_launch(self, key: int) -> Launch: ...

    def _attachments_of(self, rows: list[Row]) -> dict[int, bytes]:
        has_end = any(row[0] == RunEnded.__name__ for row in rows)
        return self._core.attachments if has_end else {}

    def _export(self) -> None:  # noqa: B027
        """On a thread, at the end of a detached run: write what its caller would have."""

    # Calls from the client

    def describe(self, call_id: str) -> tuple[Settings, int]:
        """The settings in force, and how many records were written before that call."""
        return self._settings, self._earlier_count if call_id == self._spec.call_id else self._row_count

    async def attach(self, wanted: Settings, resume: Resume, inputs: Fingerprint | None) -> bool:
        """Whether there is still something to follow. If not, the caller kills this actor, and resumes."""
        if self._core.ledger.end is not None or self._over.is_set():
            await self._over.wait()
            await self._finish()
            return False
        self.kind.check_resumable(self.run, self._settings, wanted, resume)
        changes = differences(self._spec.inputs, inputs) if self._spec.inputs and inputs else []
        if changes or resume == "restart":
            how = f", with other inputs: {in_words(changes)}" if changes else ""
            raise self.kind.error(
                f"The {self.kind.noun} in {self.run} is still running{how}. Stop it, or choose another name."
            )
        return True

    async def follow(self, read_count: int) -> News:
        """Return the journal's rows from number `read_count` on, once there are some."""
        self._forget(read_count)
        await self._wait_for_news()
        if self._over.is_set():
            await self._finish_writing()
            self._journal.close()  # On remote storage, another machine then need not wait for the lease.
        if read_count < self._read_count:
            await asyncio.to_thread(self._journal.sync)
            rows = (await asyncio.to_thread(self.kind.read_rows, self.run))[read_count:]
        else:
            start = read_count - self._read_count
            # Only what a restarted controller would have too, or the caller's count would run ahead of it.
            lasting = max(0, len(self._unread) - self._journal.records_at_risk)
            rows = self._unread[start : min(lasting, start + _NEWS_ROWS_MAX)]
        if rows and not (session.current().private or is_url(self.run)):
            await asyncio.to_thread(self._journal.sync)  # The caller may outlive a power cut here.
        self._followed_s = time.monotonic()
        if self._error is not None and not rows:
            raise self._error
        finished = self._over.is_set() and self._error is None and read_count + len(rows) >= self._row_count
        return News(rows, self._attachments_of(rows), finished)

    async def stop(self, state: EndState, reason: str) -> None:
        """Give the ranks their grace period, and then end the run so that it can be resumed."""
        if self._is_moving:  # With no answer, the call is repeated to the next controller.
            await asyncio.Event().wait()
        self._driver.send(self._core.stop, state, reason)
        self._driver.flush()

    def has_unstored_states(self) -> bool:
        return self._core.has_unstored_states and not self._over.is_set()

    async def store_states(self, reason: str) -> None:
        """Before `interrupt`: kill the ranks, and return once storage has their last states."""
        if self.has_unstored_states():
            self._driver.send(self._core.kill_ranks, reason)
            await self._over.wait()

    async def interrupt(self, reason: str) -> None:
        """Leave the run ready to be resumed. The caller kills this actor next."""
        self._driver.send(self._core.interrupt, reason)
        await self._finish_writing()
        self._journal.close()

    # Calls from the ranks

    def report(self, key: int, generation: int, rank: int, *payloads: bytes) -> None:
        self._driver.report(key, generation, rank, *payloads)

    async def report_and_wait(self, key: int, generation: int, rank: int, payload: bytes) -> int:
        return await self._driver.report_and_wait(key, generation, rank, payload)

    async def ask(self, key: int, generation: int, rank: int, payload: bytes) -> bytes:
        return await self._driver.ask(key, generation, rank, payload)

    # Calls from the driver

    def barrier(self) -> None:  # noqa: B027
        """A call to this returns once the calls that were queued before it have run."""

    async def catch_up(self) -> None:
        await current_actor().barrier()

    def on_flushed(self, rows: list[Row]) -> None:
        self._unread += rows
        if len(self._unread) > _UNREAD_ROWS_MAX and time.monotonic() - self._followed_s > _LINGER_S:
            self._forget(self._row_count)
        if self._core.is_finished():
            self._over.set()

    def on_halted(self, error: Exception) -> None:
        if self._error is None:
            self._error = self.kind.explain_halt(self.run, error)
            self._unread += record_halt(self._core, self._journal, self._error)
        self._over.set()

    @property
    def _row_count(self) -> int:
        return self._read_count + len(self._unread)

    def _count_events(self) -> int | None:
        """Count the records, for the thread that looks for deadlocks. None if a deadline may end the wait."""
        return None if self._core.has_deadline or not self._driver.is_at_rest() else self._row_count

    def _check_folder_is_here(self) -> None:
        """Refuse to go on where the run's folder is missing, since the run would begin anew there."""
        setup = worker_state.setup
        has_moved = setup is not None and setup.incarnation > 0 and setup.node_id != self._spec.node_id
        if has_moved and not is_url(self.run) and not os.path.isdir(journal_path(self.run)):
            raise self.kind.error(
                f"The {self.kind.noun} has lost its controller's node, and {self.run} is not on the node "
                "that was to take over. Resume it where that folder is, or keep runs on shared storage."
            )

    def _forget(self, count: int) -> None:
        if count > self._read_count:
            del self._unread[: count - self._read_count]
            self._read_count = count

    def _notice_drain(self) -> bool:
        if is_draining := context().preempting:
            self._driver.send(self._core.on_own_node_draining, context().node_id)
        return is_draining

    async def _move_when_drained(self) -> None:
        """Have the ranks save, and then exit, so that the head starts this controller on another node."""
        self._driver.on_refusal = self._notice_drain  # A drain may be why a trial has no node.
        while not self._notice_drain():
            await asyncio.sleep(TICK_S)
        while self._over.is_set() or not self._core.has_handed_over():
            await asyncio.sleep(TICK_S)
        self._is_moving = True
        await self._finish_writing()
        self._journal.close()
        worker_state.on_sigterm = None
        os.kill(os.getpid(), signal.SIGTERM)  # On a draining node, that spends no restart.

    async def _finish_writing(self) -> None:
        await self._driver.finish()
        if self._source_kept:
            await asyncio.shield(self._source_kept)

    async def _finish(self) -> None:
        await self._finish_writing()
        if self._exported is None:
            self._exported = asyncio.ensure_future(asyncio.to_thread(self._export))
        await asyncio.gather(self._exported, return_exceptions=True)
        await self._driver.close()
        with contextlib.suppress(ActorrtError):
            await kill(self._spec.holder)

    async def _end_by_itself(self) -> None:
        await self._over.wait()
        await self._finish()
        while (left_s := self._followed_s + _LINGER_S - time.monotonic()) > 0:
            await asyncio.sleep(left_s)
        await kill(current_actor())

    async def _wait_for_news(self) -> None:
        if len(self._unread) >= _NEWS_ROWS_MAX:
            return
        for _ in range(int(_SILENCE_MAX_S / _NEWS_INTERVAL_S)):
            try:
                async with asyncio.timeout(_NEWS_INTERVAL_S):
                    await self._over.wait()
                return
            except TimeoutError:
                if self._unread:
                    return


def record_halt(core: RunCore, journal: Journal, error: Exception) -> list[Row]:
    """Journal why the driver has halted, if the storage still takes that, and return the rows written."""
    is_from_outside = isinstance(error, ObjectLost) or session.current().failure
    rows = [encode(RunEnded("interrupted" if is_from_outside else "failed", str(error), time.time()))]
    if core.ledger.outcome not in ("failed", "cancelled", "interrupted"):
        with contextlib.suppress(OSError):
            journal.append(rows)
            return rows
    return []
