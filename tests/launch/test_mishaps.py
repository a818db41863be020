"""What schedulers, shells and busy hosts do to a launch."""

import contextlib
import os
import signal
import socket
import sys

import psutil
import pytest

from actorrt.gang.rank.ports import claim_port
from tests.launch.agents import LAUNCH, OBEDIENT, Agents, c10d, launch, names, write_script
from tests.support import descendants, is_gone, wait_until

SAVES_ON_SIGTERM = """
    import os, pathlib, signal, sys, time

    def save(*_):
        time.sleep(1.5)
        pathlib.Path("saved-" + os.environ["RANK"]).touch()
        sys.exit()

    if os.environ["RANK"] == "1":  # The serving agent's worker ends at once.
        signal.signal(signal.SIGTERM, save)
"""


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_launches_follow_each_other_on_one_endpoint_and_id(tmp_path, backend):
    script = write_script(tmp_path, "import os, sys; print('step', sys.argv[1], os.environ['WORLD_SIZE'])")
    loop = ["sh", "-c", 'for step in 1 2 3; do "$@" $step || exit; done', "sh"]
    with Agents(tmp_path, *c10d(2, "--rdzv-backend", backend)) as agents:
        ranks = [0, int(backend == "static")]
        pair = [agents.start("--node-rank", rank, script, prefix=loop) for rank in ranks]
        assert [agent.wait(90) for agent in pair] == [0, 0]
        for agent in pair:
            steps = [line for line in agent.output().splitlines() if line.startswith("step")]
            assert steps == ["step 1 2", "step 2 2", "step 3 2"]


@pytest.mark.parametrize("whom", ["agents", "every process"])
def test_a_rank_has_its_grace_when_the_whole_launch_is_signalled(tmp_path, whom):
    script = write_script(tmp_path, SAVES_ON_SIGTERM + OBEDIENT)
    with Agents(tmp_path, "--nnodes", 2, "--master-port", claim_port(), "--max-restarts", 3) as agents:
        pair = [agents.start("--node-rank", rank, script) for rank in range(2)]
        agents.world(0)
        families = [pid for agent in pair for pid in descendants(agent.pid)] * (whom != "agents")
        for pid in [*families, *(agent.pid for agent in pair)]:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        assert [agent.wait(20) for agent in pair] == [1, 1]
    assert sorted(path.name for path in tmp_path.glob("s[ae]*")) == ["saved-1", "seen-0-0", "seen-0-1"]


def test_the_launch_outlives_its_controller(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d(2, "--max-restarts", 1)) as agents:
        pair = [agents.start(script, name) for name in "ab"]
        agents.world(0)
        (tmp_path / "fail-0-0").touch()
        before = agents.world(1)
        family = [psutil.Process(pid) for agent in pair for pid in descendants(agent.pid)]
        [controller] = [it for it in family if it.name() == "LaunchController"[:15]]
        controller.kill()
        after = agents.world(2)
        assert names(after) == names(before) and after[0]["TORCHELASTIC_RESTART_COUNT"] == "1"
        wait_until(lambda: all(is_gone(seen["pid"]) for seen in before))
        agents.finish(*pair)


def test_an_agent_that_is_killed_while_it_waits_for_the_others_is_replaced(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, "--nnodes", 3, "--master-port", claim_port()) as agents:
        first, doomed = (agents.start("--node-rank", rank, script) for rank in range(2))
        wait_until(lambda: "it has 2 of 3" in first.output())
        twin = agents.start("--node-rank", 1, script)
        assert twin.wait(30) == 1 and "Another agent has --node-rank 1" in twin.output()
        doomed.kill()
        rest = [agents.start("--node-rank", rank, script) for rank in (2, 1)]
        assert len(agents.world(0)) == 3
        agents.finish(first, *rest)


def test_an_agent_that_has_missed_the_end_does_not_begin_again(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d("1:2", "--rdzv-conf", "last_call_timeout=0")) as agents:
        server = agents.start(script)
        agents.world(0)
        sleeper = agents.start(script)
        node = psutil.Process(agents.world(1)[1]["pid"]).parents()
        sleeper.send_signal(signal.SIGSTOP)
        node[1].kill()  # The daemon, above the template.
        agents.world(2)
        agents.finish(server)
        sleeper.send_signal(signal.SIGCONT)
        assert sleeper.wait(30) == 0
    assert not list(tmp_path.glob("seen-3-*"))


def test_an_agent_that_stood_still_does_not_blame_its_head(tmp_path):
    source = """
        import os, time
        os.write(1, b"x" * 200_000 + b"\\n")
        time.sleep(5)
    """
    flags = ["--tee=1", "--log-dir=logs", "--rdzv-conf=keep_alive_interval=1,keep_alive_max_attempt=2"]
    slow_reader = ["sh", "-c", '"$@" | { head -c 1; sleep 4; cat; }', "sh", *LAUNCH]
    ran = launch(tmp_path, *flags, write_script(tmp_path, source), command=slow_reader)
    assert (ran.stderr, ran.stdout.count("x")) == ("", 200_000)


@pytest.mark.parametrize("closing", ["<&-", "<&- >&- 2>&-"])
def test_closed_standard_streams(tmp_path, closing):
    source = "import sys; print('teed'); open('read', 'w').write(repr(sys.stdin.read()))"
    command = ["sh", "-c", f'exec "$@" {closing}', "sh", *LAUNCH]
    ran = launch(tmp_path, "--tee=1", "--log-dir=logs", write_script(tmp_path, source), command=command)
    assert (ran.returncode, ran.stderr, (tmp_path / "read").read_text()) == (0, "", "''")


def test_a_script_may_start_processes_in_every_way(tmp_path):
    source = """
        import multiprocessing

        class Square:
            def __call__(self, number):
                return number * number

        if __name__ == "__main__":
            for method in multiprocessing.get_all_start_methods():
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map(Square(), [3]))
    """
    ran = launch(tmp_path, write_script(tmp_path, source))
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "[9]\n" * 3, "")


def test_a_home_that_cannot_be_written(tmp_path):
    (tmp_path / "file").touch()
    script, env = write_script(tmp_path, "print('ran')"), {"ACTORRT_HOME": str(tmp_path / "file" / "home")}
    ran = launch(tmp_path, script, env=env)
    assert (ran.returncode, ran.stdout) == (0, "ran\n"), ran.stderr
    ran = launch(tmp_path, *c10d(2), script, env=env)
    assert ran.returncode == 1 and "ACTORRT_HOME" in ran.stderr and "ACTORRT_TOKEN" in ran.stderr


def test_a_port_that_a_silent_stranger_holds_is_named(tmp_path):
    impatient = "import actorrt.wire.client as c; c._DIAL_S_MAX = 0.5; import actorrt.launch.__main__"
    with socket.create_server(("127.0.0.1", 0)) as held:
        endpoint = f"127.0.0.1:{held.getsockname()[1]}"
        flags = ["--rdzv-backend=c10d", "--rdzv-endpoint", endpoint]
        ran = launch(tmp_path, *flags, write_script(tmp_path, ""), command=[sys.executable, "-c", impatient])
    assert ran.returncode == 1 and endpoint in ran.stderr and "another program" in ran.stderr
