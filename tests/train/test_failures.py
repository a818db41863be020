import asyncio
import ctypes
import os
import random
import signal
import statistics
import subprocess
import threading
import time

import pytest

import actorrt
from actorrt import train, tune
from actorrt.gang import topology
from tests.support import cli, descendants, is_gone, overview, run_script, start_script, until, wait_until
from tests.train.helpers import (
    die,
    mark,
    report_step,
    restored_step,
    steps_until_told,
    tell_to_stop,
    wait_for,
)


def numbers(result):
    return [row["n"] for row in result.history]


def sizes(result):
    worlds = [row["world"] for row in result.history]
    return [world for index, world in enumerate(worlds) if worlds[index - 1 : index] != [world]]


async def test_a_dead_rank_restarts_its_group_from_the_last_checkpoint(shared_cluster):
    def fit(config):
        context = actorrt.context()
        for step in range(restored_step() + 1, 7):
            if step % 2:
                actorrt.report({"n": step, "generation": context.generation}, wait=True)
            else:
                report_step(step, wait=True)
            if step == 3 and context.generation == 0:
                die() if context.rank == 1 else time.sleep(600)

    result = await train.run(fit, num_workers=2, max_failures=1)
    assert [(row["n"], row["generation"]) for row in result.history] == [
        (1, 0),
        (2, 0),
        (3, 1),
        (4, 1),
        (5, 1),
        (6, 1),
    ]
    assert result.restarts == 1


@pytest.mark.parametrize("how", ["raises", "dies", "leaves a thread"])
async def test_the_error_is_the_first_cause_even_if_its_echo_comes_earlier(shared_cluster, tmp_path, how):
    def fit(config):
        report_step(1, wait=True)
        if actorrt.context().rank == 0:
            mark(tmp_path, "echo")
            raise RuntimeError("[gloo/transport/tcp/pair.cc:547] Connection closed by peer")
        if actorrt.context().rank == 2:
            time.sleep(600)
        wait_for(lambda: (tmp_path / "echo").exists() and is_gone(int((tmp_path / "echo").read_text())))
        if how == "leaves a thread":
            threading.Thread(target=time.sleep, args=[600]).start()
        die() if how == "dies" else {}["batch"]

    with pytest.raises(train.TrainError) as caught:
        await train.run(fit, num_workers=3, name="r")
    error, node_id = caught.value, actorrt.context().node_id
    assert (error.rank, error.node_id, numbers(error.result)) == (1, node_id, [1])
    assert f"rank 1 on node {node_id}" in str(error) and "closed by peer" not in str(error)
    assert "max_failures=0" in str(error) and "name='r'" in str(error)
    if how == "dies":
        assert "SIGKILL" in str(error) and error.__cause__.signal == signal.SIGKILL
    else:
        assert '{}["batch"]' in str(error) and type(error.__cause__) is KeyError


async def test_the_failure_budget_is_the_runs_and_a_resume_renews_it(shared_cluster):
    def fit(config):
        if (generation := actorrt.context().generation) < 3:
            raise ValueError(f"generation {generation}")

    with pytest.raises(train.TrainError, match=r"(?s)generation 1.*failure 2, with max_failures=1"):
        await train.run(fit, num_workers=2, max_failures=1, name="r")
    result = await train.run(fit, num_workers=2, max_failures=1, name="r")
    assert (result.restarts, result.error) == (3, None)


@pytest.mark.parametrize("count", [1, 1000])
async def test_a_rank_that_reports_alone_is_an_error_that_names_the_others(shared_cluster, count):
    def fit(config):
        for _ in range(count if actorrt.context().rank == 0 else 0):
            actorrt.report(1)

    with pytest.raises(
        train.TrainError, match=r"Ranks \[1(, 2)?\] exited without|Ranks \[2\] exited without"
    ):
        await train.run(fit, num_workers=3)


async def test_a_stalled_rank_fails_with_every_ranks_stack(shared_cluster):
    def stuck_holding_the_gil():
        libc = ctypes.PyDLL(None)
        while True:
            libc.sleep(600)

    def fit(config):
        report_step(1, wait=True)
        if actorrt.context().rank == 2:
            stuck_holding_the_gil()
        report_step(2, wait=True)

    with pytest.raises(train.TrainError) as caught:
        await train.run(fit, num_workers=3, progress_timeout=2)
    text = str(caught.value)
    assert "No progress for 2 s: rank 2 did not report, which held up ranks 0-1." in text
    assert "stuck_holding_the_gil" in text.partition("Stacks of rank 2")[2]
    assert "Stacks of rank" in text.partition("Stacks of rank 2")[0] and "report_step" in text


