"""Classes, pauses, bundles and limits under `tune.run`."""

import os

import pytest

import actorrt
from actorrt import train, tune
from actorrt.tune import Decision
from tests.support import command, listed_runs
from tests.workers import Plain

pytestmark = pytest.mark.usefixtures("shared_cluster")


class Stepper(tune.Trainable):
    def setup(self, config, rate=1):
        self.weight, self.rate = 0, rate

    def step(self):
        self.weight += self.rate
        if self.iteration == self.config.get("crash_at") and actorrt.context().generation == 0:
            os._exit(1)
        return {"weight": self.weight, "pid": os.getpid(), "done": self.iteration == 5}

    def save_checkpoint(self, folder):
        (folder / "weight").write_text(str(self.weight))

    def load_checkpoint(self, folder):
        self.weight = int((folder / "weight").read_text())


class AlwaysPause(tune.FIFOScheduler):
    def on_trial_result(self, controller, trial, result):
        return Decision.PAUSE


def every_third(config):
    saved = actorrt.get_checkpoint()
    for iteration in range(saved.metrics["training_iteration"] + 1 if saved else 1, 8):
        actorrt.report({"pid": os.getpid()}, checkpoint=None if iteration % 3 else actorrt.new_checkpoint())


def processes(trial):
    pids = [result["pid"] for result in trial.history]
    return [pids.count(pid) for pid in dict.fromkeys(pids)]


async def test_a_class_is_saved_at_once_when_it_is_paused():
    [trial] = await tune.run(Stepper, {}, data={"rate": 2}, scheduler=AlwaysPause())
    assert [result["weight"] for result in trial.history] == [2, 4, 6, 8, 10, 12]
    assert (trial.status, processes(trial)) == ("TERMINATED", [1] * 6)
    assert (trial.checkpoint / "weight").read_text() == "12"


async def test_a_function_pauses_at_its_next_checkpoint():
    [trial] = await tune.run(every_third, {}, scheduler=AlwaysPause())
    assert processes(trial) == [3, 3, 1]


async def test_a_class_is_retried_from_its_periodic_checkpoint():
    class Periodic(Stepper):
        checkpoint_every = 2

    [trial] = await tune.run(Periodic, {"crash_at": 3}, max_failures=1)
    assert [result["weight"] for result in trial.history] == [1, 2, 3, 4, 5, 6]
    assert processes(trial) == [2, 4]


@pytest.mark.parametrize("ranks", [None, 2])
async def test_a_retried_function_that_ignores_its_checkpoint_reports_each_epoch_once(ranks):
    def fit(config):
        saved = actorrt.get_checkpoint() if config["loads"] else None
        for epoch in range(saved.metrics["epoch"] + 1 if saved else 0, 4):
            assert epoch < 2 or actorrt.context().generation
            (folder := actorrt.new_checkpoint()).joinpath("epoch").write_text(str(epoch))
            actorrt.report({"epoch": epoch}, checkpoint=folder, wait=True)

    trainable = train.distributed(fit, num_workers=ranks) if ranks else fit
    results = await tune.run(trainable, {"loads": tune.grid_search([False, True])}, max_failures=1)
    for trial in results:
        assert [(it["training_iteration"], it["epoch"]) for it in trial.history] == [
            (n + 1, n) for n in range(4)
        ]
        assert (trial.checkpoint / "epoch").read_text() == "3" and not [*trial.path.glob(".staged*")]
    logs = ["".join(log.read_text() for log in trial.path.glob("*.log")) for trial in results]
    assert [log.count("Its first 2 reports are skipped") for log in logs] == [1, 0]


async def test_a_scheduler_gives_ranks_that_ignore_their_state_every_epoch():
    def fit(config):
        for epoch in range(100):
            assert epoch < 3 or actorrt.context().generation
            actorrt.report({"epoch": epoch}, state={"epoch": epoch}, wait=epoch == 2)

    trainable, scheduler = train.distributed(fit, num_workers=2), tune.ASHA(max_t=6)
    [trial] = await tune.run(trainable, {}, metric="epoch", mode="max", scheduler=scheduler, max_failures=1)
    assert [it["epoch"] for it in trial.history] == [*range(6)]
    assert trial.checkpoint.load() == {"epoch": 5}


async def test_paused_trials_that_the_scheduler_never_chooses_are_ended():
    class Never(AlwaysPause):
        def choose_trial_to_run(self, controller):
            return None

    results = await tune.run(Stepper, {}, num_samples=3, scheduler=Never())
    assert [(trial.status, len(trial.history)) for trial in results] == [("TERMINATED", 1)] * 3


