"""Quantised spaces, first points and Optuna, with no cluster."""

import statistics
from collections import Counter
from random import Random
from types import SimpleNamespace

import numpy as np
import optuna
import pytest

from actorrt import tune
from actorrt.tune.goal import checked_goal
from actorrt.tune.search.searchers import trial_seed
from actorrt.tune.search.space import Space

NAN = float("nan")

SPACE = {
    "lr": tune.loguniform(1e-4, 1),
    "batch": tune.qlograndint(8, 256, 8),
    "noise": tune.qnormal(0, 1, 0.5),
    "shape": [tune.randint(1, 9), 3],
    "optimizer": tune.choice([{"name": "sgd", "momentum": tune.quniform(0, 0.9, 0.1)}, {"name": "adam"}]),
    "head": tune.sample_from(lambda config: tune.choice(range(config["shape"][0]))),
    "epochs": 3,
}
POINT = {
    "lr": 0.01,
    "batch": 64,
    "noise": -0.5,
    "shape": [2, 3],
    "optimizer": {"name": "sgd", "momentum": 0.3},
    "head": 1,
    "epochs": 3,
}


@pytest.mark.parametrize(
    ("domain", "values"),
    [
        (tune.quniform(0.1, 0.7, 0.1), [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7]),
        (tune.quniform(-0.6, 0.9, 0.5), [-0.5, 0.0, 0.5]),
        (tune.qloguniform(1e-4, 3e-4, 1e-4), [1e-4, 2e-4, 3e-4]),
        (tune.qrandint(-5, 12, 4), [-4, 0, 4, 8, 12]),
        (tune.qlograndint(1, 9, 3), [3, 6, 9]),
        (tune.qnormal(0.35, 0.01, 0.1), [0.3, 0.4]),
    ],
    ids=repr,
)
def test_a_quantised_domain_gives_exactly_its_multiples(domain, values):
    rng = Random(0)
    assert repr(sorted({domain.sample(rng) for _ in range(300)})) == repr(values)


