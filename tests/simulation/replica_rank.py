"""A model of a rank under `train.Replica`, with a coroutine for each of its threads.

It follows `train/exchange` and `train/replica`, which need torch. A part's gradient is a list that names the
part and the model, and a model is a checksum of all the gradients that it has taken.
"""

import asyncio
import contextlib
import zlib
from typing import NamedTuple

from actorrt._util.aio import settle
from actorrt.elastic.quorum_protocol import Call, ExchangeLog, Quorum
from actorrt.gang import messages as g
from actorrt.train.replica.shares import relative_costs, share_out
from tests.simulation.all_reduces import Broken
from tests.simulation.calls import Line
from tests.simulation.rank import NO_CHECKPOINT, Rank


class Training(NamedTuple):
    steps: int
    step_s: float
    saves_every: int
    waits_every: int
    heeds_warnings: bool
    reports_state: bool  # In place of files.
    parts: int
    is_sharded: bool  # A group's ranks meet in every part, as under FSDP2.
    is_carried: bool  # The gradients travel in the last all-reduce.
    meets_between_steps: bool  # In a collective of the user's.
    convenes_each_step: bool  # As `train.average` and DiLoCo do.


def gradient_of(step, parts, model):
    return [["gradient", step, part, model] for part in parts]


def stepped(gradient):
    return zlib.crc32(repr(gradient).encode())


class Interrupted(Exception):
    pass


class Unwound(Exception):
    """Its argument is the rank's failure, or None."""


class Peers:
    """As `QuorumPeers`."""

    def __init__(self, world, quorum, rank, ask, process_group):
        self.quorum, self.log, self.has_newcomer, self.waiting_since_s = quorum, ExchangeLog(), False, None
        self.size, self.position = sum(quorum.sizes), sum(quorum.sizes[: quorum.own]) + rank
        self.costs = (1.0,) * (len(quorum.sizes) if quorum.is_sharded else self.size)
        self.everyone = self.lane = process_group((quorum.id,), self.size)
        if quorum.is_sharded:
            self.lane = process_group((quorum.id, rank), len(quorum.sizes))
        self._world, self._ask, self._error, self._awaited = world, ask, None, None
        self._has_told = False
        asyncio.get_running_loop().start(self._watch())

    async def all_reduce(self, group, values):
        if self.log.has_ended:
            raise Interrupted
        self._awaited, self.waiting_since_s = group.all_reduce(values), self._world.clock.now_s
        result, self.waiting_since_s = await self._awaited, None
        if isinstance(result, Broken):
            await self.end("The link is broken.")
        if self.log.has_ended:
            raise Interrupted
        return result

    async def exchange(self, in_buckets, carried):
        with contextlib.suppress(Interrupted):
            in_buckets = await self.all_reduce(self.lane, in_buckets) if in_buckets is not None else None
            result = await self.all_reduce(self.everyone, carried)
            await self._switch_threads()
            if self.log.commit(g.pack_plain(result)):
                return (in_buckets or []) + result
        await self.end()
        missed = await self._ask("outcome", self.quorum.id, self.log.end().exchanges)
        if missed is None:
            raise Interrupted
        self._world.note("fault", "a result is passed on")
        self.log.catch_up(missed)
        return (in_buckets or []) + g.unpack_plain(missed)

    async def end(self, error=None):
        if not self.log.has_ended:
            self._error = error
        status = self.log.end()
        if self._awaited is not None:
            settle(self._awaited, None, None)
        if not self._has_told:
            await self._switch_threads()
            await self._ask("status", self.quorum.id, status, self._error)
            self._has_told = True

    async def _watch(self):
        with contextlib.suppress(ConnectionResetError):
            while await self._ask("watch", self.quorum.id, self.has_newcomer):
                await self._switch_threads()
                self.has_newcomer = True
        with contextlib.suppress(ConnectionResetError):
            await self._switch_threads()
            await self.end()
            if self._world.seed // 10 % 2:  # As before it aborts NCCL.
                await self._ask("outcome", self.quorum.id, self.log.end().exchanges)

    async def _switch_threads(self):
        """Now and then a thread is held up."""
        if self._world.rng.random() < 0.2:
            await asyncio.sleep(self._world.rng.random() * 0.03)


