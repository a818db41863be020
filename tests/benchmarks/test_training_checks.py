from pathlib import Path

import pytest

from benchmarks.usercode import big_file
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import WrongResult
from benchmarks.workloads.training_checks import first_collectives_at, mean_hold_up_ms, useful_losses


@pytest.fixture
def notes(tmp_path: Path) -> Notes:
    return Notes(str(tmp_path))


def meet(notes: Notes, generation: int, pids: list[int], total: int = 3) -> None:
    for pid in pids:
        notes.add("met", generation=generation, at=float(pid), total=total, pid=-pid)


def test_a_collective_ends_with_its_last_rank(notes: Notes) -> None:
    meet(notes, 0, [2, 1])
    notes.add("kills", at=2.5)
    meet(notes, 1, [3, 4])
    assert first_collectives_at(notes, kills=1) == [2.0, 4.0]


@pytest.mark.parametrize(
    ("pids", "total", "problem"),
    [([3], 3, "generations"), ([3, 4, 5, 6], 3, "generations"), ([3, 4], 1, "sums"), ([2, 3], 3, "distinct")],
)
def test_a_restart_must_be_one_new_group(notes: Notes, pids: list[int], total: int, problem: str) -> None:
    meet(notes, 0, [1, 2])
    notes.add("kills", at=2.5)
    meet(notes, 1, pids, total)
    with pytest.raises(WrongResult, match=problem):
        first_collectives_at(notes, kills=1)


def test_a_run_that_escaped_its_kill_fails(notes: Notes) -> None:
    meet(notes, 0, [1, 2])
    with pytest.raises(WrongResult, match="kills"):
        first_collectives_at(notes, kills=1)


def test_one_slow_report_of_one_rank_counts(notes: Notes) -> None:
    meet(notes, 0, [1, 2])
    notes.add("held", seconds=[0.0, 0.0, 3.0])
    notes.add("held", seconds=[0.1, 0.1, 0.1])
    assert mean_hold_up_ms(notes, reports=3) == 1000


def test_redone_and_unsaved_steps_are_not_useful(notes: Notes) -> None:
    for step in (0, 1, 2, 1, 2, 3):
        notes.add("steps", step=step, loss=step / 2)
    assert useful_losses(notes, steps=3) == [0.0, 0.5, 1.0]


@pytest.mark.parametrize(
    ("done", "problem"), [([(0, 1.0), (2, 0.5)], "skipped"), ([(0, 1.0), (1, 0.7), (1, 0.9)], "another loss")]
)
def test_a_wrong_resume_fails(notes: Notes, done: list[tuple[int, float]], problem: str) -> None:
    for step, loss in done:
        notes.add("steps", step=step, loss=loss)
    with pytest.raises(WrongResult, match=problem):
        useful_losses(notes, steps=2)


def test_a_big_file_is_whole_only_with_its_own_size_and_seed(tmp_path: Path) -> None:
    big_file.write(tmp_path, 2, seed=1)
    assert big_file.is_whole(tmp_path, 2, seed=1)
    assert not any(big_file.is_whole(tmp_path, *other) for other in [(1, 1), (3, 1), (2, 0)])
