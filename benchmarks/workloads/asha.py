"""A real sweep, timed as a whole program.

Every system gets the same configurations and seeds, with one torch thread for each trial. The caller loads
the data, and the system hands it to the trials. The program imports torch before it imports the system.
With sorted imports it is the other way round, which lets actorrt's template import torch at the same time.
"""

import numpy as np
from sklearn.datasets import load_digits

from benchmarks.systems.base import Halving, Sweep, SweepSystem
from benchmarks.usercode.digits import train
from benchmarks.workloads.checks import require, require_equal
from benchmarks.workloads.trials import check_isolation

_HALVING = Halving(max_t=27, grace_period=1, reduction_factor=3)
_HELD_OUT_ROWS = 360
_ACCURACY_MIN = 0.95


async def tune_digits(system: SweepSystem, trials: int) -> None:
    rows, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(rows))
    data = {
        "epochs": _HALVING.max_t,
        "rows": (rows[order] / 16).astype(np.float32),
        "labels": labels[order],
        "held_out": _HELD_OUT_ROWS,
    }
    outcomes = system.outcomes(await system.run(Sweep(train, trials, data, _HALVING)))

    require_equal("trials", len(outcomes), trials)
    check_isolation(system, outcomes)
    epochs = [len(trial.scores) for trial in outcomes]
    require_equal("epochs of the longest trial", max(epochs), _HALVING.max_t)
    require(sum(epochs) < trials * _HALVING.max_t / 2, f"too few trials were stopped early: {epochs}")
    accuracy = max(trial.scores[-1] for trial in outcomes)
    require(accuracy >= _ACCURACY_MIN, f"the best accuracy is {accuracy:.3f}, under {_ACCURACY_MIN}")
