"""The workloads of sweeps with two objectives. Each runs Optuna's own study too, and compares with it."""

from benchmarks.harness.model import Case, Limit, Workload

ALONE = Case("actorrt", repeats_max=1, time_limit_s=600)

OBJECTIVE_WORKLOADS = (
    Workload(
        name="front-volume",
        title="The front's hypervolume after 200 trials, as a share of Optuna's own",
        unit="%",
        higher_is_better=True,
        function="benchmarks.workloads.objectives:percent_of_optunas_volume",
        arguments={"trials": 200, "seeds": 10},
        cases=(ALONE,),
        targets=(Limit(97),),
    ),
    Workload(
        name="front-pruned",
        title="The same on digits, with ASHA and half of Optuna's epochs",
        unit="%",
        higher_is_better=True,
        function="benchmarks.workloads.objectives:percent_in_half_the_epochs",
        arguments={"trials": 200, "seeds": 5},
        cases=(ALONE,),
        targets=(Limit(100),),
    ),
)
