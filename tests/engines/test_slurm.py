"""The Slurm engine, on a real Slurm."""

import asyncio
import contextlib
import json
import os
import re
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

import actorrt
from actorrt import train, tune
from actorrt.engines.base import ClusterRun, EngineError, NodeGroup
from actorrt.engines.run_watcher import WatchedRun
from actorrt.engines.slurm import SlurmEngine
from actorrt.engines.slurm import queue as slurm_queue
from actorrt.wire.auth import tokens
from tests.engines.exposure import KEY, command_lines, daemons_with, seen_in_slurm
from tests.engines.slurm_cluster import cancel_all, jobs, running_slurm, slurm
from tests.support import cli, until, wait_until

pytestmark = pytest.mark.engines

MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "slurm.md"
HOSTILE = 'it\'s "a" $(touch hacked) `touch hacked` $HOME %j \\n é\r\n#SBATCH --hold\n#PBS -h\nEOF'

# The first life waits for a warning. Only then does it save, and one rank takes its time.
TRAINING = """
    import os, pathlib, time
    import actorrt
    from actorrt import train

    def fit(config):
        me = actorrt.context()
        if saved := actorrt.get_checkpoint():
            actorrt.report({"step": 2, "shards": [(saved / f"rank-{rank}").exists() for rank in (0, 1)]})
            return
        actorrt.report({"step": 0})
        pathlib.Path(f"ready-{me.rank}").touch()
        while not me.preempting:
            time.sleep(0.01)
        time.sleep(2 * me.rank)  # Longer than a daemon waits for a worker with no grace period.
        (folder := actorrt.new_checkpoint()).joinpath(f"rank-{me.rank}").touch()
        actorrt.report({"step": 1}, checkpoint=folder)

    actorrt.block(train.run(fit, num_workers=2, strategy="STRICT_SPREAD", name="r", storage="runs"))
    print("finished after", os.environ.get("SLURM_RESTART_COUNT"), "restart")
"""
NODES = """
    import json
    import actorrt

    actorrt.block(actorrt.init())
    print(json.dumps([{**node.resources, **node.labels} for node in actorrt.block(actorrt.nodes())]))
"""


