"""Submits a run to an engine and watches it. If watching fails, the run is left running."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Iterator

from actorrt.engines.base import GONE, ClusterRun, EngineError, Submitter, UnitState
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import describe_error

logger = logging.getLogger("actorrt")


class LostContact(EngineError):
    """The engine cannot be asked about a run, or told to stop it. The run was left as it is."""


class WatchedRun:
    def __init__(self, engine: Submitter, name: str) -> None:
        self.state = UnitState("pending")
        self._engine, self._name = engine, name

    async def submit(self, run: ClusterRun) -> None:
        try:
            await self._engine.submit(run)
        except Exception:  # The request may have worked despite the error, so the run is stopped.
            with contextlib.suppress(ActorrtError):  # It would hide the cause.
                await self._engine.stop(self._name)
            raise

    async def until_ended(self, on_state: Callable[[UnitState], None] = lambda _: None) -> UnitState:
        """Wait for the run's end. Raises `LostContact` once the engine has stopped retrying an outage."""
        while self.state.phase != "ended":
            with self._losing_contact(
                f"Cannot watch {self._name}", "The run was not cancelled, and goes on."
            ):
                self.state = (await self._engine.states()).get(self._name, GONE)
                on_state(self.state)
            await asyncio.sleep(0 if self.state.phase == "ended" else self._engine.poll_s)
        return self.state

    async def relay_output(self, write: Callable[[bytes], None]) -> None:
        """Pass on the run's output until its end. Errors are only reported."""
        has_failed = False
        try:
            async for data in self._engine.output(self._name):
                try:
                    write(data)
                except Exception as error:  # Reading goes on, or a run that writes to a pipe would block.
                    if not has_failed:
                        self._warn_of_output(error)
                    has_failed = True
        except Exception as error:
            self._warn_of_output(error)

    async def cancel(self) -> None:
        with self._losing_contact(f"Cannot cancel {self._name}", "The run may go on."):
            await self._engine.stop(self._name)

    async def clean_up(self) -> None:
        """Remove what is left of a run that the engine has reported as ended."""
        if self.state.phase != "ended" or self.state is GONE:  # An unlisted run may still be running.
            return
        try:
            await self._engine.stop(self._name)
        except (ActorrtError, OSError) as error:  # The run's outcome matters more.
            logger.warning("%s", self._report(f"{self._name} has ended, but cannot be removed", error, ""))

    @contextlib.contextmanager
    def _losing_contact(self, what: str, outcome: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise LostContact(self._report(what, error, outcome)) from error

    def _warn_of_output(self, error: Exception) -> None:
        logger.warning(
            "%s", self._report(f"Cannot show the output of {self._name}", error, "The run goes on.")
        )

    def _report(self, what: str, error: Exception, outcome: str) -> str:
        cause = str(error) if isinstance(error, ActorrtError) else describe_error(error)
        advice = f"{outcome} {self._engine.directions(self._name)}".strip()
        return f"{what}. {cause.rstrip('.')}.\n{advice}"
