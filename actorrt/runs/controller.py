"""The actor that holds a run, on the head node. If it dies, it is restarted from the journal."""

import asyncio
import contextlib
import os
import time
from abc import ABC, abstractmethod
from typing import Any, ClassVar, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.actors.client.handle import current_actor
from actorrt.actors.client.spawning import kill
from actorrt.errors import ActorrtError
from actorrt.gang.control.driver import GangDriver
from actorrt.gang.control.owner import GangOwner
from actorrt.gang.control.starting import Launch
from actorrt.gang.program import Program
from actorrt.gang.rpc import own_endpoint
from actorrt.runs import source_copies
from actorrt.runs.inputs.parts import Fingerprint, differences, in_words
from actorrt.runs.opening import Record, Resume, RunKind, Settings
from actorrt.storage.files import is_url
from actorrt.storage.run_folder import journal_path

_NEWS_INTERVAL_S = 0.05  # The caller is woken this often at most, however fast results come.
_SILENCE_MAX_S = 1.0
_NEWS_RECORDS_MAX = 20_000
_UNREAD_RECORDS_MAX = 100_000  # Past this, a caller that is away is later served from the journal.
_LINGER_S = 10.0  # How long a detached controller that has finished waits for a caller that is following.


class Spec(NamedTuple):
    """All that a controller needs. A restarted one is given the same."""

    run: str
    settings: Settings
    resume: Resume
    program: Program
    details: Any  # For its kind of controller.
    holder: Any = None  # Of a detached run: the actor that owns what its ranks read.
    node_id: str = ""  # Where the controller is meant to be, and the folder with it.
    inputs: Fingerprint | None = None


class News(NamedTuple):
    records: list[Record]
    attachments: dict[int, bytes]  # Pickles that go with them, and that no journal holds.
    finished: bool


