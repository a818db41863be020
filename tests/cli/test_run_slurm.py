"""What the Slurm engine would submit, and how it reads Slurm's answers. None of this needs Slurm."""

import json
import os
import subprocess
import sys
from itertools import pairwise
from types import SimpleNamespace

import pytest

from actorrt import jobs
from actorrt.engines.base import ClusterRun, EngineError, NodeGroup, UnitState
from actorrt.engines.slurm import SlurmEngine
from actorrt.engines.slurm import queue as slurm_queue
from actorrt.engines.slurm.queue import SlurmQueue, parse_states
from actorrt.engines.slurm.sbatch import SbatchCall
from tests.support import cli, wait_until

HOSTILE = 'it\'s "a" $(touch hacked) %j \\ \n#SBATCH --hold\nEOF\n'


def stand_in(folder, name, body):
    (folder / name).write_text(f"#!/bin/sh\n{body}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def flags(options, *groups):
    run = ClusterRun(name="r", arguments=["x.py"], groups=list(groups) or [NodeGroup()], least=1)
    return set(SlurmEngine("r", options, b"").describe(run).partition("<<")[0].split())


def test_a_dry_run_is_a_command_in_which_text_stays_text(tmp_path):
    words = ["--engine", "slurm", "--nodes", "2:4", "--account", "a b", "-o", f"comment={HOSTILE}"]
    shown = cli("run", *words, "--dry-run", "-m", "x", HOSTILE, env={"ACTORRT_TOKEN": "secret"}).stdout
    assert "secret" not in shown
    path = stand_in(tmp_path, "sbatch", "printf '%s\\0' \"$@\" >words; cat >script")
    subprocess.run(["sh"], input=shown.encode(), cwd=tmp_path, env={"PATH": path}, check=True)
    given = (tmp_path / "words").read_text().split("\0")
    assert {"--nodes=2-4", "--account=a b", f"--comment={HOSTILE}"} <= set(given)
    _, command = (tmp_path / "script").read_text().splitlines()
    last = subprocess.check_output(["sh", "-c", f'set -- {command}; printf %s "$5"'], cwd=tmp_path)
    assert json.loads(last)["arguments"] == ["-m", "x", HOSTILE] and not (tmp_path / "hacked").exists()


def test_the_job_is_as_large_as_its_largest_group_unless_options_say_otherwise():
    small = NodeGroup(resources={"CPU": 2.5, "memory": 1 << 30})
    large = NodeGroup(count=2, resources={"CPU": 1, "GPU": 2}, options={"partition": "big"})
    wanted = {"--nodes=1-3", "--cpus-per-task=3", "--gres=gpu:2", "--mem=1024M", "--partition=big"}
    assert wanted <= flags({"partition": "small"}, small, large)
    given = flags({"gres": "gpu:a100:4", "mem_per_cpu": "1G", "exclusive": True, "hold": False}, small, large)
    assert {"--gres=gpu:a100:4", "--mem-per-cpu=1G", "--exclusive"} <= given
    assert not given & {"--mem=1024M", "--hold"}
    assert "--gres=tmp:5,gpu:2" in flags({"gres": "tmp:5"}, large)
    with pytest.raises(ValueError, match="cannot be both"):
        flags({}, large, NodeGroup(options={"partition": "other"}))


def test_warnings_go_to_the_batch_script_and_the_token_is_always_exported():
    assert {"--signal=B:USR1@120", "--requeue"} <= flags({"requeue-at-limit": 3})
    assert "--signal=B:USR1@30" in flags({"signal": "SIGTERM@30"})
    assert "--requeue" not in flags({"no-requeue": True})
    assert "--export=ACTORRT_TOKEN" in flags({"export": "NONE"})


@pytest.mark.parametrize(
    ("options", "exported", "given"),
    [
        ({"export": "ALL,SET=a"}, "ALL", {"SET": "a"}),
        ({"export": "SET=a,B=b,all"}, "ALL", {"B": "b"}),
        ({"export": "SET,B='b,c',C=d=e"}, "SET,B,C,OWN,ACTORRT_TOKEN", {"B": "'b,c'", "C": "d=e"}),
        ({"export-file": "file"}, "F,OWN,ACTORRT_TOKEN", {"F": "f,g"}),
        ({}, "OWN,ACTORRT_TOKEN", {}),
    ],
)
def test_values_reach_sbatch_only_in_its_environment(options, exported, given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SET", "the submitter's")
    monkeypatch.setenv("SBATCH_EXPORT", "NONE")
    (tmp_path / "file").write_text("F=f,g\0")
    batch = SbatchCall("r", options, ["true"], {"OWN": HOSTILE})
    assert [word for word in batch.words if word.startswith("--export")] == [f"--export={exported}"]
    assert batch.variables == {**given, "OWN": HOSTILE}
    path = stand_in(tmp_path, "sbatch", 'printf %s "$OWN"')
    shown = subprocess.check_output(["sh"], input=batch.as_shell_command(), env={"PATH": path}, text=True)
    assert shown == HOSTILE


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"job-name": "x"}, "finds its jobs by their names"),
        ({"p": "gpu"}, "long names"),
        ({"time": [1]}, "text or a number"),
        ({"signal": "USR1@soon"}, "signal=USR1@120"),
        ({"requeue-at-limit": True}, "requeue-at-limit=10"),
        ({"requeue-at-limit": 1, "no-requeue": True}, "contradict"),
        ({"output": "%N.log"}, "that actorrt can follow"),
    ],
)
def test_mistaken_options(options, message):
    with pytest.raises(ValueError, match=message):
        SlurmEngine("r", options, b"")