@pytest.fixture(scope="module")
def servers(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        tracking = getattr(request, "param", "linuxproc")
        with running_slurm(tmp_path_factory.mktemp("slurm"), tracking, patch):
            yield


@pytest.fixture(autouse=True)
def workplace(servers, isolated, tmp_path, monkeypatch):
    """An empty folder, with `actorrt` and `python` on the path. No job may outlast its test."""
    (commands := tmp_path / "bin").mkdir()
    for name, words in (("actorrt", "-m actorrt"), ("python", "")):
        (commands / name).write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} {words} "$@"\n')
        (commands / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    yield
    assert not cancel_all(), "The test left jobs behind."


def script(source, name="script.py"):
    Path(name).write_text(textwrap.dedent(source))
    return name


def run(*words, **options):
    return cli("run", "--engine", "slurm", *words, timeout=100, **options)


@contextlib.contextmanager
def following(*words):
    """`actorrt run` in the background, with all that it prints in the file `shown`."""
    command = ["actorrt", "run", "--engine", "slurm", *map(str, words)]
    with (
        open("shown", "w") as shown,
        subprocess.Popen(command, stdout=shown, stderr=shown, start_new_session=True) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            print(Path("shown").read_text())


def training_job():
    wait_until(lambda: len(list(Path().glob("ready-*"))) == 2, timeout=60)
    [job] = jobs()
    return job


def start_again(job, *changes):
    """A requeued job would wait for two minutes. Slurm fails one that returns within the same second."""
    wait_until(lambda: jobs("%T") in ([], ["PENDING"]), timeout=90)
    slurm("scontrol", "update", f"job={job}", "StartTime=now+1", *changes)


def assert_resumed(process):
    assert process.wait(60) == 0
    shown, result = Path("shown").read_text(), train.load("runs/r")
    assert shown.count("finished after 1 restart") == 1 and shown.count("Training run in") == 2
    assert "Traceback" not in shown
    assert [row["step"] for row in result.history] == [0, 1, 2]
    assert result.metrics["shards"] == [True, True]


def test_a_sweep_uses_every_node_that_slurm_grants():
    source = """
        import os, pathlib, sys, time
        import actorrt
        from actorrt import tune

        def fit(config):
            pathlib.Path(f"node-{actorrt.context().node_id}").touch()
            while len(list(pathlib.Path().glob("node-*"))) < 3:
                time.sleep(0.01)
            return config["x"]

        results = actorrt.block(tune.run(fit, {"x": tune.uniform(0, 1)}, num_samples=9, progress=False))
        print(len(results), len(results.errors))
        sys.exit(3)
    """
    ran = run("--nodes", "2:5", script(source), check=False)
    assert (ran.returncode, ran.stdout) == (3, "9 0\n"), ran.stderr
    [log] = Path().glob("slurm-*.out")
    last_line = f"actorrt run: {log.stem.removeprefix('slurm-')} has exited with status 3.\n"
    assert log.read_text() == ran.stdout + last_line and str(log) in ran.stderr


def test_a_training_run_that_is_requeued_midway_finishes():
    with following("--nodes", 2, script(TRAINING)) as process:
        slurm("scontrol", "requeue", job := training_job())
        start_again(job)
        assert_resumed(process)


@pytest.mark.parametrize("partition", ["gpu", "gentle"])  # The second warns the nodes alone.
def test_a_preempted_run_saves_and_resumes(partition):
    with following("--nodes", 3, "--partition", partition, script(TRAINING)) as process:
        job = training_job()
        slurm("srun", "--partition=urgent", "--nodes=3", "--exclusive", "true")
        start_again(job)
        assert_resumed(process)


@pytest.mark.parametrize("partition", ["gpu", "gentle"])
def test_a_preempted_sweep_repeats_only_the_trials_that_were_cut_off(partition):
    source = """
        import os, signal
        import actorrt
        from actorrt import tune

        def fit(config):
            print(config["x"], file=open("begun", "a"), flush=True)
            if config["x"] == 1 and "SLURM_RESTART_COUNT" not in os.environ:
                open("ready", "w")
                signal.pause()
            return config["x"]

        sweep = tune.run(fit, {"x": tune.grid_search([0, 1, 2])}, name="s", storage="runs")
        assert not actorrt.block(sweep).errors
    """
    with following("--partition", partition, script(source)) as process:
        wait_until(Path("ready").exists, timeout=60)
        [job] = jobs()
        slurm("srun", "--partition=urgent", "--nodes=3", "--exclusive", "true")
        start_again(job)
        assert process.wait(60) == 0
    assert Path("begun").read_text().split() == ["0", "1", "1", "2"]


def test_a_run_near_its_time_limit_saves_and_comes_back():
    words = ["--nodes", 2, "--time", 10, "-o", "requeue-at-limit=1", script(TRAINING)]
    with following(*words) as process:
        slurm("scontrol", "update", f"job={(job := training_job())}", "TimeLimit=2")
        start_again(job, "TimeLimit=10")  # Slurm looks at the limits every 30 s.
        assert_resumed(process)
    assert "The time limit is near" in Path("shown").read_text()


def test_a_job_comes_back_only_as_often_as_was_allowed():
    source = """
        import os, signal

        open("up" + os.environ.get("SLURM_RESTART_COUNT", "0"), "w")
        signal.pause()
    """
    with following("-o", "requeue-at-limit=1", script(source)) as process:
        wait_until(Path("up0").exists)
        slurm("scancel", "--batch", "--signal=USR1", job := jobs()[0])
        start_again(job)
        wait_until(Path("up1").exists)
        slurm("scancel", "--batch", "--signal=USR1", job)
        assert process.wait(30) == 143
    assert "not requeued again" in Path("shown").read_text()


def test_ctrl_c_cancels_the_job_once_its_ranks_have_saved():
    with following("--nodes", 2, script(TRAINING)) as process:
        training_job()
        os.killpg(process.pid, signal.SIGINT)
        assert process.wait(30) == 130 and not jobs()
    assert train.load("runs/r").checkpoint.metrics["step"] == 1


def test_a_job_that_waits_says_why_and_one_that_is_refused_too():
    with following("-o", "hold", script("")) as process:
        wait_until(lambda: "JobHeld" in Path("shown").read_text())
        slurm("scancel", *jobs())
        assert process.wait(30) == 1
    assert "was cancelled" in Path("shown").read_text()
    refused = run("--partition", "absent", "script.py", check=False)
    assert refused.returncode == 1 and "invalid partition specified: absent" in refused.stderr


@pytest.mark.parametrize(
    ("asked", "cpus", "gpus", "megabytes"),
    [
        ("--cpus-per-task=1 --gres=gpu:1 --mem=300", 1, [1, 1], 300),
        ("--ntasks-per-node=2 --gpus-per-task=1", 2, [2, 2], 200),
        ("--gpus=3", 1, [1, 2], 100),
        ("--cpus-per-task=2 --export=NONE", 2, [0, 0], 200),
    ],
)
def test_inside_an_allocation_each_node_has_what_was_granted(asked, cpus, gpus, megabytes, fake_nvml):
    variables = {**os.environ, **fake_nvml, "FAKE_GPUS": "2"}
    kept = ("PATH", "PYTHONPATH", "ACTORRT_HOME", "SLURM_CONF", "LD_LIBRARY_PATH", "FAKE_GPUS")
    words = ["env", *(f"{name}={variables.get(name, '')}" for name in kept), "actorrt", "run", script(NODES)]
    slurm("sbatch", "--nodes=2", "--output=out", *asked.split(), f"--wrap=exec {shlex.join(words)}")
    wait_until(lambda: not jobs(), timeout=60)
    print(shown := Path("out").read_text())
    granted = sorted((node["CPU"], node.get("GPU", 0), node["memory"]) for node in json.loads(shown))
    assert granted == [(min(cpus, len(os.sched_getaffinity(0))), count, megabytes << 20) for count in gpus]


def test_salloc_works_too_and_its_size_is_the_limit():
    inside = ["salloc", "--nodes=2", "actorrt", "run", "-o", "interface=lo", "--nodes"]
    assert len(json.loads(slurm(*inside, "1", script(NODES)))) == 1
    too_many = subprocess.run([*inside, "3", "script.py"], capture_output=True, text=True, timeout=60)
    assert too_many.returncode == 1 and "This needs 3 nodes" in too_many.stderr
    wait_until(lambda: not jobs())


@pytest.mark.parametrize("folder", ["100% %j $x 'a'\n", "back\\slash %j"])
def test_users_text_stays_text_and_the_token_is_nowhere(folder, tmp_path, monkeypatch):
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / folder)
    source = f"""
        import json, os, subprocess, sys
        import psutil

        job = subprocess.check_output(["scontrol", "show", "job", os.environ["SLURM_JOB_ID"]]).decode()
        family = psutil.Process({os.getpid()}).children(recursive=True)
        commands = [it.info for it in psutil.process_iter(["cmdline"]) if it in family]
        print(json.dumps([sys.argv[1:], job, commands]))
        subprocess.run(["scontrol", "write", "batch_script", os.environ["SLURM_JOB_ID"], "-"])
    """
    token = tokens.new_token().decode()
    words = ["-o", f"comment={HOSTILE}", script(source, "a b$x.py"), HOSTILE, ""]
    ran = run(*words, env={tokens.TOKEN_VARIABLE: token})
    arguments, job, commands = json.loads(ran.stdout.partition("\n")[0])
    assert arguments == [HOSTILE, ""] and f"Comment={HOSTILE}" in job and "--block" in str(commands)
    assert "#!/bin/sh" in ran.stdout and token not in ran.stdout + ran.stderr
    assert not list(tmp_path.rglob("hacked"))


@pytest.mark.parametrize("rest", ["ALL", "PYTHONPATH,SLURM_CONF,ACTORRT_HOME"])
def test_an_exported_value_is_on_no_command_line(rest):
    source = """
        import os, signal

        print("has", os.environ["KEY"])
        signal.pause()
    """
    with following("-o", f"export={rest},KEY={KEY}", script(source)):
        wait_until(lambda: f"has {KEY}" in Path("shown").read_text(), timeout=60)
        seen = command_lines() + seen_in_slurm()
    assert "export=<hidden>" in seen and "--block" in seen and KEY not in seen


async def test_the_end_of_a_long_job_is_seen_at_once():
    source = """
        import os, time

        while not os.path.exists("go"):
            time.sleep(0.01)
    """
    engine = SlurmEngine("long", {}, tokens.new_token())
    watched = WatchedRun(engine, "long-1")
    await watched.submit(ClusterRun(name="long-1", arguments=[script(source)], groups=[NodeGroup()], least=1))
    reading = asyncio.create_task(watched.relay_output(print))
    ending = asyncio.create_task(watched.until_ended())
    await until(lambda: watched.state.phase == "running")
    engine._queue._pause_s = slurm_queue._PAUSE_S_MAX  # As after some minutes.
    await until(lambda: engine._queue._due_s > time.monotonic() + 50)
    Path("go").touch()
    async with asyncio.timeout(25):
        state, _ = await asyncio.gather(ending, reading)
    assert state.exit_code == 0


async def test_groups_share_a_job_and_another_process_finds_it():
    groups = [
        NodeGroup(type="a", resources={"CPU": 1, "GPU": 0}, labels={"role": "a"}),
        NodeGroup(type="b", count=2, resources={"CPU": 3, "GPU": 1}, labels={"role": "b"}),
    ]
    engine = SlurmEngine("roles", {"output": "%x-%j-100%%.log"}, tokens.new_token())
    await engine.submit(ClusterRun(name="roles-1", arguments=[script(NODES)], groups=groups, least=3))
    assert jobs("%D %c %b") == ["3 3 gres:gpu:1"]
    assert list(await SlurmEngine("roles", {}, b"").states()) == ["roles-1"]
    assert not await SlurmEngine("others", {}, b"").states()
    nodes = json.loads(b"".join([data async for data in engine.output("roles-1")]))
    shapes = sorted((node["role"], node["CPU"], node.get("GPU", 0)) for node in nodes)
    assert shapes == [("a", 1, 0), ("b", 3, 1), ("b", 3, 1)]
    assert (await WatchedRun(engine, "roles-1").until_ended()).exit_code == 0
    await engine.stop("roles-unknown")
    with pytest.raises(EngineError, match="sbatch has failed"):
        await engine.start_nodes("roles-2", NodeGroup(resources={"GPU": 3}), "127.0.0.1:1")


async def test_the_autoscaler_grows_and_shrinks_on_slurm(tmp_path):
    def fit(config):
        (tmp_path / f"node-{actorrt.context().node_id}").touch()
        while len(list(tmp_path.glob("node-*"))) < 2 or not (tmp_path / "go").exists():
            time.sleep(0.01)

    types = {"cpu": {"resources": {"CPU": 1}, "node_config": {"comment": "scaled"}, "max_workers": 2}}
    settings = {"engine": "slurm", "options": {"export": f"PYTHONPATH,SLURM_CONF,ACTORRT_HOME,KEY={KEY}"}}
    Path("cluster.yaml").write_text(json.dumps({**settings, "idle_timeout": 0.5, "node_types": types}))
    cli("start", "--head", "--port", 0, "--num-cpus", 0, "--autoscale", "cluster.yaml")
    try:
        async with actorrt.init("auto"):
            sweep = asyncio.create_task(tune.run(fit, {}, num_samples=4))
            await until(lambda: jobs("%k") == ["scaled"] * 2)
            await until(lambda: len(list(tmp_path.glob("node-*"))) == 2)
            assert daemons_with("KEY", KEY) == 2 and KEY not in command_lines() + seen_in_slurm()
            (tmp_path / "go").touch()
            assert not (await sweep).errors
            await until(lambda: not jobs())
            await until(lambda: not os.listdir(Path(os.environ["ACTORRT_HOME"], "slurm")))
    finally:
        cli("stop")


def test_the_commands_of_the_manual():
    source = """
        import actorrt
        from actorrt import train

        actorrt.block(train.run(lambda config: 1, num_workers=1, progress=False))
        print("trained", file=open("done", "a"))
    """
    script(source, "train.py")
    page = MANUAL.read_text()
    Path("cluster.yaml").write_text(re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1])
    for count, block in enumerate(blocks := re.findall(r"```sh\n(.*?)```", page, re.DOTALL), 1):
        slurm("env", "HEAD_ADDRESS=127.0.0.1", "bash", "-e", "-o", "pipefail", "-c", block)
        wait_until(lambda: not jobs(), timeout=60)
        assert Path("done").read_text() == "trained\n" * count
    assert len(blocks) == 4


@pytest.mark.parametrize("servers", ["pgid"], indirect=True)
def test_a_run_resumes_where_slurm_signals_only_its_tasks():
    test_a_training_run_that_is_requeued_midway_finishes()
