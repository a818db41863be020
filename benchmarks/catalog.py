"""Every workload, the systems that run it, and actorrt's targets."""

from dataclasses import replace
from fractions import Fraction

from benchmarks.groups import GROUP_WORKLOADS
from benchmarks.harness.model import Case, Limit, Target, Workload
from benchmarks.objectives import OBJECTIVE_WORKLOADS
from benchmarks.replicas import REPLICA_WORKLOADS
from benchmarks.scale import SCALE_WORKLOADS
from benchmarks.tasks import TASK_WORKLOADS

ACTORRT = Case("actorrt", "benchmarks.systems.actorrt_actors:ActorrtActors")
RAY = Case("ray", "benchmarks.systems.ray_actors:RayActors", repeats_max=3)
# xoscar imports torch in every process if it is installed, which it is only for the ASHA workload.
XOSCAR = Case(
    "xoscar", "benchmarks.systems.xoscar_actors:XoscarActors", hidden_packages=("torch",), repeats_max=2
)
DASK = Case("dask", "benchmarks.systems.dask_actors:DaskActors", repeats_max=2)
MONARCH = Case("monarch", "benchmarks.systems.monarch_actors:MonarchActors", repeats_max=2)

ACTORRT_NODES = Case("actorrt", "benchmarks.systems.actorrt_nodes:ActorrtNodes")
RAY_NODES = Case("ray", "benchmarks.systems.ray_nodes:RayNodes", repeats_max=2)

ACTORRT_TUNE = Case("actorrt", "benchmarks.systems.actorrt_sweeps:ActorrtSweeps")
RAY_TUNE = Case("ray", "benchmarks.systems.ray_sweeps:RaySweeps", repeats_max=2)
RAY_TUNE_REUSING = Case("ray-reuse", "benchmarks.systems.ray_sweeps:ReusingRaySweeps", repeats_max=2)
OPTUNA = Case("optuna", "benchmarks.systems.optuna_sweeps:OptunaSweeps")

ACTORRT_TRAIN = Case("actorrt", "benchmarks.systems.actorrt_training:ActorrtTraining", repeats_max=3)
RAY_TRAIN = Case("ray", "benchmarks.systems.ray_training:RayTraining", repeats_max=1, time_limit_s=600)

ACTORRT_LAUNCH = Case("actorrt", "benchmarks.systems.launchers:ActorrtLaunch", time_limit_s=240)
TORCHRUN = Case("torchrun", "benchmarks.systems.launchers:Torchrun", time_limit_s=240)

ECHO_FLOOR = Case("floor", "benchmarks.floors.echo:EchoFloor")
TCP_FLOOR = Case("floor", "benchmarks.floors.echo:TcpEchoFloor")
FORK_FLOOR = Case("floor", function="benchmarks.floors.fork:forks_per_s")
MEMCPY_FLOOR = Case("floor", function="benchmarks.floors.memcpy:gib_per_s")

# Yardsticks, which actorrt is meant to beat.
ACTOR_CALL = replace(
    ACTORRT, system="actor-call", function="benchmarks.workloads.calls:serial_ms", repeats_max=3
)
FILE_COPY = Case("copy", function="benchmarks.floors.file_copy:copy_ms", repeats_max=3)

STATE_REPORT = Workload(
    name="state-report",
    title="Training: time that report(state=1 GB) holds a rank, from the third report on",
    unit="ms",
    higher_is_better=False,
    function="benchmarks.workloads.states:report_and_load_ms",
    arguments={"size_mb": 1000, "reports": 9, "kills": 3},
    cases=(ACTORRT_TRAIN, Case("memcpy", function="benchmarks.floors.memcpy:copy_ms", repeats_max=3)),
    targets=(Target("memcpy", Fraction(3, 2)),),
    figure="report",
)

ASHA = Workload(
    name="asha",
    title="48 ASHA trials of a small torch network, whole program",
    unit="s",
    higher_is_better=False,
    function="benchmarks.workloads.asha:tune_digits",
    arguments={"trials": 48},
    whole_program=True,
    cases=(
        ACTORRT_TUNE,
        replace(RAY_TUNE, repeats_max=1, time_limit_s=600),
        RAY_TUNE_REUSING,
        OPTUNA,
    ),
    targets=(Target("optuna", Fraction(1)), Target("ray", Fraction(1, 20)), Target("ray-reuse", Fraction(1))),
)