async def test_a_list_of_bundles_holds_a_trials_own_actors():
    def fit(config):
        helper = actorrt.block(actorrt.options(num_cpus=3).spawn(Plain, 1))
        return actorrt.block(helper.add())

    results = await tune.run(fit, {}, num_samples=3, resources=[{"CPU": 1}, {"CPU": 3}])
    assert [trial.last_result["value"] for trial in results] == [2, 2, 2]
    assert (await actorrt.nodes())[0].available["CPU"] == 4


def needs_file(config):
    with open(config["path"]) as file:
        return int(file.read())


async def test_a_sweep_whose_first_trials_all_fail_alike_stops_and_can_be_retried(tmp_path, capsys):
    call = {"space": {"path": str(tmp_path / "data")}, "num_samples": 30, "name": "run", "storage": tmp_path}
    with pytest.raises(tune.TuneError, match="all failed alike") as caught:
        await tune.run(needs_file, **call)
    assert (
        str(caught.value).count("FileNotFoundError")
        == capsys.readouterr().err.count("FileNotFoundError")
        == 1
    )
    stopped = tune.load(tmp_path / "run")
    assert 5 <= len(stopped.errors) < 12
    assert {trial.status for trial in stopped} <= {"ERROR", "PENDING"}
    run = listed_runs("--storage", tmp_path)["run"]
    assert run["state"] == "failed" and "first 5 trials all failed alike" in run["reason"]

    (tmp_path / "data").write_text("7")
    assert len((await tune.run(needs_file, **call)).errors) == len(stopped.errors)
    results = await tune.run(needs_file, retry_errored=True, **call)
    assert [(trial.last_result["value"], trial.error) for trial in results] == [(7, None)] * 30


async def test_fail_fast_stops_at_the_first_error_and_leaves_the_others_resumable(tmp_path):
    def fit(config):
        while config["x"]:
            actorrt.report({"x": 1}, wait=True)
        raise KeyError("first")

    with pytest.raises(tune.TuneError, match=r"(?s)fail_fast.*KeyError: 'first'"):
        await tune.run(fit, {"x": tune.grid_search([1, 0])}, fail_fast=True, name="run", storage=tmp_path)
    assert [trial.status for trial in tune.load(tmp_path / "run")] == ["PENDING", "ERROR"]
    run = listed_runs("--storage", tmp_path)["run"]
    assert (run["state"], run["reason"]) == ("failed", "Trial 00001 failed, and fail_fast is set.")
    assert "KeyError: 'first'" in command("show", run["path"]).stdout


async def test_the_whole_sweep_keeps_only_its_best_checkpoints():
    def fit(config):
        for loss in (config["x"], config["x"] + 10):
            actorrt.report({"loss": loss}, checkpoint=actorrt.new_checkpoint())

    keep = actorrt.CheckpointConfig(num_to_keep_in_all=2)
    space = {"x": tune.grid_search([5, float("nan"), 1, 4, 2, 3])}
    results = await tune.run(fit, space, metric="loss", mode="min", checkpoints=keep)
    assert [trial.checkpoint.metrics["loss"] for trial in results if trial.checkpoint] == [1, 2]
    assert len([path for path in results.path.glob("trials/*/checkpoint_*") if path.is_dir()]) == 2


async def test_a_sweep_inside_a_trial_uses_that_trials_later_bundles():
    def outer(config):
        inner = actorrt.block(tune.run(lambda config: 1, {}, num_samples=4, progress=False))
        return sum(trial.last_result["value"] for trial in inner)

    results = await tune.run(outer, {}, num_samples=2, resources=[{"CPU": 1}, {"CPU": 3}])
    assert [trial.last_result.get("value") for trial in results] == [4, 4]


async def test_a_class_that_cannot_keep_its_state_does_not_lose_it_silently(capsys):
    class Forgetful(tune.Trainable):
        weight = 0

        def step(self):
            self.weight += 1
            return {"weight": self.weight, "done": self.iteration == 1}

    class Half(Forgetful):
        def save_checkpoint(self, folder):
            return self.weight

    class Whole(Half):
        def load_checkpoint(self, checkpoint):
            self.weight = checkpoint

    with pytest.raises(TypeError, match="both save_checkpoint and load_checkpoint"):
        await tune.run(Half, {})
    for cls in (Whole, Forgetful):
        [trial] = await tune.run(cls, {}, scheduler=AlwaysPause())
        assert [result["weight"] for result in trial.history] == [1, 2]
        assert ("has no save_checkpoint" in capsys.readouterr().err) == (cls is Forgetful)
