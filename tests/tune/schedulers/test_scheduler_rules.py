"""Each scheduler against its paper's rule, under a controller that only keeps the books."""

from collections import Counter
from random import Random
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorrt import tune
from actorrt.tune.goal import checked_goal
from actorrt.tune.schedulers.mutations import Mutations

NAN = float("nan")
CONTINUE, PAUSE, STOP = tune.Decision.CONTINUE, tune.Decision.PAUSE, tune.Decision.STOP


class FakeTrial:
    checkpoint = None

    def __init__(self, number, config):
        self.id, self.number, self.config = f"{number:05d}", number, config
        self.history, self.lineage, self.resources = [], [], [{"CPU": 1.0}]

    @property
    def last_result(self):
        return self.history[-1]

    def update_resources(self, bundles):
        self.resources = bundles


class FakeController:
    metric, mode, seed = "m", "min", 0
    goal = property(lambda self: checked_goal(self.metric, self.mode))

    def __init__(self, scheduler, count=0):
        self.scheduler, self.count = scheduler, count
        self.trials, self.running, self.paused_trials, self.to_stop = [], [], [], []
        self.exploits, self.resumed = [], []
        self.stop_trial = self.to_stop.append
        self.is_stopping = self.is_pausing = lambda trial: False

    @property
    def has_more_trials(self):
        return len(self.trials) < self.count

    @property
    def has_waiting(self):
        return self.has_more_trials or bool(self.paused_trials)

    def request_checkpoint(self, trial):
        trial.checkpoint = SimpleNamespace(metrics=trial.last_result)

    def exploit(self, trial, donor, changes):
        self.exploits.append((trial.number, donor.number, changes))

    def add(self, **config):
        self.trials.append(trial := FakeTrial(len(self.trials), config))
        self.running.append(trial)
        self.scheduler.on_trial_add(self, trial)
        return trial

    def report(self, trial, score, **more):
        trial.history.append({"m": score, "training_iteration": len(trial.history) + 1, **more})
        return self.scheduler.on_trial_result(self, trial, trial.last_result)

    def end(self, trial):
        (self.running if trial in self.running else self.paused_trials).remove(trial)
        self.scheduler.on_trial_end(self, trial)

    def run(self, score, slots=1, rng=None, can_pause=True):
        """Run to the end, and give each trial's iterations. A trial whose score is "crash" ends there."""
        while True:
            while self.to_stop:
                self.end(self.to_stop.pop())
            if len(self.running) < slots and (chosen := self.scheduler.choose_trial_to_run(self)):
                self.paused_trials.remove(chosen)
                self.running.append(chosen)
                self.resumed.append(chosen.number)
                self.scheduler.on_trial_resume(self, chosen)
            elif len(self.running) < slots and self.has_more_trials:
                self.add()
            elif not self.running:
                return [len(trial.history) for trial in self.trials]
            else:
                trial = rng.choice(self.running) if rng else self.running[0]
                value = score(trial.number)
                decision = STOP if value == "crash" else self.report(trial, value)
                if decision == STOP:
                    self.end(trial)
                elif decision == PAUSE and can_pause:
                    self.running.remove(trial)
                    self.paused_trials.append(trial)
                    self.scheduler.on_trial_pause(self, trial)


def test_asha_promotes_as_in_its_paper():
    scores = [5, 6, 7, 1, 8, 9, 2, 3, 4]
    sweep = FakeController(tune.ASHA(max_t=9, reduction_factor=3, promote=True), len(scores))
    # The third result makes a place at rung 1, for trial 0. Trials 3, 6 and 7 earn one as results come;
    # when 6 is the third at rung 3, trial 3 is promoted from there.
    assert sweep.run(scores.__getitem__) == [3, 1, 1, 9, 1, 1, 3, 3, 1]
    assert sweep.resumed == [0, 3, 7]


def test_asha_takes_its_best_to_the_end_when_there_are_too_few_to_promote():
    sweep = FakeController(tune.ASHA(max_t=16, promote=True), 3)
    assert sweep.run([NAN, 2, 1].__getitem__, slots=2) == [1, 1, 16]


def test_hyperband_follows_algorithm_1_of_its_paper():
    sizes = [81, 34, 15, 8, 5]  # ceil((s_max + 1) / (s + 1) * 3 ** s) for s from 4 to 0.
    ran = FakeController(tune.HyperBand(81, 3), sum(sizes) + 81).run(lambda n: -n, 4, Random(0))
    brackets = [ran[sum(sizes[:i]) :][:size] for i, size in enumerate([*sizes, 81])]
    assert [Counter(bracket) for bracket in brackets] == [
        {1: 54, 3: 18, 9: 6, 27: 2, 81: 1},
        {3: 23, 9: 8, 27: 2, 81: 1},
        {9: 10, 27: 4, 81: 1},
        {27: 6, 81: 2},
        {81: 5},
        {1: 54, 3: 18, 9: 6, 27: 2, 81: 1},
    ]
    assert all(bracket == sorted(bracket) for bracket in brackets)  # The better, the longer.


