"""How much training ASHA saves: its epochs to reach the best accuracy that a random search finds.

The two searches draw their configurations independently. A seed with which ASHA never reaches the accuracy
counts as infinite, and the measurement fails if most do. The comparison is with the random search's whole
budget, although on average that search meets its best trial half way. One held-out row is 0.3% of accuracy,
so seeds differ widely.
"""

import math
import statistics
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

from actorrt import tune
from benchmarks.systems.base import SweepSystem
from benchmarks.usercode.digits_numpy import train
from benchmarks.workloads.checks import require, require_equal

_EPOCHS = 27
_REDUCTION_FACTOR = 3
_HELD_OUT_ROWS = 360
_ACCURACY_MIN = 0.95
_ASHA_TRIALS_FACTOR = 4  # Enough for it to spend about two thirds of the random search's epochs.
_SPACE = {
    "lr": tune.loguniform(1e-4, 1),
    "decay": tune.loguniform(1e-6, 1e-1),
    "width": tune.choice([16, 32, 64, 128]),
    "seed": tune.randint(0, 1 << 31),
}


async def percent_of_random_search(system: SweepSystem, trials: int, seeds: int) -> float:
    rows, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(rows))
    data = {
        "epochs": _EPOCHS,
        "rows": (rows[order] / 16).astype(np.float32),
        "labels": labels[order],
        "held_out": _HELD_OUT_ROWS,
    }
    shares = [await _share(trials, seed, data) for seed in range(seeds)]
    print("Shares by seed:", shares)
    median = statistics.median(shares)
    require(median < math.inf, f"with most seeds ASHA never reached random search's accuracy: {shares}")
    return 100 * median


async def _share(trials: int, seed: int, data: dict[str, Any]) -> float:
    """The searches draw independently. With shared draws, a lucky first trial would count for ASHA."""
    common: dict[str, Any] = {"metric": "score", "mode": "max", "data": data, "progress": False}
    full = await tune.run(train, _SPACE, num_samples=trials, seed=2 * seed, **common)
    require_equal("epochs of random search", [len(trial.history) for trial in full], [_EPOCHS] * trials)
    wanted = max(result["score"] for trial in full for result in trial.history)
    require(wanted >= _ACCURACY_MIN, f"the best accuracy is {wanted:.3f}, under {_ACCURACY_MIN}")

    scheduler = tune.ASHA(max_t=_EPOCHS, reduction_factor=_REDUCTION_FACTOR)
    halved = await tune.run(
        train,
        _SPACE,
        num_samples=trials * _ASHA_TRIALS_FACTOR,
        scheduler=scheduler,
        seed=2 * seed + 1,
        **common,
    )
    require_equal("errors", halved.errors, [])
    results = sorted((result for trial in halved for result in trial.history), key=lambda r: r["timestamp"])
    epochs = next((count for count, r in enumerate(results, 1) if r["score"] >= wanted), math.inf)
    return epochs / (trials * _EPOCHS)
