"""Sweeps on a real cluster."""

import asyncio
import json
import os
import re
import signal
import sys
import threading
import time

import numpy as np
import pytest

import actorrt
from actorrt import tune
from tests.support import listed_runs, until

pytestmark = pytest.mark.usefixtures("shared_cluster")

NAN = float("nan")


def column(trial, name):
    return [result[name] for result in trial.history]


def save(metrics, text, **keywords):
    folder = actorrt.new_checkpoint()
    (folder / "state").write_text(str(text))
    actorrt.report(metrics, checkpoint=folder, **keywords)


def checkpoints_on_disk(trial):
    return sorted((path / "state").read_text() for path in trial.path.iterdir() if path.is_dir())


def count_up(config):
    for epoch in range(config.get("epochs", 1000)):
        actorrt.report({"epoch": epoch, "loss": config.get("x", 0)})


async def test_every_trial_gets_its_config_in_a_fresh_process(tmp_path):
    def fit(config):
        seen = getattr(sys, "an_earlier_trial", False)
        sys.an_earlier_trial = True
        context = actorrt.context()
        return {
            "loss": config["kind"](config["x"] * 100) + sum(config["shape"]),
            "who": [os.getpid(), seen, context.trial_id, str(context.trial_dir), context.rank],
        }

    space = {"x": tune.uniform(0, 1), "kind": tune.grid_search([int, float]), "shape": (1, 2)}
    results = await tune.run(fit, space, num_samples=6, metric="loss", mode="min", storage=tmp_path)

    assert len(results) == 12 and results.errors == [] and results.path.parent == tmp_path
    for trial in results:
        assert trial.status == "TERMINATED" and trial.config["shape"] == (1, 2)
        assert trial.last_result["loss"] == trial.config["kind"](trial.config["x"] * 100) + 3
        assert trial.last_result["who"][1:] == [False, trial.id, str(trial.path), 0]
        assert json.loads((trial.path / "params.json").read_text())["x"] == trial.config["x"]
    assert len({trial.last_result["who"][0] for trial in results}) == 12
    assert results.best.last_result["loss"] == min(trial.last_result["loss"] for trial in results)

    loaded = tune.load(results.path)
    assert [trial.history for trial in loaded] == [trial.history for trial in results]
    assert loaded[0].config == {**results[0].config, "kind": "int"}
    frame = loaded.dataframe()
    assert list(frame["config/x"]) == [trial.config["x"] for trial in results]
    assert frame.loc[frame["loss"].idxmin(), "trial_id"] == results.best.id


def reports_then_returns(config):
    actorrt.report({"value": 0})
    actorrt.report(np.float32(1))
    return 2


def yields(config):
    yield 0
    yield {"value": 1}
    return 2


async def awaits(config):
    for value in (0, 1):
        await asyncio.sleep(0)
        actorrt.report({"value": value}, wait=value == 1)
    return {"value": 2}


async def yields_and_awaits(config):
    for value in (0, 1, 2):
        await asyncio.sleep(0)
        yield value


def reports_from_threads(config):
    for value in (0, 1, 2):
        thread = threading.Thread(target=actorrt.report, args=(value,))
        thread.start()
        thread.join()
    sys.exit()


@pytest.mark.parametrize(
    "fit", [reports_then_returns, yields, awaits, yields_and_awaits, reports_from_threads]
)
async def test_every_form_of_trainable_reports(fit):
    [trial] = results = await tune.run(fit, {}, mode="max")
    assert column(trial, "value") == [0, 1, 2] and column(trial, "training_iteration") == [1, 2, 3]
    assert results.best is trial


async def test_thousands_of_reports_arrive_whole_and_in_order():
    results = await tune.run(count_up, {"epochs": 3000}, num_samples=2)
    assert [column(trial, "epoch") for trial in results] == [list(range(3000))] * 2


async def test_large_functions_data_and_results_get_through():
    table = np.arange(100_000)

    def fit(config, rows, offset):
        return {"sum": table.sum() + rows.sum() + offset, "curve": table}

    [trial] = await tune.run(fit, {}, data={"rows": np.ones(1_000_000), "offset": 1})
    assert trial.last_result["sum"] == table.sum() + 1_000_001
    assert trial.last_result["curve"] == table.tolist()


async def test_asha_unwinds_a_trial_at_its_rung():
    def fit(config):
        epochs = 0
        try:
            while True:
                epochs += 1
                try:
                    actorrt.report({"loss": config["x"]})
                except Exception:
                    continue
        finally:
            with open(os.path.join(actorrt.context().trial_dir, "epochs"), "w") as file:
                file.write(str(epochs))

    space = {"x": tune.grid_search([5, 6, 3, 4, 7, 3.5, 1])}
    asha = tune.ASHA(max_t=9, reduction_factor=3)
    results = await tune.run(fit, space, metric="loss", mode="min", scheduler=asha, max_concurrent=1)
    assert [len(trial.history) for trial in results] == [9, 1, 9, 1, 1, 3, 9]
    assert all((trial.path / "epochs").read_text() == str(len(trial.history)) for trial in results)
    assert results.best.config == {"x": 1} and results.errors == []


