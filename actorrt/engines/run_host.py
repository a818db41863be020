"""Hosts a run in this process: starts its head, waits for its nodes, and runs its command."""

import asyncio
import contextlib
import os
import signal
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from actorrt._util import linux
from actorrt.cluster import admin
from actorrt.cluster.discovery import ADDRESS_VARIABLE
from actorrt.cluster.keeper_config import HeadSetup, start_keeper
from actorrt.engines.base import JOIN_S_MAX, ClusterRun, Engine, EngineError, UnitState
from actorrt.errors import ActorrtError
from actorrt.node.reaper import send_signal
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.quantities import request_bundle
from actorrt.runs.formatting.text import tell
from actorrt.wire import messages as m
from actorrt.wire import sockets
from actorrt.wire.auth import tokens
from actorrt.wire.schemas import ExpectedNodeType

_POLL_S = 0.02
_REFRESH_S = 1.0
_NOTICE_S = 10.0
_DISMISS_S_MAX = 3.0
_LEAVING = ("draining", "dead")

States = Callable[[], Awaitable[dict[str, UnitState]]]


def say(text: str) -> None:
    tell(f"actorrt run: {text}")


async def host_run(engine: Engine, run: ClusterRun) -> int:
    """Run the command with a head on this host, and return its exit status."""
    assert engine.head_host is not None
    async with engine.hosting(run) as run, serving(engine.head_host, 0, engine.token) as head:
        try:
            for name, group in run.units.items():
                await engine.start_nodes(name, group, head.address)
            return await run_command(run, head, engine.token, engine.states)
        finally:
            await dismiss(head)
            await asyncio.gather(*map(engine.stop, run.units))


@contextlib.asynccontextmanager
async def serving(host: str, port: int, token: bytes) -> AsyncIterator[admin.Observer]:
    """A head with no node, which ends with the block or with this process."""
    try:
        sock = sockets.listen(sockets.join_address(host, port))
    except OSError as error:
        raise EngineError(
            f"The head cannot listen on {sockets.join_address(host, port)}: {error.strerror}."
        ) from None
    address = sockets.join_address(host, sock.getsockname()[1])
    keeper = start_keeper(token, head=HeadSetup(sock))
    try:
        async with admin.observing(address, token, keeper=keeper) as observer:
            yield observer
    finally:
        await keeper.stop()


def joining_variables(address: str, token: bytes) -> dict[str, str]:
    """The environment variables with which `init()` joins that cluster."""
    return {ADDRESS_VARIABLE: address, tokens.TOKEN_VARIABLE: os.fsdecode(token)}


async def dismiss(head: admin.Observer) -> None:
    """Tell the nodes to leave, and give them a moment to."""
    with contextlib.suppress(ActorrtError, TimeoutError):
        async with asyncio.timeout(_DISMISS_S_MAX):
            await head.request(m.Dismiss(False))
            while await head.live_nodes():
                await asyncio.sleep(_POLL_S)


async def run_command(
    run: ClusterRun,
    head: admin.Observer,
    token: bytes,
    states: States | None,
    *,
    on_sigterm: Callable[[], None] = lambda: None,
) -> int:
    """Wait for the least number of nodes, and run the command. Signals are passed on to it.

    `states` is None if the engine replaces the nodes that end.
    """
    loop, signals = asyncio.get_running_loop(), asyncio.Queue[int]()

    def on_signal(number: int) -> None:
        signals.put_nowait(number)
        if number == signal.SIGTERM:
            on_sigterm()

    for number in (handled := (signal.SIGTERM, signal.SIGHUP, signal.SIGINT)):
        loop.add_signal_handler(number, on_signal, number)
    try:
        nodes = _Nodes(run, head, states)
        if not await nodes.wait_for_least(signals):
            return 128 + signals.get_nowait()
        await nodes.expect_the_rest()  # The head must know of them before the command's first request.
        variables = run.variables | joining_variables(head.address, token)
        command = await asyncio.create_subprocess_exec(
            sys.executable,
            *run.arguments,
            env={"PYTHONUNBUFFERED": "1", **os.environ, **variables},
            preexec_fn=partial(linux.signal_on_parent_death, signal.SIGKILL, os.getpid()),
        )
        tasks = [asyncio.create_task(it) for it in (_pass_on(signals, command.pid), nodes.watch(command.pid))]
        try:
            code = await command.wait()
        finally:
            for task in tasks:
                task.cancel()
            if command.returncode is None:
                command.kill()
                await command.wait()
        return code if code >= 0 else 128 - code
    finally:
        for number in handled:  # Only the clean-up remains, and a signal must not interrupt it.
            loop.add_signal_handler(number, lambda: None)


