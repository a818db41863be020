from types import SimpleNamespace

import pytest

from actorrt import tune
from actorrt.gang.messages import NEVER
from actorrt.tune.goal import checked_goal
from actorrt.tune.stopping import StopRule

NAN = float("nan")


def iterations(scheduler, trial_id, scores, mode="min"):
    """How many of `scores` a trial reports. It checks that a stop comes only where the trial would wait."""
    sweep, trial = SimpleNamespace(goal=checked_goal("m", mode)), SimpleNamespace(id=trial_id)
    ruling = scheduler._next_decision(trial, 0)
    for iteration, score in enumerate(scores, 1):
        result = {"m": score, "training_iteration": iteration, "samples": iteration * 100}
        if scheduler.on_trial_result(sweep, trial, result) == tune.Decision.STOP:
            assert iteration >= ruling
            return iteration
        if iteration >= ruling:
            ruling = scheduler._next_decision(trial, iteration)
    return len(scores)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_asha_on_a_worked_example(mode, sign):
    asha = tune.ASHA(max_t=9, reduction_factor=3)
    # Rungs at 1 and 3. The sixth is second of six at rung 1, where two pass, but second of three at rung 3.
    scores = [5, 6, 3, 4, 7, 3.5, 1]
    ran = [iterations(asha, n, [sign * score] * 20, mode) for n, score in enumerate(scores)]
    assert ran == [9, 1, 9, 1, 1, 3, 9]


def test_asha_gives_the_grace_period_and_waits_only_at_rungs():
    asha = tune.ASHA(max_t=20, grace_period=3, reduction_factor=2)
    assert asha._next_decision(SimpleNamespace(id=0), 0) == 3
    assert [iterations(asha, n, [score] * 30) for n, score in enumerate([1, 2, 1])] == [20, 3, 20]


def test_asha_ranks_nan_last_and_judges_an_unmeasured_trial_at_its_next_number():
    asha = tune.ASHA(max_t=4, reduction_factor=4)
    curves = [[NAN] * 4, [0.5] * 4, [NAN] * 4, [None, None, 0.9, 0.9], [None] * 9, ["text"] * 4]
    assert [iterations(asha, n, curve) for n, curve in enumerate(curves)] == [4, 4, 1, 3, 4, 1]


def test_a_retried_trial_keeps_the_rungs_it_passed():
    asha = tune.ASHA(max_t=4)
    assert iterations(asha, "retried", [5, 5]) == 2
    iterations(asha, "better", [1] * 4)
    assert iterations(asha, "retried", [5] * 9) == 4


def test_asha_can_count_another_attribute():
    asha = tune.ASHA(max_t=450, grace_period=150, time_attr="samples")
    assert [iterations(asha, n, [score] * 9) for n, score in enumerate([1, 2])] == [5, 2]


def test_only_what_may_stop_a_trial_makes_it_wait():
    class Custom(tune.ASHA):
        def on_trial_result(self, controller, trial, result):
            return tune.Decision.CONTINUE

    trial = SimpleNamespace(id=0)
    assert tune.FIFOScheduler()._next_decision(trial, 3) == StopRule(None).next_decision(3) == NEVER
    assert Custom(grace_period=50)._next_decision(trial, 3) == StopRule({"m": 1}).next_decision(3) == 4
    assert StopRule({"training_iteration": 10}).next_decision(3) == 10


@pytest.mark.parametrize(
    "bad", [{"max_t": 0}, {"max_t": "9"}, {"grace_period": 101}, {"reduction_factor": 1}, {"time_attr": 1}]
)
def test_bad_asha_arguments_are_named(bad):
    with pytest.raises((TypeError, ValueError), match=next(iter(bad))):
        tune.ASHA(**bad)
