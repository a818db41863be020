"""The files that each trial leaves for other tools."""

import csv
import json
import os
import shutil
import time

import pytest

import actorrt
from actorrt import tune
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.tune import trial_files
from actorrt.tune.trial_state import TrialState, TrialStatus

FILES = ("params.json", "result.json", "progress.csv")


def table(trial):
    with open(trial.path / "progress.csv", newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def lines(trial):
    return [json.loads(line) for line in (trial.path / "result.json").read_text().splitlines()]


def varied(config):
    yield {"loss": -1.5, "note": "=1+1", "@name": 'é, "b"\nc'}
    yield {"loss": None, "note": " -2", "val": {"late": [1, 2]}}


async def test_late_metrics_have_columns_and_text_stays_text(shared_cluster):
    [trial] = await tune.run(varied, {"x": {"y": 1}}, progress=False)
    columns = ("loss", "note", "'@name", "val/late", "training_iteration", "trial_id", "done")
    assert [[row[name] for name in columns] for row in table(trial)] == [
        ["-1.5", "'=1+1", 'é, "b"\nc', "", "1", "00000", "False"],
        ["", "' -2", "", "[1, 2]", "2", "00000", "True"],
    ]
    assert lines(trial) == [
        {**result, "trial_id": "00000", "done": done, "config": {"x": {"y": 1}}}
        for result, done in zip(trial.history, [False, True], strict=True)
    ]


@pytest.mark.parametrize("name", ["loss", '=100%s,\n"é"', "done", "config"])
@pytest.mark.parametrize("odd", [-(2**63), 1e-30, float("nan"), True, None, "%d"])
def test_a_history_of_numbers_is_written_as_any_other(name, odd, monkeypatch):
    trial = TrialState({"format": "%s %%"}, [])
    trial.enrol("/run", 0, CheckpointConfig())
    trial.status = TrialStatus.TERMINATED
    history = [{name: value, "training_iteration": 1} for value in (0.1, odd, 3)]
    texts = trial_files._texts(trial, history)
    monkeypatch.setattr(trial_files, "_number_texts", lambda _: None)
    assert texts == trial_files._texts(trial, history)


async def test_a_running_trial_has_files_and_a_rewind_leaves_each_iteration_once(shared_cluster, monkeypatch):
    monkeypatch.setattr(trial_files, "_RUNNING_PERIOD_S", 0)

    def fit(config):
        context = actorrt.context()
        if not actorrt.get_checkpoint():
            actorrt.report({"a": 1}, checkpoint=actorrt.new_checkpoint(), wait=True)
            actorrt.report({"a": 2, "lost": 1})
            path = os.path.join(context.trial_dir, "progress.csv")
            while not os.path.exists(path) or "lost" not in open(path).read():  # noqa: SIM115
                time.sleep(0.01)
            raise ValueError
        actorrt.report({"a": 20})

    [trial] = await tune.run(fit, {}, max_failures=1, progress=False)
    assert [(row["training_iteration"], row["a"]) for row in table(trial)] == [("1", "1"), ("2", "20")]
    assert "lost" not in table(trial)[0] and [line["a"] for line in lines(trial)] == [1, 20]


@pytest.mark.parametrize("mender", ["resume", "write_all"])
async def test_missing_and_stale_files_are_rebuilt(shared_cluster, mender):
    def run():
        return tune.run(varied, {"x": tune.uniform(0, 1)}, num_samples=3, name="run", progress=False)

    results = await run()
    paths = [trial.path / name for trial in results for name in FILES]
    before, untouched = [path.read_bytes() for path in paths], paths[-1].stat().st_mtime_ns
    shutil.rmtree(results[0].path)
    for name in FILES:
        os.truncate(results[1].path / name, 5)
    await run() if mender == "resume" else trial_files.write_all(str(results.path))
    assert [path.read_bytes() for path in paths] == before
    assert paths[-1].stat().st_mtime_ns == untouched


async def test_files_that_cannot_be_written_do_not_fail_the_sweep(shared_cluster):
    def fit(config):
        os.mkdir(os.path.join(actorrt.context().trial_dir, "result.json"))
        return 1

    with pytest.warns(UserWarning, match="were not written"):
        [trial] = await tune.run(fit, {}, progress=False)
    assert trial.last_result["value"] == 1


async def test_a_long_config_is_only_in_the_last_line(shared_cluster):
    [trial] = await tune.run(varied, config := {"ids": list(range(10_000))}, progress=False)
    assert [line.get("config") for line in lines(trial)] == [None, config]


async def test_a_metric_that_is_too_large_fails_its_trial_and_the_rest_is_kept(shared_cluster):
    def fit(config):
        metrics = {"val": {"scores": [0.5] * 1_000_001, "loss": 1}}
        if config["way"] == "report":
            actorrt.report(metrics, checkpoint=actorrt.new_checkpoint())
        if config["way"] == "yield":
            yield metrics
        return metrics if config["way"] != "small" else 0

    space = {"way": tune.grid_search(["report", "yield", "return", "small"])}
    *failed, small = await tune.run(fit, space, progress=False)
    for trial in failed:
        assert "no room for 'val/scores' (1,000,001 values)" in str(trial.error)
        assert [line["val"] for line in lines(trial)] == [
            {"scores": "not recorded: 1,000,001 values", "loss": 1}
        ]
    assert failed[0].checkpoint is not None and small.error is None
