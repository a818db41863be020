"""Several objectives and constraints: the real core with no processes, and then one real sweep."""

import operator
from random import Random

import pytest
from optuna.distributions import FloatDistribution, IntDistribution

import actorrt
from actorrt import tune
from actorrt.runs.configs import to_plain
from actorrt.tune.control.plan import Plan
from actorrt.tune.schedulers.rungs import ParetoRung
from actorrt.tune.search.space import Space
from benchmarks.workloads.simulated_sweep import SimulatedSweep

NAN = float("nan")
BOTH = {"metric": ["score", "size"], "mode": ["max", "min"]}
ONE = {"metric": "score", "mode": "max"}
FAST = {"constraints": {"latency": (None, 5)}}


def sweep_of(curves, scheduler=None, **goal):
    """The results of trials that report these curves, one trial after the other."""
    space = Space({"n": tune.grid_search(range(len(curves)))})
    plan = Plan(space, scheduler=scheduler or tune.FIFOScheduler(), max_concurrent=1)
    sweep = SimulatedSweep(plan, 0, **goal)
    list(sweep.run(lambda config: curves[config["n"]]))
    return sweep.results


def numbers(trials):
    return [int(trial.id) for trial in trials]


@pytest.mark.parametrize("count", [2, 3])
def test_the_front_and_the_rungs_agree_with_the_definition(count):
    rng, names = Random(count), list("abc"[:count])
    points = [tuple(rng.randrange(8) for _ in names) for _ in range(80)]
    points = [point for point in points if sum(point) >= 3 * count]
    beaten_by = [sum(it != point and all(map(operator.le, it, point)) for it in points) for point in points]
    curves = [[dict(zip(names, point, strict=True))] for point in points]
    results = sweep_of(curves, metric=names, mode=["min"] * count)
    front = [number for number, rivals in enumerate(beaten_by) if not rivals]
    assert numbers(results.pareto) == sorted(front, key=points.__getitem__)
    rung = ParetoRung(1)
    entries = [rung.add(0, point) for point in points]
    assert [score for _, score, _ in entries] == beaten_by


def test_a_trial_that_breaks_a_constraint_or_lacks_a_number_is_never_best():
    curves = [
        [{"score": 9, "size": 1, "latency": 6}],
        [{"score": 9, "size": 1, "latency": NAN}],
        [{"score": 9, "size": 1}],
        [{"score": NAN, "size": 2, "latency": 1}],
        [{"size": 3, "latency": 5}, {"score": 8}, {"score": 2}],
        [{"score": 3, "size": 4, "latency": 1}],
    ]
    both, one = sweep_of(curves, **BOTH, **FAST), sweep_of(curves, **ONE, **FAST)
    assert numbers(both.pareto) == [5, 4]
    assert numbers([one.best, both.best_by("score", "max"), both.best_by("score", "max", "all")]) == [5, 5, 4]
    assert one._summary.conclusion() == "Best is trial 00005: n=5"
    with pytest.raises(tune.TuneError, match=r"results\.pareto"):
        _ = both.best
    with pytest.raises(tune.TuneError, match=r"no trial meets latency <= 5\.0"):
        _ = sweep_of(curves[:3], **ONE, **FAST).best


@pytest.mark.parametrize(
    ("scheduler", "goal", "iterations"),
    [
        (lambda: tune.ASHA(max_t=3, reduction_factor=3), BOTH, [3, 1, 1, 1]),
        (lambda: tune.ASHA(max_t=3, reduction_factor=3), BOTH | FAST, [3, 3, 3, 1]),
        (lambda: tune.ASHA(max_t=3, reduction_factor=3), ONE | FAST, [3, 3, 1, 1]),
        (lambda: tune.MedianStopping(min_trials=1), ONE | FAST, [3, 3, 1, 1]),
    ],
)
def test_pruning_keeps_trade_offs_and_ignores_infeasible_rivals(scheduler, goal, iterations):
    trials = [(9, 1, 6), (5, 5, 1), (3, 3, 1), (2, 4, 1)]
    # The size and the latency are reported only once.
    curves = [[{"score": a, "size": b, "latency": c}, {"score": a}, {"score": a}] for a, b, c in trials]
    assert [len(trial.history) for trial in sweep_of(curves, scheduler(), **goal)] == iterations


def trade_off(config):
    for _ in range(3):
        yield {"score": config["x"] - config["y"], "size": config["x"] ** 2, "latency": 10 * config["x"]}


