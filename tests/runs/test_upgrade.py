import pytest

from actorrt.runs.upgrade import rows_of

TWO_TRIALS = [
    ["open", "call", 1.0],
    *(row for key in (0, 1) for row in (["trial", key, b"", True, {}], ["attempt", key, 0, 0])),
    ["running", 0],
    ["error", 0, "ValueError", "diverged", ""],
]


@pytest.mark.parametrize(
    ("after_the_failure", "states"),
    [
        ([], ["failed"]),  # Only fail_fast keeps the queued trial from starting.
        ([["running", 1], ["interrupted", 1]], []),
        ([["running", 1], ["terminated", 1]], ["finished"]),
    ],
)
def test_an_old_sweep_has_failed_if_a_failure_kept_its_queued_trials_back(
    tmp_path, after_the_failure, states
):
    rows = rows_of(str(tmp_path), "sweep", [*TWO_TRIALS, *after_the_failure])
    assert [row[1] for row in rows if row[0] == "RunEnded"] == states
