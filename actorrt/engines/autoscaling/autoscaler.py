"""The autoscaler's shell: an actor on the head node, between the head, an engine and `ScalingCore`."""

import asyncio
import contextlib
import hashlib
import logging
import os
import time
from collections.abc import Collection, Coroutine
from random import Random
from typing import Any

from actorrt._util.aio import OwnedTasks
from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.actors.client.lifecycle import init
from actorrt.actors.client.spawning import get_actor, kill
from actorrt.engines.autoscaling.core import Command, DrainIfIdle, ScalingCore, StartUnit, StopUnit
from actorrt.engines.autoscaling.node_types import ScalingSettings
from actorrt.engines.base import Engine, engine_class
from actorrt.errors import ActorrtError
from actorrt.resources import gpus
from actorrt.runs.client import on_head_node
from actorrt.wire import messages as m
from actorrt.wire.schemas import AUTOSCALER_NAME as NAME

logger = logging.getLogger("actorrt")

_TICK_S = 0.1
_QUIET_TICK_S = 0.25
_TICK_S_MAX = 5.0
_REST_PER_WORK = 4  # It sleeps this many times as long as it has worked, so that it never takes a core.
_RETRY_S = 5.0
_LEAVE_S_MAX = 3.0
_CLOSE_S_MAX = 30.0


async def start_autoscaler(address: str, settings: ScalingSettings) -> None:
    """Start an autoscaler, replacing any other. Returns once the head knows what it can launch."""
    async with init(address):
        with contextlib.suppress(ValueError):
            await kill(await get_actor(NAME))
        lasting = on_head_node(name=NAME, detached=True, max_restarts=-1, max_retries=-1)
        prefix = _prefix(address, session.current().token)
        await (await lasting.spawn(Autoscaler, settings, prefix, os.environ.get(gpus.MASK))).ready()


async def stop_autoscaler(address: str) -> None:
    """Stop the autoscaler and release its nodes, including those that have yet to start."""
    async with init(address):
        try:
            autoscaler = await get_actor(NAME)
        except ValueError:
            return
        try:
            async with asyncio.timeout(_CLOSE_S_MAX):
                errors = await autoscaler.close()
        except (ActorrtError, TimeoutError) as error:
            errors = [str(error) or f"It has not finished in {_CLOSE_S_MAX:g} s."]
        _warn_of(errors)
        with contextlib.suppress(ActorrtError):
            await kill(autoscaler)


async def release_leftovers(address: str, settings: ScalingSettings, token: bytes) -> None:
    """Release the nodes of a cluster whose autoscaler has died, or the engine would still start them."""
    engine = engine_class(settings.engine)(_prefix(address, token), settings.options, token)
    try:
        async with asyncio.timeout(_CLOSE_S_MAX):
            _warn_of(await _release(engine, await engine.states()))
    except (ActorrtError, OSError) as error:
        _warn_of([str(error) or f"It has not finished in {_CLOSE_S_MAX:g} s."])


def _prefix(address: str, token: bytes) -> str:
    """The prefix of this cluster's unit names. It is unique, and the same after a restart."""
    return f"actorrt-{hashlib.sha256(token + address.encode()).hexdigest()[:8]}"


async def _release(engine: Engine, names: Collection[str]) -> list[str]:
    """Stop these units, and return a message for each failure."""
    results = await asyncio.gather(*map(engine.stop, names), return_exceptions=True)
    return [f"Cannot release {name}: {error}" for name, error in zip(names, results, strict=True) if error]


def _warn_of(errors: list[str]) -> None:
    for text in errors:
        logger.warning("The autoscaler may have left nodes with its engine. %s", text)


