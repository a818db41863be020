"""The caller's side of every run: it starts or finds the controller, follows its journal, and stops it."""

import asyncio
import contextlib
import os
import signal
import threading
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from typing import Any, Protocol, Self

from actorrt.actors.client import session
from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.client.one_shot import prewarm
from actorrt.actors.client.spawning import Options, get_actor, kill, options
from actorrt.errors import ActorDied, ActorrtError, ObjectLost
from actorrt.gang.program import ProgramHolder, pack_data, shared
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.controller import News, RunController, RunSpec
from actorrt.runs.formatting.text import describe_error, tell
from actorrt.runs.ledger import Ledger
from actorrt.runs.records import RECORDS, EndState, Record, RunEnded
from actorrt.storage.journal import JournalError
from actorrt.storage.run_folder import journal_path

# Bounded, since a scheduler that crashes its process would do so for ever.
RESTARTS = {"max_restarts": 50, "max_retries": 50}
_INTERRUPT_TIMEOUT_S = 5.0


class Display(Protocol):
    def on_record(self, record: Record) -> None: ...

    def refresh(self) -> None: ...


class RunClient:
    """A caller's hold on one run. `async with` gives it a cluster, and `host` the run's controller."""

    def __init__(
        self, cls: type[RunController], callbacks: Callbacks | None = None, *, detached: bool = False
    ) -> None:
        self.kind = cls.kind
        self.attachments: dict[int, bytes] = {}
        self._cls = cls
        self.callbacks = Callbacks(None) if callbacks is None else callbacks
        self._detached = detached
        self._stack = contextlib.AsyncExitStack()
        self._was_terminated = False

    async def __aenter__(self) -> Self:
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._die_if_terminated)
            stack.push_async_callback(self.callbacks.on_run_end)
            await stack.enter_async_context(ensure_session())
            prewarm(options(), f"{self._cls.__module__}.{self._cls.__qualname__}", [self._cls.__module__])
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._stack.__aexit__(*exc_info)

    @contextlib.asynccontextmanager
    async def host(self, spec: RunSpec, data: Mapping[str, Any] | None = None) -> AsyncIterator[None]:
        """Start the run's controller, or attach to it. Unless it is detached, it ends with the block."""
        self._run = spec.run
        async with (_detached if self._detached else _owned)(self._cls, spec, data) as self.controller:
            with self._stopping_on_sigterm():
                self.settings, self._earlier_count = await self.controller.describe(spec.call_id)
                if self.settings.get("replaces") and self.settings["created_by"] == spec.call_id:
                    tell(f"The run that was in {spec.run} is kept as {self.settings['replaces']}, beside it.")
                yield

    async def follow(
        self, ledger: Ledger, display: Display, on_record: Callable[[Record, bool], None] | None = None
    ) -> RunEnded:
        """Fold the journal into `ledger` as it grows. `on_record` also learns whether a record is new."""
        read_count, finished, callbacks = 0, False, self.callbacks
        while not finished:
            rows, attachments, finished = await self._news(ledger, read_count)
            self.attachments.update(attachments)
            for record in map(RECORDS.decode, rows):
                ledger.apply(record)
                read_count += 1
                is_new = read_count > self._earlier_count
                if on_record:
                    on_record(record, is_new)
                if is_new:
                    display.on_record(record)
                    if callbacks:
                        await callbacks.on_record(record)
            if rows and read_count > self._earlier_count:
                await callbacks.on_step_end()
            if not finished:
                display.refresh()
        assert ledger.end is not None
        return ledger.end

    async def stop(self, state: EndState, reason: str) -> None:
        with contextlib.suppress(ActorrtError):  # `follow` meets the same error.
            await self.controller.stop(state, reason)

    def raise_if_stopped(self, end: RunEnded) -> None:
        """Raise for a run that was stopped, so that what it has so far is not taken for its result."""
        if end.state in ("cancelled", "interrupted"):
            how = "was cancelled." if end.state == "cancelled" else f"was stopped. {end.reason}"
            raise self.kind.error(f"The {self.kind.noun} in {self._run} {how} {self.kind.rerun_advice}")

    async def _news(self, ledger: Ledger, read_count: int) -> News:
        """Get the rows after `read_count`, from the controller or, if that has ended, from the journal."""
        try:
            news: News = await self.controller.follow(read_count)
            return news
        except (ActorDied, ObjectLost) as error:
            # A detached controller does not wait long for its caller, so it may have finished.
            with contextlib.suppress(JournalError, OSError):
                if rows := self.kind.read_rows(self._run)[read_count:]:
                    return News(rows, {}, False)
            if ledger.end is not None:
                return News([], {}, True)
            raise self.kind.error(
                f"The {self.kind.noun} in {self._run} lost its controller. {self.kind.rerun_advice} {error}"
            ) from error

    @contextlib.contextmanager
    def _stopping_on_sigterm(self) -> Iterator[None]:
        """Put off the death that SIGTERM means for this process, until the ranks have saved.

        A program's own handler is left alone. A second SIGTERM changes nothing, as engines send two.
        """
        is_main = threading.current_thread() is threading.main_thread()
        if self._detached or not is_main or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        loop = asyncio.get_running_loop()

        def on_sigterm(*_: object) -> None:
            self._was_terminated = True
            loop.call_soon_threadsafe(lambda: self.controller.stop("interrupted", "Its caller got SIGTERM."))

        signal.signal(signal.SIGTERM, on_sigterm)
        try:
            yield
        finally:
            if signal.getsignal(signal.SIGTERM) is on_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _die_if_terminated(self) -> None:
        if self._was_terminated:
            os.kill(os.getpid(), signal.SIGTERM)


