import contextlib
import os
import re
import signal

import psutil

from actorrt import jobs
from actorrt.jobs import Application, Container, ElasticRole, Resource
from tests.support import descendants, is_gone, until

# Rank 1 dies in each of the first `argv[1]` generations, once rank 0 has started, which then waits.
SCRIPT = """\
import os, signal, sys, time

rank = os.environ["RANK"]
with open(f"rank{rank}", "a") as file:
    file.write("x")
count = os.path.getsize(f"rank{rank}")
print("rank", rank, "of", os.environ["WORLD_SIZE"], "in", os.environ["TORCHELASTIC_RUN_ID"], "start", count)
if count <= int(sys.argv[1]):
    while rank == "0" or not os.path.exists("rank0") or os.path.getsize("rank0") < count:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGKILL)
"""


async def test_agents_restart_their_workers_and_are_then_retried_themselves(tmp_path):
    (tmp_path / "train.py").write_text(SCRIPT)
    role = ElasticRole("trainer", nnodes=2, max_restarts=1).runs("train.py", 2).replicas(2)
    role.on(Container(tmp_path, Resource(cpu=1))).with_retry_policy("APPLICATION", 1)
    job = await jobs.submit(Application("app").of(role))
    status = await job.wait()
    logs = await job.logs("trainer", 0) + await job.logs("trainer", 1)
    assert (status.state, status.restarts) == ("SUCCEEDED", 1), logs
    assert all(f"rank {rank} of 2 in {job.id} start 3" in logs for rank in range(2)), logs


async def test_a_killed_agent_rejoins_and_cancel_reaches_the_workers(cluster, tmp_path):
    script = "trap 'echo saved; exit' TERM; echo worker $$ of $WORLD_SIZE; sleep 600 & wait"
    role = (
        ElasticRole("trainer", nnodes=2, max_restarts=1, no_python=True)
        .runs("/bin/sh", "-c", script)
        .replicas(2)
    )
    role.on(Container(tmp_path)).with_retry_policy("REPLICA", 1)
    job = await jobs.submit(Application("app").of(role))

    async def workers(count):
        logs = [await job.logs("trainer", replica) for replica in range(2)]
        found = [re.findall(r"worker (\d+) of 2", log) for log in logs]
        return all(len(pids) >= count for pids in found) and [int(pid) for pids in found for pid in pids]

    await until(lambda: workers(1))
    os.kill(next(pid for pid in descendants() if is_agent(pid)), signal.SIGKILL)
    pids = await until(lambda: workers(2))
    status = await job.cancel()
    assert (status.state, status.restarts) == ("CANCELLED", 1)
    for replica in range(2):
        assert "saved" in (await job.logs("trainer", replica)).rpartition(" of 2\n")[2]
    assert all(map(is_gone, pids))
    await until(lambda: not descendants(name="LaunchControlle"))


def is_agent(pid):
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).cmdline()[1:3] == ["-m", "actorrt.launch"]
