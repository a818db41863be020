"""When memory runs out a worker goes first, and its death says why."""

import functools
import os
import signal
from pathlib import Path

import pytest

import actorrt
from actorrt.resources.host_limits import cgroup_folders
from actorrt.resources.oom import EXIT_S_MAX, OomKills
from tests.resources.test_host_limits import V1, V2, mock_root
from tests.support import descendants, run_script, until, wait_until
from tests.workers import Plain


def score(pid):
    return int(Path(f"/proc/{pid}/oom_score_adj").read_text())


@pytest.mark.parametrize("start", ["warm", "cold"])
async def test_the_kernel_prefers_workers_to_the_rest_of_the_cluster(start):
    async with actorrt.init(num_cpus=1):
        actor = await actorrt.options(env={"ACTORRT_START": start}).spawn(Plain)
        assert score(await actor.pid()) == 1000
        for name in ("keeper", "head", "node", "templ"):
            pids = await until(functools.partial(descendants, name=f"actorrt-{name}"))
            assert set(map(score, pids)) == {score("self")}


@pytest.mark.parametrize(
    ("membership", "counter", "text", "limit"),
    [
        (V2, "job/step/memory.events", "oom 9\noom_kill {}", "job/memory.max"),
        (V1, "memory/job/memory.oom_control", "under_oom 0\noom_kill {}", "memory/job/memory.limit_in_bytes"),
    ],
)
def test_each_recent_kill_in_the_cgroup_explains_one_death(tmp_path, membership, counter, text, limit):
    def count(kills):
        return str(mock_root(tmp_path, membership, {counter: text.format(kills), limit: str(64 << 20)}))

    kills = OomKills(count(3))
    assert kills.explain_kill(0, 1) == ""
    count(4)
    assert "ran out of memory (its cgroup allows 64 MiB)" in kills.explain_kill(0, 2)
    assert kills.explain_kill(0, 2) == ""
    count(5)
    kills.poll(10)
    assert kills.explain_kill(11, 12) == ""  # That was before this process began.
    assert kills.explain_kill(0, 11 + EXIT_S_MAX) == ""


def test_a_cgroup_that_counts_no_kills_leaves_a_guess(tmp_path):
    root = mock_root(tmp_path, V1, {"memory/job/memory.oom_control": "under_oom 0"})
    assert "perhaps" in OomKills(str(root)).explain_kill(0, 1)


@pytest.fixture
def small_cgroup():
    """A new cgroup of 300 MiB beneath this process's own."""
    parent = Path(next(cgroup_folders("/", "memory"), "/"))
    if not ((parent / "memory.oom_control").exists() and os.access(parent, os.W_OK)):
        pytest.skip("It needs a memory cgroup of version 1 that this user may write to.")
    (group := parent / f"actorrt-test-{os.getpid()}").mkdir()
    try:
        (group / "memory.limit_in_bytes").write_text(str(300 << 20))
        (group / "memory.swappiness").write_text("0")
        yield group
    finally:
        wait_until(lambda: not (group / "cgroup.procs").read_text())
        group.rmdir()


def test_a_worker_is_killed_before_a_larger_caller_and_its_death_says_why(small_cgroup, tmp_path):
    source = f"""
        import os
        open({str(small_cgroup / "cgroup.procs")!r}, "w").write(str(os.getpid()))
        import actorrt
        from actorrt import block

        class Victim:
            def eat(self): return len(b"x" * (400 << 20))
            def die(self): os.kill(os.getpid(), {signal.SIGKILL})

        ballast = b"x" * (150 << 20)
        block(actorrt.init(num_cpus=1))
        for method in ("eat", "die"):
            try:
                block(getattr(block(actorrt.spawn(Victim)), method)())
            except actorrt.ActorDied as error:
                print(str(error).splitlines()[0])
    """
    starved, killed = run_script(tmp_path, source).stdout.splitlines()
    assert "SIGKILL (signal 9) because its node ran out of memory (its cgroup allows 300 MiB)" in starved
    assert "SIGKILL" in killed and "memory" not in killed