class StopAtFive(tune.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        assert trial in controller.get_trials()
        return tune.Decision.STOP if result["epoch"] == 4 else tune.Decision.CONTINUE


@pytest.mark.parametrize(
    "rule",
    [
        {"stop": {"training_iteration": 5}},
        {"stop": {"epoch": 4, "absent": 0}},
        {"stop": lambda trial, result: len(trial.history) == 5},
        {"scheduler": StopAtFive()},
    ],
    ids=["count", "metric", "function", "scheduler"],
)
async def test_a_stop_rule_ends_trials_at_that_very_report(rule):
    results = await tune.run(count_up, {}, num_samples=2, **rule)
    assert [(trial.status, len(trial.history)) for trial in results] == [("TERMINATED", 5)] * 2


@pytest.mark.parametrize(("mode", "best"), [("min", 0.5), ("max", 0.9)])
async def test_odd_values_never_win(mode, best):
    def fit(config):
        for _ in range(2):
            save({} if config["m"] == "absent" else {"m": config["m"]}, config["m"])

    keywords = {"metric": "m", "mode": mode, "scheduler": tune.ASHA(max_t=2)}
    keywords["checkpoints"] = actorrt.CheckpointConfig(num_to_keep=1)
    results = await tune.run(fit, {"m": tune.grid_search([NAN, 0.5, None, 0.9, "absent"])}, **keywords)
    assert results.errors == [] and (results.best.best_checkpoint / "state").read_text() == str(best)
    results = await tune.run(fit, {"m": NAN}, **keywords)
    with pytest.raises(tune.TuneError, match="no last report has a number for 'm'"):
        _ = results.best


async def test_retention_leaves_the_best_and_the_latest_checkpoint():
    def fit(config):
        actorrt.new_checkpoint()
        for epoch in range(20):
            save({"loss": abs(epoch - 7)}, epoch, step=epoch * 10)

    keep = actorrt.CheckpointConfig(num_to_keep=1)
    [trial] = await tune.run(fit, {}, metric="loss", mode="min", checkpoints=keep)
    assert checkpoints_on_disk(trial) == ["19", "7"]
    assert (trial.checkpoint / "state").read_text() == "19"
    assert (trial.best_checkpoint.metrics["loss"], trial.best_checkpoint.metrics["step"]) == (0, 70)


async def test_another_folder_is_copied_and_wait_makes_it_readable(tmp_path):
    def fit(config):
        for text in "ab":
            (tmp_path / "mine").mkdir(exist_ok=True)
            (tmp_path / "mine" / "state").write_text(text)
            actorrt.report({}, checkpoint=tmp_path / "mine", wait=True)
            assert (tune.load(tmp_path / "run")[0].checkpoint / "state").read_text() == text
        with pytest.raises(ValueError, match="contains the trial's own folder"):
            actorrt.report({}, checkpoint=tmp_path)

    [trial] = await tune.run(fit, {}, name="run", storage=tmp_path)
    assert trial.error is None and checkpoints_on_disk(trial) == ["a", "b"]


async def test_failed_trials_keep_their_cause_and_results_and_spare_the_rest(capfd):
    def fit(config):
        actorrt.report({"loss": 0 if config["how"] else 1})
        if config["how"] == "raise":
            raise KeyError("boom")
        if config["how"] == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if config["how"] == "exit":
            sys.exit(3)
        return threading.Lock() if config["how"] == "return" else None

    space = {"how": tune.grid_search(["raise", "kill", "exit", "return", None])}
    results = await tune.run(fit, space, metric="loss", mode="min")
    assert [trial.status for trial in results] == ["ERROR"] * 4 + ["TERMINATED"]
    assert [len(trial.history) for trial in results] == [1] * 5
    assert results.best is results[4]
    raised, killed, exited, returned = results.errors
    assert isinstance(raised, KeyError) and raised.args == ("boom",)
    assert isinstance(killed, actorrt.ActorDied) and killed.signal == signal.SIGKILL
    assert "3" in str(exited) and "must be a dict" in str(returned)
    stored = tune.load(results.path)[0].error
    assert stored.type_name == "KeyError" and "in fit" in stored.traceback
    assert "4 failed" in capfd.readouterr().err


@pytest.mark.parametrize(("max_failures", "status", "epochs"), [(2, "TERMINATED", 8), (1, "ERROR", 6)])
async def test_a_crashed_trial_goes_on_from_its_last_checkpoint(max_failures, status, epochs):
    def fit(config):
        saved = actorrt.get_checkpoint()
        start = int((saved / "state").read_text()) + 1 if saved else 0
        attempt = actorrt.context().generation
        for epoch in range(start, 8):
            if epoch % 2 == 0:
                save({"epoch": epoch, "attempt": attempt}, epoch)
            else:
                actorrt.report({"epoch": epoch, "attempt": attempt})
            if (attempt, epoch) in ((0, 3), (1, 5)):
                (actorrt.new_checkpoint() / "state").write_text("half written")
                os._exit(1)

    [trial] = await tune.run(fit, {}, max_failures=max_failures)
    assert trial.status == status and column(trial, "epoch") == list(range(epochs))
    assert column(trial, "attempt")[:5] == [0, 0, 0, 1, 1]
    assert checkpoints_on_disk(trial) == [str(epoch) for epoch in range(0, epochs, 2)]


async def test_a_report_made_just_before_a_crash_is_kept():
    def fit(config):
        count_up({"epochs": config["reports"]})
        os.kill(os.getpid(), signal.SIGKILL)

    results = await tune.run(fit, {"reports": tune.grid_search([1, 5, 200])}, num_samples=10)
    assert [len(trial.history) for trial in results] == [1, 5, 200] * 10


async def test_a_sweep_that_waits_for_resources_says_so(capfd, monkeypatch):
    class Hog:
        pass

    monkeypatch.setattr("actorrt.display.progress._PlainLines.interval_s", 0)
    monkeypatch.setattr("actorrt.display.progress._WAITING_NOTICE_S", 0)
    hog = await actorrt.options(resources={"a": 2}).spawn(Hog)
    sweep = asyncio.create_task(tune.run(count_up, {"epochs": 1}, resources={"a": 1}))
    await until(lambda: re.search(r"waiting for .*\ba\b.* to be free", capfd.readouterr().err))
    await actorrt.kill(hog)
    assert [trial.status for trial in await sweep] == ["TERMINATED"]


async def test_a_trial_that_ignores_sigterm_times_out_and_others_go_on():
    def fit(config):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        actorrt.report({"loss": 1})
        while config["hang"]:
            time.sleep(60)

    hung, fine = await tune.run(
        fit, {"hang": tune.grid_search([True, False])}, trial_timeout=3, max_failures=5
    )
    assert (hung.status, fine.status, len(hung.history)) == ("ERROR", "TERMINATED", 1)
    assert "timed out" in str(hung.error)


async def test_a_time_budget_ends_an_endless_sweep():
    results = await tune.run(lambda config: time.sleep(600), {}, num_samples=10**9, time_budget=0.5)
    assert 0 < len(results) < 20 and {trial.status for trial in results} <= {"TERMINATED", "PENDING"}
    [run] = listed_runs().values()
    assert (run["state"], run["reason"]) == ("finished", "Its time budget of 0.5 s is spent.")


@pytest.mark.parametrize(
    ("request_", "together"),
    [({}, 4), ({"num_cpus": 2}, 2), ({"resources": {"CPU": 3}}, 1), ({"resources": {"a": 1}}, 2)],
)
async def test_as_many_trials_run_together_as_their_resources_allow(tmp_path, request_, together):
    def fit(config):
        (mark := tmp_path / f"running-{os.getpid()}").touch()
        (tmp_path / f"began-{os.getpid()}").touch()
        while len(list(tmp_path.glob("began-*"))) < together:
            time.sleep(0.005)
        running = len(list(tmp_path.glob("running-*")))
        mark.unlink()
        return running

    results = await tune.run(fit, {}, num_samples=8, **request_)
    assert max(trial.last_result["value"] for trial in results) == together


async def test_thread_pools_follow_the_cpus_granted(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    [trial] = await tune.run(lambda config: int(os.environ["OMP_NUM_THREADS"]), {}, num_cpus=2)
    assert trial.last_result["value"] == 2


async def test_a_request_that_can_never_fit_is_one_error_and_reserves_nothing():
    with pytest.raises(actorrt.Unschedulable, match="999"):
        await tune.run(count_up, {}, num_samples=100, num_gpus=999)
    [node] = await actorrt.nodes()
    assert node.available == node.resources


async def test_callbacks_run_in_the_caller_in_order():
    events = []

    class Recorder:
        def on_trial_start(self, trial):
            events.append((trial.id, trial.status))

        async def on_trial_result(self, trial, result):
            events.append((trial.id, result["epoch"]))

        def on_trial_end(self, trial):
            events.append((trial.id, trial.status))

        def on_step_end(self, trials):
            self.statuses = [trial.status for trial in trials]

    recorder = Recorder()
    results = await tune.run(count_up, {"epochs": 2}, num_samples=3, callbacks=[recorder])
    for trial in results:
        assert [what for who, what in events if who == trial.id] == ["RUNNING", 0, 1, "TERMINATED"]
    assert recorder.statuses == ["TERMINATED"] * 3


class Forgetful(tune.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        pass


@pytest.mark.parametrize(
    ("space", "keywords", "message"),
    [
        ({}, {"scheduler": Forgetful()}, "Forgetful.on_trial_result returned None"),
        ({}, {"stop": lambda trial, result: result["typo"]}, "stop function raised KeyError"),
        ({"x": tune.sample_from(lambda config: 1 / 0)}, {}, "'x' raised ZeroDivisionError"),
    ],
)
async def test_faulty_code_in_the_controller_stops_the_sweep_with_its_cause(space, keywords, message):
    with pytest.raises(tune.TuneError, match=message):
        await tune.run(count_up, space, num_samples=3, **keywords)