class ReplicaRank(Rank):
    """Its methods are named after those of `Stepper`, `QuorumClient` and `membership`."""

    def __init__(self, *args):
        super().__init__(*args)
        self._runs, self._rank = self._world.replica_runs, self._identity[2]
        self._size = self._worker.begin.spec["context"]["world_size"]
        self._own_group = self._process_group(self._identity[:2], self._size, self._origin)
        self._idle_lines = []
        self._other_places = []  # Where its group's ranks were, when they met it somewhere else.
        self._peers, self._has_model, self._must_regroup = None, False, False
        self._step, self._model = 0, 0
        self._iteration = (
            self._rank_config.restore[1]["training_iteration"] if self._rank_config.restore else 0
        )
        self._pace_s = self._world.rng.choice([1.0, 1.0, 2.0])

    async def _train(self):
        asyncio.get_running_loop().start(self._pulse())
        await asyncio.sleep(self._world.rng.random() * (1.0 if self._identity[1] else 0.05))  # Its imports.
        try:
            await self._join_quorum()
            failure = await self._loop()
        except Unwound as unwound:
            (failure,) = unwound.args
        if failure in (None, g.PREEMPTED) and self._peers is not None:
            await self._peers.end()
        return failure

    async def _loop(self):
        function = self._function
        while self._step < function.steps and self._ruling != g.STOP:
            if await self._commit(await self._parts()) and await self._after_step():
                return g.PREEMPTED
            if function.meets_between_steps:
                await self._meet("between steps")
        if self._ruling != g.STOP:
            self._runs.on_finished(function, self._model)
        return None

    async def _after_step(self):
        """Returns whether it leaves on a warning."""
        function, step = self._function, self._step
        if step == function.steps:
            await self._wait_if_asked_to_stop()
        is_warned = self._world.agreements.setdefault((self._origin, step), self._worker.is_warned)
        is_leaving = function.heeds_warnings and is_warned
        saves = is_leaving or step % function.saves_every == 0
        self._runs.saved_models[self._origin, step] = self._model
        self._iteration += 1
        state_id = await self._hold(step) if saves and function.reports_state else None
        shard = self._save(step) if saves and not function.reports_state else None
        last_exchange = self._peers.quorum.id, self._peers.log.exchanges
        await self._report(step, shard, state_id, self._iteration, last_exchange)
        return is_leaving and self._ruling != g.STOP

    async def _parts(self):
        """Returns this rank's share of the gradient."""
        function, peers = self._function, self._peers
        may_regroup_early = self._size == 1 and not function.convenes_each_step
        if self._must_regroup or (peers.log.has_ended and may_regroup_early):
            await self._join_quorum()
        if function.convenes_each_step:
            await self._convene(admits=False)
        peers, gradient = self._peers, []
        width = self._size if function.is_sharded else 1
        for turn in share_out(function.parts // width, peers.costs)[peers.position // width]:
            await asyncio.sleep(function.step_s / function.parts * (0.5 + self._world.rng.random()))
            part = gradient_of(self._step, [turn * width + peers.position % width], self._model)
            if function.is_sharded:
                gradient += await self._meet("in a part", part)
            else:
                gradient += part
                if peers.log.has_ended:
                    break
        return gradient

    async def _commit(self, gradient):
        function, peers = self._function, self._peers
        numbers = [["newcomer"]] * peers.has_newcomer + [["pace", peers.position, self._pace_s]]
        try:
            if peers.size == 1:
                if peers.log.has_ended:
                    raise Interrupted
                totals = gradient + numbers
            elif function.is_carried and not function.is_sharded:
                totals = await peers.exchange(None, gradient + numbers)
            else:
                totals = await peers.exchange(gradient, numbers)
        except Interrupted:
            self._must_regroup = True
            return False
        self._must_regroup = ["newcomer"] in totals or function.convenes_each_step
        if not function.is_sharded:
            peers.costs = relative_costs([it[2] for it in totals if it[0] == "pace"])
        gradient = [it for it in totals if it[0] == "gradient"]
        self._runs.on_committed(gradient, gradient_of(self._step, range(function.parts), self._model))
        self._step, self._model = self._step + 1, stepped(gradient)
        return True

    async def _join_quorum(self):
        while True:
            peers = await self._convene(admits=True)
            quorum = peers.quorum
            is_source = quorum.own == quorum.sources[0] and (quorum.is_sharded or self._rank == 0)
            newer = None
            if is_source and not quorum.has_model:
                newer = self._runs.newer_checkpoint(self._rank_config, self._iteration)
                await self._restore()
            elif self._has_model and len(quorum.sources) < len(quorum.sizes):
                self._may_die_with_all_sources(quorum)
            with contextlib.suppress(Interrupted):
                state = [[self._step, self._model]] * is_source
                if not (quorum.has_model and len(quorum.sources) == len(quorum.sizes)):
                    state = await peers.all_reduce(peers.lane, state)
                await peers.exchange(None, [])
                break
        self._runs.on_started_from(self._step, newer)
        if not self._has_model:
            self._iteration, ((self._step, self._model),) = quorum.iteration, state
            if quorum.has_model:
                self._world.note("fault", "a group takes its peer's state")
        self._has_model, self._must_regroup = True, False

    def _may_die_with_all_sources(self, quorum):
        world, key = self._world, (self._rank_config.controller[0], quorum.id)
        if key not in world.agreements:
            world.agreements[key] = world.faults.strikes("all who have the model die as a group joins", 0.4)
        if world.agreements[key] and self._rank == 0:
            world.later(0, 0.001, self._worker.process.kill)

    async def _restore(self):
        if restore := self._rank_config.restore:
            if not (saved := await self._load() or self._world.disk.content(f"{restore[0]}/rank-0")):
                raise Unwound(NO_CHECKPOINT)
            step, origin = (saved if isinstance(saved, str) else saved.decode()).split()
            self._step, self._model = int(step), self._runs.saved_models[origin, int(step)]

    async def _convene(self, *, admits):
        if self._peers is not None and self._peers.log.has_ended:
            await self._peers.end()
        standing = self._step, self._iteration, self._has_model, admits, True
        answer = await self._question(
            "convene", *Call(*standing, self._function.is_sharded, "layout", "host", 0)
        )
        if answer is None:
            self._world.note("fault", "a group returns too late")
            raise Unwound(None)
        if isinstance(answer, str):
            if answer != g.PEER_ENDED and self._runs.has_lost_links():
                self._worker.note_crash()
            raise Unwound(g.Failure("ActorrtError", answer))
        quorum = Quorum(*answer)
        if self._has_model:
            self._iteration = max(self._iteration, quorum.iteration)
        self._runs.on_admitted(self._other_places)
        if self._peers is not None and self._peers.quorum.id == quorum.id:
            self._peers.quorum = quorum
            return self._peers
        if self._has_model:
            self._runs.on_regrouped((self._rank_config.controller[0], quorum.id), self._step, self._model)
        if self._peers is not None:
            self._peers.log.end()
        self._peers = Peers(self._world, quorum, self._rank, self._question, self._process_group)
        if quorum.own in quorum.sources and len(quorum.sources) < len(quorum.sizes):
            await self._line.call("barrier")  # As `Reporter.flush`.
        return self._peers

    async def _meet(self, where, values=()):
        """A collective of the group's own, in which all its ranks have to be at the same place."""
        place = ["place", where, self._step]
        totals = await self._own_group.all_reduce([place, *values])
        self._other_places += [it for it in totals if it[0] == "place" and it != place]
        return [it for it in totals if it[0] != "place"]

    async def _pulse(self):
        while True:
            await asyncio.sleep(0.25)
            since_s = self._peers and self._peers.waiting_since_s
            if since_s and self._world.clock.now_s - since_s > 0.25:
                with contextlib.suppress(ConnectionResetError):
                    await self._question("waiting")

    def _process_group(self, name, size, owner=None):
        key = self._rank_config.controller[0], owner, name
        return self._runs.process_group(key, size, may_break=owner is None)

    async def _question(self, *question):
        """As `ControllerClient`, so a question may overtake another, or a report."""
        idle = self._idle_lines
        line = idle.pop() if idle else Line(self._world.network, self._rank_config.controller[0])
        answer = await line.call("ask", *self._identity, g.pack_plain(question))
        idle.append(line)
        return g.unpack_plain(answer)
