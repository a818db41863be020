"""The public `Executor`. It takes the keywords of `options`, so it lies above that."""

from typing import Any

from actorrt import _options
from actorrt.tasks.executor import TaskExecutor


class Executor(TaskExecutor):
    """A `concurrent.futures.Executor` that runs each function as a task. It replaces `ProcessPoolExecutor`.

    As with a process pool, a future can be cancelled only before it starts, and Python waits at exit for
    pending futures. These things differ:

    - A crash fails one future, with `ActorDied`, and the executor keeps working.
    - Lambdas and a notebook's functions work. There is no `initializer`, since a task gets the program's
      state.
    - Done-callbacks run one at a time on the executor's own thread, and may wait for other futures.
    - `submit` pauses while the arguments of waiting tasks take more than 512 MiB.
    - Ctrl-C inside the `with` block stops all tasks.

    Args:
        max_workers: The most tasks that run at once. The default is as many as the cluster has room for.
        **options: Keywords of `actorrt.options` that apply to tasks, such as `num_gpus` or `max_retries`.

    Example:
        ```python
        with actorrt.init(), actorrt.Executor(max_workers=2) as executor:
            assert list(executor.map(pow, [2, 3], [2, 2])) == [4, 9]
        ```
    """

    def __init__(self, max_workers: int | None = None, **options: Any) -> None:
        super().__init__(_options.options(**options)._task_settings, max_workers)