async def _pass_on(signals: asyncio.Queue[int], pid: int) -> None:
    while True:
        number = await signals.get()
        if number != signal.SIGINT or not _is_in_foreground():  # A terminal has sent that to both of us.
            send_signal(pid, number)


def _is_in_foreground() -> bool:
    with contextlib.suppress(OSError), open("/dev/tty", "rb") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


class _Nodes:
    """Tracks the nodes of a run from the moment that they were requested."""

    def __init__(self, run: ClusterRun, head: admin.Observer, states: States | None) -> None:
        self._run, self._head, self._states = run, head, states
        self._began_s = time.monotonic()

    async def wait_for_least(self, signals: asyncio.Queue[int]) -> bool:
        """Wait until the run's minimum of nodes has joined. Returns False if a signal comes first."""
        head, least, asked_s, has_told = self._head, self._run.least, 0.0, False
        while (count := len(await head.live_nodes())) < least:
            if not signals.empty():
                return False
            waited_s, progress = time.monotonic() - self._began_s, f"{count} of {least} node(s) have joined"
            if self._states and waited_s > JOIN_S_MAX:
                raise EngineError(
                    f"After {JOIN_S_MAX:g} s only {progress}. They must be able to reach {head.address}."
                )
            if self._states and waited_s - asked_s > _REFRESH_S:
                asked_s, (_, units, expected_types) = waited_s, await self._look()
                if sum(expected_type["most"] for expected_type in expected_types) < least:
                    why = next((unit.reason for unit in units.values() if unit.reason), "a daemon has ended")
                    raise EngineError(f"Only {progress}, and not all will: {why}. See the lines above.")
            if waited_s > _NOTICE_S and not has_told:
                has_told = True
                say(f"Waiting: {progress} at {head.address}.")
            await asyncio.sleep(min(_REFRESH_S, max(_POLL_S, waited_s / 20)))
        return True

    async def expect_the_rest(self) -> bool:
        """Tell the head which nodes are due, so that requests wait. Returns whether the run can go on."""
        phases, units, expected_types = await self._look()
        await self._head.request(m.Expect(self._run.name, expected_types, None))
        has_ended = all(unit.phase == "ended" for unit in units.values())
        return any(expected_type["most"] for expected_type in expected_types) or not (
            "draining" in phases or has_ended
        )

    async def watch(self, pid: int) -> None:
        """Send the command SIGTERM once all nodes are leaving. Slurm warns only the nodes of a preemption."""
        with contextlib.suppress(ActorrtError):  # The command notices a lost head itself.
            while await self.expect_the_rest():
                await asyncio.sleep(_REFRESH_S)
            say("Every node is leaving or gone. The script is sent SIGTERM.")
            send_signal(pid, signal.SIGTERM)

    async def _look(self) -> tuple[set[str], dict[str, UnitState], list[ExpectedNodeType]]:
        units = await self._states() if self._states else None
        nodes = await self._head.inspect(nodes_only=True)
        expected_types = expected_nodes(
            self._run, nodes, units, time.monotonic() - self._began_s > JOIN_S_MAX
        )
        return {node["state"] for node in nodes}, units or {}, expected_types


def expected_nodes(
    run: ClusterRun, nodes: Sequence[dict[str, Any]], units: Mapping[str, UnitState] | None, is_late: bool
) -> list[ExpectedNodeType]:
    """How many nodes of each group the run can still have, by what its head and its engine say.

    `units` is None if the engine replaces nodes. If `is_late`, nodes that have not joined are not counted.
    """
    expected_types: list[ExpectedNodeType] = []
    for name, group in run.units.items():
        seen = [node for node in nodes if (node["origin"] or {}).get("type") == group.type]
        resources = request_bundle(None, None, seen[0]["resources"] if seen else group.resources)
        labels = dict(seen[0]["labels"] if seen else group.labels)  # A node adds labels that it detects.
        labels.pop(NODE_ID_LABEL, None)
        most = group.count
        if units is not None:
            unit, phases = units.get(name, UnitState("running")), [node["state"] for node in seen]
            ended = group.count if unit.phase == "ended" else max(unit.nodes_ended, phases.count("dead"))
            staying = sum(phase not in _LEAVING for phase in phases)
            most = staying if is_late else max(staying, group.count - ended - phases.count("draining"))
        expected_types.append({"type": group.type, "resources": resources, "labels": labels, "most": most})
    return expected_types
