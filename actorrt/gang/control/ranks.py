"""The processes of one gang's generation, as the driver holds them."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from actorrt.actors.client.one_shot import OneShot
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.spawning import KILL_GRACE_S
from actorrt.errors import Unschedulable
from actorrt.gang.control.commands import StartRanks
from actorrt.gang.control.reservation import Reservation
from actorrt.gang.control.starting import Launch, start_distributed, start_lone_rank
from actorrt.gang.rank.reporter import RankConfig
from actorrt.gang.topology import Slot, in_rank_order, slots_of
from actorrt.wire.schemas import Activity, GroupView, run_name_of


class Ranks:
    """Unless the core has given it slots, it reserves the bundles that it needs."""

    def __init__(
        self,
        command: StartRanks,
        launch: Launch,
        rank_config: RankConfig,
        on_placed: Callable[[], None],
        on_slots: Callable[[Sequence[Slot]], None],
        on_ended: Callable[[int, asyncio.Future[Any]], None],
    ) -> None:
        self.launch = launch
        self.generation = command.generation
        self.reservation: Reservation | None = None
        self.alive: dict[int, OneShot | None] = dict.fromkeys(range(command.world_size))
        self.killed_on: set[str] = set()  # The nodes on which a killed rank may have left a workspace.
        self.has_started = False
        self._rank_config = rank_config
        self._on_placed, self._on_slots, self._on_ended = on_placed, on_slots, on_ended
        self._is_killed = False
        if need := launch.request.need:
            need = {**need, "run": run_name_of(rank_config.folder)}
        if launch.group is not None:
            self._start_distributed(launch.group, command.slots)
        elif need is not None and launch.request.distributed is not None:
            self.reservation = Reservation({**need, "quiet": True}, self._on_view)
        else:
            self.reservation = None if need is None else Reservation(need)
            self._follow(
                [start_lone_rank(launch, rank_config, self.reservation.group if self.reservation else None)]
            )

    @property
    def workers(self) -> dict[int, OneShot]:
        return {rank: worker for rank, worker in self.alive.items() if worker is not None}

    def kill(self) -> list[asyncio.Future[Any]]:
        """Kill every rank. Distributed ones get no grace, since no handler runs inside a collective."""
        was_killed, self._is_killed = self._is_killed, True
        if self.launch.request.distributed is None:
            return [worker.kill(KILL_GRACE_S) for worker in self.workers.values()]
        if not (self.has_started or was_killed):
            self._end_unstarted(None)
        starter = self.launch.starter
        return [
            starter.kill(worker, rank) if starter else worker.kill(0) for rank, worker in self.workers.items()
        ]

    async def read_stacks(self) -> dict[int, str]:
        """Each rank's stacks. A lone rank's include its children's, since it may be running a command."""
        workers, is_lone = self.workers, self.launch.request.distributed is None
        readings = [worker.read_stacks(with_children=is_lone) for worker in workers.values()]
        texts = await asyncio.gather(*readings, return_exceptions=True)
        return dict(zip(workers, map(str, texts), strict=True))

    async def read_activity(self) -> dict[int, Activity]:
        workers = {rank: worker for rank, worker in self.workers.items() if worker.started.done()}
        found = await asyncio.gather(*(it.read_activity() for it in workers.values()), return_exceptions=True)
        return {rank: it for rank, it in zip(workers, found, strict=True) if isinstance(it, dict)}

    def _on_view(self, view: GroupView) -> None:
        distributed, slots = self.launch.request.distributed, slots_of(view)
        assert distributed is not None and self.reservation is not None
        if self.has_started:
            self._on_slots(slots)
        elif self._is_killed:
            pass
        elif len(slots) == len(self.alive):
            self._on_slots(slots := in_rank_order(slots, distributed))
            self._start_distributed(self.reservation.group, slots)
        elif view["shortage"]:
            self._is_killed = True
            self._end_unstarted(Unschedulable(view["shortage"]))

    def _start_distributed(self, group: PlacementGroup, slots: Sequence[Slot]) -> None:
        self.has_started = True
        start = self.launch.starter.start if self.launch.starter else partial(start_distributed, self.launch)
        self._follow(start(self._rank_config, group, slots))

    def _follow(self, workers: list[OneShot]) -> None:
        workers[0].started.add_done_callback(lambda started: started.cancelled() or self._on_placed())
        for rank, worker in enumerate(workers):
            self.alive[rank] = worker
            worker.ended.add_done_callback(partial(self._on_ended, rank))

    def _end_unstarted(self, error: Exception | None) -> None:
        for rank in self.alive:
            ended = asyncio.get_running_loop().create_future()
            ended.add_done_callback(partial(self._on_ended, rank))
            ended.set_exception(error) if error else ended.set_result((None, None))
