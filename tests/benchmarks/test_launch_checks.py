import pytest

from benchmarks.workloads.checks import WrongResult
from benchmarks.workloads.launch_checks import Line, final_weights, first_steps_at, require_one_history


def generation(restarts: int, restored: int, last: int) -> list[Line]:
    events = [("began", restored), *(("stepped", step) for step in range(restored + 1, last + 1))]
    return [
        Line(event, 1000 * restarts + step + rank / 2, restarts, rank, -2 * restarts - rank, step, f"w{step}")
        for event, step in events
        for rank in range(2)
    ]


def ends(step: int, accuracy: float) -> list[Line]:
    return [Line("ended", 0.0, 0, rank, -rank, step, f"w{step}", accuracy) for rank in range(2)]


def test_a_step_ends_with_its_last_rank() -> None:
    log = generation(0, 0, 50) + generation(1, 40, 60)
    assert first_steps_at(log, kills=1) == [1.5, 1041.5]
    require_one_history(log)


def test_a_restart_that_never_trained_counts_as_part_of_the_wait() -> None:
    log = generation(0, 0, 50) + generation(1, 40, 40) + generation(2, 40, 60)
    assert first_steps_at(log, kills=1) == [1.5, 2041.5]


@pytest.mark.parametrize(
    ("after_kill", "problem"),
    [
        ([], "generations"),
        (generation(1, 40, 45) + generation(2, 40, 60), "generations"),
        (generation(1, 40, 60)[::2], "ranks"),
        ([line._replace(pid=-line.rank) for line in generation(1, 40, 60)], "distinct processes"),
        (generation(1, 0, 60), "not restored"),
        (generation(1, 60, 70), "skipped"),
        ([line for line in generation(1, 40, 60) if line.step != 55], "the next step"),
    ],
)
def test_a_kill_must_lead_to_one_new_group_that_resumes(after_kill: list[Line], problem: str) -> None:
    with pytest.raises(WrongResult, match=problem):
        first_steps_at(generation(0, 0, 50) + after_kill, kills=1)


def test_ranks_that_drift_apart_or_stand_still_fail() -> None:
    *log, last = generation(0, 0, 5)
    with pytest.raises(WrongResult, match="two sets"):
        require_one_history([*log, last._replace(weights="other")])
    with pytest.raises(WrongResult, match="distinct weights"):
        require_one_history([line._replace(weights="same") for line in log])


def test_final_weights_are_those_of_every_rank() -> None:
    assert final_weights(generation(0, 0, 9) + ends(9, 0.97), steps=9) == ["w9", "w9"]


@pytest.mark.parametrize(
    ("log", "problem"), [(ends(9, 0.97)[:1], "ends"), (ends(8, 0.97), "ends"), (ends(9, 0.5), "not learned")]
)
def test_an_unfinished_run_has_no_final_weights(log: list[Line], problem: str) -> None:
    with pytest.raises(WrongResult, match=problem):
        final_weights(log, steps=9)