async def test_stacks_survive_a_library_that_restores_signal_handlers(shared_cluster):
    def stuck_afterwards():
        threading.Event().wait()

    def fit(config):
        for number in (signal.SIGURG, *range(signal.SIGRTMIN, signal.SIGRTMAX)):  # As Lightning does.
            signal.signal(number, signal.getsignal(number))
        report_step(1, wait=True)
        stuck_afterwards()

    with pytest.raises(train.TrainError, match="in stuck_afterwards"):
        await train.run(fit, num_workers=1, progress_timeout=2)


async def test_runs_and_trials_leave_a_bad_node_and_stop_if_they_get_nowhere(actorrt_cluster, capfd):
    def fit(config):
        if config["bad"] in (actorrt.context().node_id, "all"):
            raise RuntimeError("ECC error")
        return {"node": actorrt.context().node_id}

    bad, good = [await actorrt_cluster.add_node(num_cpus=2) for _ in range(2)]
    await actorrt.init()
    result = await train.run(fit, {"bad": bad.id}, num_workers=2, max_failures=3)
    assert (result.restarts, result.metrics["node"]) == (3, good.id)
    assert (
        f"Set aside after repeated failures: node {bad.id}"
        in (await asyncio.to_thread(cli, "show", result.path)).stdout
    )
    [trial] = await tune.run(train.distributed(fit, num_workers=2), {"bad": bad.id}, max_failures=3)
    assert trial.last_result["node"] == good.id
    with pytest.raises(train.TrainError, match="10 times in a row with no progress"):
        await train.run(fit, {"bad": "all"}, num_workers=1, max_failures=-1)
    [trial] = await tune.run(fit, {"bad": "all"}, max_failures=-1)
    assert "ECC error (It failed 10 times in a row with no progress" in str(trial.error)
    told = capfd.readouterr().err
    assert all(
        f"Node {bad.id} was the first cause of 3 of the last 5 failures, so {it}" in told
        for it in ("it is set aside", "this trial goes on")
    )


async def test_a_learned_deadline_spares_a_long_evaluation_and_ends_a_hang(
    shared_cluster, monkeypatch, tmp_path
):
    def fit(config):
        for _ in range(6):
            actorrt.report({}, wait=True)
        until_s = time.monotonic() + 3
        while time.monotonic() < until_s:
            statistics.stdev([random.random() for _ in range(100)])
        mark(config["folder"], "evaluated")
        threading.Event().wait()

    monkeypatch.setattr(topology, "LEARNED_TIMEOUT_S_MIN", 2.0)
    with pytest.raises(train.TrainError, match="That deadline was learned from the run: 5 times"):
        await train.run(fit, {"folder": tmp_path}, num_workers=1, progress_timeout="auto")
    assert (tmp_path / "evaluated").exists()


async def test_an_elastic_group_starts_small_grows_and_shrinks(actorrt_cluster, tmp_path):
    first = await actorrt_cluster.add_node(num_cpus=2)
    await actorrt.init()
    run = asyncio.create_task(train.run(steps_until_told, {"folder": tmp_path}, num_workers=(2, 4)))
    await until((tmp_path / "at-0-1-of-2").exists)
    second = await actorrt_cluster.add_node(num_cpus=3)
    await until((tmp_path / "at-1-3-of-4").exists)
    await actorrt_cluster.remove_node(second)
    await until((tmp_path / "at-2-1-of-2").exists)
    last = tell_to_stop(tmp_path)
    result = await run
    assert (numbers(result), sizes(result), result.restarts) == (list(range(1, last + 1)), [2, 4, 2], 2)
    assert [attempt.node_ids[:2] for attempt in result._ledger.attempts] == [[first.id] * 2] * 3
    assert [attempt.ending for attempt in result._ledger.attempts] == ["resized", "lost", "finished"]


async def test_a_fixed_group_waits_for_a_lost_nodes_replacement_but_not_for_ever(actorrt_cluster, tmp_path):
    await actorrt_cluster.add_node(num_cpus=1)
    second = await actorrt_cluster.add_node(num_cpus=1)
    await actorrt.init()
    run = asyncio.create_task(train.run(steps_until_told, {"folder": tmp_path}, num_workers=2, name="r"))
    await until((tmp_path / "at-0-1-of-2").exists)
    await actorrt_cluster.remove_node(second)
    third = await actorrt_cluster.add_node(num_cpus=1)
    await until((tmp_path / "at-1-1-of-2").exists)
    run.cancel()
    await asyncio.wait([run])

    run = asyncio.create_task(
        train.run(steps_until_told, {"folder": tmp_path}, num_workers=2, name="r", node_wait=0.3)
    )
    await until((tmp_path / "at-2-1-of-2").exists)
    await actorrt_cluster.remove_node(third)
    with pytest.raises(train.TrainError, match=rf"(?s)rank 1 on node {third.id}.*waited 0.3 s for a node"):
        await run


def save_when_warned(config):
    context = actorrt.context()
    if context.generation:
        return {"restored": restored_step(), "node": context.node_id}
    mark(config["folder"], f"ready-{context.rank}")
    wait_for(lambda: context.preempting)
    time.sleep(config.get("saving_s", 0))
    report_step(7)
    return None


