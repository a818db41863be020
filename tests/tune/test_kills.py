"""Whatever is killed, the same call finishes the sweep."""

import asyncio
import contextlib
import os
import signal
from functools import partial

import pytest

import actorrt
from actorrt import train, tune
from actorrt.runs import client
from actorrt.testing import Cluster
from tests.support import descendants, listed_runs, overview, run_script, start_script, until, wait_until
from tests.workers import wait_for_file

SWEEP = """
    import os, sys, time, actorrt
    from actorrt import tune

    def fit(config, epochs):
        saved = actorrt.get_checkpoint()
        total = float((saved / "total").read_text()) if saved else 0
        with open("starts", "a") as log:
            log.write(actorrt.context().trial_id + "\\n")
        for epoch in range(saved.metrics["training_iteration"] if saved else 0, epochs):
            while int(actorrt.context().trial_id) >= 6 and epoch == 2 and not os.path.exists("go"):
                open("reached", "w").close()
                time.sleep(0.005)
            total += config["x"]
            folder = actorrt.new_checkpoint()
            (folder / "total").write_text(repr(total))
            actorrt.report({"total": total}, checkpoint=folder)

    results = actorrt.block(tune.run(
        fit, {"x": tune.uniform(0, 1)}, data={"epochs": 4}, num_samples=12, seed=1, max_concurrent=2,
        name=sys.argv[1], storage="runs", detached="detached" in sys.argv, progress=False,
    ))
    print([(t.status.value, t.config, [r["total"] for r in t.history]) for t in results])
"""


@contextlib.contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    (folder / "go").touch()
    return run_script(folder, SWEEP, "run", env={"ACTORRT_HOME": str(folder / "home")}).stdout


@pytest.mark.parametrize("victim", ["caller", "actorrt-head", "actorrt-node", "actorrt-templ"])
def test_the_same_call_ends_as_an_unbroken_run(tmp_path, unbroken, victim):
    with start_script(tmp_path, SWEEP, "run") as script:
        wait_until((tmp_path / "reached").exists)
        finished = [trial.id for trial in tune.load(tmp_path / "runs/run") if trial.status == "TERMINATED"]
        pids = descendants(script.pid)
        for pid in [script.pid] if victim == "caller" else descendants(script.pid, victim):
            os.kill(pid, signal.SIGKILL)
        (tmp_path / "go").touch()
        script.communicate()
    wait_until(lambda: not set(pids) & set(descendants()))
    assert run_script(tmp_path, SWEEP, "run").stdout == unbroken
    starts = (tmp_path / "starts").read_text().split()
    assert len(finished) >= 4
    assert [starts.count(trial_id) for trial_id in finished] == [1] * len(finished)


async def test_a_lost_node_spends_no_failures(actorrt_cluster, tmp_path):
    def fit(config):
        if not actorrt.get_checkpoint():
            actorrt.report(
                {"node": actorrt.context().node_id}, checkpoint=actorrt.new_checkpoint(), wait=True
            )
            (tmp_path / "reached").touch()
            wait_for_file(tmp_path / "never")
        return {"node": actorrt.context().node_id}

    await actorrt_cluster.add_node(num_cpus=0)
    doomed, spare = [await actorrt_cluster.add_node(num_cpus=1) for _ in range(2)]
    sweep = asyncio.create_task(tune.run(fit, {}))
    await until((tmp_path / "reached").exists)
    await actorrt_cluster.remove_node(doomed)
    [trial] = await sweep
    assert [result["node"] for result in trial.history] == [doomed.id, spare.id]


async def test_a_killed_template_spends_no_failures(cluster):
    def fit(config):
        if (generation := actorrt.context().generation) == 0:
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        return generation

    [trial] = await tune.run(fit, {})
    assert (trial.status, trial.last_result["value"]) == ("TERMINATED", 1)


async def test_a_controller_whose_daemon_goes_silent_blames_no_trial_and_makes_way(tmp_path, monkeypatch):
    # Earlier tests leave seeds and settings that travel. Were they shared, they would die with the node.
    monkeypatch.setattr("actorrt.gang.program._INLINE_BYTES_MAX", 2**20)

    def fit(config):
        if (generation := actorrt.context().generation) == 0:
            (tmp_path / "reached").touch()
            signal.pause()
        return generation

    async with Cluster(node_timeout=2) as cluster:
        silent, _ = [await cluster.add_node(num_cpus=count) for count in (0, 1)]
        async with actorrt.init():
            sweep = asyncio.create_task(tune.run(fit, {}))
            await until((tmp_path / "reached").exists)
            with paused(silent.pid):
                [trial] = await sweep
    assert (trial.status, trial.last_result["value"]) == ("TERMINATED", 1)


async def test_a_sweep_whose_node_dies_before_it_has_a_folder_begins_on_another(actorrt_cluster, monkeypatch):
    async def controller_is_placed():
        return any(actor["node_id"] == doomed.id for actor in (await overview())["actors"])

    def stop_node_and_spawn(*args, spawn=client._spawn):
        monkeypatch.setattr(client, "_spawn", spawn)
        os.kill(doomed.pid, signal.SIGSTOP)  # Any earlier, and the caller would wait to store its source.
        return spawn(*args)

    monkeypatch.setattr(client, "_spawn", stop_node_and_spawn)
    monkeypatch.setattr(
        "actorrt.gang.program._INLINE_BYTES_MAX", 0
    )  # The program's state dies with the node.
    doomed, spare = [await actorrt_cluster.add_node(num_cpus=1) for _ in range(2)]
    async with actorrt.init():
        sweep = asyncio.create_task(tune.run(lambda config: {"node": actorrt.context().node_id}, {}))
        await until(controller_is_placed)
        await actorrt_cluster.remove_node(doomed)
        [trial] = await sweep
    assert trial.last_result["node"] == spare.id


