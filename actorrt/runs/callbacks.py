"""Calling the user's callbacks, in the caller's process."""

import inspect
from collections.abc import Iterable, Sequence
from typing import Any

_HOOKS = ("on_trial_start", "on_trial_result", "on_trial_end", "on_step_end", "on_run_end")


class Callbacks:
    def __init__(self, callbacks: Iterable[object] | None) -> None:
        if callbacks is not None and not isinstance(callbacks, Iterable):
            raise TypeError(f"callbacks must be a list of objects, not {callbacks!r}.")
        listed = list(callbacks or ())
        for callback in listed:
            if isinstance(callback, type) or not any(hasattr(callback, hook) for hook in _HOOKS):
                raise TypeError(f"A callback is an object with any of {', '.join(_HOOKS)}, not {callback!r}.")
        self._methods = {hook: [getattr(c, hook) for c in listed if hasattr(c, hook)] for hook in _HOOKS}
        self._trials: Sequence[Any] = ()

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, *exc_info: object) -> None:
        await self.on_run_end()

    async def call(self, hook: str, *args: Any) -> None:
        for method in self._methods[hook]:
            returned = method(*args)
            if inspect.isawaitable(returned):
                await returned

    async def on_step_end(self, trials: Sequence[Any]) -> None:
        self._trials = trials
        await self.call("on_step_end", trials)

    async def on_run_end(self) -> None:
        await self.call("on_run_end", self._trials)

    async def on_record(self, record: list[Any], trial: Any) -> None:
        if record[0] == "result":
            await self.call("on_trial_result", trial, record[2])
        elif record[0] == "running":
            await self.call("on_trial_start", trial)
        elif record[0] in ("terminated", "error"):
            await self.call("on_trial_end", trial)
