"""Reading W&B's sweep files. tests/engines runs them with the real library."""

import json
import math
import os
import random
import statistics
import textwrap
from pathlib import Path

import pytest
import yaml

from actorrt import tune
from actorrt.tune.files.sweep_file import enter_sweep_file
from actorrt.tune.search.space import Space
from tests.support import cli

BASE = "program: train.py\nmethod: random\n"
ONE = BASE + "parameters: {x: {value: 1}}\n"
METRIC = ONE + "metric: {name: loss}\n"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"PATH": os.environ["PATH"], "DATA": "/data"})
    (tmp_path / "train.py").touch()

    def read(text):
        (tmp_path / "sweep.yaml").write_text(textwrap.dedent(text))
        return enter_sweep_file("sweep.yaml")

    return read


@pytest.mark.parametrize(
    ("written", "kind", "low", "median", "high"),
    [
        ("min: 1, max: 3", int, 1, 2, 3),
        ("min: 1, max: 3.0", float, 1, 2, 3),
        ("distribution: uniform, min: 1, max: 3", float, 1, 2, 3),
        ("distribution: q_uniform, min: 16, max: 48, q: 16", int, 16, 32, 48),
        ("distribution: log_uniform, min: -2, max: 2", float, math.exp(-2), 1, math.exp(2)),
        ("distribution: log_uniform_values, min: 1e-1, max: 10", float, 0.1, 1, 10),
        ("distribution: q_log_uniform, min: 3.465, max: 4.85, q: 32", int, 32, 64, 128),
        ("distribution: q_log_uniform_values, min: 32, max: 128, q: 32", int, 32, 64, 128),
        ("distribution: inv_log_uniform, min: 0, max: 2", float, math.exp(-2), math.exp(-1), 1),
        ("distribution: inv_log_uniform_values, min: 1, max: 4", float, 1, 2, 4),
        ("distribution: normal, mu: 100, sigma: 2", float, 94, 100, 106),
        ("distribution: q_normal, mu: 100, sigma: 2", int, 94, 100, 106),
        ("distribution: log_normal, mu: 2, sigma: 0.01", float, 7.2, 7.4, 7.6),
        ("distribution: q_log_normal, mu: 2, sigma: 0.01, q: 2", int, 8, 8, 8),
        ("distribution: q_beta, a: 900, b: 300, q: 0.25", float, 0.75, 0.75, 0.75),
        ("values: [1, 2, 3, 4], probabilities: [0.8, 0.1, 0.1, 0]", int, 1, 1, 3),
    ],
)
def test_distributions_draw_what_they_do_in_wandb(read, written, kind, low, median, high):
    space, rng = Space(read(BASE + f"parameters: {{x: {{{written}}}}}").space), random.Random(0)
    draws = [space.draw(lambda _, domain: domain.sample(rng), str(seed))[0]["x"] for seed in range(500)]
    assert {type(draw) for draw in draws} == {kind}
    assert [min(draws), statistics.median(draws), max(draws)] == pytest.approx([low, median, high], rel=0.15)


def test_macros_and_the_config_file_spell_values_as_the_agent_does(read, tmp_path):
    macros = ["args", "args_no_boolean_flags", "args_no_hyphens", "args_json", "args_json_file"]
    command = ["${env}", "${interpreter}", "${program}", "${envvar:DATA}/a", "b=${c}"]
    parameters = "{lr: {value: 1e-5}, a: {value: no}, n: {parameters: {t: {value: 'no'}}}}"
    sweep = read(BASE + f"command: {command + [f'${{{it}}}' for it in macros]}\nparameters: {parameters}")
    config = {"lr": 1e-5, "a": False, "n": {"t": "no"}}
    assert sweep.space == config and sweep.command.script and sweep.env["WANDB_MODE"] == "offline"
    assert sweep.settings["num_samples"] == -1
    words, env = sweep.command.line.fill(config, "00000", str(tmp_path))
    assert words[1:-1] == [
        *("train.py", "/data/a", "b=${c}"),
        *("--lr=1e-05", "--a=False", "--n={'t': 'no'}"),
        *("--lr=1e-05", "--n={'t': 'no'}"),
        *("lr=1e-05", "a=False", "n={'t': 'no'}"),
        json.dumps(config),
    ]
    assert json.loads(Path(words[-1]).read_text()) == config
    given = yaml.safe_load(Path(env["WANDB_SWEEP_PARAM_PATH"]).read_text())
    assert {name: given[name]["value"] for name in config} == config


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (ONE + "job: a/b", "line 4: `job` is for W&B Launch"),
        (ONE + "tune: {}", "apiVersion, kind, env"),  # No key that is refused is offered.
        (ONE + "runcap: 3", "Did you mean 'run_cap'?"),
        (ONE + "run_cap: 0", "line 4: run_cap must be at least 1"),
        (ONE + "metric: {name: a, impute: best}", "`impute` is not supported"),
        (ONE + "metric: {name: a, goal: up}", "goal cannot be 'up'"),
        (ONE + "early_terminate: {type: hyperband, min_iter: 1}", "needs a `metric`"),
        (METRIC + "early_terminate: {type: hyperband, max_iter: 9}", "both `max_iter` and `s`"),
        (METRIC + "early_terminate: {type: envelope}", "type cannot be 'envelope'"),
        (ONE + "command: [python, '${arg}']", "Did you mean '${args}'?"),
        (ONE + "command: [python, '${envvar:ABSENT}']", "ABSENT is not set"),
        (ONE.replace("random", "custom"), "method cannot be 'custom'"),
        ("method: grid\nparameters: {x: {value: 1}}", "needs `program`"),
        (
            "program: train.py\nmethod: grid\nparameters: {x: {min: 0, max: 1.0}}",
            "x: `method: grid` cannot list",
        ),
        (BASE + "parameters: {x: 1}", "x needs `value`"),
        (BASE + "parameters: {x: {min: 2, max: 1}}", "x: `min` is 2, which is above `max`"),
        (BASE + "parameters: {x: {min: 0, max: 1, q: 1}}", "unknown key 'q'"),
        (BASE + "parameters: {x: {distribution: loguniform}}", "Did you mean 'log_uniform'?"),
        (BASE + "parameters: {x: {distribution: log_uniform, min: 1, max: 1e4}}", "line 3: x: "),
        (BASE + "parameters: {x: {values: [1, 2], probabilities: [1]}}", "`probabilities` must have"),
    ],
)
def test_what_cannot_be_honoured_is_named(read, text, problem):
    with pytest.raises(tune.TuneError) as caught:
        read(text)
    assert problem in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "iterations"),
    [
        ({"run_cap": 3, "early_terminate": {"type": "hyperband", "max_iter": 6, "s": 1}}, [8, 2, 2]),
        ({"metric": {"name": "loss", "goal": "maximize", "target": 1}}, [8, 8]),
    ],
    ids=["brackets and cap", "target"],
)
def test_trials_and_sweeps_end_by_wandb_rules(tmp_path, keys, iterations):
    (tmp_path / "train.py").write_text("import sys\nfor _ in range(8): print(sys.argv[1])")
    keys = {
        "program": "train.py",
        "method": "grid",
        "metric": {"name": "loss"},
        "max_concurrent": 1,
        "parameters": {"x": {"min": 0, "max": 9}},
        "pattern": "--x=(.)",
        **keys,
    }
    (tmp_path / "sweep.yaml").write_text(json.dumps(keys))
    cli("tune", "sweep.yaml", "--name=run", "--storage=.", cwd=tmp_path)
    assert [len(trial.history) for trial in tune.load(tmp_path / "run")] == iterations
