import os
import threading

import pytest

import actorrt
from actorrt import tune


def fit(config):
    return 0


BOTH = {"metric": ["a", "b"], "mode": ["min", "max"]}
LOCK = threading.Lock()
THREAD = threading.Thread()


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"trainable": 3}, "must be a function of a config"),
        ({"trainable": "fit"}, "No trainable is named 'fit'"),
        ({"trainable": lambda: 0}, r"called as <lambda>\(config\)"),
        ({"trainable": lambda config: THREAD.is_alive()}, "the trainable"),
        ({"data": {"x": 1}}, r"called as fit\(config, x=...\)"),
        ({"data": [1]}, "data must be a dict"),
        ({"space": None}, "space must be a dict"),
        ({"space": {"x": tune.choice([LOCK])}}, "the space"),
        ({"num_samples": 0}, "num_samples must be at least 1"),
        ({"num_samples": 1.5}, "num_samples must be a whole number"),
        ({"metric": "loss"}, "needs a mode"),
        ({"metric": "loss", "mode": "minimize"}, "'min' or 'max'"),
        ({"metric": ["a", "b"], "mode": "min"}, "one 'min' or 'max' for each metric"),
        ({"metric": ["a", "a"], "mode": ["min", "max"]}, "twice"),
        ({**BOTH, "scheduler": tune.ResourceChangingScheduler(tune.HyperBand())}, "HyperBand ranks"),
        ({**BOTH, "checkpoints": actorrt.CheckpointConfig(num_to_keep_in_all=1)}, "metric and a mode of its"),
        ({"constraints": {"a": (0, 1)}}, "need `metric` and `mode`"),
        ({"mode": "min", "constraints": {"a": 1}}, r"to \(lower, upper\)"),
        ({"mode": "min", "constraints": {"a": (2, 1)}}, "No value meets"),
        ({"scheduler": tune.ASHA()}, "needs `metric` and `mode`"),
        ({"scheduler": tune.ASHA}, "scheduler must be an object"),
        ({"searcher": "optuna"}, "searcher must be"),
        ({"stop": 5}, "stop must be a dict"),
        ({"stop": {"loss": "low"}}, "metric names to numbers"),
        ({"max_concurrent": 0}, "max_concurrent must be at least 1"),
        ({"max_failures": -2}, "max_failures must be at least -1"),
        ({"trial_timeout": "1h"}, "trial_timeout must be a number of seconds"),
        ({"time_budget": 0}, "time_budget must be above 0"),
        ({"checkpoints": 2}, "CheckpointConfig"),
        ({"checkpoints": actorrt.CheckpointConfig(metric="loss")}, "both a metric and a mode"),
        ({"num_cpus": -1}, "CPU|num_cpus"),
        ({"num_cpus": 1, "resources": {"CPU": 2}}, "CPU"),
        ({"resources": [{"CPU": 1}], "num_cpus": 1}, "list of bundles"),
        ({"detached": True}, "needs a `name`"),
        ({"seed": "x"}, "seed must be a whole number"),
        ({"name": "../elsewhere"}, "one folder's name"),
        ({"resume": True}, "resume must be"),
        ({"resume": "must"}, "needs the `name`"),
        ({"callbacks": [print]}, "on_trial_result"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
async def test_a_bad_argument_is_refused_before_anything_is_made(tmp_path, keywords, message):
    storage = tmp_path / "runs"
    with pytest.raises((TypeError, ValueError), match=message):
        await tune.run(**{"trainable": fit, "space": {}, "storage": storage, **keywords})
    assert not os.path.exists(storage)
