"""`report(state=...)` on real processes. Storage stands still until a test lets it go on."""

import asyncio
import os
import pickle
import signal
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import actorrt
from actorrt import train, tune
from actorrt._util import linux
from actorrt.gang.rank import state_buffers
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.testing import Cluster
from actorrt.train import runner
from actorrt.train.controller import TrainController
from actorrt.tune import runner as tune_runner
from actorrt.tune.control.controller import SweepController
from tests.support import cli, descendants, until
from tests.train.helpers import die, mark, wait_for


def with_gate(controller, folder):
    class Gated(controller):
        def __init__(self, spec):
            commit = checkpoint_store.commit

            def commit_once_open(*args):
                wait_for((folder / "open").exists)
                commit(*args)

            checkpoint_store.commit = commit_once_open
            mark(folder, "controller")
            super().__init__(spec)
            if (folder / "no shared disk").exists():
                self._driver._memory._nonce = (str(folder / "missing"), b"")

    return Gated


@pytest.fixture
def gate(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "TrainController", with_gate(TrainController, tmp_path))
    monkeypatch.setattr(tune_runner, "SweepController", with_gate(SweepController, tmp_path))
    yield tmp_path
    (tmp_path / "open").touch()


def state_at(step):
    rank = actorrt.context().rank or 0
    return {"step": step, "rank": rank, "weights": np.full(100_000, 10.0 * step + rank)}


def restored_step():
    if (saved := actorrt.get_checkpoint()) is None:
        return 0
    state = saved.load()
    assert state["rank"] == (actorrt.context().rank or 0) and state["step"] == saved.metrics["n"]
    assert (state["weights"] == state_at(state["step"])["weights"]).all()
    return state["step"]


def report(step, wait=False, **metrics):
    metrics = {"n": step, "generation": actorrt.context().generation, **metrics}
    actorrt.report(metrics, state=state_at(step), wait=wait)


def meet(folder, name):
    context = actorrt.context()
    (folder / f"{name}-{context.rank}").touch()
    wait_for(lambda: all((folder / f"{name}-{rank}").exists() for rank in range(context.world_size)))


def generations(result):
    assert [row["n"] for row in result.history] == list(range(1, len(result.history) + 1))
    return [row["generation"] for row in result.history]


def states_held(daemon=None):
    daemons = [daemon] if daemon else descendants(name="actorrt-node")
    assert daemons
    links = (os.path.realpath(fd) for pid in daemons for fd in Path(f"/proc/{pid}/fd").iterdir())
    return sum("actorrt-state" in link for link in links)


async def test_ranks_go_on_from_memory_after_any_kill_while_storage_stands_still(shared_cluster, gate):
    def fit(config):
        generation, rank = actorrt.context().generation, actorrt.context().rank
        first = restored_step()
        if generation == 0:
            for step in range(1, 6):
                report(step)
            meet(gate, "five")
            assert states_held(config["daemon"]) == 4
            actorrt.report({"n": 6, "generation": 0})
            meet(gate, "six")
            die() if rank else time.sleep(600)
        assert first == 5 and not (gate / "open").exists()
        meet(gate, f"loaded-{generation}")
        if generation == 1:
            os.kill(int((gate / "controller").read_text()), signal.SIGKILL) if rank else None
            time.sleep(600)
        kept = actorrt.get_checkpoint().load()["weights"]
        meet(gate, "kept")
        (gate / "open").touch()
        assert pickle.loads((actorrt.get_checkpoint() / "state.pkl").read_bytes())["rank"] == rank
        assert pickle.loads(pickle.dumps(actorrt.get_checkpoint())).load()["rank"] == rank
        for step in range(6, 10):
            report(step)
        assert (kept == 50 + rank).all() and restored_step() == 5

    [daemon] = descendants(name="actorrt-node")
    result = await train.run(fit, {"daemon": daemon}, num_workers=2, max_failures=1)
    assert generations(result) == [0] * 5 + [2] * 4
    assert result.checkpoint.load()["step"] == 9
    assert not [name for name in os.listdir(result.path / "groups/0") if name.startswith(".staged")]
    await until(lambda: not states_held())


