"""`actorrt clean`."""

import asyncio
import os
import shutil
from functools import partial
from pathlib import Path

import pytest

from actorrt import train, tune
from actorrt.storage.checkpoint import CheckpointConfig
from tests.support import command, listed_runs, until
from tests.train.helpers import report_step, restored_step, wait_for

STORED = Path(__file__).parents[1] / "fixtures" / "version-1"


@pytest.fixture
def storage(tmp_path):
    """It holds every run of release 0.1.0, beside folders and files that are no runs."""
    storage = shutil.copytree(STORED, tmp_path / "runs")
    for lock in storage.glob("*/journal/lock"):
        os.utime(lock, (0, 0))  # Or a fresh checkout would look like runs between two controllers.
    return storage


def clean(storage, *words):
    return command("clean", "--storage", storage, *words)


def removed_by(storage, *words):
    before = set(os.listdir(storage))
    done = clean(storage, *words)
    assert done.exit_code == 0, done.output
    return sorted(before - set(os.listdir(storage)))


def states(storage):
    return {name: run["state"] for name, run in listed_runs("--storage", storage).items()}


def test_runs_are_listed_first_and_chosen_by_name_age_and_state(storage, monkeypatch):
    runs, listing = states(storage), clean(storage).stdout
    assert all(f"\n  {name} " in listing for name in runs)
    assert "add --yes" in clean(storage, "job-*").stdout
    assert removed_by(storage, "--yes") == removed_by(storage, "job-*") == []
    monkeypatch.chdir(storage / "job-failed")
    for mistake in ("job-faild", "x*", "programs", "", "--older-than=3"):
        assert clean(storage, "--yes", "job-failed", mistake).exit_code, mistake
    monkeypatch.chdir(storage)
    assert removed_by(storage, "-y", "--older-than", "9999w") == []
    assert removed_by(storage, "-y", "job-f*", "--state", "failed", "--state", "cancelled") == ["job-failed"]
    assert removed_by(storage, "-y", "sweep-pbt", storage / "sweep-asha") == ["sweep-asha", "sweep-pbt"]
    assert clean(storage / "job-finished", "-y", "job-finished").exit_code == 0
    assert clean(storage / "job-cancelled", "-y", "--older-than=0s").exit_code == 0
    assert len(removed_by(storage, "-y", "*")) == len(runs) - 5
    assert set(os.listdir(storage)) == set(os.listdir(STORED)) - set(runs)


def test_nothing_is_removed_that_is_not_a_runs(storage, tmp_path):
    (storage / "other").mkdir()
    (storage / "other/run.json").write_text('{"tool": "another"}')
    for name in ("notes.txt", "cancel-policy.md"):
        (storage / "sweep-finished" / name).touch()
    elsewhere = (storage / "job-finished").rename(tmp_path / "elsewhere")
    (storage / "linked").symlink_to(elsewhere)
    (storage / "latest").symlink_to("sweep-failed")
    (storage / "sweep-pbt/trials/data").symlink_to(elsewhere)
    (storage / "sweep-asha").rename(storage / "-odd [name]\x1b é")
    kept = sorted(elsewhere.rglob("*"))

    assert removed_by(storage, "-y", "latest") == [] and (storage / "sweep-failed/run.json").exists()
    done = clean(storage, "-y", "--", "-odd [name]\x1b é")
    assert "Removed 1" in done.stdout and "\x1b" not in done.output
    assert "other is left alone" in clean(storage, "-y", "--older-than", "0s").stderr
    assert states(storage).keys() == {"other", "linked"}
    assert sorted(os.listdir(storage / "sweep-finished")) == ["cancel-policy.md", "notes.txt"]
    assert sorted(elsewhere.rglob("*")) == kept


def test_the_surplus_checkpoints_of_old_runs_go(storage):
    def trials():
        return [(trial.history, trial.checkpoint) for trial in tune.load(storage / "sweep-finished")]

    before = trials(), states(storage)
    assert "Removed the surplus" in clean(storage, "-y", "--checkpoints").stdout
    assert (trials(), states(storage)) == before
    assert "nothing to remove" in clean(storage, "-y", "--checkpoints").stdout


@pytest.mark.parametrize("kind", ["sweep", "training"])
async def test_a_live_run_is_left_alone_and_resumes_without_its_surplus(shared_cluster, tmp_path, kind):
    def fit(config):
        for step in range(restored_step() + 1, 6):
            if step == 5:
                (tmp_path / "held").touch()
                wait_for((tmp_path / "go").exists)
            report_step(step, wait=True, loss=abs(step - 2))

    def steps():
        return sorted(int(path.read_text()) for path in tmp_path.glob("r/*/*/checkpoint_*/step"))

    by_loss = {"metric": "loss", "mode": "min"}
    training = partial(train.run, num_workers=1, checkpoints=CheckpointConfig(**by_loss))
    start = partial(tune.run, **by_loss) if kind == "sweep" else training
    call = partial(start, fit, {}, name="r", storage=tmp_path)
    running = asyncio.create_task(call())
    await until((tmp_path / "held").exists)
    for word in ("r", "--checkpoints"):
        assert "live, so left alone" in clean(tmp_path, "-y", word).stdout
    running.cancel()
    await asyncio.wait([running])
    assert steps() == [1, 2, 3, 4]

    clean(tmp_path, "-y", "--checkpoints")
    loaded = tune.load(tmp_path / "r")[0] if kind == "sweep" else train.load(tmp_path / "r")
    assert steps() == [2, 4] and (loaded.best_checkpoint / "step").read_text() == "2"
    assert states(tmp_path) == {"r": "interrupted"}
    (tmp_path / "go").touch()
    await call()
    assert steps() == [2, 4, 5]
    assert removed_by(tmp_path, "-y", "r") == ["r"]
