"""Starts every kind of process once. `make test-platforms` runs this folder on each Python, and on gVisor.

So the tests of this folder need only actorrt's own dependencies.
"""

import asyncio
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import threading
import urllib.request

import pytest

import actorrt
from actorrt import jobs, train
from tests.docs.pages import ROOT, run_page
from tests.support import cli, is_gone, overview, until
from tests.workers import Plain


def test_the_readmes_example(tmp_path):
    assert re.match(r"\{'lr': 0\.\d+", run_page(ROOT / "README.md", tmp_path))


@pytest.mark.parametrize("start", ["warm", "cold"])
async def test_an_actor_has_a_session_of_its_own_and_shares_memory(cluster, start):
    actor = await actorrt.options(env={"ACTORRT_START": start}).spawn(Plain)
    assert [bool(listed["cold_reason"]) for listed in (await overview())["actors"]] == [start == "cold"]
    assert await actor.run(lambda: os.getsid(0) == os.getpid())
    large = os.urandom(1 << 20)
    assert await actor.echo(large) == large
    assert await actor.run(lambda ref: actorrt.block(actorrt.get(ref)), await actorrt.put(large)) == large


async def test_an_actors_orphans_are_killed_and_its_neighbour_is_not(cluster):
    def start_child():
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        return subprocess.Popen(["sleep", "100"], start_new_session=True).pid

    doomed, neighbour = await actorrt.spawn(Plain), await actorrt.spawn(Plain)
    child, spared_child = await doomed.run(start_child), await neighbour.run(start_child)
    await actorrt.kill(doomed)
    assert is_gone(child)
    assert not is_gone(spared_child) and await neighbour.add(2) == 2


async def test_a_crash_report_shows_the_python_frames_of_the_thread_that_crashed(cluster):
    def crash_here():
        ctypes.string_at(0)

    def deep(depth):
        return deep(depth - 1) if depth else crash_here()

    actor = await actorrt.spawn(Plain)
    with pytest.raises(actorrt.ActorDied, match=r"(?s)Fatal Python error: Segm.*in crash_here\n.*in deep"):
        await actor.run(deep, 50)


async def test_ranks_recover_from_a_kill(cluster):
    def fit(config):
        here = actorrt.context()
        if (here.rank, here.generation) == (1, 0):
            os.kill(os.getpid(), signal.SIGKILL)
        return {"generation": here.generation}

    result = await train.run(fit, num_workers=2, max_failures=1)
    assert result.metrics["generation"] == 1


def test_a_script_is_launched_and_swept(tmp_path):
    (tmp_path / "train.py").write_text(
        "import os, sys\nos.write(1, f'rank {os.environ.get(\"RANK\")} loss {sys.argv[-1][-1]}\\n'.encode())"
    )
    launched = cli("launch", "--nproc-per-node", 2, "train.py", "7", cwd=tmp_path)
    assert sorted(launched.stdout.splitlines()) == ["rank 0 loss 7", "rank 1 loss 7"]

    sweep = {"command": "train.py", "space": {"x": {"grid_search": [3, 1]}}, "pattern": r"loss (?P<loss>\d)"}
    (tmp_path / "sweep.yaml").write_text(json.dumps({**sweep, "metric": "loss", "mode": "min"}))
    assert "Best command: train.py --x 1" in cli("tune", "sweep.yaml", cwd=tmp_path).stdout


async def test_a_standing_cluster_runs_a_job_and_gives_its_stacks(tmp_path):
    source = """
        import pathlib, time

        def waits_here():
            pathlib.Path("ready").touch() or time.sleep(100)

        waits_here()
    """
    (tmp_path / "wait.py").write_text(textwrap.dedent(source))
    container = jobs.Container(str(tmp_path), jobs.Resource(cpu=0.1))
    application = jobs.Application("app").of(
        jobs.Role("waiter").runs(sys.executable, "wait.py").on(container)
    )
    cli("start", "--head", "--port", 0)
    try:
        async with actorrt.init("auto"):
            job = await jobs.submit(application)
            await until((tmp_path / "ready").exists)
            assert "in waits_here" in (await asyncio.to_thread(cli, "stacks")).stdout

            async def sees_busy_cpus():
                usage = (await overview())["nodes"][0]["usage"]
                return usage and usage["cpu"] > 0

            await until(sees_busy_cpus)
            await job.cancel()
    finally:
        cli("stop")


def test_the_dashboard_serves_its_page():
    command = [sys.executable, "-m", "actorrt", "dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address, _, token = server.stdout.readline().strip().partition("?token=")
            request = urllib.request.Request(address, headers={"Authorization": f"Bearer {token}"})
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as page:
                assert b"app.js" in page.read()
        finally:
            server.terminate()