def test_quantised_ends_are_as_likely_as_the_middle_and_log_ones_favour_the_small():
    rng = Random(0)
    assert min(Counter(tune.quniform(0, 1, 0.5).sample(rng) for _ in range(3000)).values()) > 900
    assert 50 < statistics.median(tune.qlograndint(1, 10_000).sample(rng) for _ in range(1000)) < 120


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tune.quniform(0.1, 0.4, 0.5), "no multiple"),
        (lambda: tune.qloguniform(0, 1, 0.1), "lower bound above 0"),
        (lambda: tune.qrandint(0, 9, 0.5), "integers"),
        (lambda: tune.qnormal(0, 1, 0), "q above 0"),
        (lambda: tune.BasicVariantGenerator(points_to_evaluate={"x": 1}), "list of configs"),
        (lambda: tune.OptunaSearch(optuna.samplers.TPESampler), "sampler must be an object"),
        (lambda: Search(tune.OptunaSearch(), {"x": tune.grid_search([1])}), "Use choice"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


class Search:
    """Drives a searcher as a controller does, and keeps the calls that a journal would."""

    def __init__(self, searcher, tree, num_samples=1, mode="min", journal=()):
        self.searcher, self.space, self.journal = searcher, Space(tree), []
        self.count = searcher._count_trials(self.space, num_samples)
        searcher._start(self.space, 7, checked_goal("m", mode))
        for call in journal:
            self.call(*call)

    def call(self, hook, *args):
        self.journal.append((hook, *args))
        getattr(self.searcher, hook)(*args)

    def ask(self):
        number = sum(call[0] == "_on_trial_added" for call in self.journal)
        config, draws = self.space.draw(self.searcher._suggest(self.space, 7, number), trial_seed(7, number))
        assert self.space.rebuild(draws, trial_seed(7, number)) == config
        trial = SimpleNamespace(id=str(number), number=number, config=config, matched_draws=None)
        self.call("_on_trial_added", trial, draws, self.searcher._generators())
        return trial

    def tell(self, trial, value, status=tune.TrialStatus.TERMINATED, cut_short=False):
        self.call("_on_trial_result", trial, {"m": value, "training_iteration": 2})
        self.call("_on_trial_end", SimpleNamespace(id=trial.id, status=status, is_cut_short=cut_short))

    def optimise(self, objective, count):
        """Two trials at a time, which end in the opposite order."""
        configs = []
        for _ in range(count // 2):
            for trial in reversed([self.ask(), self.ask()]):
                self.tell(trial, objective(trial.config))
                configs.append(trial.config)
        return configs

    def told(self):
        return [(trial.state.name, trial.value) for trial in self.searcher._study.study.trials]


@pytest.mark.parametrize("searcher", [tune.BasicVariantGenerator, tune.OptunaSearch])
def test_points_come_first_and_what_they_leave_open_is_drawn(searcher):
    points = [POINT, {"optimizer": {"name": "adam"}, "lr": np.float32(0.5)}]
    search = Search(searcher(points_to_evaluate=points), SPACE, 5)
    first, second, third = (search.ask().config for _ in range(3))
    assert (search.count, first) == (5, POINT)
    assert (second["optimizer"], second["lr"], second.keys()) == ({"name": "adam"}, 0.5, POINT.keys())
    assert third["lr"] not in (0.01, 0.5)


def test_a_point_is_crossed_with_the_grids_that_it_leaves_open():
    tree = {"a": tune.grid_search([1, True]), "b": tune.grid_search([(3,), (4,)])}
    search = Search(
        tune.BasicVariantGenerator(points_to_evaluate=[{"a": True, "b": [3]}, {"b": (4,)}]), tree, 3
    )
    found = " ".join("{a}{b[0]}".format(**search.ask().config) for _ in range(search.count))
    assert found == "True3 14 True4 13 14 True3 True4"


@pytest.mark.parametrize(
    ("point", "message"),
    [
        ({"lr": 2}, r"'lr' is loguniform\(0.0001, 1.0\), which cannot give 2"),
        ({"lr": "0.1"}, "cannot give '0.1'"),
        ({"batch": 65}, "cannot give 65"),
        ({"bach": 64}, "Did you mean 'batch'"),
        ({"optimizer": {"name": "adam", "momentum": 0.3}}, "'optimizer' is choice"),
        ({"epochs": 4}, "'epochs' is 3"),
    ],
)
def test_a_point_outside_the_space_is_refused(point, message):
    with pytest.raises(ValueError, match=r"points_to_evaluate\[1\].*" + message):
        Search(tune.BasicVariantGenerator(points_to_evaluate=[{}, point]), SPACE)


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_optuna_learns_a_conditional_space(mode, sign):
    def objective(config):
        return sign * (abs(config["x"]["good"] - 3) if "good" in config["x"] else 10)

    tree = {"x": tune.choice([{"bad": tune.normal()}, {"good": tune.uniform(-10, 10)}])}
    late = Search(tune.OptunaSearch(), tree, mode=mode).optimise(objective, 60)[-20:]
    assert statistics.median(abs(objective(config)) for config in late) < 2  # At random it is 10.


def test_optuna_learns_to_avoid_nan():
    search = Search(tune.OptunaSearch(), {"x": tune.uniform(0, 1)})
    late = search.optimise(lambda config: NAN if config["x"] > 0.4 else abs(config["x"] - 0.2), 60)[-30:]
    assert sum(config["x"] > 0.4 for config in late) < 9  # At random it is 18.


@pytest.mark.parametrize(
    "sampler",
    [None, optuna.samplers.RandomSampler(1), optuna.samplers.NSGAIISampler(population_size=4, seed=1)],
    ids=["default", "random", "genetic"],
)
def test_a_replayed_optuna_search_goes_on_as_an_unbroken_one(sampler):
    def objective(config):
        return config["lr"] * config["batch"] + config["noise"]

    unbroken = Search(tune.OptunaSearch(sampler, points_to_evaluate=[POINT]), SPACE)
    unbroken.optimise(objective, 14)
    unbroken.ask()  # It is still running.
    resumed = Search(tune.OptunaSearch(sampler, points_to_evaluate=[POINT]), SPACE, journal=unbroken.journal)
    assert resumed.optimise(objective, 6) == unbroken.optimise(objective, 6)


def test_a_replay_of_tpe_samples_nothing(monkeypatch):
    unbroken = Search(tune.OptunaSearch(), SPACE)
    unbroken.optimise(lambda config: config["lr"], 12)
    with monkeypatch.context() as patch:
        for method in ("sample_independent", "sample_relative", "infer_relative_search_space"):
            patch.setattr(optuna.samplers.TPESampler, method, None)
        resumed = Search(tune.OptunaSearch(), SPACE, journal=unbroken.journal)
    assert resumed.ask().config == unbroken.ask().config


def test_recorded_parameters_stand_when_the_sampler_is_not_seeded():
    def parameters(search):
        return [trial.params for trial in search.searcher._study.study.trials]

    tree = {name: SPACE[name] for name in SPACE if name != "noise"}
    first = Search(tune.OptunaSearch(optuna.samplers.RandomSampler()), tree)
    first.optimise(lambda config: 0, 6)
    resumed = Search(tune.OptunaSearch(optuna.samplers.RandomSampler()), tree, journal=first.journal)
    assert parameters(resumed) == parameters(first)


def test_optuna_is_told_how_each_trial_ended():
    search = Search(tune.OptunaSearch(), {"x": tune.uniform(0, 1)})
    search.tell(search.ask(), 1)
    search.tell(search.ask(), 2, cut_short=True)
    search.tell(search.ask(), NAN)
    search.tell(search.ask(), None)
    search.tell(failed := search.ask(), 3, tune.TrialStatus.ERROR)
    assert search.told() == [("COMPLETE", 1), ("PRUNED", 2), ("PRUNED", None), ("FAIL", None), ("FAIL", None)]
    search.tell(failed, 4)
    assert search.told()[5:] == [("COMPLETE", 4)]
    assert search.searcher._study.study.trials[5].params == failed.config


def test_a_sampler_may_run_out_of_points():
    sampler = optuna.samplers.GridSampler({"x": [1, 2]}, seed=0)
    configs = Search(tune.OptunaSearch(sampler), {"x": tune.randint(1, 3)}).optimise(lambda config: 0, 2)
    assert sorted(config["x"] for config in configs) == [1, 2]
