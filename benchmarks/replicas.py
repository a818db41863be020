"""The catalog's workloads of replica groups."""

from dataclasses import replace
from fractions import Fraction

from benchmarks.harness.model import Case, Limit, Target, Workload

ACTORRT = Case("actorrt", "benchmarks.systems.actorrt_replicas:ActorrtReplicas", repeats_max=3)
# A yardstick, which takes turns with actorrt inside each of its runs.
DDP = replace(ACTORRT, system="ddp", figure="ddp")
TORCHFT = Case("torchft", "benchmarks.systems.torchft_replicas:Torchft", repeats_max=1, time_limit_s=240)
TORCHFT_TUNED = replace(
    TORCHFT, system="torchft-tuned", adapter="benchmarks.systems.torchft_replicas:TunedTorchft"
)

SMALL_STEP = Workload(
    name="replica-small",
    title="Two replica groups: a step of a 19,000-parameter network",
    unit="ms",
    higher_is_better=False,
    function="benchmarks.workloads.replicas:step_ms",
    figure="own",
    arguments={"width": 256, "depth": 1, "blocks": 20, "block_steps": 40},
    cases=(ACTORRT, DDP, TORCHFT),
    targets=(Target("ddp", Fraction(3, 2)),),
)

PAUSE = Workload(
    name="replica-pause",
    title="Two replica groups: the survivor's pause after a SIGKILL",
    unit="s",
    higher_is_better=False,
    function="benchmarks.workloads.replicas:recovery_s",
    figure="pause",
    arguments={"kills": 3},
    cases=(ACTORRT, TORCHFT, TORCHFT_TUNED),
    targets=(Target("torchft", Fraction(1, 50)),),
)

REPLICA_WORKLOADS = (
    SMALL_STEP,
    replace(
        SMALL_STEP,
        name="replica-large",
        title="Two replica groups: a step of a 25-million-parameter network",
        arguments={"width": 2048, "depth": 7, "blocks": 8, "block_steps": 2},
        cases=(ACTORRT, DDP, replace(TORCHFT, arguments={"blocks": 4})),
        targets=(Target("ddp", Fraction("1.05")),),
    ),
    PAUSE,
    replace(
        PAUSE,
        name="replica-rejoin",
        title="Two replica groups: SIGKILL to the replacement's first shared step",
        figure="rejoin",
        # On its defaults, torchft's replacement also waits for the dead group's heartbeat to time out.
        targets=(Target("torchft", Fraction(1, 10)), Target("torchft-tuned", Fraction(1, 10))),
    ),
    Workload(
        name="replica-kills",
        title="Two replica groups: useful steps with one killed every 15 s, as a share of an unbroken run's",
        unit="%",
        higher_is_better=True,
        function="benchmarks.workloads.replicas:useful_steps_percent",
        arguments={"kills": 2, "period_s": 15},
        cases=(
            replace(ACTORRT, repeats_max=1),
            replace(TORCHFT, arguments={"kills": 1}),
            replace(TORCHFT_TUNED, arguments={"kills": 1}),
        ),
        targets=(Limit(99),),
    ),
)
