from dataclasses import replace
from fractions import Fraction

from benchmarks.catalog import WORKLOADS
from benchmarks.harness.model import SUBJECT, Case, Failure, Hang, Measurement, Target, Workload
from benchmarks.harness.schedule import interleave, run_workload, select
from benchmarks.harness.summary import Series


def order_of(*cases: Case) -> str:
    workload = replace(WORKLOADS[0], cases=cases, targets=(Target("judged", Fraction(1)),))
    return "".join(case.system[0] for case in interleave(workload, repeats=3))


def test_rounds_go_back_and_forth_and_a_judged_pair_stays_together() -> None:
    assert order_of(Case(SUBJECT), Case("b"), Case("c"), Case("judged")) == "ajbc" + "cbja" + "ajbc"


def test_a_slow_case_leaves_after_its_own_repeats() -> None:
    assert order_of(Case("a"), Case("b", repeats_max=1), Case("c", repeats_max=9)) == "abc" + "ca" + "ac"


def test_a_failure_replaces_the_samples_of_its_system_alone() -> None:
    outcomes = {"steady": [1.0, 2.0, 3.0], "flaky": [5.0, Failure("crashed"), 6.0]}

    def measure(workload: Workload, case: Case) -> float | Failure:
        return outcomes[case.system].pop(0)

    result = run_workload(replace(WORKLOADS[0], cases=(Case("steady"), Case("flaky"))), 3, measure)
    assert result.by_system == {"steady": Series([1.0, 2.0, 3.0]), "flaky": Failure("crashed")}
    assert outcomes["flaky"] == [6.0], "a system that has failed is not run again"


def test_the_hangs_of_a_peer_are_counted_and_one_of_ours_is_a_failure() -> None:
    outcomes = {SUBJECT: [1.0, Hang(), 1.0], "flaky": [Hang(), 5.0, Hang()], "stuck": [Hang()] * 3}

    def measure(workload: Workload, case: Case) -> Measurement:
        return outcomes[case.system].pop(0)

    result = run_workload(replace(WORKLOADS[0], cases=tuple(map(Case, outcomes))), 3, measure)
    assert result.by_system == {SUBJECT: Failure("it hung"), "flaky": Series([5.0], 2), "stuck": Hang(3)}


def test_selection_leaves_out_workloads_that_no_chosen_system_runs() -> None:
    (workload,) = select(WORKLOADS, ["spawn", "asha"], ["floor", "dask"])
    assert (workload.name, [case.system for case in workload.cases]) == ("spawn", ["floor"])


def test_every_target_in_the_catalog_can_be_judged() -> None:
    for workload in WORKLOADS:
        systems = [case.system for case in workload.cases]
        assert len(set(systems)) == len(systems), workload.name
        references = {target.reference for target in workload.targets if isinstance(target, Target)}
        assert {SUBJECT, *references} <= set(systems), workload.name
