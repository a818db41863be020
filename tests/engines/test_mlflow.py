"""The MLflow callback, read back with MlflowClient from a local store."""

import math
import os

import pytest

import actorrt
from actorrt import train, tune
from actorrt.integrations import MLflowCallback, tracker
from tests.integrations import tracked
from tests.support import run_script

pytestmark = pytest.mark.engines


class Store:
    """One experiment, which is the test's own."""

    def __init__(self, uri, experiment):
        import mlflow

        self.uri, self.experiment, self.client = uri, experiment, mlflow.MlflowClient(uri)

    def callback(self, **more):
        return MLflowCallback(self.uri, experiment=self.experiment, **more)

    def runs(self):
        experiment_id = self.client.get_experiment_by_name(self.experiment).experiment_id
        return sorted(self.client.search_runs([experiment_id]), key=lambda run: run.info.run_name)

    def history(self, run, key):
        found = self.client.get_metric_history(run.info.run_id, key)
        return [(metric.step, metric.value) for metric in sorted(found, key=lambda m: (m.timestamp, m.step))]


@pytest.fixture(scope="module")
def uri(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('mlflow')}/mlflow.db"


@pytest.fixture
def store(uri, request, cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MLflow makes a folder for artifacts there.
    return Store(uri, request.node.name)


async def test_a_sweep_has_a_run_for_each_trial_and_a_resume_adds_only_the_new(store):
    arguments = {"name": "a", "callbacks": [store.callback(tags={"team": "vision"})]}
    await tune.run(tracked.varied, tracked.VARIED_SPACE, **arguments)
    good, bad = store.runs()
    assert [(run.info.run_name, run.info.status) for run in (good, bad)] == [
        ("a-00000", "FINISHED"),
        ("a-00001", "FAILED"),
    ]
    assert good.data.params == {
        "x": "1",
        "net/act": "relu",
        "net/sizes": "[1, 2]",
        "on": "True",
        "cls": "dict",
    }
    assert good.data.metrics.keys() == {"loss", "val/top/1", "ok", "bad", "far"}
    assert math.isnan(good.data.metrics["bad"]) and good.data.metrics["far"] > 1e300
    assert good.data.tags["team"] == "vision" and bad.data.tags["actorrt.error"] == "ValueError: boom"

    await tune.run(tracked.varied, tracked.VARIED_SPACE, num_samples=2, **arguments)
    assert len(store.runs()) == 4 and store.runs()[0].to_dictionary()["info"] == good.to_dictionary()["info"]
    assert store.history(good, "loss") == [(100, 1), (200, 0.5)]


async def test_a_past_run_with_odd_names_is_written_afterwards(store):
    result = await train.run(tracked.oddly_named, dict.fromkeys(tracked.ODD_NAMES, "v" * 9000), num_workers=1)
    for _ in range(2):
        store.callback().write(train.load(result.path))
    (run,) = store.runs()
    assert sorted(run.data.metrics.values()) == list(range(7)) and len(run.data.params) == 7
    assert (run.info.run_name, run.info.status) == (result.id, "FINISHED")


@pytest.mark.parametrize("kind", ["sweep", "training"])
@pytest.mark.parametrize("cause", ["failure", "interrupt"])
async def test_a_rewind_goes_on_in_the_same_run(store, tmp_path, kind, cause):
    run, more = (tune.run, {}) if kind == "sweep" else (train.run, {"num_workers": 1})

    def start(*callbacks):
        config, callbacks = {"fail": str(tmp_path / "fail")}, [store.callback(), *callbacks]
        return run(tracked.loses_work, config, name="a", max_failures=1, callbacks=callbacks, **more)

    if cause == "failure":
        await start(tracked.AtFour((tmp_path / "fail").touch))
    else:
        await tracked.interrupted_at_four(start)
        assert [found.info.status for found in store.runs()] == ["KILLED"]
        await start()
    (found,) = store.runs()
    assert found.info.status == "FINISHED"
    assert store.history(found, "loss") == [(1, 1), (2, 2), (3, 3), (4, 4), (2, 12), (3, 13)]


async def test_a_failed_training_run_that_is_run_again_finishes(store):
    def fit(config):
        actorrt.report({"loss": 1 / config["x"]})

    with pytest.raises(train.TrainError):
        await train.run(fit, {"x": 0}, num_workers=1, name="a", callbacks=[store.callback()])
    (run,) = store.runs()
    assert run.info.status == "FAILED" and "ZeroDivisionError" in run.data.tags["actorrt.error"]
    with pytest.warns(match="other inputs"):
        await train.run(fit, {"x": 2}, num_workers=1, name="a", callbacks=[store.callback()])
    (run,) = store.runs()
    assert (run.info.status, run.data.metrics, run.data.tags["actorrt.error"]) == (
        "FINISHED",
        {"loss": 0.5},
        "",
    )
    assert (run.data.params["x"], run.data.tags["actorrt.config.x"]) == ("0", "2")


async def test_a_configuration_that_changes_is_a_tag(store):
    results = await tracked.population(store.callback())
    for trial, run in zip(results, store.runs(), strict=True):
        assert run.data.tags.get("actorrt.config.x", run.data.params["x"]) == str(trial.config["x"])
        assert store.history(run, "score")[-1] == (6, trial.last_result["score"])


async def test_a_trial_that_takes_over_a_last_checkpoint_ends_with_its_result(store):
    callback = store.callback()

    class Eager:
        """Writes after every result, so that the trial's own are there before it takes the donor's."""

        async def on_trial_result(self, trial, result):
            await callback.on_step_end([trial])

    trial = (await tracked.population(callback, Eager(), seed=1))[0]
    assert trial.lineage[-1]["donor_iteration"] == 6
    assert store.runs()[0].data.metrics["score"] == trial.last_result["score"]


async def test_a_run_that_its_user_deleted_stays_deleted(store, caplog):
    results = await tune.run(lambda config: 1, {}, num_samples=2, callbacks=[store.callback()])
    store.client.delete_run(store.runs()[0].info.run_id)
    store.callback().write(results)
    assert len(store.runs()) == 1


async def test_a_reply_that_is_lost_makes_no_second_run(store, monkeypatch, caplog):
    import mlflow

    create_run = mlflow.MlflowClient.create_run

    def lose_the_reply(*args):
        monkeypatch.setattr(mlflow.MlflowClient, "create_run", create_run)
        create_run(*args)
        raise ConnectionError("no reply")

    monkeypatch.setattr(mlflow.MlflowClient, "create_run", lose_the_reply)
    monkeypatch.setattr(tracker, "RETRY_INTERVAL_S", 0)
    await tune.run(lambda config: 7, {}, callbacks=[store.callback()])
    assert "no reply" in caplog.text
    assert [(run.info.status, run.data.metrics) for run in store.runs()] == [("FINISHED", {"value": 7})]


def test_by_default_it_has_no_telemetry_and_leaves_the_root_logger_alone(tmp_path):
    source = """
        import logging, os
        import actorrt
        from actorrt import integrations, tune

        del os.environ["MLFLOW_DISABLE_TELEMETRY"]  # DO_NOT_TRACK still guards this test.
        callback = integrations.MLflowCallback()
        actorrt.block(tune.run(lambda config: 7, {}, name="named", callbacks=[callback]))
        import mlflow
        from mlflow.environment_variables import MLFLOW_DISABLE_TELEMETRY

        (run,) = mlflow.search_runs(experiment_names=["named"], output_format="list")
        print(MLFLOW_DISABLE_TELEMETRY.get(), logging.root.handlers, run.data.metrics)
    """
    uri = {"MLFLOW_TRACKING_URI": f"sqlite:///{tmp_path}/own.db"}
    assert run_script(tmp_path, source, env=uri).stdout == "True [] {'value': 7.0}\n"
    assert os.path.exists(tmp_path / "own.db")
