"""The caller's side of a run: it starts or finds the controller, and follows its journal."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

from actorrt.actors.client import session
from actorrt.actors.client.spawning import Options, get_actor, kill, options
from actorrt.errors import ActorDied, ActorrtError, ObjectLost
from actorrt.gang.program import ProgramHolder, pack_data, shared
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.runs.controller import News, RunController, Spec
from actorrt.runs.opening import RunKind
from actorrt.storage.journal import JournalError
from actorrt.storage.run_folder import journal_path

# Bounded, since a scheduler that crashes its process would do so for ever.
RESTARTS = {"max_restarts": 50, "max_retries": 50}
_INTERRUPT_TIMEOUT_S = 5.0


def hosted(
    cls: type[RunController],
    spec: Spec,
    data: Mapping[str, Any] | None,
    detached: bool,
    grace_s: float | None = None,
) -> contextlib.AbstractAsyncContextManager[Any]:
    """Gives the controller's handle. A node that is sent SIGTERM keeps it for up to `grace_s`."""
    return _detached(cls, spec, data) if detached else _owned(cls, spec, data, grace_s)


def on_head_node(*, grace_s: float | None = None, run: str | None = None, **more: Any) -> Options:
    """With `grace_s`, a node that is sent SIGTERM keeps the actor, and so the head, for up to that long."""
    chosen = options(label_selector=[{NODE_ID_LABEL: session.current().head_node_id}, {}], **more)
    chosen._spec["grace_s"] = grace_s
    if run:
        chosen._spec["run"] = run
    return chosen


async def _spawn(cls: type[RunController], spec: Spec, **more: Any) -> Any:
    """A controller that moves and finds no folder gives up. If the run had not begun, it begins elsewhere."""
    current = session.current()
    while True:
        spec = spec._replace(node_id=current.head_node_id)
        try:
            return await on_head_node(run=spec.run, **RESTARTS, **more).spawn(cls, spec)
        except cls.kind.error:
            await current.locate(wait=False)
            if current.head_node_id == spec.node_id or os.path.isdir(journal_path(spec.run)):
                raise


@contextlib.asynccontextmanager
async def _owned(
    cls: type[RunController], spec: Spec, data: Mapping[str, Any] | None, grace_s: float | None
) -> AsyncIterator[Any]:
    async with shared(spec.program, data) as program:
        controller = await _spawn(cls, spec._replace(program=program), grace_s=grace_s)
        try:
            yield controller
        except BaseException:
            with contextlib.suppress(ActorrtError, TimeoutError):  # The next resume tidies up in any case.
                async with asyncio.timeout(_INTERRUPT_TIMEOUT_S):
                    await controller.interrupt()
            raise
        finally:
            with contextlib.suppress(ActorrtError):
                await kill(controller)


@contextlib.asynccontextmanager
async def _detached(
    cls: type[RunController], spec: Spec, data: Mapping[str, Any] | None
) -> AsyncIterator[Any]:
    """Attach to the run's controller if it lives, or start it and a holder for what its ranks read."""
    name = f"{cls.kind.name} {spec.run}"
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


async def follow(
    controller: Any, kind: RunKind, run: str, has_ended: Callable[[], bool]
) -> AsyncIterator[News]:
    """The journal as it grows. Counting records makes a controller's restart unseen."""
    read_count, finished = 0, False
    while not finished:
        try:
            news: News = await controller.follow(read_count)
        except (ActorDied, ObjectLost) as error:
            # A detached controller does not wait long for its caller, so it may have finished.
            news = News([], {}, has_ended())
            with contextlib.suppress(JournalError, OSError):
                if records := kind.read_records(run)[read_count:]:
                    news = News(records, {}, False)
            if not (news.records or news.finished):
                raise kind.error(
                    f"The {kind.name} in {run} was cut off. {kind.rerun_advice} {error}"
                ) from error
        read_count, finished = read_count + len(news.records), news.finished
        yield news
