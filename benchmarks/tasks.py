"""The catalog's workloads of tasks."""

from dataclasses import replace
from fractions import Fraction

from benchmarks.harness.model import Case, Limit, Target, Workload

ACTORRT = Case("actorrt", "benchmarks.systems.actorrt_tasks:ActorrtTasks")
EXECUTOR = Case("actorrt-executor", "benchmarks.systems.executors:ActorrtExecutor", repeats_max=3)
PROCESS_POOL = Case("process-pool", "benchmarks.systems.executors:ProcessPool")
LOKY = Case("loky", "benchmarks.systems.executors:Loky", repeats_max=3)
RAY = Case("ray", "benchmarks.systems.ray_tasks:RayTasks", repeats_max=3)
DASK = Case("dask", "benchmarks.systems.dask_tasks:DaskTasks", repeats_max=2)

ACTOR_START = Case(
    "actor-start",
    "benchmarks.systems.actorrt_actors:ActorrtActors",
    function="benchmarks.workloads.lifecycle:spawns_per_s",
)
MAPPER = replace(ACTORRT, repeats_max=3, time_limit_s=300)

PLAIN_MAP = Workload(
    name="map-memory",
    title="A map over a million items: its most memory (PSS) over that after the first tenth",
    unit="times",
    higher_is_better=False,
    function="benchmarks.workloads.tasks:long_map",
    figure="growth",
    arguments={"items": 1_000_000, "is_named": 0},
    cases=(MAPPER,),
    targets=(Limit(1.1),),
)
NAMED_MAP = replace(
    PLAIN_MAP,
    name="map-named-memory",
    title="A named map over a million items: the same",
    arguments={"items": 1_000_000, "is_named": 1},
)

TASK_WORKLOADS = (
    Workload(
        name="task-startup",
        title="Interpreter start to the first task's result",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.tasks:first_result_s",
        cases=(ACTORRT, RAY, DASK),
        targets=(Target("ray", Fraction(1, 12)),),
    ),
    Workload(
        name="task-burst",
        title="Empty tasks, 5,000 at once",
        unit="tasks/s",
        higher_is_better=True,
        function="benchmarks.workloads.tasks:burst_per_s",
        arguments={"tasks": 5000},
        cases=(ACTORRT, EXECUTOR, PROCESS_POOL, LOKY, replace(RAY, repeats_max=2)),
        targets=(Target("process-pool", Fraction(5)),),
    ),
    Workload(
        name="task-serial",
        title="Tasks, one at a time",
        unit="ms",
        higher_is_better=False,
        function="benchmarks.workloads.tasks:serial_ms",
        cases=(ACTORRT, EXECUTOR, PROCESS_POOL, RAY),
        targets=(Target("process-pool", Fraction(1, 2)),),
    ),
    Workload(
        name="task-chain",
        title="A chain of 200 dependent tasks",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.tasks:chain_s",
        arguments={"length": 200},
        cases=(ACTORRT, RAY),
        targets=(Target("ray", Fraction(1, 10)),),
    ),
    Workload(
        name="task-isolated",
        title="Tasks, a fresh process each",
        unit="tasks/s",
        higher_is_better=True,
        function="benchmarks.workloads.tasks:isolated_per_s",
        cases=(ACTORRT, ACTOR_START),
        targets=(Target("actor-start", Fraction(1)),),
    ),
    replace(
        NAMED_MAP,
        name="map-named",
        title="A named map over a million items",
        unit="items/s",
        higher_is_better=True,
        figure="rate",
        cases=(MAPPER, replace(MAPPER, system="plain-map", arguments={"is_named": 0})),
        targets=(Target("plain-map", Fraction(1, 2)),),
    ),
    PLAIN_MAP,
    NAMED_MAP,
)