def test_inside_an_allocation_and_without_slurm():
    inside = {"SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "3", "PATH": ""}
    assert "--nodes=3 --ntasks=3" in cli("run", "--dry-run", "-m", "x", env=inside).stdout
    for words, env, message in [
        (["-o", "interface=absent0"], inside, "Choose from: lo"),
        (["-o", "interface=lo"], {**inside, "SLURM_STEP_NUM_TASKS": "3"}, "without srun"),
        (["--engine", "slurm"], {"PATH": ""}, "There is no `sbatch` on PATH"),
    ]:
        assert message in cli("run", *words, "-m", "x", env=env, check=False).stderr


def test_reading_the_queue():
    rows = ["9|FAILED|768|p-a|NonZeroExitCode", "3|COMPLETED|0|p-a|None", "4|TIMEOUT|0:15|p-b|TimeLimit"]
    rows += ["5|PENDING|0|p-c|Resources", "6|CANCELLED|0|p-d|None", "7|RUNNING|0|other|None", "odd|name"]
    assert parse_states("\n".join(rows), "p-") == {
        "p-a": UnitState("ended", 3, "Slurm job 9 has failed"),
        "p-b": UnitState("ended", 143, "Slurm job 4 reached its time limit"),
        "p-c": UnitState("pending", None, "Slurm job 5: Resources"),
        "p-d": UnitState("ended", None, "Slurm job 6 was cancelled"),
    }


async def test_a_job_is_not_given_up_while_the_controller_is_away(tmp_path, monkeypatch):
    stand_in(tmp_path, "sbatch", "echo '12;cluster'")
    monkeypatch.setenv("PATH", stand_in(tmp_path, "squeue", "echo Socket timed out >&2; exit 1"))
    with pytest.raises(EngineError, match="squeue has failed: Socket timed out"):
        await SlurmQueue("p").states()
    assert await (queue := SlurmQueue("p")).submit("p-a", ["sbatch"], "", os.environ) == "12"
    assert await queue.states() == {"p-a": UnitState("pending")}


@pytest.mark.parametrize("is_down", [False, True])
async def test_squeue_is_called_less_and_less_often_until_a_change_is_expected(is_down, monkeypatch):
    now_s, calls_s = 0.0, []

    async def call(words, *_):
        if words == ["sbatch"]:
            return "1"
        calls_s.append(now_s)
        if is_down:
            raise BlockingIOError
        return "1|RUNNING|0|p-a|None"

    monkeypatch.setattr(slurm_queue, "call", call)
    monkeypatch.setattr(slurm_queue, "time", SimpleNamespace(monotonic=lambda: now_s))
    await (queue := SlurmQueue("p")).submit("p-a", ["sbatch"], "", {})
    while now_s < 3600:
        assert await queue.phase_of("p-a") != "ended"
        now_s += 0.25
    pauses_s = [later - earlier for earlier, later in pairwise(calls_s)]
    assert pauses_s == sorted(pauses_s) and (pauses_s[0], pauses_s[-1], len(calls_s)) == (1, 60, 69)
    queue.expect_change()
    now_s += 0.5
    await queue.phase_of("p-a")
    assert calls_s[-1] == now_s


def test_sigterm_to_a_head_in_the_foreground_cancels_the_nodes_that_are_queued(tmp_path):
    queue = tmp_path / "queue"
    name = "for word; do case $word in --job-name=*) name=${word#*=};; esac; done"
    stand_in(tmp_path, "sbatch", f'cat >/dev/null; {name}; echo "1|PENDING|0:0|$name|None" >queue; echo 1')
    stand_in(tmp_path, "squeue", "cat queue")
    env = {**os.environ, "PATH": stand_in(tmp_path, "scancel", ": >queue")}
    queue.touch()
    (tmp_path / "c.yaml").write_text(
        "engine: slurm\nnode_types: {a: {resources: {CPU: 1}, min_workers: 1, max_workers: 1}}"
    )
    words = ["-m", "actorrt", "start", "--head", "--port", "0", "--block", "--autoscale", "c.yaml"]
    with subprocess.Popen([sys.executable, *words], cwd=tmp_path, env=env, stdout=subprocess.PIPE) as head:
        try:
            assert head.stdout.readline().startswith(b"Started")
            wait_until(queue.read_text, 60)
        finally:
            head.terminate()
    assert (head.returncode, queue.read_text()) == (0, "")


def test_a_log_that_holds_an_earlier_run_is_followed_from_its_end(tmp_path):
    (tmp_path / "shared.log").write_text("old\n")
    stand_in(tmp_path, "sbatch", "cat >/dev/null; echo new >>shared.log; echo 1")
    stand_in(tmp_path, "scancel", "")
    words = ["run", "--engine", "slurm", "-o", "output=shared.log", "-m", "x"]
    ran = cli(*words, cwd=tmp_path, env={"PATH": stand_in(tmp_path, "squeue", "")}, check=False)
    assert ran.stdout == "new\n"


async def test_a_job_whose_submission_gets_no_clear_answer_is_cancelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stand_in(tmp_path, "sbatch", "cat >/dev/null; echo Socket timed out >&2; exit 1")
    stand_in(tmp_path, "scancel", "touch cancelled; exit 1")
    monkeypatch.setenv("PATH", stand_in(tmp_path, "squeue", ""))
    app = jobs.Application("app").of(jobs.Role("r").runs("true").on(jobs.Container(".")))
    with pytest.raises(EngineError, match="Socket timed out"):
        await jobs.submit(app, "slurm")
    assert (tmp_path / "cancelled").exists()


def test_a_job_that_its_batch_script_could_not_start_is_refused():
    run = ClusterRun(name="r", arguments=["a"] * 25_000, groups=[NodeGroup()], least=1)
    with pytest.raises(ValueError, match="in the batch script"):
        SlurmEngine("r", {}, b"").describe(run)