async def test_a_kill_in_the_middle_of_a_copy_leaves_a_whole_state(shared_cluster, gate):
    def fit(config):
        if actorrt.context().generation:
            (gate / "open").touch()
            report(restored_step() + 1)
            return
        for step in (1, 2, 3):
            report(step)
        write = state_buffers._Buffer.write

        def write_half_and_die(self, data):
            return write(self, data) if len(data) < 100_000 else (write(self, bytes(400_000)), die())

        state_buffers._Buffer.write = write_half_and_die
        report(4)

    assert generations(await train.run(fit, num_workers=1, max_failures=1)) == [0, 1]


async def test_the_last_and_the_best_state_are_stored_though_the_run_fails(shared_cluster, gate):
    def fit(config):
        for step, loss in enumerate([5, 4, 1, 3, 2], 1):
            if step == 4:
                (gate / "open").touch()
            report(step, loss=loss)
        die()

    (gate / "no shared disk").touch()  # So the controller fetches and writes them.
    best = actorrt.CheckpointConfig(1, "loss", "min")
    with pytest.raises(train.TrainError) as caught:
        await train.run(fit, num_workers=1, checkpoints=best)
    result = caught.value.result
    assert (result.checkpoint.load()["step"], result.best_checkpoint.load()["step"]) == (5, 3)
    await until(lambda: not states_held())


@pytest.mark.parametrize("run", [partial(train.run, num_workers=1), tune.run], ids=["training", "sweep"])
async def test_an_interrupted_caller_waits_for_the_last_state(shared_cluster, gate, capsys, run):
    def fit(config):
        for step in (1, 2, 3):
            report(step)
        (gate / "reported").touch()
        time.sleep(600)

    def history():
        return (train.load(gate / "r") if run is not tune.run else tune.load(gate / "r")[0]).history

    running = asyncio.create_task(run(fit, {}, name="r", storage=gate))
    await until(lambda: (gate / "reported").exists() and len(history()) == 3)
    running.cancel()
    await until(lambda: "Writing the last reported state" in capsys.readouterr().err)
    (gate / "open").touch()
    with pytest.raises(asyncio.CancelledError):
        await running
    stored = sorted(gate.glob("r/*/*/checkpoint_*/"))
    assert [actorrt.Checkpoint(folder).load()["step"] for folder in stored] == [1, 3]


async def test_a_state_that_cannot_be_held_is_a_clear_error_and_harms_no_other(shared_cluster):
    def fit(config):
        report(1)
        with pytest.raises(TypeError, match=r"state\['model'\]\[1\] cannot be saved.*state_dict"):
            actorrt.report({}, state={"model": [0, (n for n in "")]})
        with pytest.raises(MemoryError, match=r"two copies of this state of 8,796,093,022,\d+ bytes.* free"):
            actorrt.report({}, state={"big": np.memmap(sparse, "uint8", "r+").view(np.ndarray)})
        (folder := actorrt.new_checkpoint()).joinpath("state.pkl").touch()
        with pytest.raises(ValueError, match="Rename the file"):
            actorrt.report({}, checkpoint=folder, state={})
        (folder / "state.pkl").rename(folder / "notes")
        actorrt.report({"n": 2, "generation": 0}, checkpoint=folder, state={"beside": "files"})

    memory = linux.create_shared_memory(8 << 40)
    sparse = f"/proc/{os.getpid()}/fd/{memory}"
    try:
        result = await train.run(fit, num_workers=1)
    finally:
        os.close(memory)
    assert generations(result) == [0, 0] and result.checkpoint.load() == {"beside": "files"}
    assert sorted(os.listdir(result.checkpoint)) == ["notes", "state.pkl"]


