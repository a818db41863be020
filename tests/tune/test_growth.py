"""Sweeps that are resumed with another space or other limits, and seeded trials."""

import random
from collections import Counter

import numpy as np
import optuna
import pytest

import actorrt
from actorrt import tune
from actorrt.gang.program import collect_sources
from actorrt.runs.inputs import fingerprinting
from actorrt.runs.records import Opened, Reported
from actorrt.tune import records as r
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.plan import Plan
from actorrt.tune.goal import checked_goal
from actorrt.tune.inputs import changes_of, given_by
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.space import Space
from benchmarks.workloads.simulated_sweep import SimulatedSweep

SETTINGS = {"seed": 1, "metric": "loss", "mode": "min", "parameters": []}
grid = tune.grid_search


class Model:
    """Its description does not show its width."""

    def __init__(self, width):
        self.width = width


def inputs_of(space, sources=collect_sources(())):  # noqa: B008
    return fingerprinting.take(sources, len, given_by(space, None), None)


class Study:
    """Calls of one sweep, with the real core and no processes. A trial's loss is its `x`."""

    def __init__(self):
        self.journal = []

    def call(self, tree, num_samples=1, *, limit=1000, **plan):
        """Returns the configs of the new trials."""
        inputs = inputs_of(space := Space(tree))
        self.ledger = SweepLedger("/run", SETTINGS, space, None, inputs)
        core = SweepCore(Plan(space, num_samples, **plan), self.ledger, float, is_stepped=True)
        self.journal.append(Opened("call", 0.0))
        core.replay(self.journal)
        core.start(inputs=inputs)
        self.journal += core.outbox.take()[0]
        configs = []
        while core.algorithms.has_more_trials and len(configs) < limit:
            added = core.algorithms.suggest()
            core.replay([added])
            configs.append(config := self.ledger.states[added.key].config)
            result = {"loss": config.get("x", 0), "training_iteration": 1}
            core.replay(ending := [Reported(added.key, result), r.TrialTerminated(added.key)])
            self.journal += [added, *ending]
        assert len(configs) == limit or self.ledger.planned == len(self.ledger.states)
        return configs


@pytest.mark.parametrize("seed", range(8))
def test_each_point_of_a_changing_grid_runs_as_often_as_asked(seed):
    rng, study, ran = random.Random(seed), Study(), Counter()
    for _ in range(6):
        values = {
            "a": rng.choices([1, 2, 3, 4], k=rng.randint(1, 4)),
            "b": rng.sample("pqr", rng.randint(1, 3)),
        }
        tree = {name: grid(values[name]) for name in rng.sample("ab", 2)}
        tree["x"] = tune.uniform(0, rng.random())
        rounds, limit = rng.randint(1, 3), rng.choice([3, 1000])
        due = Counter([(a, b) for a in values["a"] for b in values["b"]] * rounds) - ran
        new = Counter((config["a"], config["b"]) for config in study.call(tree, rounds, limit=limit))
        assert new <= due and new.total() == min(limit, due.total())
        ran += new


def test_objects_that_read_alike_are_told_apart_and_stay_in_their_configs():
    study = Study()
    study.call({"model": grid([Model(1), Model(2)])})
    new = study.call({"model": grid([Model(0), Model(2), Model(3), Model(1)])})
    assert [config["model"].width for config in new] == [0, 3]
    assert [trial.config["model"].width for trial in study.ledger.trials] == [1, 2, 0, 3]
    assert {trial.inputs_version for trial in study.ledger.trials} == {1}
    assert study.call({"model": grid([Model(3)])}) == []
    assert [isinstance(trial.config["model"], Model) for trial in study.ledger.trials] == [0, 0, 0, 1]


def test_a_first_point_runs_once_though_its_option_has_moved():
    study, searcher = Study(), tune.BasicVariantGenerator(points_to_evaluate=[{"a": "p"}])
    study.call({"a": tune.choice(["p", "q"]), "b": grid([1])}, searcher=searcher)
    assert study.call({"a": tune.choice(["o", "p"]), "b": grid([0, 1])}, searcher=searcher) == [
        {"a": "p", "b": 0}
    ]


def test_a_pinned_parameter_counts_only_the_trials_that_had_its_value():
    study = Study()
    study.call({"a": grid(["p"]), "b": grid([1, 2])})
    assert study.call({"a": grid(["p", "q"]), "b": 2}) == [{"a": "q", "b": 2}]
    assert study.call({"a": grid(["q"]), "b": grid([1, 2])}) == [{"a": "q", "b": 1}]
    assert study.call({"a": grid(["p"]), "b": 3}) == [{"a": "p", "b": 3}]


