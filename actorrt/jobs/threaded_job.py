"""A job that is followed on a thread of its own, so that it outlives the loop which submitted it."""

import asyncio
import concurrent.futures
import contextlib
import sys
import threading
from abc import abstractmethod

from actorrt.jobs.job import Job, Status, SubmitOptions
from actorrt.jobs.replicas import Replica
from actorrt.runs.formatting.text import tell
from actorrt.storage import log_files


async def outcome(future: "concurrent.futures.Future[None]") -> None:
    await asyncio.shield(asyncio.wrap_future(future))


class ThreadedJob(Job):
    _status: Status

    def __init__(self, replicas: list[Replica], options: SubmitOptions) -> None:
        super().__init__(replicas)
        self._options = options
        self._admitted = concurrent.futures.Future[None]()
        self._cancelled = concurrent.futures.Future[None]()
        self._ended = concurrent.futures.Future[None]()

    async def _start(self) -> Job:
        threading.Thread(target=self._host, name=f"actorrt job {self.id}", daemon=True).start()
        try:
            await outcome(self._admitted)
        except BaseException:
            await self.cancel()
            raise
        return self

    async def status(self) -> Status:
        return self._status

    async def wait(self) -> Status:
        await outcome(self._ended)
        return self._status

    async def cancel(self) -> Status:
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._cancelled.set_result(None)
        return await self.wait()

    @abstractmethod
    async def _run(self) -> None:
        """Run the job to its end. What is raised before it is `_admitted` is raised by `submit`."""

    @abstractmethod
    def _last_status(self, failure: Exception | None) -> Status: ...

    @abstractmethod
    def _log_path(self, key: int) -> str: ...

    async def _read_log(self, key: int, start: int) -> log_files.LogPart:
        return await asyncio.to_thread(log_files.read, self._log_path(key), start, sys.maxsize)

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

    def _say(self, text: str) -> None:
        if self._options.progress:
            tell(text)