# One long run gives three figures.
LONG_SWEEP = Workload(
    name="long-growth",
    title="20,000 empty trials: the last thousand's time over the first's",
    unit="times",
    higher_is_better=False,
    function="benchmarks.workloads.long_sweep:measure",
    figure="growth",
    arguments={"trials": 20_000, "window": 1000},
    cases=(replace(ACTORRT_TUNE, repeats_max=1, time_limit_s=600),),
    targets=(Limit(1.2),),
)

DASHBOARD = Workload(
    name="dashboard",
    title="Reports a second with the dashboard open, as a share of those without",
    unit="%",
    higher_is_better=True,
    function="benchmarks.workloads.dashboard:watched_sweeps",
    figure="reports",
    arguments={"reports_each": 300_000, "pairs": 10},  # A sweep must outlast several of the page's polls.
    cases=(replace(ACTORRT_TUNE, repeats_max=1, time_limit_s=900),),
    targets=(Limit(95),),
)

TRAIN_STARTUP = Workload(
    name="train-startup",
    title="Training: interpreter start to the first collective",
    unit="s",
    higher_is_better=False,
    function="benchmarks.workloads.training:start_and_restart_s",
    figure="start",
    arguments={"kills": 3},
    cases=(ACTORRT_TRAIN, RAY_TRAIN),
    targets=(Target("ray", Fraction(1, 7)),),
)

LAUNCH_STARTUP = Workload(
    name="launch-startup",
    title="A launched script: launch to the first step, on its first run",
    unit="s",
    higher_is_better=False,
    function="benchmarks.workloads.launching:start_and_restart_s",
    figure="start",
    arguments={"kill_after_s": 3, "hang_after_s": 60},
    cases=(ACTORRT_LAUNCH, TORCHRUN),
    targets=(Target("torchrun", Fraction(1)),),
)

