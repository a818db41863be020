"""Calling the user's callbacks, in the caller's process."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from actorrt.runs.records import Record, Reported

_HOOKS = ("on_trial_start", "on_trial_result", "on_trial_end", "on_step_end", "on_run_end")

# Gives the hook that a record calls for, and the position of its trial, or else None.
HookOf = Callable[[Record], tuple[str, int] | None]


class Callbacks:
    def __init__(self, callbacks: Iterable[object] | None) -> None:
        if callbacks is not None and not isinstance(callbacks, Iterable):
            raise TypeError(f"callbacks must be a list of objects, not {callbacks!r}.")
        listed = list(callbacks or ())
        for callback in listed:
            if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in _HOOKS):
                raise TypeError(f"A callback is an object with any of {', '.join(_HOOKS)}, not {callback!r}.")
        self._methods = {hook: [getattr(c, hook) for c in listed if hasattr(c, hook)] for hook in _HOOKS}
        self._count = len(listed)
        self._trials: Sequence[Any] = ()

    def __len__(self) -> int:
        return self._count

    def bind(self, trials: Sequence[Any], hook_of: HookOf) -> None:
        """Set the trials that callbacks are given. A training run gives its `Result` as the only one."""
        self._trials, self._hook_of = trials, hook_of

    async def on_record(self, record: Record) -> None:
        if found := self._hook_of(record):
            results = [record.result] if isinstance(record, Reported) else []
            await self._call(found[0], self._trials[found[1]], *results)

    async def on_step_end(self) -> None:
        await self._call("on_step_end", self._trials)

    async def on_run_end(self) -> None:
        await self._call("on_run_end", self._trials)

    async def _call(self, hook: str, *args: Any) -> None:
        for method in self._methods[hook]:
            returned = method(*args)
            if inspect.isawaitable(returned):
                await returned
