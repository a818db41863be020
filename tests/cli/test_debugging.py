import asyncio
import contextlib
import ctypes
import json
import os
import pty
import re
import signal
import subprocess
import sys
import textwrap

import pytest

import actorrt
from actorrt import train, tune
from actorrt.cluster import registry
from actorrt.node.logs import actor_logs
from actorrt.testing import Cluster
from tests.support import cli, command, descendants, overview, start_script, until, wait_until
from tests.workers import Plain, wait_for_file

STUCK = """
    import ctypes, os, pathlib, time

    def holds_the_gil():
        pathlib.Path("in-2").touch()
        while True:
            ctypes.PyDLL(None).sleep(100)

    def waits_for_it(name):
        pathlib.Path(name).touch() or time.sleep(100)

    rank = os.environ.get("RANK") or os.environ["REPLICA"]
    print("I am", rank)
    holds_the_gil() if rank == "2" else waits_for_it(f"in-{rank}")
"""


async def ask(*words, **options):
    return await asyncio.to_thread(cli, *words, **options)


@contextlib.contextmanager
def started(*words, **options):
    line = [sys.executable, "-m", "actorrt", *map(str, words)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **options}
    with subprocess.Popen(line, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def groups_in(text):
    """The user's functions in each group of stacks, by whose they are."""
    _, *pieces = re.split(r"Stacks of (.*) on \S+, innermost call first:", text)
    return {
        who: re.findall(r" in (\w+)\n", body + "\n")
        for who, body in zip(pieces[::2], pieces[1::2], strict=True)
    }


def say(*lines):
    print(*lines, sep="\n", flush=True)


def test_a_launched_job_shows_its_stacks_though_its_controller_is_stopped(tmp_path):
    (tmp_path / "stuck.py").write_text(textwrap.dedent(STUCK))
    flags = ("--standalone", "--nproc-per-node", 3, "--run-name", "job")
    with started("launch", *flags, "stuck.py", cwd=tmp_path) as agent:
        wait_until(lambda: len(list(tmp_path.glob("in-*"))) == 3)
        [controller] = descendants(agent.pid, "LaunchControlle")
        os.kill(controller, signal.SIGSTOP)
        shown = cli("stacks").stdout
        assert list(groups_in(shown).items()) == [
            ("rank 2", ["holds_the_gil"]),
            ("ranks 0-1", ["waits_for_it"]),
            ("its controller", []),
        ]
        assert "stopped by a signal" in shown
        wait_until(lambda: "(rank 2) I am 2\n" in cli("logs", "job").stdout)
    wait_until(lambda: not registry.running(registry.TIED))
    assert "No cluster, script or launch runs on this host" in cli("stacks", check=False).stderr


def test_a_job_shows_the_stacks_and_logs_of_its_commands(tmp_path):
    (tmp_path / "stuck.py").write_text(textwrap.dedent(STUCK))
    (tmp_path / "sitecustomize.py").write_text("import os\nif 'REPLICA' in os.environ: print('customized')")
    (tmp_path / "job.yaml").write_text(
        "name: job\nroles:\n"
        "- {name: trainer, entrypoint: stuck.py, num_replicas: 3,\n"
        "   container: {image: ., resources: {cpu: 0.1}},\n"
        f"   env: {{REPLICA: '${{replica_id}}', PYTHONPATH: {tmp_path}}}}}"
    )
    with started("submit", "job.yaml", "--storage", "runs", cwd=tmp_path):
        wait_until(lambda: len(list(tmp_path.glob("in-*"))) == 3)
        [run] = (tmp_path / "runs").iterdir()
        assert groups_in(cli("stacks", run).stdout) == {
            "trainer 2": ["holds_the_gil"],
            "trainer 0; trainer 1": ["waits_for_it"],
            "its controller": [],
        }
    assert cli("logs", run, "--role", "trainer", "--rank", 1).stdout == "customized\nI am 1\n"


BUSY = """
    import pathlib, sys, time, actorrt

    def a_function_with_a_long_name(name):
        print("in", name)
        pathlib.Path(name).touch() or time.sleep(100)

    def quick():
        print("quick has run")

    class Store:
        pass

    with actorrt.init(num_cpus=2):
        store = actorrt.block(actorrt.options(name="store").spawn(Store))
        slow = actorrt.submit(a_function_with_a_long_name, sys.argv[1])
        while not pathlib.Path(sys.argv[1]).exists():
            time.sleep(0.01)
        actorrt.block(actorrt.options(num_cpus=0.5).submit(quick))
        print("ready", file=sys.stderr)
        while not slow.done():  # So that the idle worker is kept.
            time.sleep(0.5)
            actorrt.block(actorrt.options(num_cpus=0.5).submit(int))
"""


def test_the_private_clusters_of_two_scripts_are_shown_with_their_tasks(tmp_path):
    def words(*args):
        return " ".join(command(*args).output.split())

    with contextlib.ExitStack() as stack:
        scripts = [stack.enter_context(start_script(tmp_path, BUSY, name)) for name in ("one", "two")]
        for script in scripts:
            stack.callback(script.kill)
        assert [script.stderr.readline() for script in scripts] == ["ready\n"] * 2
        wait_until(lambda: words("status").count("1 idle") == 2)
        shown = words("status")
        assert shown.count("1 running a_function_with_a_long_name") == 2 and "quick" not in shown
        address = re.search(rf"script.py two` \(pid {scripts[1].pid}\) at (\S+):", shown)[1]
        for ambiguous in (["status", "--json"], ["logs", "store"]):
            assert address in (failed := command(*ambiguous)).stderr and failed.exit_code == 1
        with pytest.raises(actorrt.ActorrtError, match="No cluster was started"):
            actorrt.block(actorrt.init("auto"))

        stacks = command("stacks", "a_function_with_a_long_name").stdout
        assert stacks.count("Tasks in the private cluster of") == 2
        assert groups_in(stacks) == {
            "1 task(s) of a_function_with_a_long_name": ["a_function_with_a_long_name"]
        }
        assert words("logs", "a_function_with_a_long_name", "--address", address) == "in two"

        [keeper] = descendants(scripts[1].pid, "actorrt-keeper")
        os.kill(keeper, signal.SIGKILL)  # It leaves its record behind.
        scripts[1].wait()
        assert words("logs", "quick") == "quick has run"
        actors = json.loads(command("status", "--json").stdout)["actors"]
        assert [it["function"] for it in actors if it["is_task_worker"]].count(
            "a_function_with_a_long_name"
        ) == 1


def stuck_trial(config):
    say(f"x is {config['x']}")
    open(config["gate"] + str(config["x"]), "w").close() or ctypes.CDLL(None).pause()
    say("woken")
    wait_for_file(config["gate"])
    say("through")


async def test_a_private_clusters_trials_are_read_and_followed(cluster, tmp_path):
    await actorrt.options(name="idle").spawn(Plain)
    space = {"x": tune.grid_search([0, 1]), "gate": str(tmp_path / "gate")}
    sweep = asyncio.ensure_future(tune.run(stuck_trial, space, name="s", progress=False))
    await until(lambda: len(list(tmp_path.glob("gate?"))) == 2)
    shown = groups_in((await ask("stacks", "s")).stdout)
    assert shown == {"trial 00000; trial 00001": ["stuck_trial"], "its controller": []}
    with started("logs", "s", "--trial", 1, "--follow") as follower:
        assert [await asyncio.to_thread(follower.stdout.readline) for _ in "12"] == ["x is 1\n", "woken\n"]
        (tmp_path / "gate").touch()
        assert await asyncio.to_thread(follower.stdout.readline) == "through\n"
        follower.send_signal(signal.SIGINT)
        assert (follower.wait(), follower.stderr.read()) == (130, "")
    await sweep
    assert "has no process here" in (await ask("stacks", "s", check=False)).stderr
    await actorrt.shutdown()
    assert cli("logs", "s", "-n", 1).stdout == "(trial 00000) through\n(trial 00001) through\n"
    assert "There are logs of trial 00000, trial 00001." in cli("logs", "s", "--trial", 2, check=False).stderr


class Learner:
    def __init__(self):
        say(f"I am {actorrt.context().rank}")

    def wait(self, gate):
        if actorrt.context().rank != 1:
            open(f"{gate}{actorrt.context().rank}", "w").close() or wait_for_file(gate)


async def test_a_group_is_shown_as_one_thing_with_its_ranks(cluster, tmp_path):
    group = await actorrt.options(name="learners", num_cpus=1).spawn_group(3, Learner)
    waiting = group.wait(str(tmp_path / "gate"))
    await until(lambda: len(list(tmp_path.glob("gate?"))) == 2)
    shown = command("status").stdout
    group_id = re.search(r"(\w+)  Learner 'learners': 3 member\(s\), each with 1 CPU", shown)[1]
    assert "ranks 0-2 alive on" in shown and "Actors" not in shown and "Placement groups" not in shown
    for target in ("learners", "Learner", group_id):
        assert sorted(re.findall(r"I am (\d)", command("logs", target).stdout)) == ["0", "1", "2"]
    assert command("logs", "learners", "--rank", 1).stdout == "I am 1\n"
    assert "There are logs of ranks 0-2." in command("logs", "learners", "--rank", 3).stderr
    stacks = groups_in(command("stacks", "learners").stdout)
    assert stacks.pop(f"Learner group {group_id} rank 1") == []
    assert {calls[-1] for calls in stacks.values()} == {"wait"}
    (tmp_path / "gate").touch()
    await waiting


def colourful(config):
    say(f"\x1b[31m{actorrt.context().rank}\x1b]0;title\x07", "10%\r100%")


async def test_a_pipe_gets_a_log_as_it_is_and_a_terminal_only_its_colours(cluster):
    await train.run(colourful, num_workers=2, name="t", progress=False)
    with started("logs", "t", "--rank", 1, text=False) as piped:
        assert piped.stdout.read() == b"\x1b[31m1\x1b]0;title\x07\n10%\r100%\n"
    ours, theirs = pty.openpty()
    with started("logs", "t", "--rank", 1, stdout=theirs) as process:
        assert process.wait() == 0
    assert os.read(ours, 1000) == b"\x1b[31m1\\x1b]0;title\\x07\x1b[0m\r\n100%\r\n"
    os.close(ours), os.close(theirs)


async def test_an_actors_log_follows_it_to_another_node_and_outlives_it():
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=0)
        first = await cluster.add_node(num_cpus=1)
        await actorrt.init()
        actor = await actorrt.options(name="mover", num_cpus=1, max_restarts=1, max_retries=1).spawn(Plain)
        await actor.run(say, "one")
        with started("logs", "mover", "-f") as follower:
            assert await asyncio.to_thread(follower.stdout.readline) == "one\n"
            await cluster.add_node(num_cpus=1)
            await cluster.remove_node(first)
            await actor.run(say, "two", "three")
            [listed] = (await overview())["actors"]
            await actorrt.kill(actor)
            assert await asyncio.to_thread(follower.stdout.read) == "two\nthree\n"
            assert follower.wait() == 0
        assert (await ask("logs", listed["id"][:6], "--tail", 1)).stdout == "three\n"
        assert "Actors: 'mover'." in (await ask("logs", "other", check=False)).stderr


def test_a_node_keeps_the_logs_of_the_latest_ended_actors(tmp_path, monkeypatch):
    monkeypatch.setattr(actor_logs, "ENDED_LOGS_MAX", 2)
    logs = actor_logs.ActorLogs(str(tmp_path))
    for name in ("a.log", "a.log.1", "b.log", "c.log"):
        (tmp_path / name).touch()
    for actor_id in ("a", "b", "silent", "c"):
        logs.on_ended({"id": actor_id})
    assert (list(logs.ended), sorted(os.listdir(tmp_path))) == (["b", "c"], ["b.log", "c.log"])
    assert logs.path_of("../a") is None
