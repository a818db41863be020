"""Whatever is a `concurrent.futures.Executor`, read with the blocking `result`."""

import functools
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

from benchmarks.harness.contract import CORES
from benchmarks.systems.base import TaskSystem


class ProcessPool(TaskSystem):
    def new_executor(self) -> Executor:
        return ProcessPoolExecutor(CORES)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        with self.new_executor() as self._executor:
            yield

    def remote(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return functools.partial(self._executor.submit, function)

    async def result(self, task: Any) -> Any:
        return task.result()

    async def results(self, tasks: list[Any]) -> list[Any]:
        return [task.result() for task in tasks]


class Loky(ProcessPool):
    def new_executor(self) -> Executor:
        from joblib.externals.loky import get_reusable_executor

        return get_reusable_executor(CORES)


class ActorrtExecutor(ProcessPool):
    def new_executor(self) -> Executor:
        import actorrt

        return actorrt.Executor(CORES)
