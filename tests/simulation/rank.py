"""A model of a rank and its user's function. Its "model" is the number of steps behind it."""

import asyncio
from typing import NamedTuple

from actorrt.gang import messages as g
from actorrt.gang.rank.reporter import RankConfig
from actorrt.storage.checkpoint import checkpoint_store
from tests.simulation.calls import Line

LOST_LINE = g.Failure("ActorrtError", "The connection to the run's controller was lost.")
NO_CHECKPOINT = g.Failure("NoCheckpoint", "The checkpoint to start from is not whole.")


class Function(NamedTuple):
    steps: int
    step_s: float
    saves_every: int | None  # None: only on request, as a `Trainable` class does.
    waits_every: int  # It passes `wait=True` at these steps.
    heeds_warnings: bool


class Rank:
    def __init__(self, world, worker, function, config, rank_config):
        self._world, self._worker, self._function, self._config = world, worker, function, config
        self._rank_config = RankConfig(*rank_config)
        self._identity, self._ruling = self._rank_config.identity, self._rank_config.next_decision
        self._origin = origin_of(self._rank_config)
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
            return None, tuple(LOST_LINE)
        return None, None

    async def _train(self):
        function, step = self._function, 0
        if restore := self._rank_config.restore:
            if not (saved := self._world.disk.content(f"{restore[0]}/rank-0")):
                return NO_CHECKPOINT
            step = int(saved.split()[0])
        while step < function.steps and self._ruling != g.STOP:
            await asyncio.sleep(function.step_s * (0.5 + self._world.rng.random()))
            step += 1
            # Ranks have to agree on a warning. Here the first to reach a step speaks for all.
            is_warned = self._world.agreements.setdefault((self._origin, step), self._worker.is_warned)
            is_leaving = function.heeds_warnings and is_warned
            saves = is_leaving or (function.saves_every and step % function.saves_every == 0)
            await self._report(step, self._save(step) if saves else None)
            if is_leaving and self._ruling != g.STOP:
                return g.PREEMPTED
        return None

    async def _report(self, step, shard):
        metrics = {"loss": self._config.get("x", 0) + abs(step - 4), "steps": step, "origin": self._origin}
        wait = g.WAIT_FOR_DECISION if step >= self._ruling else g.NO_WAIT
        wait = g.WAIT_FOR_DISK if step % self._function.waits_every == 0 else wait
        payload = g.pack_report(metrics, None, 0.0, shard, wait)
        if wait == g.NO_WAIT:
            self._line.send("report", *self._identity, payload)
            return
        self._ruling = await self._line.call("report_and_wait", *self._identity, payload)
        if self._ruling == g.SAVE:
            payload = g.pack_report({}, None, 0.0, self._save(step), g.WAIT_FOR_DECISION)
            self._ruling = await self._line.call("report_and_wait", *self._identity, payload)
        if wait == g.WAIT_FOR_DISK and self._ruling != g.STOP:
            self._world.witness.on_acknowledged(
                self._rank_config.folder, step, self._origin, shard is not None
            )

    def _save(self, step):
        path = checkpoint_store.stage(self._rank_config.folder, self._identity[1])
        with self._world.disk.open_stream(f"{path}/rank-{self._identity[2]}", "w") as file:
            file.write(f"{step} {self._origin}")
        self._world.witness.on_saved(self._origin, step, self._identity[2])
        return path.rpartition("/")[2]

    def _ask(self, *question):
        return self._line.call("ask", *self._identity, g.pack_plain(question))


def origin_of(rank_config):
    """Names one generation of one gang under one life of a controller."""
    return "{}/{}/{}".format(rank_config.controller[0], *rank_config.identity[:2])
