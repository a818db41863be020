"""W&B sweep files, on scripts that use the real library."""

import subprocess
import sys
import textwrap

import pytest

from actorrt import tune
from tests.support import cli

pytestmark = pytest.mark.engines

SCRIPT = """
    import numpy as np
    import wandb

    wandb.login()
    run = wandb.init(project="mine", config={"lr": 7.0, "epochs": 3})
    config = wandb.config
    assert run.offline and config.net["act"] == "no"
    if config.lr == 1:
        raise ValueError("diverged")
    for epoch in range(config.epochs):
        wandb.log({"batch": np.float32(0.5), "weights": wandb.Histogram([1, 2])})
        run.summary["epochs"] = epoch + 1
        wandb.log({"val": {"loss": np.array(config.lr * (1 + abs(epoch - 1)))}})
"""
FILE = """
    program: train.py
    method: grid
    metric: {name: val.loss.min, goal: minimize}
    parameters:
      lr: {values: [0.5, 1e-5, 1]}
      net:
        parameters:
          act: {value: "no"}
"""


@pytest.mark.parametrize("command", ["", "command: [sh, run.sh, '${args}']"], ids=["warm", "wrapped"])
def test_a_script_gets_its_config_and_its_log_is_read(tmp_path, command):
    (tmp_path / "train.py").write_text(textwrap.dedent(SCRIPT))
    (tmp_path / "run.sh").write_text(f'{sys.executable} train.py "$@"')
    (tmp_path / "sweep.yaml").write_text(
        f"{textwrap.dedent(FILE)}{command}\ncallbacks: [TensorBoardCallback]"
    )
    words = [sys.executable, "-m", "actorrt", "tune", "sweep.yaml", "--name=run", "--storage=."]
    done = subprocess.run(words, cwd=tmp_path, capture_output=True, text=True)  # It shows a traceback.
    assert done.returncode == 0, done.stderr
    _, best, failed = results = tune.load(tmp_path / "run")
    assert results.best.id == best.id and "--lr=1e-05" in done.stdout.splitlines()[-1]
    assert [[it[key] for key in ("val.loss", "val.loss.min", "batch", "epochs")] for it in best.history] == [
        [2e-5, 2e-5, 0.5, 1],
        [1e-5, 1e-5, 0.5, 2],
        [2e-5, 1e-5, 0.5, 3],
    ]
    assert "exited with code 1: ValueError: diverged\nIts command: " in str(failed.error)
    assert len(list(best.path.glob("wandb/offline-run-*/*.wandb"))) == 1
    assert list((tmp_path / "run" / "tensorboard").rglob("events.*"))


@pytest.mark.parametrize("command", ["", "command: [sh, run.sh]"], ids=["warm", "wrapped"])
def test_a_bayesian_sweep_stops_poor_trials_and_their_runs_are_kept(tmp_path, command):
    script = """
        import os, time
        import wandb

        run, is_first = wandb.init(), not os.path.exists("begun")
        open("begun", "w").close()
        for _ in range(4):
            run.log({"score": int(is_first), "x": run.config.x, "note": "kept"})
        time.sleep(0 if is_first else 1000)
    """
    (tmp_path / "train.py").write_text(textwrap.dedent(script))
    (tmp_path / "run.sh").write_text(f"{sys.executable} train.py\ntrue")
    (tmp_path / "sweep.yaml").write_text(
        "program: train.py\nmethod: bayes\nmetric: {name: score, goal: maximize}\nrun_cap: 3\n"
        "max_concurrent: 1\nearly_terminate: {type: hyperband, min_iter: 2}\n"
        "parameters: {x: {distribution: log_normal}}\n" + command
    )
    cli("tune", "sweep.yaml", "--name=run", "--storage=.", cwd=tmp_path)
    results = tune.load(tmp_path / "run")
    assert [len(trial.history) for trial in results] == [4, 2, 2]
    for trial in results:
        assert trial.last_result["x"] == trial.config["x"] > 0
        assert b'"kept"' in next(trial.path.glob("wandb/offline-run-*/*.wandb")).read_bytes()