@pytest.mark.parametrize("how", ["drain", "SIGTERM to the daemon", "SIGTERM to a rank"])
async def test_all_ranks_are_warned_and_may_save(actorrt_cluster, tmp_path, how):
    nodes = [await actorrt_cluster.add_node(num_cpus=1) for _ in range(3)]
    await actorrt.init()
    run = asyncio.create_task(
        train.run(save_when_warned, {"folder": tmp_path, "saving_s": 1.5}, num_workers=2)
    )
    await until(lambda: (tmp_path / "ready-0").exists() and (tmp_path / "ready-1").exists())
    if how == "drain":
        await asyncio.to_thread(cli, "drain", nodes[1].id)
    else:
        os.kill(nodes[1].pid if "daemon" in how else int((tmp_path / "ready-1").read_text()), signal.SIGTERM)
    result = await run
    assert (result.metrics["restored"], result.restarts) == (7, 1)
    assert result._ledger.attempts[1].node_ids[1] == nodes[1 if "rank" in how else 2].id


async def test_a_trial_that_dies_of_sigterm_on_a_draining_node_has_not_failed(actorrt_cluster, tmp_path):
    def fit(config):
        if not (tmp_path / "ready").exists():
            mark(tmp_path, "ready")
            wait_for(lambda: actorrt.context().preempting)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)  # As a library may. Or it would live on to save.
            os.kill(os.getpid(), signal.SIGTERM)
            signal.pause()
        return 1

    await actorrt_cluster.add_node(num_cpus=0)
    leaving = await actorrt_cluster.add_node(num_cpus=1)
    await actorrt.init()
    sweep = asyncio.create_task(tune.run(fit, {}))
    await until((tmp_path / "ready").exists)
    await actorrt_cluster.add_node(num_cpus=1)
    await asyncio.to_thread(cli, "drain", leaving.id)
    assert not (await sweep).errors


async def test_ranks_that_outstay_the_grace_are_killed_at_no_cost(shared_cluster, tmp_path):
    config = {"folder": tmp_path, "saving_s": 600}
    run = asyncio.create_task(train.run(save_when_warned, config, num_workers=2, preemption_grace=0.3))
    await until((tmp_path / "ready-0").exists)
    os.kill(int((tmp_path / "ready-0").read_text()), signal.SIGTERM)
    result = await run
    assert (result.metrics["restored"], result.restarts) == (0, 1)


def test_a_run_resumes_by_name_after_its_caller_is_killed(tmp_path):
    source = f"""
        import pathlib, sys
        sys.path.insert(0, {os.getcwd()!r})
        import actorrt
        from actorrt import train
        from tests.train.helpers import steps_until_told

        run = train.run(steps_until_told, {{"folder": pathlib.Path()}}, num_workers=2, num_cpus=0.5, name="r")
        print([row["n"] for row in actorrt.block(run).history])
    """
    with start_script(tmp_path, source, stdout=subprocess.DEVNULL) as script:
        wait_until((tmp_path / ".step-0").exists)
        family = descendants(script.pid)
        script.kill()
    wait_until(lambda: all(map(is_gone, family)), timeout=10)
    (tmp_path / ".step-0").write_text((tmp_path / ".step-0").read_text() or "100")
    last = tell_to_stop(tmp_path)
    assert run_script(tmp_path, source).stdout == f"{list(range(1, last + 1))}\n"


async def test_a_run_goes_on_when_its_head_is_killed(actorrt_cluster, tmp_path):
    await actorrt_cluster.add_node(num_cpus=2)
    await actorrt.init()
    run = asyncio.create_task(
        train.run(steps_until_told, {"folder": tmp_path}, num_workers=2, max_failures=1)
    )
    await until((tmp_path / "at-0-1-of-2").exists)
    await actorrt_cluster.restart_head()
    os.kill(int((tmp_path / "at-0-1-of-2").read_text()), signal.SIGKILL)
    await until((tmp_path / "at-1-1-of-2").exists)
    last = tell_to_stop(tmp_path)
    assert numbers(await run) == list(range(1, last + 1))


async def test_a_detached_run_outlives_its_caller_and_then_holds_nothing(actorrt_cluster, tmp_path):
    await actorrt_cluster.add_node(num_cpus=2)
    place = {"num_workers": 2, "name": "r", "detached": True}
    async with actorrt.init():
        run = asyncio.create_task(train.run(steps_until_told, {"folder": tmp_path}, **place))
        await until((tmp_path / ".step-0").exists)
        run.cancel()
        await asyncio.wait([run])
    async with actorrt.init():
        last = tell_to_stop(tmp_path)
        result = await train.run(steps_until_told, {"folder": tmp_path}, **place)
        assert (numbers(result), result.restarts) == (list(range(1, last + 1)), 0)

        async def is_free():
            return not (await overview())["placement_groups"]

        await until(is_free)
