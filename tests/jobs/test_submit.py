import asyncio
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import actorrt
from actorrt import jobs
from actorrt.jobs import Application, Container, Resource, Role, macros
from tests.support import cli, descendants, is_gone, until, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "application" / "app.yaml"

# Says that it is ready, and then waits for SIGTERM or for the file `go`.
WAITS = "trap 'echo term; exit 0' TERM; echo ready; until [ -e go ]; do sleep 0.02; done"


def shell(name, folder, script, cpu=0.1):
    return Role(name).runs("sh", "-c", script).on(Container(folder, Resource(cpu=cpu)))


def submit(*roles, **options):
    return jobs.submit(Application("app").of(*roles), **options)


async def printed(job, role, text, count=1, replica=0):
    async def has_it():
        return (await job.logs(role, replica)).count(text) >= count

    await until(has_it)


def states(status):
    return {role: [(it.state, it.restarts) for it in replicas] for role, replicas in status.roles.items()}


def test_roles_run_with_their_macros_and_the_job_outlives_its_loop(tmp_path):
    (tmp_path / "show.py").write_text(
        "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv[1:], dict(os.environ)]))"
    )
    text = "$(touch x); 'a b' *"
    show = Role("show").runs("show.py", macros.app_id, macros.replica_id, text, ROOT=macros.img_root)
    show.on(Container(tmp_path, Resource(cpu=os.cpu_count(), memMB=16))).replicas(2)
    job = asyncio.run(submit(show, shell("other", tmp_path, "echo a; echo b >&2; sleep 600 & printf $!")))
    status = asyncio.run(job.wait())

    assert (status.state, status.restarts) == ("SUCCEEDED", 0)
    assert states(status) == {"show": [("SUCCEEDED", 0)] * 2, "other": [("SUCCEEDED", 0)]}
    folder, args, env = json.loads(actorrt.block(job.logs("show", 1)))
    assert (folder, args, env["ROOT"]) == (str(tmp_path), [job.id, "1", text], str(tmp_path))
    assert "ACTORRT_ADDRESS" in env
    assert not {"ACTORRT_TOKEN", "RANK", "MASTER_PORT", "TF_CONFIG", "TORCHELASTIC_RUN_ID"} & set(env)
    assert not descendants()
    assert actorrt.block(job.cancel()) == status
    with pytest.raises(ValueError, match="'show' has 2"):
        job.logs("show", 2)


async def test_a_replica_is_retried_alone(shared_cluster, tmp_path):
    flaky = shell("flaky", tmp_path, "mkdir ran${replica_id} && exit 3; echo again").replicas(2)
    job = await submit(flaky.with_retry_policy("REPLICA", 1), shell("steady", tmp_path, WAITS))
    for replica in range(2):
        await printed(job, "flaky", "again", replica=replica)
    (tmp_path / "go").touch()
    assert [line async for line in job.logs("steady")] == ["ready"]
    status = await job.wait()
    assert (status.state, status.restarts) == ("SUCCEEDED", 2)
    assert states(status) == {"flaky": [("SUCCEEDED", 1)] * 2, "steady": [("SUCCEEDED", 0)]}


async def test_an_application_is_retried_whole_until_its_retries_are_spent(shared_cluster, tmp_path):
    flaky = shell("flaky", tmp_path, "until rm fail 2>/dev/null; do sleep 0.02; done; kill -9 $$")
    others = shell("steady", tmp_path, WAITS), shell("quick", tmp_path, "echo done")
    job = await submit(flaky.with_retry_policy("APPLICATION", 1), *others)

    async def quick_has_finished():
        return (await job.status()).roles["quick"][0].state == "SUCCEEDED"

    for attempt in (1, 2):
        await printed(job, "steady", "ready", attempt)
        await printed(job, "quick", "done", attempt)
        await until(quick_has_finished)
        assert (await job.status()).state == "RUNNING"
        (tmp_path / "fail").touch()
    status = await job.wait()
    assert (status.state, status.restarts) == ("FAILED", 1)
    assert status.message.startswith("flaky 0 on node")
    assert "killed by SIGKILL (signal 9). That was failure 2, with max_retries=1." in status.message
    assert states(status) == {
        "flaky": [("FAILED", 1)],
        "steady": [("CANCELLED", 1)],
        "quick": [("SUCCEEDED", 1)],
    }
    assert (await job.logs("steady")).count("term") == 2


