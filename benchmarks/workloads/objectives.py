"""Sweeps with two objectives: the volume that the front dominates, with and without pruning."""

import functools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import optuna
from sklearn.datasets import load_digits

from actorrt import tune
from actorrt.tune.control.plan import Plan
from actorrt.tune.search.space import Space
from benchmarks.usercode.digits_numpy import train
from benchmarks.workloads.checks import require
from benchmarks.workloads.simulated_sweep import SimulatedSweep

Point = tuple[float, float]

_ZDT_PARAMETERS = [f"x{index}" for index in range(4)]
_ZDT_CORNER = (1.1, 1.1)
_EPOCHS = 27
_HELD_OUT_ROWS = 360
_DIGITS_SPACE = {
    "lr": tune.loguniform(1e-4, 1),
    "decay": tune.loguniform(1e-6, 1e-1),
    "width": tune.lograndint(2, 129),
}
_DIGITS_CORNER = (0.5, math.log2(256))  # An error, and a width on a log scale.


def hypervolume(points: Iterable[Point], corner: Point) -> float:
    """The area between the points and the corner, where lower is better."""
    area, ceiling = 0.0, corner[1]
    for x, y in sorted(points):
        if x < corner[0] and y < ceiling:
            area += (corner[0] - x) * (ceiling - y)
            ceiling = y
    return area


def percent_of_optunas_volume(trials: int, seeds: int) -> float:
    """On ZDT1 (Zitzler, Deb and Thiele, 2000), with the same sampler and seed on each side."""
    ours, theirs = [], []
    for seed in range(seeds):
        space = Space({name: tune.uniform(0, 1) for name in _ZDT_PARAMETERS})
        sweep = _sweep(Plan(space, trials, tune.OptunaSearch(_sampler(seed)), max_concurrent=1), seed)
        list(sweep.run(lambda config: iter([dict(zip("ab", _zdt1(config), strict=True))])))
        ours.append(hypervolume(map(_point_of, sweep.results.pareto), _ZDT_CORNER))
        points = _optunas_points(
            lambda t: _zdt1({it: t.suggest_float(it, 0, 1) for it in _ZDT_PARAMETERS}), trials, seed
        )
        theirs.append(hypervolume(points, _ZDT_CORNER))
        print(f"Seed {seed}: {ours[-1]:.4f}, and Optuna's own {theirs[-1]:.4f}", flush=True)
    return 100 * statistics.mean(ours) / statistics.mean(theirs)


def percent_in_half_the_epochs(trials: int, seeds: int) -> float:
    """A pruned sweep's volume, over that of an Optuna study which trains twice the epochs with no pruning."""
    shares = []
    for seed in range(seeds):
        points = _optunas_points(_train_in_full, trials, seed)
        wanted, at_half = (hypervolume(points[:count], _DIGITS_CORNER) for count in (trials, trials // 2))
        volume = _pruned_volume(trials * _EPOCHS // 2, seed)
        print(f"Seed {seed}: {volume:.4f}, and Optuna's own {wanted:.4f}, {at_half:.4f} at half", flush=True)
        shares.append(volume / wanted)
    return 100 * statistics.mean(shares)


def _pruned_volume(epochs: int, seed: int) -> float:
    scheduler = tune.ASHA(max_t=_EPOCHS, grace_period=3, reduction_factor=3)
    plan = Plan(
        Space(_DIGITS_SPACE), epochs, tune.OptunaSearch(_sampler(seed)), scheduler=scheduler, max_concurrent=1
    )
    sweep = _sweep(plan, seed)
    for trial in sweep.run(_digits):
        epochs -= len(trial.history)
        if epochs < _EPOCHS:  # Another trial could overspend.
            break
    require(any(len(trial.history) == 3 for trial in sweep.results), "no trial was pruned")
    return hypervolume(map(_point_of, sweep.results.pareto), _DIGITS_CORNER)


def _train_in_full(trial: optuna.Trial) -> Point:
    lr = trial.suggest_float("lr", 1e-4, 1, log=True)
    decay = trial.suggest_float("decay", 1e-6, 1e-1, log=True)
    *_, last = _digits({"lr": lr, "decay": decay, "width": trial.suggest_int("width", 2, 128, log=True)})
    return last["a"], last["b"]


def _sampler(seed: int) -> optuna.samplers.BaseSampler:
    return optuna.samplers.TPESampler(seed=seed)


def _sweep(plan: Plan, seed: int) -> SimulatedSweep:
    return SimulatedSweep(plan, seed, metric=["a", "b"], mode=["min", "min"])


def _point_of(trial: tune.Trial) -> Point:
    return trial.last_result["a"], trial.last_result["b"]


def _optunas_points(objective: Callable[[optuna.Trial], Point], trials: int, seed: int) -> list[Point]:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(directions=["minimize"] * 2, sampler=_sampler(seed))
    study.optimize(objective, n_trials=trials)
    return [(trial.values[0], trial.values[1]) for trial in study.trials]


def _zdt1(config: dict[str, float]) -> Point:
    first, *others = (config[name] for name in _ZDT_PARAMETERS)
    distance = 1 + 9 * statistics.mean(others)
    return first, distance * (1 - math.sqrt(first / distance))


def _digits(config: dict[str, Any]) -> Iterator[dict[str, float]]:
    for result in train({**config, "seed": 0}, epochs=_EPOCHS, held_out=_HELD_OUT_ROWS, **_digits_data()):
        yield {"a": 1 - result["score"], "b": math.log2(config["width"])}


@functools.cache
def _digits_data() -> dict[str, Any]:
    rows, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(rows))
    return {"rows": (rows[order] / 16).astype(np.float32), "labels": labels[order]}
