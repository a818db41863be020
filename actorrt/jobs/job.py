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
    """The status of one replica of a job.

    Attributes:
        state: "PENDING", "RUNNING", "SUCCEEDED", "FAILED" or "CANCELLED".
        restarts: How many times the replica was restarted.
        node_id: The id of its node, or None if it has had none.
    """

    state: State
    restarts: int = 0
    node_id: str | None = None


@dataclass(frozen=True)
class Status:
    """The status of a job at one moment.

    Attributes:
        state: "PENDING", "RUNNING", "SUCCEEDED", "FAILED" or "CANCELLED". A job has succeeded when every
            replica has exited with 0.
        message: Why the job failed, or what it is waiting for.
        restarts: How many retries the job has used.
        roles: For each role, the status of each replica.
    """

    state: State
    message: str
    restarts: int
    roles: dict[str, list[ReplicaStatus]]

    @property
    def has_ended(self) -> bool:
        """Whether the job has succeeded, failed or been cancelled."""
        return self.state not in ("PENDING", "RUNNING")


async def outcome(future: "concurrent.futures.Future[Any]") -> Any:
    return await asyncio.shield(asyncio.wrap_future(future))


class Job(ABC):
    """A submitted application. `jobs.submit` returns one.

    A background thread follows the job, so you can use it after the event loop that submitted it has closed.

    Attributes:
        id: The value of `macros.app_id`, and the name of the job's folder in `storage`.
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
        """Return the job's current status."""
        return self._status

    async def wait(self) -> Status:
        """Wait until the job has ended, and return its final status. A failed job does not raise.

        Cancelling the wait does not cancel the job.

        Raises:
            ActorrtError: Slurm or Kubernetes could not be reached for many minutes. The job may still be
                running, and you can call `wait` again.
        """
        await outcome(self._ended)
        return self._status

    async def cancel(self) -> Status:
        """Send each replica SIGTERM, and SIGKILL after the grace period. Return the final status."""
        self._ask_to_stop("cancelled", "It was cancelled.")
        return await self.wait()

    def logs(self, role: str, replica: int = 0) -> "Logs":
        """Read one replica's stdout and stderr, from all its attempts.

        Await the result to get the output so far, or use `async for` to follow its lines until the job ends.

        Args:
            role: The role's name.
            replica: The replica's number in that role.
        """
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
