"""A submitted application, whichever engine runs it."""

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Generator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from actorrt.jobs.replicas import Replica
from actorrt.runs.records import EndState
from actorrt.storage import log_files

State = Literal["PENDING", "RUNNING", "SUCCEEDED", "FAILED", "CANCELLED"]

_LOG_POLL_S = 0.1


class SubmitOptions(NamedTuple):
    """The keywords of `submit`."""

    grace_s: float
    storage: str | None  # An absolute path.
    progress: bool


@dataclass(frozen=True)
class ReplicaStatus:
    state: State
    restarts: int = 0
    node_id: str | None = None


@dataclass(frozen=True)
class Status:
    state: State
    message: str  # Why it has failed, or what it waits for.
    restarts: int  # The retries that it has spent.
    roles: dict[str, list[ReplicaStatus]]

    @property
    def has_ended(self) -> bool:
        return self.state not in ("PENDING", "RUNNING")


async def outcome(future: "concurrent.futures.Future[Any]") -> Any:
    return await asyncio.shield(asyncio.wrap_future(future))


class Job(ABC):
    """What `submit` returns. `id` is the value of `macros.app_id`.

    A thread of its own follows it, so it outlives the event loop that submitted it.
    """

    _status: Status

    def __init__(self, replicas: list[Replica], options: SubmitOptions) -> None:
        self.id = replicas[0].app_id
        self._replicas = replicas
        self._options = options
        self._admitted = concurrent.futures.Future[None]()
        self._stop_request = concurrent.futures.Future[tuple[EndState, str]]()
        self._ended = concurrent.futures.Future[None]()

    async def status(self) -> Status:
        return self._status

    async def wait(self) -> Status:
        """Return how it ended, once nothing of it is left running. Cancelling this leaves the job alone.

        If its engine stays out of reach, this raises an `ActorrtError`. The job goes on, and so does the
        attempt to follow it.
        """
        await outcome(self._ended)
        return self._status

    async def cancel(self) -> Status:
        """Send each command SIGTERM, and SIGKILL after the grace period. Then return as `wait` does."""
        self._ask_to_stop("cancelled", "It was cancelled.")
        return await self.wait()

    def logs(self, role: str, replica: int = 0) -> "Logs":
        """Await it for one replica's output so far, or follow its lines to the end with `async for`."""
        for key, candidate in enumerate(self._replicas):
            if (candidate.role, candidate.number) == (role, replica):
                return Logs(self, self._log_path(key))
        counts = Counter(candidate.role for candidate in self._replicas)
        known = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise ValueError(f"There is no replica {replica!r} of {role!r}. They count from 0, and {known}.")

    async def _start(self) -> Self:
        threading.Thread(target=self._host, name=f"actorrt job {self.id}", daemon=True).start()
        try:
            await outcome(self._admitted)
        except BaseException:
            await self.cancel()
            raise
        return self

    def _ask_to_stop(self, state: EndState, reason: str) -> None:
        """`state` is for its run. Its status is CANCELLED in either case."""
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._stop_request.set_result((state, reason))

    def _host(self) -> None:
        failure = None
        try:
            asyncio.run(self._run())
        except Exception as error:
            failure = error
        self._status = self._last_status(failure)
        if failure and not self._admitted.done():
            self._admitted.set_exception(failure)
        self._ended.set_result(None)

    @abstractmethod
    async def _run(self) -> None:
        """Run the job to its end. What is raised before it is `_admitted` is raised by `submit`."""

    @abstractmethod
    def _last_status(self, failure: Exception | None) -> Status: ...

    @abstractmethod
    def _log_path(self, key: int) -> str:
        """The file with what `_replicas[key]` has printed, in all its attempts."""


class Logs:
    def __init__(self, job: Job, path: str) -> None:
        self._job = job
        self._path = path

    async def _read(self, start: int) -> log_files.LogPart:
        return await asyncio.to_thread(log_files.read, self._path, start, sys.maxsize)

    def __await__(self) -> Generator[Any, None, str]:
        return (yield from self._read(0).__await__()).text

    async def __aiter__(self) -> AsyncIterator[str]:
        start, rest, has_ended = 0, "", False
        while not has_ended:
            has_ended = (await self._job.status()).has_ended  # First, so that the last read has everything.
            text, start, _ = await self._read(start)
            *lines, rest = (rest + text).split("\n")
            for line in lines:
                yield line
            if not (text or has_ended):
                await asyncio.sleep(_LOG_POLL_S)
        if rest:
            yield rest