class RunController(ABC):
    kind: ClassVar[RunKind]

    def __init__(self, spec: Spec) -> None:
        self._spec, self.run = spec, spec.run
        self._check_folder_is_here()
        # Its successor needs the journal, and would find there that the ranks it lost had failed.
        worker_state.on_given_up = lambda: os._exit(1)
        self._settings, self._journal, records = self.kind.open(spec.run, spec.settings, spec.resume)
        try:
            self._core = self._recover(records)
        except Exception:
            self._journal.close()  # On remote storage, the next call then need not wait for the lease.
            raise
        call = ["open", spec.settings["created_by"]]
        self._earlier_count = next(
            (i for i, record in enumerate(records) if record[:2] == call), len(records)
        )
        if self._earlier_count == len(records):
            records.append([*call, time.time()])
            self._journal.append(records[-1:])
        self._unread = records  # Kept until the caller asks for later ones.
        self._read_count = 0
        self._error: Exception | None = None
        self._over = asyncio.Event()
        self._exported: asyncio.Future[None] | None = None
        self._followed_s = time.monotonic()
        self._driver = GangDriver(self._core, self, self._journal, own_endpoint())
        worker_state.count_run_events = self._count_events
        self._begin(records[self._earlier_count :])
        sources = None if self._core.is_finished() else spec.program.sources
        self._source_kept = sources and asyncio.create_task(source_copies.keep(spec.run, sources))
        self._ending = asyncio.create_task(self._end_by_itself()) if spec.holder else None

    @abstractmethod
    def _recover(self, records: list[Record]) -> GangOwner:
        """The core, as these records leave it."""

    @abstractmethod
    def _begin(self, own_records: list[Record]) -> None:
        """Start the core. The records are those of the user's present call, from its `open` on."""

    @abstractmethod
    def _attachments(self, records: list[Record]) -> dict[int, bytes]: ...

    @abstractmethod
    def folder_of(self, key: int) -> str: ...

    @abstractmethod
    def prepare_launch(self, key: int) -> Launch: ...

    def _export(self) -> None:  # noqa: B027
        """On a thread, at the end of a detached run: write what its caller would have."""

    def describe(self, call_id: str) -> tuple[Settings, int]:
        """The settings in force, and how many records were written before that call."""
        is_creator = call_id == self._spec.settings["created_by"]
        return self._settings, self._earlier_count if is_creator else self._read_count + len(self._unread)

    async def attach(self, wanted: Settings, resume: Resume, inputs: Fingerprint | None) -> bool:
        """Whether there is still something to follow. If not, the caller kills this actor, and resumes."""
        if self._over.is_set():
            await self._finish()
            return False
        self.kind.check_resumable(self.run, self._settings, wanted, resume)
        changes = differences(self._spec.inputs, inputs) if self._spec.inputs and inputs else []
        if changes or resume == "restart":
            how = f", with other inputs: {in_words(changes)}" if changes else ""
            raise self.kind.error(
                f"The {self.kind.name} in {self.run} is still running{how}. Stop it, or choose another name."
            )
        return True

    async def follow(self, read_count: int) -> News:
        """Return the journal's records from number `read_count` on, once there are some."""
        self._forget(read_count)
        await self._wait_for_news()
        if self._over.is_set():
            await self._finish_writing()
            self._journal.close()  # On remote storage, another machine then need not wait for the lease.
        if read_count < self._read_count:
            await asyncio.to_thread(self._journal.sync)
            everything = await asyncio.to_thread(self.kind.read_records, self.run)
            records = everything[read_count:]
        else:
            start = read_count - self._read_count
            # Only what a restarted controller would have too, or the caller's count would run ahead of it.
            lasting = max(0, len(self._unread) - self._journal.records_at_risk)
            records = self._unread[start : min(lasting, start + _NEWS_RECORDS_MAX)]
        if records and not (session.current().private or is_url(self.run)):
            await asyncio.to_thread(self._journal.sync)  # The caller may outlive a power cut here.
        self._followed_s = time.monotonic()
        if self._error is not None and not records:
            raise self._error
        has_all = read_count + len(records) >= self._read_count + len(self._unread)
        finished = self._over.is_set() and self._error is None and has_all
        return News(records, self._attachments(records), finished)

    def report(self, key: int, generation: int, rank: int, payload: bytes) -> None:
        self._driver.report(key, generation, rank, payload)

    async def report_and_wait(self, key: int, generation: int, rank: int, payload: bytes) -> int:
        return await self._driver.report_and_wait(key, generation, rank, payload)

    async def ask(self, key: int, generation: int, rank: int, payload: bytes) -> bytes:
        return await self._driver.ask(key, generation, rank, payload)

    async def interrupt(self) -> None:
        """Leave the run ready to be resumed. The caller kills this actor next."""
        self._driver.send(self._core.interrupt)
        await self._finish_writing()
        self._journal.close()

    def barrier(self) -> None:  # noqa: B027
        """A call to this returns once the calls that were queued before it have run."""

    async def catch_up(self) -> None:
        await current_actor().barrier()

    def on_flushed(self, records: list[Record]) -> None:
        self._unread += records
        if len(self._unread) > _UNREAD_RECORDS_MAX and time.monotonic() - self._followed_s > _LINGER_S:
            self._forget(self._read_count + len(self._unread))
        if self._core.is_finished():
            self._error = self._error or self._core.verdict
            self._over.set()

    def on_halted(self, error: Exception) -> None:
        self._error = self._error or self.kind.explain_halt(self.run, error)
        self._over.set()

    def _count_events(self) -> int | None:
        """From another thread, in a search for deadlocks. None if a deadline may yet end the wait."""
        has_budget = getattr(self._spec.details, "time_budget_s", None) is not None
        return None if has_budget or not self._driver.is_at_rest() else self._read_count + len(self._unread)

    def _check_folder_is_here(self) -> None:
        """Or a controller that has moved to a node with another disk would begin the run anew."""
        begin = worker_state.setup
        has_moved = begin is not None and begin.incarnation > 0 and begin.node_id != self._spec.node_id
        if has_moved and not is_url(self.run) and not os.path.isdir(journal_path(self.run)):
            raise self.kind.error(
                f"The {self.kind.name} has lost its controller's node, and {self.run} is not on the node "
                "that was to take over. Resume it where that folder is, or keep runs on shared storage."
            )

    def _forget(self, count: int) -> None:
        if count > self._read_count:
            del self._unread[: count - self._read_count]
            self._read_count = count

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
        if len(self._unread) >= _NEWS_RECORDS_MAX:
            return
        for _ in range(int(_SILENCE_MAX_S / _NEWS_INTERVAL_S)):
            try:
                async with asyncio.timeout(_NEWS_INTERVAL_S):
                    await self._over.wait()
                return
            except TimeoutError:
                if self._unread:
                    return
