"""Runs written by earlier releases. Never change one in runs/: add another when a format version changes."""

import shutil
from pathlib import Path

import pytest

import actorrt
from actorrt import tune

VERSION_1 = Path(__file__).parent / "runs" / "version-1"
SPACE = {"x": tune.grid_search([1, 2, 3, 4]), "shape": (2, 3), "noise": tune.uniform(0, 1)}
OPTIONS = {"metric": "loss", "mode": "min", "seed": 7, "checkpoints": actorrt.CheckpointConfig(1)}

pytestmark = pytest.mark.filterwarnings("ignore:The code of fit has changed")


def fit(config):
    saved = actorrt.get_checkpoint()
    for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 0, 3):
        folder = actorrt.new_checkpoint()
        (folder / "epoch").write_text(str(epoch))
        actorrt.report({"loss": config["x"] / (epoch + 1), "new": True}, checkpoint=folder)


def test_a_run_of_version_1_opens():
    results = tune.load(VERSION_1)
    assert [trial.status for trial in results] == ["TERMINATED", "ERROR", "PAUSED", "PENDING"]
    assert [(trial.config["x"], trial.config["shape"]) for trial in results] == [
        (x, (2, 3)) for x in (1, 2, 3, 4)
    ]
    losses = [[result["loss"] for result in trial.history] for trial in results]
    assert losses == [[1, 1 / 2, 1 / 3], [2], [3], [4, 2]]
    assert [(trial.checkpoint / "epoch").read_text() for trial in results] == ["2", "0", "0", "1"]
    assert results.best is results[0] and "diverged" in str(results[1].error)


async def test_a_run_of_version_1_resumes(tmp_path):
    shutil.copytree(VERSION_1, tmp_path / "run")
    where = {"name": "run", "storage": tmp_path, "resume": "must"}
    results = await tune.run(fit, SPACE, retry_errored=True, **where, **OPTIONS)
    assert [trial.status for trial in results] == ["TERMINATED"] * 4
    assert [trial.config for trial in results] == [trial.config for trial in tune.load(VERSION_1)]
    for trial, old_count in zip(results, [3, 1, 1, 2], strict=True):
        assert ["new" in result for result in trial.history] == [n >= old_count for n in range(3)]
        assert (trial.checkpoint / "epoch").read_text() == "2"