def on_head_node(*, grace_s: float | None = None, run: str | None = None, **more: Any) -> Options:
    """Options for an actor on the head node. If that is sent SIGTERM, it keeps the actor for `grace_s`."""
    chosen = options(label_selector=[{NODE_ID_LABEL: session.current().head_node_id}, {}], **more)
    chosen._spec["grace_s"] = grace_s
    if run:
        chosen._spec["run"] = run
    return chosen


async def _spawn(cls: type[RunController], spec: RunSpec, **more: Any) -> Any:
    """Spawn the controller. If it loses its node before the run has begun, spawn it on the new head node."""
    current = session.current()
    while True:
        spec = spec._replace(node_id=current.head_node_id)
        try:
            return await on_head_node(run=spec.run, grace_s=spec.grace_s, **RESTARTS, **more).spawn(cls, spec)
        except cls.kind.error:
            await current.locate(wait=False)
            if current.head_node_id == spec.node_id or os.path.isdir(journal_path(spec.run)):
                raise


async def _share_and_spawn(
    cls: type[RunController], spec: RunSpec, data: Mapping[str, Any] | None, shares: contextlib.AsyncExitStack
) -> Any:
    """Share the program again if the node that held it dies before the controller has read it."""
    current = session.current()
    while True:
        node_id = current.head_node_id
        program = await shares.enter_async_context(shared(spec.program, data))
        try:
            return await _spawn(cls, spec._replace(program=program))
        except ObjectLost:
            await current.locate(wait=False)
            if current.head_node_id == node_id:
                raise


@contextlib.asynccontextmanager
async def _owned(
    cls: type[RunController], spec: RunSpec, data: Mapping[str, Any] | None
) -> AsyncIterator[Any]:
    async with contextlib.AsyncExitStack() as shares:
        controller = await _share_and_spawn(cls, spec, data, shares)
        try:
            yield controller
        except BaseException as error:
            how = f"raised {describe_error(error)}" if isinstance(error, Exception) else "was interrupted."
            with contextlib.suppress(ActorrtError, TimeoutError):  # The next resume tidies up in any case.
                async with asyncio.timeout(_INTERRUPT_TIMEOUT_S) as limit:
                    if await controller.has_unstored_states():
                        limit.reschedule(None)
                        tell("Writing the last reported state to storage. Press Ctrl-C to give that up.")
                        await controller.store_states(f"Its caller {how}")
                    await controller.interrupt(f"Its caller {how}")
            raise
        finally:
            with contextlib.suppress(ActorrtError):
                await kill(controller)


@contextlib.asynccontextmanager
async def _detached(
    cls: type[RunController], spec: RunSpec, data: Mapping[str, Any] | None
) -> AsyncIterator[Any]:
    """Attach to the run's controller if it lives, or start it and a holder for what its ranks read."""
    name = f"{cls.kind.noun} {spec.run}"
    attached = False
    with contextlib.suppress(ValueError, ActorDied):
        controller = await get_actor(name)
        if not (attached := await controller.attach(spec.settings, spec.resume, spec.inputs)):
            await kill(controller)
    if attached:
        yield controller
        return
    packed_data = pack_data(data)
    holder = await on_head_node(detached=True).spawn(ProgramHolder, name)
    try:
        spec = spec._replace(program=await holder.hold(spec.program, packed_data), holder=holder)
        controller = await _spawn(cls, spec, name=name, detached=True)
    except BaseException:
        await kill(holder)
        raise
    del packed_data
    with contextlib.suppress(ActorDied):  # A short run has finished already.
        await asyncio.shield(holder.end_with(controller))
    yield controller