def test_a_queued_trial_outside_a_narrowed_space_waits_uncounted_until_the_space_holds_it_again():
    study = Study()
    study.call({"x": tune.uniform(0, 1)}, 2)
    del study.journal[-2:]  # The second trial was only queued.
    assert [config["x"] > 1 for config in study.call({"x": tune.uniform(1, 2)}, 2)] == [True]
    assert not study.call({"x": tune.uniform(1, 3)}, 2) and study.ledger.trials[1].status == "PAUSED"
    assert not study.call({"x": tune.uniform(0, 2)}, 2) and study.ledger.trials[1].status == "PENDING"


@pytest.mark.parametrize(
    ("old", "new", "is_change"),
    [
        (tune.uniform(0, 1), tune.loguniform(0.1, 9), False),
        (tune.choice([int]), grid([float, int]), False),
        (
            tune.choice([{"m": Model(1), "x": tune.uniform(0, 1)}]),
            tune.choice([{"m": Model(1), "x": 3}]),
            False,
        ),
        (
            tune.choice([{"m": Model(1), "x": tune.uniform(0, 1)}]),
            tune.choice([{"m": Model(2), "x": 3}]),
            True,
        ),
        (grid([lambda: 1]), grid([lambda: 2, int]), True),
        (tune.uniform(0, 1), 0.5, False),
        ("adam", tune.choice(["adam", "sgd"]), False),
        (tune.choice([Model(1), Model(2)]), Model(1), True),
        (tune.uniform(0, 1), tune.sample_from(len), True),
        (1, 2, True),
        ("uniform(0, 1)", "uniform(0, 2)", True),
    ],
)
def test_only_ranges_and_lists_of_options_change_freely(old, new, is_change):
    assert bool(changes_of(*(inputs_of(Space({"p": it})) for it in (old, new)))) == is_change


def test_optuna_learns_from_the_trials_within_a_changed_space_and_resumes_exactly():
    sgd = {"name": "sgd", "momentum": tune.uniform(0, 1)}
    before = {"x": tune.uniform(0, 1), "optimizer": tune.choice([sgd, {"name": "adam"}])}
    after = {"x": tune.uniform(0.2, 3), "optimizer": tune.choice([{"name": "lion"}, {"name": "adam"}, sgd])}
    unbroken, broken = Study(), Study()
    old = unbroken.call(before, 14, searcher=tune.OptunaSearch())
    broken.journal = list(unbroken.journal)
    new = unbroken.call(after, 18, searcher=(searcher := tune.OptunaSearch()))
    within = [config for config in old if config["x"] >= 0.2]
    assert 0 < len(within) < len(old)
    for told, config in zip(searcher._study.study.trials, within + new, strict=True):
        assert told.value == told.params["x"] == config["x"]
        assert ["lion", "adam", "sgd"][told.params["optimizer"]] == config["optimizer"]["name"]
        assert told.params.get("optimizer[2]/momentum") == config["optimizer"].get("momentum")
    assert [it for n in (16, 18) for it in broken.call(after, n, searcher=tune.OptunaSearch())] == new


