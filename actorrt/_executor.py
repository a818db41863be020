"""The public `Executor`. It takes the keywords of `options`, so it lies above that."""

from typing import Any

from actorrt import _options
from actorrt.tasks.executor import TaskExecutor


class Executor(TaskExecutor):
    """A `concurrent.futures.Executor` that runs each function as a task, with the given `options`.

    At most `max_workers` run at a time, and by default as many as the cluster has room for.
    """

    def __init__(self, max_workers: int | None = None, **options: Any) -> None:
        super().__init__(_options.options(**options)._task_settings, max_workers)
