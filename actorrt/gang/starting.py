"""Turning a core's `StartRanks` into tasks."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.spawning import Options
from actorrt.actors.client.tasks import Task, start_task
from actorrt.actors.state.receiving import Arrival
from actorrt.gang.member import Membership
from actorrt.gang.program import Program
from actorrt.gang.rank import run_rank
from actorrt.gang.reporter import Briefing
from actorrt.gang.request import Request
from actorrt.gang.team import (
    Seat,
    Team,
    by_node,
    elastic_variables,
    has_mig_slices,
    places_of,
    rank_variables,
    shared_gpus,
)
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.storage import checkpoint_store, log_files


class Starter(Protocol):
    """For a team whose ranks are commands: it starts and ends them, and exit code 0 is their success."""

    def start(self, briefing: Briefing, group: PlacementGroup, seats: Sequence[Seat]) -> list[Task]: ...

    def kill(self, task: Task, rank: int) -> asyncio.Future[Any]: ...


class Launch(NamedTuple):
    """What sets one gang's ranks apart from another's."""

    label: str
    config: dict[str, Any]
    context: dict[str, Any]
    program: Program
    request: Request
    run_id: str = ""
    max_restarts: int = 0
    replica_groups: int = 1
    group: PlacementGroup | None = None  # That of the seats, if its host holds them.
    starter: Starter | None = None


def preload_for(program: Program, team: Team | None) -> list[str]:
    if team is None:
        return [*program.preload, Arrival.__module__, run_rank.__module__]
    backend = ["torch.distributed", "psutil"] if team.backend else []
    return [*program.preload, *backend, Arrival.__module__, run_rank.__module__, Membership.__module__]


def start_lone_rank(launch: Launch, briefing: Briefing, group: PlacementGroup | None) -> Task:
    """It waits at the head for its group, if it has one, and what it spawns takes the other bundles."""
    options = launch.request.options_in(group, 0) if group else launch.request.options
    return _start(launch, briefing, None, options, launch.label, {}, home_group=group and group.id)


def start_team(
    launch: Launch, briefing: Briefing, group: PlacementGroup, seats: Sequence[Seat]
) -> list[Task]:
    team, nodes, (key, generation, _) = launch.request.team, by_node(seats), briefing.identity
    assert team is not None
    gpus = {node_id: shared_gpus(on_node) for node_id, on_node in nodes.items()}
    sliced = {node_id for node_id, on_node in nodes.items() if has_mig_slices(on_node)}
    has_gpu_each = not sliced and all(
        len(gpus[node_id]) >= len(on_node) for node_id, on_node in nodes.items()
    )
    common = elastic_variables(launch.run_id, generation, launch.max_restarts)
    tasks = []
    for seat, place in zip(seats, places_of(seats), strict=True):
        env = {**common, **rank_variables(place, len(nodes), seats[0].host)}
        context, name = place._asdict(), f"rank {place.rank}"
        if team.roles:
            context["job_name"], context["task_index"] = team.roles[place.rank]
            name = "{} {}".format(*team.roles[place.rank])
        elif seat.node_id in sliced:
            env["LOCAL_RANK"] = "0"  # As with torchrun's --virtual-local-rank: it indexes the visible GPUs.
        task = _start(
            launch,
            briefing._replace(identity=(key, generation, place.rank)),
            Membership(team, seat.host, has_gpu_each, launch.replica_groups),
            # By node too, as the bundle may have moved since the seats were seen.
            launch.request.options_in(group, seat.bundle, {NODE_ID_LABEL: seat.node_id}, env),
            f"{launch.label} {name}".lstrip(),
            context,
            visible_gpus=None if team.roles or seat.node_id in sliced else gpus[seat.node_id],
            grace_s=team.grace_s,
        )
        tasks.append(task)
    return tasks


def _start(
    launch: Launch,
    briefing: Briefing,
    membership: Membership | None,
    options: Options,
    label: str,
    context: dict[str, Any],
    **fields: Any,
) -> Task:
    program, (key, generation, rank) = launch.program, briefing.identity
    arrival = Arrival(program.arrival, (key, generation, rank))
    here = checkpoint_store.working_folder(briefing.folder, generation, rank)
    return start_task(
        run_rank,
        (arrival, program.function, program.data, launch.config, tuple(briefing), membership),
        options=options,
        label=label,
        kind=program.kind,
        preload=preload_for(program, launch.request.team),
        context={**launch.context, **context, "trial_dir": here, "generation": generation},
        gang=briefing.folder,
        log_path=log_files.rank_log(here, rank),
        **fields,
    )
