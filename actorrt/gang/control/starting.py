"""Turning a core's `StartRanks` into workers."""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from actorrt.actors.client.one_shot import OneShot, start_one_shot
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.spawning import Options
from actorrt.actors.state.receiving import Arrival
from actorrt.gang.bundles import GangRequest
from actorrt.gang.program import Program
from actorrt.gang.rank.member import Membership
from actorrt.gang.rank.process import run_rank
from actorrt.gang.rank.reporter import RankConfig
from actorrt.gang.rank.staging import Staging
from actorrt.gang.topology import PREEMPTION_GRACE_S, DistributedConfig, Slot
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.rank_layout import elastic_variables, lay_out
from actorrt.storage import log_files
from actorrt.storage.checkpoint import checkpoint_store


class Starter(Protocol):
    """Starts and kills ranks that are commands. Such a rank has succeeded if it exits with code 0."""

    def start(
        self, rank_config: RankConfig, group: PlacementGroup, slots: Sequence[Slot]
    ) -> list[OneShot]: ...

    def kill(self, worker: OneShot, rank: int) -> asyncio.Future[Any]: ...


class Launch(NamedTuple):
    """What is needed to start one gang's ranks."""

    label: str
    config: dict[str, Any]
    context: dict[str, Any]
    program: Program
    request: GangRequest
    run_id: str = ""
    max_restarts: int = 0
    replica_groups: int = 1
    group: PlacementGroup | None = None  # The group that its slots are in, if the controller reserved it.
    starter: Starter | None = None
    can_save: bool = True  # If not, a node that is sent SIGTERM does not wait for a lone rank.
    seed: int | None = None  # For the global generators of its ranks.


def preload_for(program: Program, distributed: DistributedConfig | None) -> list[str]:
    if distributed is None:
        return [*program.preload, Arrival.__module__, run_rank.__module__]
    backend = ["torch.distributed", "psutil"] if distributed.backend else []
    own = [it.__module__ for it in (Arrival, run_rank, Membership, Staging)]
    return [*program.preload, *backend, *own]


def start_lone_rank(launch: Launch, rank_config: RankConfig, group: PlacementGroup | None) -> OneShot:
    """Start a gang of one rank. If it has a placement group, what it spawns takes the other bundles."""
    options = launch.request.options_in(group, 0) if group else launch.request.options
    fields = {"home_group": group and group.id, "grace_s": PREEMPTION_GRACE_S if launch.can_save else None}
    return _start(launch, rank_config, None, options, launch.label, {}, **fields)


def start_distributed(
    launch: Launch, rank_config: RankConfig, group: PlacementGroup, slots: Sequence[Slot]
) -> list[OneShot]:
    distributed = launch.request.distributed
    key, generation, _ = rank_config.identity
    assert distributed is not None
    common = elastic_variables(launch.run_id, generation, launch.max_restarts)
    may_share_gpus = launch.replica_groups > 1 and launch.request.has_fractional_gpus
    workers = []
    for slot, layout in zip(slots, lay_out(slots, shares_gpus=not distributed.roles), strict=True):
        place, env = layout.position, {**common, **layout.variables}
        context, name = place._asdict(), f"rank {place.rank}"
        if distributed.roles:
            context["job_name"], context["task_index"] = distributed.roles[place.rank]
            name = "{} {}".format(*distributed.roles[place.rank])
        worker = _start(
            launch,
            rank_config._replace(identity=(key, generation, place.rank)),
            Membership(
                distributed, slot.host, layout.has_gpu_each and not may_share_gpus, launch.replica_groups
            ),
            # By node too, as the bundle may have moved since the slots were seen.
            launch.request.options_in(group, slot.bundle, {NODE_ID_LABEL: slot.node_id}, env),
            f"{launch.label} {name}".lstrip(),
            context,
            visible_gpus=layout.visible_gpus,
            grace_s=distributed.grace_s,
        )
        workers.append(worker)
    return workers


def _start(
    launch: Launch,
    rank_config: RankConfig,
    membership: Membership | None,
    options: Options,
    label: str,
    context: dict[str, Any],
    **fields: Any,
) -> OneShot:
    program, (key, generation, rank) = launch.program, rank_config.identity
    if launch.seed is None:
        arrival = Arrival(program.arrival, (key, generation, rank))
    else:  # An attempt that begins anew draws the same again. One from a checkpoint draws new numbers.
        iteration = rank_config.restore[1].get("training_iteration", 0) if rank_config.restore else 0
        arrival = Arrival(program.arrival, (key, iteration, rank), launch.seed)
    here = checkpoint_store.working_folder(rank_config.folder, generation, rank)
    return start_one_shot(
        run_rank,
        (arrival, program.function, program.data, launch.config, tuple(rank_config), membership),
        options=options,
        label=label,
        kind=program.kind,
        preload=preload_for(program, launch.request.distributed),
        context={**launch.context, **context, "trial_dir": here, "generation": generation},
        gang=rank_config.folder,
        log_path=log_files.rank_log(here, rank),
        **fields,
    )
