import asyncio
import json
import os
import resource
import signal
import time

import pytest

import actorrt
from actorrt import tune
from actorrt.tune.trial import state_of
from tests.support import until

pytestmark = pytest.mark.usefixtures("shared_cluster")

SPACE = {"x": tune.uniform(0, 1), "kind": tune.choice([int, float])}


def note_pid(config):
    return {"pid": os.getpid(), "loss": config["x"]}


def gated(config):
    """Six epochs with checkpoints, held after the third until the gate file exists."""
    saved = actorrt.get_checkpoint()
    for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 0, 6):
        while epoch == 3 and not os.path.exists(config["gate"]):
            time.sleep(0.01)
        folder = actorrt.new_checkpoint()
        (folder / "epoch").write_text(str(epoch))
        actorrt.report({"epoch": epoch, "resumed": saved is not None}, checkpoint=folder, wait=True)


def held_at_the_gate(run, count):
    if not (run / "run.json").exists():
        return False
    checkpoints = [trial.checkpoint for trial in tune.load(run)]
    return (
        sum(checkpoint is not None and checkpoint.metrics["epoch"] == 2 for checkpoint in checkpoints)
        == count
    )


def assert_resumed_at_the_gate(trials):
    for trial in trials:
        assert trial.status == "TERMINATED"
        assert [(r["epoch"], r["resumed"]) for r in trial.history] == [(n, n >= 3) for n in range(6)]


async def test_more_samples_extend_a_moved_sweep_as_if_it_had_never_stopped(tmp_path):
    ended = []

    class Counter:
        def on_trial_end(self, trial):
            ended.append(trial.id)

    first = await tune.run(note_pid, SPACE, num_samples=4, name="run", storage=tmp_path / "old")
    (tmp_path / "old").rename(tmp_path / "new")
    where = {"name": "run", "storage": tmp_path / "new", "resume": "must"}
    more = await tune.run(note_pid, SPACE, num_samples=7, callbacks=[Counter()], **where)
    assert [trial.history for trial in more[:4]] == [trial.history for trial in first]
    assert sorted(ended) == [trial.id for trial in more[4:]] and not (tmp_path / "old").exists()

    seed = json.loads((more.path / "run.json").read_text())["settings"]["seed"]
    unbroken = await tune.run(note_pid, SPACE, num_samples=7, seed=seed)
    assert [trial.config for trial in more] == [trial.config for trial in unbroken]


async def test_a_run_is_never_overwritten_and_a_change_is_named(tmp_path):
    def sweep(space=SPACE, fit=note_pid, **changes):
        same = {"metric": "loss", "mode": "min", "seed": 1, "name": "run", "storage": tmp_path}
        return tune.run(fit, space, **{**same, **changes})

    [trial] = await sweep()
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "cat.jpg").touch()
    for changes, message in [
        ({"resume": "never"}, "already holds a sweep"),
        ({"mode": "max"}, "mode was 'min' and is now 'max'"),
        ({"seed": 2}, "seed was 1 and is now 2"),
        ({"space": {**SPACE, "x": tune.sample_from(len)}}, r"'x' was uniform\(0.0, 1.0\) and is now sample"),
        ({"checkpoints": actorrt.CheckpointConfig(1, "loss", "max")}, "checkpoints was"),
        ({"space": {**SPACE, "y": 1}}, "'y' was absent and is now 1"),
        ({"fit": lambda config: 0}, "the function has changed"),
        ({"stop": {"loss": 1}}, "the stop rule was None and is now {'loss': 1}"),
        ({"name": "other", "resume": "must"}, "there is no sweep in"),
        ({"name": "photos"}, "is not a run"),
        ({"storage": tmp_path / "photos" / "cat.jpg"}, "is not a folder"),
    ]:
        with pytest.raises(tune.TuneError, match=message):
            await sweep(**changes)
    [again] = await sweep()
    assert again.history == trial.history
    assert os.listdir(tmp_path / "photos") == ["cat.jpg"] and not (tmp_path / "other").exists()


async def test_a_cancelled_sweep_resumes_and_a_live_one_refuses_a_second_controller(tmp_path):
    def sweep():
        return tune.run(gated, {"gate": str(tmp_path / "gate")}, num_samples=2, name="run", storage=tmp_path)

    running = asyncio.create_task(sweep())
    await until(lambda: held_at_the_gate(tmp_path / "run", 2))
    with pytest.raises(tune.TuneError, match="still running"):
        await sweep()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert [trial.status for trial in tune.load(tmp_path / "run")] == ["PENDING"] * 2
    (tmp_path / "gate").touch()
    assert_resumed_at_the_gate(await sweep())


async def test_a_killed_controller_comes_back_and_callbacks_see_each_result_once(tmp_path):
    seen = []

    class Recorder:
        def on_trial_result(self, trial, result):
            seen.append((trial.id, result["epoch"]))

    def note_controller(trial, result):
        (tmp_path / "pid").write_text(str(os.getpid()))
        return False

    where = {"name": "run", "storage": tmp_path, "stop": note_controller, "callbacks": [Recorder()]}
    running = asyncio.create_task(tune.run(gated, {"gate": str(tmp_path / "gate")}, num_samples=2, **where))
    await until(lambda: held_at_the_gate(tmp_path / "run", 2))
    os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    await until(lambda: all(state_of(trial).generation == 1 for trial in tune.load(tmp_path / "run")))
    (tmp_path / "gate").touch()
    results = await running
    assert_resumed_at_the_gate(results)
    assert sorted(seen) == [(trial.id, epoch) for trial in results for epoch in range(6)]


async def test_a_journal_that_cannot_grow_stops_the_sweep_resumably(tmp_path):
    def limit_file_size(trial, result):
        resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
        return False

    where = {"num_samples": 30, "name": "run", "storage": tmp_path}
    with pytest.raises(tune.TuneError, match=r"Cannot write to .*File too large.*resume"):
        await tune.run(note_pid, SPACE, stop=limit_file_size, **where)
    results = await tune.run(note_pid, SPACE, resume="changed", **where)
    assert [(trial.status, len(trial.history)) for trial in results] == [("TERMINATED", 1)] * 30


async def test_an_unreadable_run_says_why(tmp_path):
    results = await tune.run(note_pid, SPACE, num_samples=3)
    with pytest.raises(tune.TuneError, match="no sweep in"):
        tune.load(tmp_path / "absent")
    [segment] = (results.path / "journal").glob("*.seg")
    segment.write_bytes(segment.read_bytes().replace(b"TrialQueued", b"TrialQueueD", 1))
    with pytest.raises(tune.TuneError, match=f"{segment.name} is damaged at byte"):
        tune.load(results.path)
    (results.path / "run.json").write_text('{"format_version": 99, "kind": "sweep", "settings": {}}')
    with pytest.raises(tune.TuneError, match=r"run format 99.*Upgrade"):
        tune.load(results.path)