def test_optuna_is_told_both_and_a_resume_goes_on_exactly():
    def start(journal=()):
        space = Space({"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)})
        plan = Plan(space, 20, tune.OptunaSearch(), scheduler=tune.ASHA(max_t=3), max_concurrent=1)
        return plan.searcher, SimulatedSweep(plan, 1, journal, **BOTH, **FAST)

    searcher, whole = start()
    lengths = [len(whole.journal) for _ in whole.run(trade_off)]
    study = searcher._study.study
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert [it.state for it in whole.results.to_optuna().trials] == [it.state for it in study.trials]
    assert [it.constraints["latency"] for it in study.trials] == [
        10 * t.config["x"] - 5 for t in whole.results
    ]
    assert sorted(it.number for it in study.best_trials) == sorted(numbers(whole.results.pareto))
    _, resumed = start(whole.journal[: lengths[13]])
    assert len(list(resumed.run(trade_off))) == 6
    assert [(it.config, len(it.history)) for it in resumed.results] == [
        (it.config, len(it.history)) for it in whole.results
    ]


def test_a_parameter_that_decides_one_of_two_objectives_has_about_half_the_importance():
    space = Space({name: tune.uniform(0, 1) for name in ("x", "width", "idle")})
    sweep = SimulatedSweep(Plan(space, 100), 0, **BOTH)
    list(sweep.run(lambda config: [{"score": config["x"], "size": config["width"]}]))
    assert sweep.results.importances() == pytest.approx({"x": 0.5, "width": 0.5, "idle": 0}, abs=0.1)


def saving(config):
    metrics = next(trade_off(config))
    actorrt.report(metrics, checkpoint=actorrt.new_checkpoint())


async def test_a_real_sweep_shows_its_front_and_keeps_its_goal(tmp_path, capsys):
    space = {"x": tune.grid_search([0.2, 0.4, 0.9]), "y": tune.grid_search([0, 1])}
    kept = actorrt.CheckpointConfig(num_to_keep_in_all=1, **ONE)
    call = {"name": "front", "storage": tmp_path, "checkpoints": kept, **BOTH}
    async with actorrt.init(num_cpus=2):
        results = await tune.run(saving, space, **call, **FAST)
        assert "On the Pareto front: trial 00002, 00000\n" in capsys.readouterr().err
        assert len(await tune.run(saving, space, **call, **FAST)) == 6
        with pytest.raises(tune.TuneError, match="constraints was"):
            await tune.run(saving, space, **call)
    loaded = tune.load(results.path)
    assert numbers(loaded.pareto) == numbers(results.pareto) == [2, 0]
    assert numbers(trial for trial in loaded if trial.checkpoint) == [2]
    assert [trial.number for trial in loaded.to_optuna().best_trials] == [0, 2]
    assert loaded.importances().keys() == {"x", "y"}
    details = loaded._summary.details()
    assert (details["best"], details["pareto"]) == (None, ["00002", "00000"])
    assert loaded.plot().axes[1].lines[-1].get_ydata().tolist() == [0.4, 0.2]


def test_the_study_has_the_users_names_and_values_and_importances_find_what_matters():
    def fit(config):
        loss = NAN if config["hidden"] == (8,) and config["lr"] < 1e-3 else config["shape"][0]
        yield {"loss": 9, "noise": config["lr"]}
        yield {"loss": loss + config["lr"] / 100}

    space = {
        "lr": tune.loguniform(1e-4, 1),
        "shape": [tune.randint(1, 9), 3],
        "hidden": tune.choice([(8,), (8, 8), None]),
        "kind": tune.choice([int, float]),
        "optimizer": tune.choice([{"name": "sgd", "momentum": tune.uniform(0, 0.9)}, {"name": "adam"}]),
        "twice": tune.sample_from(lambda config: 2 * config["lr"]),
        "epochs": 2,
    }
    sweep = SimulatedSweep(Plan(Space(space), 60), 0, metric="loss", mode="min")
    with pytest.raises(tune.TuneError, match="0 of the 0 trials"):
        sweep.results.importances()
    list(sweep.run(fit))
    results, study = sweep.results, sweep.results.to_optuna()
    assert (study.best_trial.number, study.best_value) == (
        int(results.best.id),
        results.best.last_result["loss"],
    )
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "FAIL"}
    sgd = next(trial for trial in study.trials if trial.params["optimizer/name"] == "sgd")
    config = results[sgd.number].config
    assert sgd.params == {
        "lr": config["lr"],
        "shape/0": config["shape"][0],
        "hidden": config["hidden"] and str(config["hidden"]),
        "kind": to_plain(config["kind"]),
        "optimizer/name": "sgd",
        "optimizer/momentum": config["optimizer"]["momentum"],
        "twice": config["twice"],
    }
    assert sgd.distributions["lr"] == FloatDistribution(1e-4, 1, log=True)
    assert sgd.distributions["shape/0"] == IntDistribution(1, 8)
    assert sgd.distributions["hidden"].choices == ("(8,)", "(8, 8)", None)
    assert sgd.intermediate_values[1] == 9
    shares = results.importances()
    assert (next(iter(shares)), shares.keys(), sum(shares.values())) == (
        "shape/0",
        sgd.params.keys(),
        pytest.approx(1),
    )
    assert next(iter(results.importances("noise"))) in ("lr", "twice")