async def test_a_trial_survives_its_own_kill_and_its_controllers(shared_cluster, gate):
    def fit(config):
        generation, first = actorrt.context().generation, restored_step()
        for step in range(first + 1, first + 4):
            report(step)
        actorrt.report({"n": step + 1, "generation": generation}) if generation == 2 else None
        if generation == 0:
            mark(gate, "reported")
            time.sleep(600)
        die() if generation == 1 else None

    sweep = asyncio.create_task(tune.run(fit, {}, max_failures=1, name="s", storage=gate))
    await until(lambda: (gate / "reported").exists() and len(tune.load(gate / "s")[0].history) == 3)
    os.kill(int((gate / "controller").read_text()), signal.SIGKILL)
    (gate / "open").touch()
    [trial] = await sweep
    assert generations(trial) == [0, 0, 0, 1, 1, 1, 2, 2, 2, 2] and trial.checkpoint.load()["step"] == 9
    await until(lambda: not states_held())


async def test_a_population_takes_turns_and_copies_states(shared_cluster):
    def fit(config):
        saved = actorrt.get_checkpoint()
        state = saved.load() if saved else {"step": 0, "score": 0.0}
        while state["step"] < 8:
            state = {"step": state["step"] + 1, "score": state["score"] + config["lr"]}
            actorrt.report(dict(state), state=state)

    scheduler = tune.PopulationBasedTraining(2, {"lr": tune.uniform(0.5, 1)})
    space = {"lr": tune.grid_search([1.0, 0.001])}
    results = await tune.run(fit, space, metric="score", mode="max", scheduler=scheduler, max_concurrent=1)
    for trial in results:
        assert [row["step"] for row in trial.history] == list(range(1, 9))
        assert trial.checkpoint.load() == {"step": 8, "score": trial.last_result["score"]}
        assert trial.last_result["score"] > 2
    await until(lambda: not states_held())


async def test_a_second_node_has_the_state_of_one_that_is_lost(gate):
    def fit(config):
        first = restored_step()
        if actorrt.context().generation:
            (gate / "open").touch()
            report(first + 1)
            return
        for step in (1, 2, 3):
            report(step)
        mark(gate, "reported")
        time.sleep(600)

    async with Cluster() as cluster:
        head = await cluster.add_node(num_cpus=0)
        first = await cluster.add_node(num_cpus=1)
        async with actorrt.init():
            run = asyncio.create_task(train.run(fit, num_workers=1))
            await until(lambda: (gate / "reported").exists() and has_copies(head.pid, 2, 30.0))
            await cluster.kill_head()
            await cluster.restart_head()
            await cluster.add_node(num_cpus=1)
            await cluster.remove_node(first)
            result = await run
            assert generations(result) == [0, 0, 0, 1] and result.checkpoint.load()["step"] == 4
            await until(lambda: not states_held())


def has_copies(daemon, count, value):
    files = [fd for fd in Path(f"/proc/{daemon}/fd").iterdir() if "actorrt-state" in os.path.realpath(fd)]
    try:
        return len(files) == count and value in [pickle.loads(fd.read_bytes())["weights"][0] for fd in files]
    except (OSError, EOFError, pickle.UnpicklingError):  # It is being copied.
        return False


def test_a_launched_script_that_dies_of_sigterm_has_its_last_state_stored(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "import os, pathlib, time, actorrt\n"
        "if saved := actorrt.get_checkpoint():\n"
        "    raise SystemExit(print('goes on from', saved.load()['step']))\n"
        "for step in range(1, 21):\n"
        "    actorrt.report({}, state={'step': step, 'data': bytearray(4 << 20)})\n"
        "os.kill(int(pathlib.Path('agent').read_text()), 15)\n"
        "time.sleep(600)\n"
    )
    flags = ["launch", "--standalone", "--run-name", "a", "--storage", tmp_path, script]
    with subprocess.Popen([sys.executable, "-m", "actorrt", *flags], cwd=tmp_path) as agent:
        (tmp_path / "agent").write_text(str(agent.pid))
    assert "goes on from 20" in cli(*flags, cwd=tmp_path).stdout
