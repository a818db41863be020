"""`jobs.submit` on a real Slurm."""

import asyncio
import json
import subprocess
import sys

import pytest

from actorrt import jobs
from tests.engines.conftest import EXAMPLES
from tests.engines.exposure import KEY, command_lines, seen_in_slurm
from tests.engines.slurm_cluster import cancel_all, running_slurm, slurm
from tests.support import cli, until, wait_until

pytestmark = pytest.mark.engines

HOSTILE = 'it\'s "a" $(touch hacked) $HOME %j é\r\n#SBATCH --hold\nEOF'


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with (
        pytest.MonkeyPatch.context() as patch,
        running_slurm(tmp_path_factory.mktemp("slurm"), "linuxproc", patch),
    ):
        yield


@pytest.fixture(autouse=True)
def no_job_is_left(servers, isolated, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    assert not cancel_all()


async def test_a_job_waits_runs_starts_again_when_requeued_and_is_cancelled(tmp_path):
    (tmp_path / "show.py").write_text(
        "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['CUDA_VISIBLE_DEVICES']]))"
    )
    trainer = jobs.Role("trainer").runs("show.py", jobs.macros.replica_id, HOSTILE).replicas(2)
    trainer.on(jobs.Container(".", jobs.Resource(gpu=1, memMB=64)))
    slow = "trap \"trap '' TERM; sleep 2; echo term; exit\" TERM; echo ready; sleep 600 & wait"
    reader = jobs.Role("reader").runs("sh", "-c", slow)
    app = jobs.Application("app").of(trainer, reader.on(jobs.Container(".")))
    job = await jobs.submit(app, "slurm", options={"hold": True})

    async def says(text):
        return text in (await job.status()).message

    async def has_started(times):
        logs = [await job.logs(*replica) for replica in [("reader", 0), ("trainer", 0), ("trainer", 1)]]
        return logs[0].count("ready") >= times and all(log.count("\n") >= times for log in logs)

    try:
        await until(lambda: says("JobHeldUser"))
        slurm("scontrol", "release", job_id := slurm("squeue", "--noheader", "--format=%i"))
        await until(lambda: has_started(1), 60)
        assert json.loads(await job.logs("trainer", 1)) == [["1", HOSTILE], "0"]
        slurm("scontrol", "requeue", job_id)
        while slurm("squeue", "--noheader", "--format=%T") != "PENDING":
            await asyncio.sleep(0.2)
        assert not (await job.status()).has_ended
        slurm("scontrol", "update", f"job={job_id}", "StartTime=now")
        await until(lambda: has_started(2), 60)
    finally:
        status = await job.cancel()
    assert (status.state, status.roles["reader"][0].state) == ("CANCELLED", "CANCELLED")
    assert [line async for line in job.logs("reader") if line in ("ready", "term")] == ["ready", "term"] * 2


@pytest.mark.parametrize("options", [{}, {"export": "PATH,PYTHONPATH,SLURM_CONF,ACTORRT_HOME"}])
async def test_a_roles_variables_reach_that_role_alone(options):
    roles = [jobs.Role(name).runs("sh", "-c", "env; echo ready; exec sleep 600") for name in ("own", "other")]
    roles[0].env["KEY"] = KEY
    app = jobs.Application("app").of(*(role.on(jobs.Container(".")) for role in roles))
    job = await jobs.submit(app, "slurm", options=options)

    async def are_ready():
        return all(["ready\n" in await job.logs(role.name) for role in roles])

    try:
        await until(are_ready, 60)
        seen = command_lines() + seen_in_slurm()
    finally:
        await job.cancel()
    assert "actorrt.jobs.host" in seen and "#!/bin/sh" in seen and KEY not in seen
    assert f"KEY={KEY}\n" in await job.logs("own") and KEY not in await job.logs("other")


def test_a_job_that_fails_says_why(tmp_path):
    role = jobs.Role("r").runs("sh", "-c", "echo bye; exit 3").on(jobs.Container("."))
    (tmp_path / "app.yaml").write_text(jobs.Application("app").of(role).to_yaml())
    words = ["submit", "app.yaml", "--engine", "slurm", "-o", "time=5"]
    assert "--time=5" in cli(*words, "--dry-run").stdout
    done = cli(*words, check=False)
    assert (done.returncode, done.stdout.endswith(") bye\n")) == (1, True), done.stderr
    assert "FAILED. r 0 on node" in done.stderr


def test_inside_an_allocation_a_job_uses_its_nodes():
    submit = [
        sys.executable,
        "-m",
        "actorrt",
        "submit",
        EXAMPLES / "application" / "app.yaml",
        "--engine=slurm",
    ]
    words = ["salloc", "--nodes=3", *submit, "-o", "interface=lo"]
    done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0 and "pi is about 3.1" in done.stdout, done.stderr
    wait_until(lambda: not slurm("squeue", "--noheader"))  # salloc exits before Slurm has ended its job.