def test_hyperband_halves_a_bracket_that_cannot_be_filled_or_has_lost_a_trial():
    scores = [4, "crash", NAN, 1, 2, 3, 5]
    assert FakeController(tune.HyperBand(9, 3), 7).run(scores.__getitem__) == [1, 0, 1, 9, 3, 1, 1]


@pytest.mark.parametrize("make", [lambda: tune.HyperBand(9, 3), lambda: tune.ASHA(9, 1, 3, promote=True)])
@given(
    scores=st.lists(st.integers(0, 5) | st.sampled_from([NAN, "crash"]), max_size=40),
    slots=st.integers(1, 5),
    rng=st.randoms(),
    can_pause=st.booleans(),
    wrapped=st.booleans(),
)
def test_in_any_order_a_best_trial_reaches_max_t(make, scores, slots, rng, can_pause, wrapped):
    scores = [*scores, -1]
    rng.shuffle(scores)
    scheduler = make()
    if wrapped:
        scheduler = tune.ResourceChangingScheduler(scheduler, lambda *_: [{"CPU": rng.choice([1, 2])}])
    ran = FakeController(scheduler, len(scores)).run(scores.__getitem__, slots, rng, can_pause)
    assert ran[scores.index(-1)] == max(ran) == 9


def test_median_stopping_compares_the_best_so_far_with_running_averages():
    sweep = FakeController(tune.MedianStopping(grace_period=2))

    def stops_at(curve):
        trial = sweep.add()
        return next((i for i, score in enumerate(curve, 1) if sweep.report(trial, score) == STOP), None)

    # Their running averages have the medians 8, 6 and 5.
    assert [stops_at(curve) for curve in ([6, 2, 1], [8, 4, 3], [10, 8, 6])] == [None] * 3
    assert stops_at([20, 6.5, 0]) == 2  # Not in the grace period. The medians are now 9, 7.5 and 5.
    assert stops_at([5, 99, 99]) is None  # Its best, 5, is never strictly worse.
    assert stops_at([9, 7, 7]) == 3  # The median at 3 is now that of 3, 5, 8 and 67.7.
    assert stops_at([NAN, NAN]) == 2
    assert stops_at([None, None, 1]) is None


def test_median_stopping_compares_trials_that_report_at_different_times():
    sweep = FakeController(tune.MedianStopping(min_trials=1, interval=10, time_attr="seconds"))
    early, late = sweep.add(), sweep.add()
    assert [sweep.report(early, 1, seconds=seconds) for seconds in (5, 45)] == [CONTINUE] * 2
    assert [sweep.report(late, 2, seconds=seconds) for seconds in (9, 22)] == [CONTINUE, STOP]


def population(seed=0, **keywords):
    sweep = FakeController(tune.PopulationBasedTraining(2, {"lr": tune.uniform(0, 100)}, **keywords))
    sweep.seed = seed
    for number in range(8):
        trial = sweep.add(lr=number + 1.0)
        sweep.report(trial, -number)
        sweep.report(trial, -number)
    return sweep


def test_pbt_replaces_the_worst_quarter_by_perturbed_copies_of_the_best():
    donors = set()
    for seed in range(10):
        sweep = population(seed, resample_probability=0)
        assert sweep.exploits == []  # Each was the best when it reported.
        for trial in sweep.trials * 2:
            assert sweep.report(trial, -trial.number) == CONTINUE
        assert [trial for trial, _, _ in sweep.exploits] == [0, 1]
        for _, donor, changes in sweep.exploits:
            donors.add((donor, round(changes["lr",] / (donor + 1), 6)))
    assert donors == {(6, 0.8), (6, 1.2), (7, 0.8), (7, 1.2)}


def test_pbt_is_reproducible_and_takes_no_checkpoint_that_is_missing_or_worse():
    def exploits(change):
        sweep = population(resample_probability=1)
        change(*sweep.trials[6:])
        sweep.report(sweep.trials[0], 0)
        sweep.report(sweep.trials[0], 0)
        return sweep.exploits

    def spoil(second, best):
        second.checkpoint, best.checkpoint = None, SimpleNamespace(metrics={"m": 5})

    assert exploits(lambda *_: None) == exploits(lambda *_: None) != []
    assert exploits(spoil) == []


