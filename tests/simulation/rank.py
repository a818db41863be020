"""A model of a rank and its user's function. Its "model" is the number of steps behind it."""

import asyncio
import signal
from typing import NamedTuple

from actorrt.gang import messages as g
from actorrt.gang.rank.process import run_rank
from actorrt.gang.rank.reporter import RankConfig
from actorrt.launch.ranks.script import run_script
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.wire.messages import HoldState
from tests.simulation.calls import Line
from tests.simulation.states import Part

LOST_LINE = g.Failure("ActorrtError", "The connection to the run's controller was lost.")
CRASH = g.Failure("Crash", "The program has failed.")
NO_CHECKPOINT = g.Failure("NoCheckpoint", "The checkpoint to start from is not whole.")


class Function(NamedTuple):
    steps: int
    step_s: float
    saves_every: int | None  # None: only on request, as a `Trainable` class does.
    waits_every: int  # It passes `wait=True` at these steps.
    heeds_warnings: bool
    bad_host: str | None = None  # It always fails there.


class Rank:
    def __init__(self, world, worker, function, config, rank_config):
        self._world, self._worker, self._function, self._config = world, worker, function, config
        self._rank_config = RankConfig(*rank_config)
        self._identity, self._ruling = self._rank_config.identity, self._rank_config.next_decision
        self._origin = origin_of(self._rank_config)
        self._call_id = world.witness.call_of(self._rank_config.folder)
        self._reports_state = world.seed % 2 == 1  # In place of files, unless it saves on request.
        self._buffers = {}  # The step of each state that it has in memory, by id.
        self._line = Line(world.network, self._rank_config.controller[0])

    async def run(self, membership):
        """Returns an `Ending`, as `run_rank` does."""
        try:
            if membership is not None:
                await self._ask("meet", None)
            failure = await self._train()
            await self._line.call("barrier")
            if membership is None:
                return None, failure and tuple(failure)
            await self._ask("done", failure, None, False)
        except ConnectionResetError:
            self._worker.note_crash()
            return None, tuple(LOST_LINE)
        return None, None

    async def _train(self):
        function, step = self._function, 0
        if restore := self._rank_config.restore:
            if not (saved := await self._load() or self._world.disk.content(f"{restore[0]}/rank-0")):
                return NO_CHECKPOINT
            step = int(saved.split()[0])
        while step < function.steps and self._ruling != g.STOP:
            await asyncio.sleep(function.step_s * (0.5 + self._world.rng.random()))
            step += 1
            if self._crashes():
                return CRASH
            if step == function.steps:
                await self._wait_if_asked_to_stop()
            # Ranks have to agree on a warning. Here the first to reach a step speaks for all.
            is_warned = self._world.agreements.setdefault((self._origin, step), self._worker.is_warned)
            is_leaving = function.heeds_warnings and is_warned
            saves = is_leaving or (function.saves_every and step % function.saves_every == 0)
            if saves and self._reports_state:
                await self._report(step, None, await self._hold(step))
            else:
                await self._report(step, self._save(step) if saves else None)
            if is_leaving and self._ruling != g.STOP:
                return g.PREEMPTED
        return None

    def _crashes(self):
        if crashes := self._worker.daemon.spec["hostname"] == self._function.bad_host:
            self._worker.note_crash()
        return crashes

    async def _wait_if_asked_to_stop(self):
        """It cannot finish before it is warned, so a run that ignores the request never ends."""
        witness, key = self._world.witness, self._identity[0]
        while witness.is_asked_to_stop(self._call_id, key) and not self._worker.is_warned:
            await asyncio.sleep(0.1)

    def _metrics(self, step):
        return {"loss": self._config.get("x", 0) + abs(step - 4), "steps": step, "origin": self._origin}

    async def _load(self):
        """The state from its own node's memory, or else None once storage has it."""
        if held := self._rank_config.held:
            if part := self._worker.daemon.states.parts.get(g.part_id(held[0], self._identity[2])):
                self._world.note("fault", "restart from memory")
                return part.content
            await self._ask("restored")
        return None

    async def _hold(self, step):
        (key, generation, rank), daemon = self._identity, self._worker.daemon
        controller = self._rank_config.controller[0]
        keep = g.unpack_plain(await self._ask("room", None if rank else self._metrics(step), daemon.id, ""))
        if keep is None:
            return None
        self._world.witness.on_room_given(self._origin, self._buffers, keep)
        for state_id in self._buffers.keys() - keep:
            del self._buffers[state_id]
            daemon.states.parts.pop(g.part_id(state_id, rank), None)
        await asyncio.sleep(self._function.step_s / 4)  # The copy, in which it may be killed.
        state_id = f"{g.states_prefix(controller, key)}{generation}/{step}/{controller}/"
        held = HoldState(g.part_id(state_id, rank), controller.partition(".")[0], generation, "state", 1)
        daemon.states.hold(Part(held, f"{step} {self._origin}"))
        self._buffers[state_id] = step
        self._world.witness.on_saved(self._origin, step, rank)
        return state_id

    async def _report(self, step, shard, state_id=None, iteration=None, after_exchange=None):
        metrics = self._metrics(step)
        wait = g.WAIT_FOR_DECISION if step >= self._ruling else g.NO_WAIT
        wait = g.WAIT_FOR_DISK if step % self._function.waits_every == 0 else wait
        payload = g.pack_report(metrics, None, 0.0, shard, wait, iteration, state_id, after_exchange)
        if wait == g.NO_WAIT:
            self._line.send("report", *self._identity, payload)
            return
        self._ruling = await self._line.call("report_and_wait", *self._identity, payload)
        if self._ruling == g.SAVE:
            payload = g.pack_report({}, None, 0.0, self._save(step), g.WAIT_FOR_DECISION)
            self._ruling = await self._line.call("report_and_wait", *self._identity, payload)
        if wait == g.WAIT_FOR_DISK and self._ruling != g.STOP:
            self._world.witness.on_acknowledged(
                self._rank_config.folder, step, self._origin, bool(shard or state_id)
            )

    def _save(self, step):
        path = checkpoint_store.stage(self._rank_config.folder, self._identity[1])
        with self._world.disk.open_stream(f"{path}/rank-{self._identity[2]}", "w") as file:
            file.write(f"{step} {self._origin}")
        self._world.witness.on_saved(self._origin, step, self._identity[2])
        return path.rpartition("/")[2]

    def _ask(self, *question):
        return self._line.call("ask", *self._identity, g.pack_plain(question))


