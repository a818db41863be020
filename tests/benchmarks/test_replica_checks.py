from pathlib import Path

import pytest

from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import WrongResult
from benchmarks.workloads.replica_checks import committed_steps, final_weights, longest_pause_s


def test_a_redone_step_counts_once_and_a_skipped_one_fails(tmp_path: Path) -> None:
    notes = Notes(str(tmp_path))
    for step, parts in [(0, [0, 1]), (0, [0, 1]), (1, [0, 1]), (1, [1])]:
        notes.add("steps", step=step, parts=parts)
    assert [step["parts"] for step in committed_steps(notes)] == [[0, 1], [1]]
    notes.add("steps", step=3, parts=[1])
    with pytest.raises(WrongResult, match="skipped"):
        committed_steps(notes)


def test_groups_must_end_at_one_step_with_the_same_weights(tmp_path: Path) -> None:
    notes = Notes(str(tmp_path))
    notes.add("ended", pid=-1, step=5, weights="a")
    with pytest.raises(WrongResult, match="steps"):
        final_weights(notes, 5)
    notes.add("ended", pid=-2, step=5, weights="b")
    with pytest.raises(WrongResult, match="different weights"):
        final_weights(notes, 5)


def test_the_pause_is_the_survivors_longest_between_the_kill_and_the_return() -> None:
    # The step at 21 was already under way at the kill, so the pause comes after it.
    steps = [{"group": 1, "at": at} for at in (0, 19, 21, 26, 27, 29, 50)] + [{"group": 0, "at": 23}]
    assert longest_pause_s(steps, kill={"group": 0, "at": 20}, joined={"at": 28}) == 5