async def test_cancel_gives_a_grace_period_and_leaves_nothing(shared_cluster, tmp_path):
    (tmp_path / "slow.sh").write_text("trap 'sleep 0.2; echo saved; exit' TERM; echo ready; sleep 600 & wait")
    deaf = shell("deaf", tmp_path, "trap '' TERM; setsid sleep 600 & echo $! $$ ready; wait")
    job = await submit(shell("wrapped", tmp_path, "sh slow.sh; echo never"), deaf, grace=1.5)
    for role in ("wrapped", "deaf"):
        await printed(job, role, "ready")
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.01):
            await job.wait()
    assert (await job.cancel()).state == "CANCELLED"
    assert await job.logs("wrapped") == "ready\nsaved\n"
    assert all(is_gone(int(pid)) for pid in (await job.logs("deaf")).split()[:2])


async def test_what_cannot_run_is_refused_at_once(shared_cluster, tmp_path):
    with pytest.raises(actorrt.Unschedulable, match="GPU"):
        await submit(Role("r").runs("true").on(Container(tmp_path, Resource(gpu=64))))
    with pytest.raises(ValueError, match="Role 'r': there is no folder"):
        await submit(Role("r").runs("true").on(Container(tmp_path / "absent")))
    with pytest.raises(ValueError, match="its arguments in args"):
        await submit(Role("r").runs("python x.py").on(Container(tmp_path)))


async def test_a_job_goes_on_after_a_node_is_lost(actorrt_cluster, tmp_path):
    await actorrt_cluster.add_node(num_cpus=0)
    first = await actorrt_cluster.add_node(num_cpus=1)
    job = await submit(shell("steady", tmp_path, WAITS, cpu=1))
    await printed(job, "steady", "ready")
    second = await actorrt_cluster.add_node(num_cpus=1)
    await actorrt_cluster.remove_node(first)
    await printed(job, "steady", "ready", 2)
    (tmp_path / "go").touch()
    status = await job.wait()
    assert (status.state, status.restarts, status.roles["steady"][0].node_id) == ("SUCCEEDED", 0, second.id)


def test_the_example_joins_its_cluster_with_a_token_that_is_stored_nowhere(tmp_path):
    token = os.urandom(16).hex()
    done = cli("submit", EXAMPLE, "--storage", "runs", env={"ACTORRT_TOKEN": token}, cwd=tmp_path)
    assert "pi is about 3.1" in done.stdout
    assert "SUCCEEDED" in done.stderr
    files = [path for path in (tmp_path / "runs").rglob("*") if path.is_file()]
    assert files and not any(token.encode() in path.read_bytes() for path in files)


def test_a_dry_run_shows_commands_and_runs_nothing(tmp_path):
    role = Role("r").runs("touch", "a b;${replica_id}", X="$y").on(Container(".")).replicas(2)
    (tmp_path / "app.json").write_text(Application("app").of(role).to_json())
    last = cli("submit", tmp_path / "app.json", "--dry-run").stdout.splitlines()[-1]
    assert last.startswith(f"cd {tmp_path} && X='$y' /") and last.endswith("touch 'a b;1'")
    assert os.listdir(tmp_path) == ["app.json"]


@pytest.mark.parametrize(("script", "number", "code"), [(WAITS, signal.SIGINT, 130), ("exit 3", None, 1)])
def test_the_command_says_how_the_job_ended(tmp_path, script, number, code):
    (tmp_path / "app.yaml").write_text(Application("app").of(shell("r", ".", script)).to_yaml())
    out, command = tmp_path / "out", [sys.executable, "-m", "actorrt", "submit", tmp_path / "app.yaml"]
    with out.open("w") as file, subprocess.Popen(command, stdout=file, stderr=file) as process:
        if number:
            wait_until(lambda: "ready" in out.read_text())
            process.send_signal(number)
    assert process.returncode == code
    expected = [") term", "CANCELLED"] if number else ["FAILED. r 0 on node", "exited with code 3."]
    assert all(text in out.read_text() for text in expected), out.read_text()


def test_a_job_that_reserves_nothing_goes_on_when_nobody_reads_its_messages(tmp_path):
    role = shell("r", ".", "touch ran", cpu=0)
    (tmp_path / "app.yaml").write_text(Application("app").of(role).to_yaml())
    command = [sys.executable, "-m", "actorrt", "submit", tmp_path / "app.yaml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        process.stderr.close()
    assert (tmp_path / "ran").exists()
