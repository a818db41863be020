"""`actorrt cancel`. tests/runs/test_life_cycle.py has it, and `actorrt wait`, on every kind of run."""

import asyncio
import contextlib
import shutil
import time
from functools import partial
from pathlib import Path

import pytest

import actorrt
from actorrt import train, tune
from actorrt.runs import cancel_requests
from actorrt.storage.journal import Journal
from tests.support import command, listed_runs, until
from tests.train.helpers import report_step, restored_step


def statuses(run):
    return [trial.status.value for trial in tune.load(run)] if (run / "run.json").exists() else []


def held(config, folder):
    """A trial with x=0 is the best, and waits after its first step. When it is warned, it saves a second."""
    for step in range(restored_step() + 1, 10):
        while config["x"] == 0 and step > 1 and not (folder / "go").exists():
            (folder / "held").touch()
            if actorrt.context().preempting:
                return report_step(step, loss=0)
            time.sleep(0.005)
        report_step(step, wait=True, loss=config["x"])
    return None


async def test_trials_are_cancelled_in_any_state_and_a_resume_takes_them_up(shared_cluster, tmp_path, capsys):
    space, run = {"x": tune.grid_search([1, 0, 2, 3])}, tmp_path / "r"
    where = {"name": "r", "storage": tmp_path, "metric": "loss", "mode": "min", "num_cpus": 4}
    sweep = partial(tune.run, held, space, data={"folder": tmp_path}, **where)
    running = asyncio.create_task(sweep())
    await until(lambda: (tmp_path / "held").exists() and len(statuses(run)) == 4)
    await actorrt.cancel(run, trial=0)
    await actorrt.cancel("r", trial=2, storage=tmp_path)
    assert statuses(run) == ["TERMINATED", "RUNNING", "PAUSED", "PENDING"]
    assert "There is no trial '4'" in command("cancel", run, "--trial", 4).stderr
    await actorrt.cancel(run, trial=1)
    results = await running
    assert statuses(run) == ["TERMINATED", "PAUSED", "PAUSED", "TERMINATED"]
    assert (results[1].checkpoint / "step").read_text() == "2"
    listed = listed_runs("--storage", tmp_path)["r"]
    assert listed["state"] == "finished" and "but for 2" in listed["reason"]

    # The best trial is paused, and is the best everywhere.
    assert results.best.id == tune.load(run).best.id == listed["best"]["id"] == "00001"
    assert "Best is trial 00001" in capsys.readouterr().err

    assert command("cancel", run).stdout.startswith("r: finished.")
    assert command("cancel", run, "--trial", 1).stdout == "Trial 00001: cancelled\n"
    assert not list(run.glob("cancel-*"))

    # A request that nobody took is not meant for the resume, though its controller sees it with the next.
    Path(cancel_requests.cancel_request(str(run), results._ledger.calls[-1].call_id, None)).touch()
    running = asyncio.create_task(sweep())
    await until(lambda: statuses(run)[1] == "RUNNING")
    await actorrt.cancel(run, trial=2)
    (tmp_path / "go").touch()
    assert [row["n"] for row in (await running)[1].history] == list(range(1, 10))


SCHEDULERS = {
    "asha": partial(tune.ASHA, max_t=9, reduction_factor=3),
    "promote": partial(tune.ASHA, max_t=9, reduction_factor=3, promote=True),
    "hyperband": partial(tune.HyperBand, max_t=9),
    "pbt": partial(tune.PopulationBasedTraining, 4, {"y": [1, 2]}),
}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
async def test_no_scheduler_waits_for_a_cancelled_trial(shared_cluster, tmp_path, scheduler):
    space, run = {"x": tune.grid_search([1, 2, 3, 4, 5, 6, 7, 8, 0]), "y": 1}, tmp_path / "r"
    where = {"name": "r", "storage": tmp_path, "metric": "loss", "mode": "min", "max_concurrent": 1}
    sweep = partial(tune.run, held, space, data={"folder": tmp_path}, **where)
    running = asyncio.create_task(sweep(scheduler=SCHEDULERS[scheduler]()))
    await until((tmp_path / "held").exists)
    cancelled = [8] if scheduler == "asha" else [statuses(run).index("PAUSED"), 8]
    for number in cancelled:
        await actorrt.cancel(run, trial=number)
    (tmp_path / "go").touch()
    await running
    assert statuses(run) == ["PAUSED" if number in cancelled else "TERMINATED" for number in range(9)]
    results = await sweep(scheduler=SCHEDULERS[scheduler]())
    assert statuses(run) == ["TERMINATED"] * 9
    assert all([row["n"] for row in it.history] == list(range(1, len(it.history) + 1)) for it in results)
    assert len(results[8].history) == 9


@pytest.mark.parametrize("kind", ["sweep", "training"])
async def test_a_detached_run_is_cancelled_without_its_caller(actorrt_session, tmp_path, kind):
    start = tune.run if kind == "sweep" else partial(train.run, num_workers=1)
    call = partial(start, held, {"x": 0}, data={"folder": tmp_path}, name="r", detached=True)
    following = asyncio.create_task(call())
    await until((tmp_path / "held").exists)
    following.cancel()
    await asyncio.wait([following])
    if kind == "training":
        assert "has no trials" in command("cancel", "r", "--trial", 0).stderr
    assert command("cancel", "r").stdout == "r: cancelled. It was cancelled.\n"
    (tmp_path / "go").touch()
    result = await call()
    history = (result[0] if kind == "sweep" else result).history
    assert [(row["n"], row["generation"]) for row in history] == [(n, int(n > 2)) for n in range(1, 10)]
    assert command("wait", "r").exit_code == 0


async def test_a_stepped_sweep_is_cancelled(shared_cluster, tmp_path):
    controller = tune.TuneController()
    for _ in range(2):
        controller.add_trial(tune.Trial(partial(held, folder=tmp_path), config={"x": 0}))

    async def step_to_the_end():
        while not controller.is_finished():
            await controller.step()

    stepping = asyncio.create_task(step_to_the_end())
    await until(lambda: all(trial.checkpoint for trial in controller.get_trials()))
    [name] = listed_runs()
    await actorrt.cancel(name, trial=0)
    await actorrt.cancel(name)
    with pytest.raises(tune.TuneError, match="was cancelled"):
        await stepping
    assert [(it.status, len(it.history)) for it in controller.get_trials()] == [("PAUSED", 2), ("PENDING", 2)]
    assert listed_runs()[name]["state"] == "cancelled"


async def test_a_run_that_release_0_1_0_holds_is_not_waited_for_in_vain(tmp_path):
    run = shutil.copytree(Path(__file__).parents[1] / "fixtures/version-1/sweep-unfinished", tmp_path / "r")
    journal, _ = Journal.open(str(run / "journal"), kind="sweep", version=1)
    with contextlib.closing(journal), pytest.raises(actorrt.ActorrtError, match="Stop its program"):
        await actorrt.cancel(run)