def test_optuna_begins_with_earlier_sweeps_and_studies():
    tree = {
        "x": tune.uniform(0, 1),
        "net": {"shape": tune.choice([(1, 2), (3,)]), "in": [tune.randint(1, 4)]},
    }
    old = (first := Study()).call(tree, 3, searcher=tune.OptunaSearch())
    results = tune.Results(first.ledger)

    study = optuna.create_study()
    for x, state in [(0.5, "COMPLETE"), (0.25, "PRUNED"), (2.0, "COMPLETE"), (0.75, "FAIL")]:
        study.enqueue_trial({"x": x, "net.shape": "(3,)", "net/in/0": 2})
        trial = study.ask()
        trial.report(trial.suggest_float("x", 0, 2), 1)
        trial.suggest_categorical("net.shape", ["(3,)"]), trial.suggest_int("net/in/0", 1, 9)
        study.tell(trial, x if state == "COMPLETE" else None, optuna.trial.TrialState[state])

    searcher = tune.OptunaSearch(learn_from=[results, study])
    new = Study().call(tree, 2, searcher=searcher)
    told = searcher._study.study.trials
    assert [it.value for it in told] == [*(it["x"] for it in old), 0.5, 0.25, *(it["x"] for it in new)]
    assert len({it.params["x"] for it in told}) == 7, "the same seed repeats no trial"
    assert (told[4].state.name, told[4].params) == ("PRUNED", {"x": 0.25, "net/shape": 1, "net/in/0": 2})

    broken = study.ask()
    broken.suggest_float("x", 0, 1), broken.set_constraint("its own", 3.0), study.tell(broken, 0.0)
    searcher = tune.OptunaSearch(learn_from=[results, study])
    searcher._start(Space(tree), 1, checked_goal("loss", "min", {"new": (None, 1)}))
    assert [it.constraints["new"] for it in searcher._study.study.trials] == [0, 0, 0, 0, 0, 3]

    for source, space, goal, message in [
        (study, tree, ("loss", "max"), "has the directions"),
        (results, tree, ("accuracy", "max"), "has reported 'accuracy'. They have: loss"),
        (results, {"y": tune.uniform(0, 1)}, ("loss", "min"), "none of this space's parameters"),
        (results, {"x": tune.uniform(5, 6)}, ("loss", "min"), "no trial of the sweep in /run lies within"),
        (3, tree, ("loss", "min"), "learn_from takes"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            tune.OptunaSearch(learn_from=source)._check(Space(space), checked_goal(*goal))


def draw(config):
    for epoch in range(3):
        numbers = {"draws": [random.random(), np.random.rand()], "loss": config["x"] + epoch}
        actorrt.report(numbers, checkpoint=actorrt.new_checkpoint())


async def test_a_seeded_grid_grows_and_gives_up_checkpoints(shared_cluster, tmp_path):
    def sweep(values, name="run", **more):
        goal = {"metric": "loss", "mode": "max", "storage": tmp_path, "progress": False}
        return tune.run(draw, {"x": grid(values)}, name=name, **goal, **more)

    first = tune.BasicVariantGenerator(points_to_evaluate=[{"x": 1}])
    await sweep([1, 2], seed=5)
    assert len(list(tmp_path.glob("run/trials/*/checkpoint_*.json"))) == 6
    grown = await sweep([3, 2], checkpoints=actorrt.CheckpointConfig(1, num_to_keep_in_all=2), searcher=first)
    with pytest.raises(ValueError, match="is not in the space"):  # There, that point has had no trial.
        await sweep([3, 2], "new", searcher=first)
    for seen in (grown, tune.load(grown.path)):
        assert [(it.config["x"], it.checkpoint is not None) for it in seen] == [(1, 0), (2, 1), (3, 1)]
    assert len(list(tmp_path.glob("run/trials/*/checkpoint_*.json"))) == 2

    draws = [trial.last_result["draws"] for trial in grown]
    assert len({number for pair in draws for number in pair}) == 6
    assert [trial.last_result["draws"] for trial in await sweep([7, 8, 9], "again", seed=5)] == draws
    assert (await sweep([1], "other", seed=6))[0].last_result["draws"] != draws[0]


class AfterResults:
    def __init__(self, count):
        self.left = count

    def __call__(self, trial, result):
        self.left -= 1
        return False

    def stop_all(self):
        return self.left <= 0


@pytest.mark.parametrize(("num_samples", "shown"), [(-1, 2), (9, 3)])
def test_the_trial_drawn_ahead_of_a_spent_budget_is_no_result_of_an_endless_sweep(num_samples, shown):
    def sweep(journal=()):
        plan = Plan(Space({"x": tune.uniform(0, 1)}), num_samples, tune.OptunaSearch(), max_pending=1)
        return SimulatedSweep(plan, 0, journal, metric="loss", mode="min")

    def fit(config):
        yield {"loss": config["x"]}
        if len(first.results) == 3:
            first._core.on_time_budget_spent(1)
            first._starts.clear()

    first = sweep()
    list(first.run(fit))
    assert len(first.results) == len([*first.results]) == len(first.results.dataframe()) == shown
    assert [it.state.name for it in first.results.to_optuna().trials] == ["COMPLETE"] * 2
    resumed = sweep([*first.journal, Opened("again", 0.0)])
    assert next(resumed.run(lambda config: [{"loss": 0}])).id == "00002"


async def test_an_endless_sweep_is_ended_by_its_stop_rule_for_good(shared_cluster, tmp_path):
    where = {"name": "run", "storage": tmp_path, "max_concurrent": 1}
    for _ in range(2):
        results = await tune.run(lambda config: 1, {}, num_samples=-1, stop=AfterResults(3), **where)
        assert [(trial.status, len(trial.history)) for trial in results] == [("TERMINATED", 1)] * 3
    with pytest.raises(ValueError, match="-1 for no limit"):
        await tune.run(lambda config: 1, {}, num_samples=0)