WORKLOADS = (
    Workload(
        name="startup",
        title="Interpreter start to first actor reply",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.startup:first_reply_s",
        cases=(ACTORRT, RAY, MONARCH, XOSCAR, DASK),
        targets=(Target("ray", Fraction(1, 16)),),
    ),
    Workload(
        name="memory",
        title="Memory of all processes (PSS), one idle actor",
        unit="MB",
        higher_is_better=False,
        function="benchmarks.workloads.memory:idle_pss_mb",
        cases=(ACTORRT, RAY, MONARCH, XOSCAR, DASK),
        targets=(Target("ray", Fraction(1, 10)),),
    ),
    Workload(
        name="calls-serial",
        title="Calls, one at a time",
        unit="calls/s",
        higher_is_better=True,
        function="benchmarks.workloads.calls:serial_per_s",
        cases=(ACTORRT, ECHO_FLOOR, RAY, MONARCH, XOSCAR, DASK),
        takes_turns_with="floor",
        targets=(Target("floor", Fraction("0.8")),),
    ),
    Workload(
        name="calls-pipelined",
        title="Calls, 1,000 in flight",
        unit="calls/s",
        higher_is_better=True,
        function="benchmarks.workloads.calls:pipelined_per_s",
        arguments={"in_flight": 1000},
        cases=(ACTORRT, ECHO_FLOOR, RAY, MONARCH, XOSCAR, DASK),
        takes_turns_with="floor",
        targets=(Target("floor", Fraction("0.7")),),
    ),
    Workload(
        name="array",
        title="A 100 MB array as an argument",
        unit="GiB/s",
        higher_is_better=True,
        function="benchmarks.workloads.arrays:argument_gib_per_s",
        # Calls that touch new shared memory are many times slower. A short series would hold little else.
        arguments={"size_bytes": 100_000_000, "calls_min": 100},
        cases=(
            ACTORRT,
            MEMCPY_FLOOR,
            RAY,
            replace(MONARCH, arguments={"calls_min": 10}),
            replace(XOSCAR, arguments={"calls_min": 10}),
            replace(DASK, arguments={"calls_min": 10}),
        ),
        targets=(Target("ray", Fraction(2)),),
    ),
    Workload(
        name="spawn",
        title="Actors started, a process each",
        unit="actors/s",
        higher_is_better=True,
        function="benchmarks.workloads.lifecycle:spawns_per_s",
        cases=(ACTORRT, FORK_FLOOR, RAY, MONARCH, XOSCAR),
        targets=(Target("floor", Fraction("0.55")),),
    ),
    Workload(
        name="restart",
        title="SIGKILL to a reply from the restarted actor",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.lifecycle:restart_s",
        arguments={"kills": 3},
        cases=(ACTORRT, RAY, XOSCAR),
        targets=(Target("ray", Fraction(1, 30)),),
    ),
    Workload(
        name="cluster",
        title="A four-node test cluster, until it is ready",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.cluster:ready_s",
        arguments={"nodes": 4},
        cases=(ACTORRT_NODES, RAY_NODES),
        targets=(Target("ray", Fraction(1, 10)),),
    ),
    Workload(
        name="tcp-serial",
        title="Calls between nodes, one at a time",
        unit="calls/s",
        higher_is_better=True,
        function="benchmarks.workloads.calls:serial_per_s",
        cases=(ACTORRT_NODES, TCP_FLOOR, RAY_NODES),
        takes_turns_with="floor",
        targets=(Target("floor", Fraction("0.5")),),
    ),
    Workload(
        name="tcp-pipelined",
        title="Calls between nodes, 1,000 in flight",
        unit="calls/s",
        higher_is_better=True,
        function="benchmarks.workloads.calls:pipelined_per_s",
        arguments={"in_flight": 1000},
        cases=(ACTORRT_NODES, TCP_FLOOR, RAY_NODES),
        takes_turns_with="floor",
        targets=(Target("floor", Fraction("0.5")),),
    ),
    Workload(
        name="node-loss",
        title="SIGKILL of a daemon to a reply from its actor on another node",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.cluster:node_loss_s",
        cases=(ACTORRT_NODES,),
        targets=(),
    ),
    *GROUP_WORKLOADS,
    *TASK_WORKLOADS,
    Workload(
        name="trials",
        title="Empty trials, a fresh process each",
        unit="trials/s",
        higher_is_better=True,
        function="benchmarks.workloads.trials:empty_trials_per_s",
        arguments={"trials": 200},
        cases=(
            ACTORRT_TUNE,
            replace(RAY_TUNE, arguments={"trials": 8}, repeats_max=1),
            RAY_TUNE_REUSING,
            OPTUNA,
        ),
        targets=(Target("ray-reuse", Fraction(15)),),
    ),
    Workload(
        name="reports",
        title="Reports, two trials",
        unit="reports/s",
        higher_is_better=True,
        function="benchmarks.workloads.trials:reports_per_s",
        arguments={"reports_each": 2000},
        cases=(ACTORRT_TUNE, replace(RAY_TUNE, arguments={"reports_each": 1000}), OPTUNA),
        targets=(Target("optuna", Fraction("0.75")), Target("ray", Fraction(30))),
    ),
    ASHA,
    replace(
        ASHA,
        name="asha-sorted",
        title="48 ASHA trials of a small torch network, with the system imported before torch",
        arguments=ASHA.arguments | {"system_first": 1},
        cases=(ACTORRT_TUNE, OPTUNA),
        targets=(Target("optuna", Fraction(1)),),
    ),
    replace(
        ASHA,
        name="asha-again",
        title="48 ASHA trials of a small torch network, run again, kept warm",
        run_again=True,
        cases=(replace(ACTORRT_TUNE, repeats_max=3), replace(OPTUNA, repeats_max=3)),
        targets=(Target("optuna", Fraction(7, 10)),),
    ),
    LONG_SWEEP,
    replace(
        LONG_SWEEP,
        name="long-memory",
        title="20,000 empty trials: the controller's peak memory (RSS)",
        unit="MB",
        figure="controller_mb",
        targets=(Limit(300),),
    ),
    replace(
        LONG_SWEEP,
        name="long-open",
        title="20,000 empty trials: opening the run",
        unit="s",
        figure="open_s",
        targets=(Limit(2),),
    ),
    replace(
        LONG_SWEEP,
        name="long-page",
        title="20,000 empty trials: drawing the dashboard's page",
        unit="s",
        figure="page_s",
        targets=(Limit(2),),
    ),
    DASHBOARD,
    replace(
        DASHBOARD,
        name="dashboard-cpu",
        title="The dashboard's and its browser's share of both cores meanwhile",
        higher_is_better=False,
        figure="cpu",
        targets=(Limit(5),),
    ),
    Workload(
        name="slots",
        title="Slot use by trials of one second",
        unit="%",
        higher_is_better=True,
        function="benchmarks.workloads.trials:slot_use_percent",
        arguments={"trials": 40},
        cases=(replace(ACTORRT_TUNE, repeats_max=1),),
        targets=(Limit(97),),
    ),
    Workload(
        name="asha-epochs",
        title="ASHA's epochs to random search's best accuracy on digits, as a share of that search's",
        unit="%",
        higher_is_better=False,
        function="benchmarks.workloads.asha_epochs:percent_of_random_search",
        arguments={"trials": 32, "seeds": 5},
        cases=(replace(ACTORRT_TUNE, repeats_max=1, time_limit_s=300),),
        targets=(Limit(100 / 3),),
    ),
    *OBJECTIVE_WORKLOADS,
    TRAIN_STARTUP,
    replace(
        TRAIN_STARTUP,
        name="train-startup-sorted",
        title="The same, with the system imported before torch",
        arguments=TRAIN_STARTUP.arguments | {"system_first": 1},
    ),
    replace(
        TRAIN_STARTUP,
        name="train-restart",
        title="Training: SIGKILL of a rank to the next collective",
        figure="restart",
        targets=(Target("ray", Fraction(1, 20)),),
    ),
    Workload(
        name="train-report",
        title="Training: time that one report holds it up",
        unit="ms",
        higher_is_better=False,
        function="benchmarks.workloads.training:report_ms",
        cases=(
            replace(ACTORRT_TRAIN, arguments={"reports": 1024}),
            ACTOR_CALL,
            replace(RAY_TRAIN, arguments={"reports": 3}),
        ),
        targets=(Target("actor-call", Fraction(1)),),
    ),
    Workload(
        name="train-checkpoint",
        title="Training: the same with a 1 GB checkpoint",
        unit="ms",
        higher_is_better=False,
        function="benchmarks.workloads.training:checkpoint_report_ms",
        arguments={"checkpoints": 2, "size_mb": 1000},
        cases=(ACTORRT_TRAIN, FILE_COPY, RAY_TRAIN),
        targets=(Target("copy", Fraction(1, 20)),),
    ),
    STATE_REPORT,
    replace(
        STATE_REPORT,
        name="state-load",
        title="Training: loading that state after a kill, and reading each of its pages",
        figure="load",
        targets=(Target("memcpy", Fraction(2)),),
    ),
    Workload(
        name="train-kills",
        title="Training: useful steps with a rank killed every 15 s, as a share of an unbroken run's",
        unit="%",
        higher_is_better=True,
        function="benchmarks.workloads.training:useful_steps_percent",
        arguments={"kills": 2, "period_s": 15, "steps_per_checkpoint": 20},
        cases=(replace(ACTORRT_TRAIN, repeats_max=1), RAY_TRAIN),
        targets=(Limit(90),),
    ),
    *REPLICA_WORKLOADS,
    LAUNCH_STARTUP,
    replace(
        LAUNCH_STARTUP,
        name="launch-restart",
        title="A launched script: SIGKILL of a rank to the next step",
        figure="restart",
        targets=(Target("torchrun", Fraction(1, 15)),),
    ),
    Workload(
        name="launch-again",
        title="A launched script: launch to the first step, run again, kept warm",
        unit="s",
        higher_is_better=False,
        function="benchmarks.workloads.launching:first_step_s",
        run_again=True,
        cases=(replace(ACTORRT_LAUNCH, repeats_max=3), replace(TORCHRUN, repeats_max=3)),
        targets=(Target("torchrun", Fraction(1, 6)),),
    ),
    Workload(
        name="launch-kills",
        title="A launched script: kills, of 50, that leave the final weights of an unbroken run",
        unit="kills",
        higher_is_better=True,
        function="benchmarks.workloads.launching:harmless_kills",
        arguments={"launches": 2, "kills_each": 25, "steps": 1500},
        cases=(replace(ACTORRT_LAUNCH, repeats_max=1, time_limit_s=600),),
        targets=(Limit(50),),
    ),
    *SCALE_WORKLOADS,
)
