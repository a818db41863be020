"""The workloads of scale. They have no peer, and each gives several figures in one run."""

from dataclasses import replace

from benchmarks.harness.model import Case, Limit, Workload

ALONE = Case("actorrt", repeats_max=1, time_limit_s=600)


def _with_figures(first: Workload, *others: tuple[str, str, str, str]) -> tuple[Workload, ...]:
    """The others have no target, and are each a name, a key, a unit and a title."""
    return first, *(
        replace(first, name=name, figure=key, unit=unit, title=title, higher_is_better=False, targets=())
        for name, key, unit, title in others
    )


CROWD = Workload(
    name="crowd-start",
    title="2,000 actors on 50 real daemons: until all have answered",
    unit="s",
    higher_is_better=False,
    function="benchmarks.workloads.crowd:measure",
    figure="start_s",
    arguments={"daemons": 50, "actors": 2000},
    cases=(ALONE,),
    targets=(),
)

PLACEMENTS = Workload(
    name="placements",
    title="Simulated, 10,000 nodes and 200,000 actors: placements, in the slowest case",
    unit="a second",
    higher_is_better=True,
    function="benchmarks.workloads.placements:measure",
    figure="per_s",
    arguments={"nodes": 10_000},
    cases=(replace(ALONE, time_limit_s=1200),),
    targets=(Limit(5660),),
)

HEAD = Workload(
    name="head-memory",
    title="Simulated, 2,000 nodes and 40,000 actors: the head's memory",
    unit="MB",
    higher_is_better=False,
    function="benchmarks.workloads.head_limits:measure",
    figure="memory_mb",
    arguments={"nodes": 2000, "shapes": 1000},
    cases=(ALONE,),
    targets=(),
)

ROUND = Workload(
    name="round",
    title="Simulated, 4,096 ranks: the controller's time for a round of reports",
    unit="ms",
    higher_is_better=False,
    function="benchmarks.workloads.rounds:round_ms",
    figure="direct",
    arguments={"ranks": 4096, "rounds": 9},
    cases=(Case("actorrt", "benchmarks.systems.actorrt_actors:ActorrtActors", repeats_max=3),),
    targets=(Limit(100),),
)

SCALE_WORKLOADS = (
    *_with_figures(
        CROWD,
        ("crowd-memory", "memory_gb", "GB", "The same: memory of all processes (PSS)"),
        ("crowd-idle", "idle_percent", "% of a core", "The same: CPU time while idle"),
        ("crowd-call", "call_all_ms", "ms", "The same: one call to each"),
    ),
    PLACEMENTS,
    replace(
        PLACEMENTS,
        name="placements-growth",
        title="The same: a placement's cost over that with 1,000 nodes, in the worst case",
        unit="times",
        higher_is_better=False,
        figure="growth",
        targets=(Limit(2),),
    ),
    *_with_figures(
        HEAD,
        ("head-idle", "idle_percent", "% of a core", "The same: heartbeats and timers"),
        ("head-status", "status_s", "s", "The same: one full status"),
        ("head-compaction", "compaction_s", "s", "The same: one compaction of the journal"),
        ("head-replay", "replay_s", "s", "The same: a new head's reading of the journal"),
        ("head-shapes", "shapes_ms", "ms", "The same: an actor's end while 1,000 unlike requests wait"),
    ),
    *(
        replace(HEAD, name=name, figure=key, unit="ms", title=title, targets=(Limit(50),))
        for name, key, title in (
            ("head-status-stall", "status_stall_ms", "The same: the longest stall during a status"),
            ("head-compaction-stall", "compaction_stall_ms", "The same: that during a compaction"),
        )
    ),
    *_with_figures(ROUND, ("round-sockets", "connected", "ms", "The same, with reading their 4,096 sockets")),
)
