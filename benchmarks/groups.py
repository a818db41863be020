"""The workloads of actor groups."""

from dataclasses import replace
from fractions import Fraction

from benchmarks.harness.model import Case, Target, Workload

ACTORRT = Case("actorrt", "benchmarks.systems.actorrt_groups:ActorrtGroups")
MONARCH = Case("monarch", "benchmarks.systems.monarch_groups:MonarchGroups", repeats_max=3, time_limit_s=240)
# A yardstick: the same array, sent to one plain actor.
ONE_ACTOR = Case(
    "one-actor",
    "benchmarks.systems.actorrt_actors:ActorrtActors",
    function="benchmarks.workloads.groups:array_to_one_actor_ms",
)

GROUP_WORKLOADS = (
    Workload(
        name="group-call",
        title="A call to a group of 8, gathered",
        unit="ms",
        higher_is_better=False,
        function="benchmarks.workloads.groups:call_ms",
        cases=(ACTORRT, MONARCH),
        targets=(Target("monarch", Fraction(1, 10)),),
    ),
    Workload(
        name="group-array",
        title="A 100 MB array to a group of 8 on one node",
        unit="ms",
        higher_is_better=False,
        function="benchmarks.workloads.groups:array_ms",
        arguments={"size_bytes": 100_000_000, "calls_min": 100},
        cases=(ACTORRT, ONE_ACTOR, replace(MONARCH, arguments={"calls_min": 5}, repeats_max=2)),
        targets=(Target("one-actor", Fraction(3, 2)),),
    ),
)