class Autoscaler:
    def __init__(self, settings: ScalingSettings, prefix: str, gpu_mask: str | None) -> None:
        os.environ.pop(gpus.MASK, None)  # It holds no GPU, but the nodes that it starts are to see theirs.
        os.environ.update({} if gpu_mask is None else {gpus.MASK: gpu_mask})
        worker_state.on_given_up = lambda: os._exit(1)  # A replacement has taken over the engine.
        self._session = current = session.current()
        self._engine = engine_class(settings.engine)(prefix, settings.options, current.token)
        self._core = ScalingCore(settings, prefix, Random())
        self._tasks = OwnedTasks()
        self._starts: dict[str, asyncio.Task[None]] = {}
        self._is_known = asyncio.Event()
        self._engine_error = ""
        self._has_listed_units = False
        self._loops = [self._start_task(self._scale()), self._start_task(self._poll_engine())]

    async def ready(self) -> None:
        await self._is_known.wait()

    async def close(self) -> list[str]:
        """Release all nodes and return the errors. The head still expects nodes, so work keeps waiting."""
        for task in self._loops:
            task.cancel()
        await asyncio.gather(*self._starts.values(), return_exceptions=True)
        await self._ask_engine()  # An autoscaler that has just restarted does not know its units yet.
        names = sorted(self._core.unit_names)
        with contextlib.suppress(ActorrtError, TimeoutError):
            async with asyncio.timeout(_LEAVE_S_MAX):
                await self._dismiss(set(names))
        errors = await _release(self._engine, names)
        return errors + [f"Cannot ask the engine: {self._engine_error}"] * bool(self._engine_error)

    async def _dismiss(self, names: set[str]) -> None:
        """Drain these units' nodes, so that their work counts as interrupted and not as failed."""
        head = self._session.head
        while True:
            nodes = await head.request(m.Inspect(nodes_only=True))
            own = [node for node in nodes if node["alive"] and (node["origin"] or {}).get("unit") in names]
            if not own:
                return
            await asyncio.gather(*(head.request(m.Drain(node["id"], 0)) for node in own))
            await asyncio.sleep(_TICK_S)

    async def _scale(self) -> None:
        core, head = self._core, self._session.head
        await head.request(m.Expect(NAME, core.expected_types, core.report(time.time())))
        self._is_known.set()
        await self._ask_engine()
        while not self._has_listed_units:  # Otherwise a restart would launch the same nodes again.
            await head.request(m.Expect(NAME, core.expected_types, core.report(time.time())))
            await asyncio.sleep(_QUIET_TICK_S)
        while True:
            demand = await head.request(m.Expect(NAME, core.expected_types, core.report(time.time())))
            began_s = time.process_time()
            core.on_demand(demand, time.time())
            for command in core.take_commands():
                self._run(command)
            rest_s = min(_TICK_S_MAX, (time.process_time() - began_s) * _REST_PER_WORK)
            await asyncio.sleep(max(rest_s, _TICK_S if demand["requests"] else _QUIET_TICK_S))

    async def _poll_engine(self) -> None:
        while True:
            await asyncio.sleep(self._engine.poll_s)
            if self._core.unit_names or self._engine_error:
                await self._ask_engine()

    async def _ask_engine(self) -> None:
        accepted = self._core.accepted
        try:
            states = await self._engine.states()
        except Exception as error:  # A crash here would end the local engine's nodes.
            text = str(error) or type(error).__name__
            if text != self._engine_error:
                self._core.log_decision(time.time(), f"Cannot ask the engine: {text}")
            self._engine_error = text
        else:
            self._engine_error, self._has_listed_units = "", True
            self._core.on_states(states, accepted, time.time())

    def _run(self, command: Command) -> None:
        match command:
            case StartUnit(name):
                self._starts[name] = self._start_task(self._start(command))
                self._starts[name].add_done_callback(lambda _: self._starts.pop(name))
            case StopUnit(name):
                self._start_task(self._stop(name))
            case DrainIfIdle(node_id):
                self._start_task(self._drain(node_id))

    def _start_task(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._tasks.start(work)
        task.add_done_callback(_crash_if_failed)
        return task

    async def _start(self, command: StartUnit) -> None:
        error = None
        try:
            await self._engine.start_nodes(command.name, command.node_type.group, self._session.address)
        except (ActorrtError, OSError, ValueError) as refusal:
            error = str(refusal)
        self._core.on_started(command.name, error, time.time())

    async def _stop(self, name: str) -> None:
        if start := self._starts.get(name):
            await start
        while True:
            try:
                await self._engine.stop(name)
                return self._core.on_stopped(name)
            except (ActorrtError, OSError) as error:
                self._core.log_decision(time.time(), f"Cannot release {name} yet: {error}")
                await asyncio.sleep(_RETRY_S)

    async def _drain(self, node_id: str) -> None:
        count = await self._session.head.request(m.Drain(node_id, 0, only_if_idle=True))
        self._core.on_drain_answered(node_id, count is not None, time.time())


def _crash_if_failed(task: asyncio.Task[None]) -> None:
    """Exit if a task has failed. A restart rebuilds the state, which is safer than going on without it."""
    if not task.cancelled() and (error := task.exception()):
        task.get_loop().call_exception_handler({"message": "The autoscaler has failed.", "exception": error})
        task.get_loop().call_later(_RETRY_S, os._exit, 1)