@pytest.mark.parametrize("run", [tune.run, partial(train.run, num_workers=1)], ids=["sweep", "training"])
async def test_what_a_rank_stages_after_it_was_given_up_is_deleted(run, tmp_path):
    def fit(config):
        if actorrt.context().generation == 0:
            (tmp_path / "reached").touch()
            wait_for_file(tmp_path / "replaced")
            actorrt.new_checkpoint()
            (tmp_path / "staged").touch()
            signal.pause()
        actorrt.report({}, checkpoint=actorrt.new_checkpoint(), wait=True)
        (tmp_path / "replaced").touch()
        wait_for_file(tmp_path / "staged")

    async with Cluster(node_timeout=2) as cluster:
        _, silent = [await cluster.add_node(num_cpus=count) for count in (0, 1)]
        async with actorrt.init():
            running = asyncio.create_task(run(fit, {}, name="run", storage=tmp_path))
            await until((tmp_path / "reached").exists)
            await cluster.add_node(num_cpus=1)
            with paused(silent.pid):
                await running
    assert [path.name for path in tmp_path.glob("run/*/*/*") if path.is_dir()] == ["checkpoint_000001-1"]


async def follow_slowly(gate):
    """A caller gets all of a detached sweep, though its controller has not waited for it."""

    class Slow:
        ended = 0

        async def on_trial_end(self, trial):
            self.ended += 1
            if self.ended == 1:
                gate.touch()
                await until(lambda: not descendants(name="SweepController"))

    def fit(config):
        if config["x"]:
            wait_for_file(gate)
        return config["x"]

    space, slow = {"x": tune.grid_search([0, 1, 2])}, Slow()
    results = await tune.run(fit, space, name="run", detached=True, callbacks=[slow])
    assert ([trial.last_result["value"] for trial in results], slow.ended) == ([0, 1, 2], 3)


@pytest.mark.parametrize("attaches", [True, False])
async def test_a_detached_sweep_outlives_its_caller_and_its_controller(
    actorrt_session, tmp_path, unbroken, attaches
):
    async def labels():
        return {actor["label"] for actor in (await overview())["actors"]}

    with start_script(tmp_path, SWEEP, "run", "detached") as script:
        await until((tmp_path / "reached").exists)
        script.kill()
    os.kill(*descendants(name="SweepController"), signal.SIGKILL)
    (tmp_path / "reached").unlink()
    await until(lambda: (tmp_path / "starts").read_text().count("00006") == 2)
    assert "still running" in run_script(tmp_path, SWEEP, "run", check=False).stderr
    if attaches:
        # This one says when it has attached.
        watching = SWEEP.replace("progress=False", "progress=True")
        with start_script(tmp_path, watching, "run", "detached", name="again.py") as script:
            assert script.stderr.readline().startswith("Sweep in")
            (tmp_path / "go").touch()
            assert script.communicate()[0] == unbroken
    else:
        (tmp_path / "go").touch()
        await until(lambda: [t.status for t in tune.load(tmp_path / "runs/run")] == ["TERMINATED"] * 12)
        await follow_slowly(tmp_path / "follower")  # The two controllers linger at the same time.

        async def all_gone():
            return not await labels()

        await until(all_gone)
    assert run_script(tmp_path, SWEEP, "run", "detached").stdout == unbroken
    assert (tmp_path / "starts").read_text().count("00011") == 1


@pytest.mark.parametrize("kind", ["sweep", "training run"])
async def test_stopping_a_detached_run_frees_its_data(actorrt_session, tmp_path, kind):
    def fit(config, rows):
        (tmp_path / "reached").touch()
        wait_for_file("/never")

    keywords = {"data": {"rows": bytes(1 << 20)}, "name": "run", "storage": tmp_path, "detached": True}
    run = tune.run(fit, {}, **keywords) if kind == "sweep" else train.run(fit, {}, num_workers=1, **keywords)
    following = asyncio.ensure_future(run)
    await until((tmp_path / "reached").exists)
    assert descendants(name="ProgramHolder")
    await actorrt.kill(await actorrt.get_actor(f"{kind} {tmp_path}/run"))
    with pytest.raises(actorrt.ActorrtError, match="lost its controller"):
        await following
    await until(lambda: not descendants(name="ProgramHolder"))


async def test_an_unfinished_controller_ends_with_the_callers_session():
    async with actorrt.init(num_cpus=1):
        controller = tune.TuneController()
        controller.add_trial(trial := tune.Trial(lambda config: wait_for_file("/never")))
        while trial.status != "RUNNING":
            await controller.step()
    assert descendants() == []


@pytest.mark.parametrize("presses", [1, 2])
def test_ctrl_c_gives_a_short_message_and_leaves_the_run_resumable(tmp_path, unbroken, presses):
    watching = SWEEP.replace("progress=False", "progress=True")
    with start_script(tmp_path, watching, "run", start_new_session=True) as script:
        wait_until((tmp_path / "reached").exists)
        for _ in range(presses):
            os.killpg(script.pid, signal.SIGINT)
        stderr = script.communicate()[1]
    assert script.returncode
    if presses == 1:
        assert "Resume it with name='run'" in "".join(stderr.splitlines()[-12:])
        assert listed_runs("--storage", tmp_path / "runs")["run"]["reason"] == "Its caller was interrupted."
    wait_until(lambda: not descendants())
    (tmp_path / "go").touch()
    assert run_script(tmp_path, SWEEP, "run").stdout == unbroken
