"""The processes of one gang's generation, as the driver holds them."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.spawning import KILL_GRACE_S
from actorrt.actors.client.tasks import Task
from actorrt.errors import Unschedulable
from actorrt.gang.commands import StartRanks
from actorrt.gang.reporter import Briefing
from actorrt.gang.reservation import Reservation
from actorrt.gang.starting import Launch, start_lone_rank, start_team
from actorrt.gang.team import Seat, in_rank_order, seats_of
from actorrt.wire.specs import Activity, GroupView


class Ranks:
    """Unless the core has given it seats, it reserves the bundles that it needs."""

    def __init__(
        self,
        command: StartRanks,
        launch: Launch,
        briefing: Briefing,
        on_placed: Callable[[], None],
        on_seats: Callable[[Sequence[Seat]], None],
        on_ended: Callable[[int, asyncio.Future[Any]], None],
    ) -> None:
        self.launch = launch
        self.reservation: Reservation | None = None
        self.alive: dict[int, Task | None] = dict.fromkeys(range(command.world_size))
        self.killed_on: set[str] = set()  # The nodes on which a killed rank may have left a workspace.
        self.is_seated = False
        self._briefing = briefing
        self._on_placed, self._on_seats, self._on_ended = on_placed, on_seats, on_ended
        self._is_killed = False
        need = launch.request.need
        if launch.group is not None:
            self._start_team(launch.group, command.seats)
        elif need is not None and launch.request.team is not None:
            self.reservation = Reservation({**need, "quiet": True}, self._on_view)
        else:
            self.reservation = None if need is None else Reservation(need)
            self._follow(
                [start_lone_rank(launch, briefing, self.reservation.group if self.reservation else None)]
            )

    @property
    def tasks(self) -> dict[int, Task]:
        return {rank: task for rank, task in self.alive.items() if task is not None}

    def kill(self) -> list[asyncio.Future[Any]]:
        """A team gets no grace: its ranks are likely to be blocked in a collective, where no handler runs."""
        was_killed, self._is_killed = self._is_killed, True
        if self.launch.request.team is None:
            return [task.kill(KILL_GRACE_S) for task in self.tasks.values()]
        if not (self.is_seated or was_killed):
            self._end_unstarted(None)
        starter = self.launch.starter
        return [starter.kill(task, rank) if starter else task.kill(0) for rank, task in self.tasks.items()]

    async def read_stacks(self) -> dict[int, str]:
        """A lone rank's come with its children's, since it may only wait for the user's command."""
        tasks, is_lone = self.tasks, self.launch.request.team is None
        readings = [task.read_stacks(with_children=is_lone) for task in tasks.values()]
        texts = await asyncio.gather(*readings, return_exceptions=True)
        return dict(zip(tasks, map(str, texts), strict=True))

    async def read_activity(self) -> dict[int, Activity]:
        tasks = {rank: task for rank, task in self.tasks.items() if task.started.done()}
        found = await asyncio.gather(*(it.read_activity() for it in tasks.values()), return_exceptions=True)
        return {rank: it for rank, it in zip(tasks, found, strict=True) if isinstance(it, dict)}

    def _on_view(self, view: GroupView) -> None:
        team, seats = self.launch.request.team, seats_of(view)
        assert team is not None and self.reservation is not None
        if self.is_seated:
            self._on_seats(seats)
        elif self._is_killed:
            pass
        elif len(seats) == len(self.alive):
            self._on_seats(seats := in_rank_order(seats, team))
            self._start_team(self.reservation.group, seats)
        elif view["shortage"]:
            self._is_killed = True
            self._end_unstarted(Unschedulable(view["shortage"]))

    def _start_team(self, group: PlacementGroup, seats: Sequence[Seat]) -> None:
        self.is_seated = True
        start = self.launch.starter.start if self.launch.starter else partial(start_team, self.launch)
        self._follow(start(self._briefing, group, seats))

    def _follow(self, tasks: list[Task]) -> None:
        tasks[0].started.add_done_callback(lambda started: started.cancelled() or self._on_placed())
        for rank, task in enumerate(tasks):
            self.alive[rank] = task
            task.ended.add_done_callback(partial(self._on_ended, rank))

    def _end_unstarted(self, error: Exception | None) -> None:
        for rank in self.alive:
            ended = asyncio.get_running_loop().create_future()
            ended.add_done_callback(partial(self._on_ended, rank))
            ended.set_exception(error) if error else ended.set_result((None, None))
