"""Importing this registers the joblib backend "actorrt", which runs each batch of calls as a task."""

import functools
import itertools
import operator
from collections import ChainMap
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import register_parallel_backend
from joblib.parallel import AutoBatchingMixin, FallbackToBackend, ParallelBackendBase, ThreadingBackend

from actorrt import _options
from actorrt.actors.client import lifecycle
from actorrt.actors.client.nodes import nodes
from actorrt.actors.client.objects import ByValue, put_now
from actorrt.actors.loops import block, outside_loop
from actorrt.actors.serialization import pickling
from actorrt.actors.state.sending import Packer
from actorrt.tasks import program_state
from actorrt.tasks.executor import TaskExecutor
from actorrt.tasks.functions import PackedFunction
from actorrt.tasks.pool import Pool
from actorrt.tasks.settings import TaskSettings
from actorrt.tasks.submitting import current_pools, start_task

SHARED_BYTES_MIN = 1 << 20
_BATCHES_REMEMBERED = 4
_NUMBERS = (int, float, bool, type(None))
_NESTED_OPTIONS = ("env", "label_selector", "max_retries")  # Not resources, which the outer tasks hold.

Item = tuple[Any, tuple[Any, ...], dict[str, Any]]  # A function, its arguments and its keywords.


class ActorrtBackend(AutoBatchingMixin, ParallelBackendBase):
    """Its keywords are those of `actorrt.options`."""

    supports_retrieve_callback = True

    def __init__(self, nesting_level: int | None = None, **options: Any) -> None:
        super().__init__(nesting_level=nesting_level)
        self._options = options
        self._settings = _options.options(**options)._task_settings
        self._parallel_id: int | None = None
        self._batches: _Batches | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(ActorrtBackend, **self._options), (self.nesting_level,)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs cannot be 0. Give a positive number, or -1 for all the cluster's CPUs.")
        if n_jobs is None or n_jobs > 0:
            return n_jobs or 1
        lifecycle.session_or_default()
        with outside_loop():
            cpus = int(sum(node.resources.get("CPU", 0) for node in block(nodes()) if node.alive))
        # With 1, joblib would run everything in the caller, although the cluster may be elsewhere.
        return max(cpus + 1 + n_jobs, 2 if n_jobs == -1 else 1)

    def configure(self, n_jobs: int = 1, parallel: Any = None, prefer: str | None = None, **_: Any) -> int:
        if self.nesting_level and prefer == "threads":
            raise FallbackToBackend(ThreadingBackend(nesting_level=self.nesting_level))
        if self._parallel_id != id(parallel):
            # All in one `parallel_config` are given the same backend, and several may be under way at once.
            own = ActorrtBackend(self.nesting_level, **self._options)
            own._parallel_id = id(parallel)
            raise FallbackToBackend(own)
        self.parallel, count = parallel, self.effective_n_jobs(n_jobs)
        if n_jobs != -1:
            self._settings = self._settings.limited_to(count)
        return count

    def get_nested_backend(self) -> tuple[Any, None]:
        if self.nesting_level:
            return super().get_nested_backend()[0], None
        kept = {name: self._options[name] for name in _NESTED_OPTIONS if name in self._options}
        return ActorrtBackend(1, **kept), None

    def start_call(self) -> None:
        # After an error, joblib keeps the batches that it had not submitted, and would add their results.
        while not self.parallel._ready_batches.empty():
            self.parallel._ready_batches.get()
        self._batches = _Batches(self._settings)

    def submit(self, func: Any, callback: Callable[[Future[Any]], object] | None = None) -> Future[Any]:
        future: Future[Any] = Future()
        try:
            assert self._batches is not None
            future = self._batches.submit_batch(func)
        except Exception as error:  # In a callback it would only be logged, and the caller would hang.
            future.set_exception(error)
        if callback is not None:
            future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, future: Future[Any]) -> Any:
        return future.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        with self.parallel._lock:  # A callback may be in the middle of a submit.
            batches = self._batches
        if batches is not None:
            batches._abort()

    def stop_call(self) -> None:
        if self._batches is not None:
            self._batches.shutdown(wait=False)
        self._batches = None

    def terminate(self) -> None:
        self.reset_batch_stats()


class _Batches(TaskExecutor):
    """The tasks of one call of a `Parallel`.

    joblib submits the first batch on the caller's thread, and most others from callbacks, where
    thread-local settings differ. So the program's state is taken once, with the first.
    """

    def __init__(self, settings: TaskSettings) -> None:
        super().__init__(settings)
        self._target: tuple[Pool, PackedFunction] | None = None
        self._seeded = program_state.pack_seeds(is_shared=True)
        self._numbers = itertools.count(1)
        self._arguments = _SharedArguments()

    def submit_batch(self, batch: Any) -> Future[Any]:
        originals, is_first = batch.items, self._target is None
        batch.items = self._arguments.replace_in(originals, is_first)
        if self._target is None:
            function = _pack_runner(originals, batch.items)
            self._target = current_pools().pool_for(self._settings, function, ()), function
        pool, function = self._target
        stream = next(self._numbers)
        return self._follow(start_task(pool, self._settings, function, (batch,), (), self._seeded, stream))


def _pack_runner(originals: list[Item], sent: list[Item]) -> PackedFunction:
    """A function that calls a batch. It has the name of the first batch's, and needs the same modules."""
    used: list[object] = [ActorrtBackend]
    for fn, args, kwargs in originals:
        used += [fn, *map(type, args), *map(type, kwargs.values())]
    packer = Packer([])
    _, imports = packer.dumps((used, sent), parts=[("the batch", originals)])
    return PackedFunction(originals[0][0], packer, pickling.dumps(operator.call), imports, [])


class _SharedArguments:
    """Puts a large function or argument that many batches have, such as X, so that it travels once."""

    def __init__(self) -> None:
        # By id: the value, and what is sent for it. That is None while the value has come only once.
        self._seen: ChainMap[int, tuple[Any, Any]] = ChainMap()

    def replace_in(self, items: list[Item], is_first: bool) -> list[Item]:
        """A value is shared when it comes again. Those of the first batch are expected to."""
        seen = self._seen = ChainMap({}, *self._seen.maps[:_BATCHES_REMEMBERED])

        def replace(value: Any) -> Any:
            if type(value) in _NUMBERS:
                return value
            sent = known[1] if (known := seen.get(id(value))) else None
            if sent is None and (known or is_first):
                sent = _share_if_large(value)
            seen[id(value)] = value, sent
            return value if sent is None else sent

        return [
            (replace(fn), tuple(map(replace, args)), {name: replace(it) for name, it in kwargs.items()})
            for fn, args, kwargs in items
        ]


def _share_if_large(value: Any) -> Any:
    try:
        size_bytes = sum(map(len, pickling.dump_buffers(value, holds=[])))
    except Exception:
        return value  # Its task fails, with an error that names it.
    return ByValue(put_now(value)) if size_bytes >= SHARED_BYTES_MIN else value


register_parallel_backend("actorrt", ActorrtBackend)
