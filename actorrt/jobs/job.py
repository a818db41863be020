"""A submitted application, whichever engine runs it."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple

from actorrt.jobs.replicas import Replica
from actorrt.storage.log_files import LogPart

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


class Job(ABC):
    """What `submit` returns. `id` is the value of `macros.app_id`."""

    def __init__(self, replicas: list[Replica]) -> None:
        self.id = replicas[0].app_id
        self._replicas = replicas

    @abstractmethod
    async def status(self) -> Status: ...

    @abstractmethod
    async def wait(self) -> Status:
        """Return how it ended, once nothing of it is left running. Cancelling this leaves the job alone.

        If its engine stays out of reach, this raises an `ActorrtError`. The job goes on, and so does the
        attempt to follow it.
        """

    @abstractmethod
    async def cancel(self) -> Status:
        """Send each command SIGTERM, and SIGKILL after the grace period. Then return as `wait` does."""

    def logs(self, role: str, replica: int = 0) -> "Logs":
        """Await it for one replica's output so far, or follow its lines to the end with `async for`."""
        for key, candidate in enumerate(self._replicas):
            if (candidate.role, candidate.number) == (role, replica):
                return Logs(self, partial(self._read_log, key))
        counts = Counter(candidate.role for candidate in self._replicas)
        known = ", ".join(f"{name!r} has {count}" for name, count in counts.items())
        raise ValueError(f"There is no replica {replica!r} of {role!r}. They count from 0, and {known}.")

    @abstractmethod
    async def _read_log(self, key: int, start: int) -> LogPart:
        """What `_replicas[key]` has printed, in all its attempts, from that position on."""


class Logs:
    def __init__(self, job: Job, read: Callable[[int], Awaitable[LogPart]]) -> None:
        self._job = job
        self._read = read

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