class Script(Rank):
    """A launched rank. It may fail, even after it has said that it is done, and exit well on SIGTERM."""

    async def run(self, membership):
        """Returns its exit code."""
        self._failure = None
        _, lost_line = await super().run(membership)
        return int(bool(lost_line) or self._failure is CRASH or self._crashes())

    def on_sigterm(self, *, is_expected):
        """`is_expected` is whether the controller has been told."""
        if not is_expected:
            self._worker.note_crash()
        if is_expected and self._world.rng.random() < 0.5:
            self._ruling = g.STOP
        else:
            self._worker.signal_itself(signal.SIGTERM)

    async def _train(self):
        self._failure = await super()._train()
        return self._failure

    def _crashes(self):
        if crashes := self._world.faults.strikes("script fails", 0.02):
            self._worker.note_crash()
        return crashes


class Command(Rank):
    """A replica of a job, which reports nothing."""

    async def _train(self):
        for _ in range(self._world.rng.randint(1, self._function.steps)):
            await asyncio.sleep(self._function.step_s)
            if self._worker.is_warned:
                return g.PREEMPTED
            if self._world.faults.strikes("replica fails", 0.06):
                self._worker.note_crash()
                return CRASH
        await self._wait_if_asked_to_stop()
        if self._worker.is_warned:
            return g.PREEMPTED
        self._world.witness.on_completed(self._origin)
        return None


def rank_config_of(function, args):
    """None unless this task is a rank."""
    return RankConfig(*args[-2]) if function in (run_rank, run_script) else None


def origin_of(rank_config):
    """Names one generation of one gang under one life of a controller."""
    return "{}/{}/{}".format(rank_config.controller[0], *rank_config.identity[:2])
