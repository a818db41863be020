"""actorrt's tasks, on a private cluster."""

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import actorrt
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import TaskSystem


class ActorrtTasks(TaskSystem):
    def running(self) -> AbstractAsyncContextManager[object]:
        return actorrt.init(num_cpus=CORES)

    def remote(self, function: Callable[..., Any]) -> Callable[..., Any]:
        submit = actorrt.submit
        return lambda *args: submit(function, *args)

    def isolated(self, function: Callable[..., Any]) -> Callable[..., Any]:
        submit = actorrt.options(isolate=True).submit
        return lambda *args: submit(function, *args)

    def map(
        self, function: Callable[..., Any], items: Iterable[Any], storage: Path | None
    ) -> AsyncIterator[Any]:
        if storage is None:
            return actorrt.map(function, items)
        return actorrt.map(function, items, name="benchmark", storage=storage)