def test_pbt_takes_turns_only_while_others_wait():
    sweep = FakeController(tune.PopulationBasedTraining(2, {"lr": [1, 2]}), count=2)
    first = sweep.add(lr=1)
    assert [sweep.report(first, 1) for _ in range(2)] == [CONTINUE, PAUSE]
    second = sweep.add(lr=1)
    assert [sweep.report(second, 1) for _ in range(2)] == [CONTINUE, CONTINUE]
    with pytest.raises(ValueError, match="'lr', which the trial's config lacks"):
        sweep.add(rate=1)


@pytest.mark.parametrize(
    ("source", "value", "expected"),
    [
        (tune.uniform(0, 1), 1.0, {0.8, 1.0}),
        (tune.randint(1, 9), 2, {1, 3}),
        (tune.qrandint(32, 256, 32), 64, {32, 96}),
        (["a", None, "c"], "a", {"a", None}),
        (tune.choice([16, 32, 64, 128]), 64, {32, 128}),
        ([1, 2], 7, {1, 2}),
        (lambda: 5, 10, {8, 12}),
        (lambda: 5, 1, {1, 2}),
        (lambda: "fresh", "stale", {"fresh"}),
    ],
)
def test_a_perturbed_value_is_a_neighbour_within_its_bounds(source, value, expected):
    mutations = Mutations({"a": {"b": source}})
    found = {mutations.explore({"a": {"b": value}}, Random(seed), 0)["a", "b"] for seed in range(20)}
    assert {(type(v), v) for v in found} == {(type(v), v) for v in expected}


def test_idle_resources_are_shared_but_a_bundle_never_outgrows_a_node():
    def cpus(nodes, running, live, waiting=0):
        sweep = FakeController(tune.ResourceChangingScheduler(), count=1 + waiting)
        sweep.node_resources = [{"CPU": count} for count in nodes]
        sweep.total_resources, sweep.running_count = {"CPU": sum(nodes)}, running
        sweep.live_resources = lambda: {"CPU": live}
        decision = sweep.report(trial := sweep.add(), 1)
        assert decision == (CONTINUE if trial.resources == [{"CPU": 1}] else PAUSE)
        return trial.resources[0]["CPU"]

    assert cpus([8], running=3, live=3) == 2
    assert cpus([8], running=2, live=6) == 3
    assert cpus([4, 6], running=1, live=1) == 6
    assert cpus([8], running=1, live=1, waiting=1) == 1


@pytest.mark.parametrize(
    ("curve", "keywords", "expected"),
    [
        ([5, 4, 3, 2, 1], {}, None),
        ([5, 4, 4, 4.5, 1], {}, 4),
        ([5, 6, 4, 6, 3], {}, None),
        ([5, 4.99, 4.98], {"min_delta": 0.1}, 3),
        ([5, None, None, 5, None, 5], {}, 6),
        ([NAN, NAN, 1, NAN, NAN], {}, 5),
    ],
)
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_plateau(curve, keywords, expected, mode, sign):
    plateau = tune.Plateau("val/m", mode, patience=2, **keywords)
    history = [{"val": {"m": score and sign * score}} for score in curve]
    met = (
        n for n in range(1, len(curve) + 1) if plateau(SimpleNamespace(history=history[:n]), history[n - 1])
    )
    assert next(met, None) == expected


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (lambda: tune.ASHA(promote="no"), "promote"),
        (lambda: tune.HyperBand(reduction_factor=1), "reduction_factor"),
        (lambda: tune.MedianStopping(min_trials=0), "min_trials"),
        (lambda: tune.PopulationBasedTraining(0, {"a": [1]}), "interval"),
        (lambda: tune.PopulationBasedTraining(1, {}), "at least one parameter"),
        (lambda: tune.PopulationBasedTraining(1, {"a": {"b": 3}}), "'a/b' must be a distribution"),
        (lambda: tune.PopulationBasedTraining(1, {"a": [int]}), "plain data"),
        (lambda: tune.PopulationBasedTraining(1, {"a": [1]}, quantile=0.6), "quantile"),
        (lambda: tune.ResourceChangingScheduler(tune.ASHA), "scheduler must be an object"),
        (lambda: tune.Plateau("m", "lowest"), "mode"),
        (lambda: tune.Plateau("m", "min", patience=0), "patience"),
    ],
)
def test_bad_arguments_are_named(make, named):
    with pytest.raises((TypeError, ValueError), match=named):
        make()
