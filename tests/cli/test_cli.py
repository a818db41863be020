import asyncio
import json
import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import actorrt
from actorrt.cluster import registry
from actorrt.gang.rank.ports import claim_port
from tests.support import cli, descendants, is_gone, overview, run_script, until, wait_until
from tests.workers import Mixed, Plain

NOT_A_PAIR = "Label string is not a key-value pair"


@pytest.fixture(autouse=True)
def stop_everything(isolated):
    yield
    actorrt.block(actorrt.shutdown())
    for address in {entry.address for entry in registry.running()}:
        cli("stop", "--address", address)


def start_head(*flags, **options):
    return re.search(r"actorrt start --address (\S+)", cli("start", "--head", *flags, **options).stdout)[1]


def status(*flags):
    return json.loads(cli("status", "--json", *flags).stdout)


def processes_of(address):
    return [pid for e in registry.running() if e.address == address for pid in (e.pid, *descendants(e.pid))]


async def test_start_join_look_and_stop(tmp_path):
    (tmp_path / "labels.yaml").write_bytes(b"\xef\xbb\xbf# ours\r\nregion: eu\r\nversion: 1.10\r\n")
    started = cli(
        "start", "--head", "--port", 0, "--num-cpus", 2, "--labels", "gpu_type=A100,region=us"
    ).stdout
    address = re.search(r'actorrt.init\("(.*?)"\)', started)[1]
    flags = [
        "--resources",
        '{"a": 2}',
        "--labels-file",
        tmp_path / "labels.yaml",
        "--labels",
        '{"region":"ap"}',
    ]
    cli("start", "--address", address.replace("127.0.0.1", "localhost"), "--num-cpus", 1, *flags)
    cli("start", "--address", "auto", "--num-cpus", 0, "--labels={}")

    await actorrt.init("auto")
    nodes = await actorrt.nodes()
    expected = [{"gpu_type": "A100", "region": "us"}, {"region": "ap", "version": "1.10"}, {}]
    assert [node.labels for node in nodes] == [
        {**labels, "actorrt.io/node-id": node.id} for labels, node in zip(expected, nodes, strict=True)
    ]
    await actorrt.options(name="odd\x1b[2J\nname", resources={"a": 2}, env={"ACTORRT_START": "cold"}).spawn(
        Plain
    )
    queued = asyncio.create_task(actorrt.options(resources={"a": 1}).spawn(Plain))

    async def is_queued():
        return (await overview())["waiting"]

    await until(is_queued)
    shown = cli("status").stdout
    for words in (
        "3 node(s)",
        "2/2 a",
        "region=ap",
        r"odd\x1b[2J\nname",
        "needs {a: 1}",
        "ACTORRT_START is cold",
    ):
        assert words in shown
    assert [(actor["state"], actor["node_id"]) for actor in status()["actors"]] == [
        ("alive", nodes[1].id),
        ("waiting", None),
    ]

    pids = processes_of(address)
    cli("stop")
    assert all(map(is_gone, pids))
    with pytest.raises(actorrt.ActorrtError, match="cluster was stopped"):
        await queued
    assert {path.name: path.read_text() for path in Path(registry.host_dir()).iterdir()} == {}
    assert "No cluster" in cli("stop").stdout
    assert "actorrt start --head" in cli("status", check=False).stderr
    with pytest.raises(actorrt.ActorrtError, match="actorrt start --head"):
        await actorrt.init("auto")


@pytest.mark.parametrize("force", [[], ["--force"]])
async def test_four_clusters_start_at_once_and_stopping_one_spares_the_rest(force):
    with ThreadPoolExecutor(4) as pool:
        doomed, *spared = pool.map(lambda _: start_head(), range(4))
    assert len({doomed, *spared}) == 4
    async with actorrt.init(doomed):
        await (await actorrt.options(detached=True).spawn(Plain)).run(
            lambda: subprocess.Popen(["sleep", "600"]).pid
        )
    await actorrt.init(spared[0])
    actor, pids = await actorrt.spawn(Plain), processes_of(doomed)

    ambiguous = cli("stop", check=False)
    assert ambiguous.returncode
    assert all(address in ambiguous.stderr for address in (doomed, *spared))
    cli("stop", "--address", doomed.replace("127.0.0.1", "localhost"), *force)
    assert all(map(is_gone, pids))
    assert await actor.add() == 1
    assert {entry.address for entry in registry.running()} == set(spared)


def test_a_port_that_is_taken_is_named():
    address = start_head("--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        port = holder.getsockname()[1]
        for role in (["--head"], ["--address", address]):
            result = cli("start", *role, "--port", port, check=False)
            assert result.returncode
            assert f"Port {port} " in result.stderr
    assert len(registry.running()) == 1


@pytest.mark.parametrize(
    ("flags", "start", "cause"),
    [
        (["--head", "--labels=xxx"], f"{NOT_A_PAIR}.", "'xxx'"),
        (["--head", '--labels={"gpu_type":1}'], f"{NOT_A_PAIR}.", "not a string"),
        (["--head", '--labels={"actorrt.io/node-id":"111"}'], f"{NOT_A_PAIR} that you may set", "reserved"),
        (["--head", "--labels=actorrt.io/x=1"], f"{NOT_A_PAIR} that you may set", "reserved"),
        (["--head", "--labels-file=absent.yaml"], "Cannot read", "absent.yaml"),
        (["--head", "--resources=a=2"], "--resources takes", "JSON"),
        (["--head", "--num-cpus=-1"], "The amount of CPU", "at least 0"),
        (["--address", "nonsense"], "'nonsense' is not an address", "host:port"),
        ([], "Usage", "either --head"),
    ],
)
def test_a_mistake_is_a_short_message_and_starts_nothing(flags, start, cause):
    result = cli("start", *flags, check=False)
    assert result.returncode
    assert result.stderr.startswith(start)
    assert cause in result.stderr
    assert descendants() == []


def test_joining_what_cannot_be_joined_says_why(tmp_path):
    address = start_head("--port", 0)
    assert (
        "ACTORRT_TOKEN" in cli("start", "--address", address, env={"ACTORRT_TOKEN": "x"}, check=False).stderr
    )
    assert (
        "no token"
        in cli("start", "--address", address, env={"ACTORRT_HOME": str(tmp_path)}, check=False).stderr
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert (
            "refused" in cli("start", "--address", f"127.0.0.1:{closed.getsockname()[1]}", check=False).stderr
        )

    for disguise in (
        "actorrt.version.__version__ = '0.0.1'",
        "sys.version_info = types.SimpleNamespace(major=3, minor=99)",
    ):
        preamble = (
            f"import sys, types, asyncio, click, actorrt, msgpack; real = sys.version_info; {disguise}\n"
        )
        preamble += "import actorrt.wire.messages; sys.version_info = real\n"
        joins = (f"actorrt.block(actorrt.init({address!r}))", "import actorrt.__main__")
        for join in joins:
            stderr = run_script(tmp_path, preamble + join, "start", "--address", address, check=False).stderr
            assert re.search(
                r"The cluster runs actorrt \S+ on Python 3\.\d+, but this is .*(0\.0\.1|3\.99)", stderr
            )
    assert len(status()["nodes"]) == 1


def test_a_node_pinned_to_one_core_offers_one_and_says_why():
    core = min(os.sched_getaffinity(0))
    started = cli("start", "--head", "--port", 0, preexec_fn=lambda: os.sched_setaffinity(0, {core}))
    assert "1 CPU (CPU affinity)" in started.stdout
    assert status()["nodes"][0]["sources"]["CPU"] == "CPU affinity"


async def test_a_detached_actor_outlives_its_caller_with_that_callers_surroundings(tmp_path):
    start_head("--port", 0, cwd="/")
    (tmp_path / "data.csv").write_text("data")
    (tmp_path / "sibling.py").write_text("VALUE = 'sibling'")
    source = """
        import os, actorrt
        from actorrt import block, tune

        class Reader:
            def read(self):
                import sibling
                return open("./data.csv").read(), sibling.VALUE, os.environ["FROM_CALLER"]
            def crash(self):
                os._exit(1)

        block(actorrt.init("auto"))
        results = block(tune.run(lambda config: {"seen": Reader().read()[1]}, {}, storage="./results"))
        assert results[0].last_result["seen"] == "sibling" and os.listdir("results")
        block(actorrt.options(name="owned").spawn(Reader))
        block(actorrt.options(name="kept", detached=True, max_restarts=1).spawn(Reader))
        os.kill(os.getpid(), 9)
    """
    assert run_script(tmp_path, source, env={"FROM_CALLER": "yes"}, check=False).returncode == -9
    wait_until(lambda: [actor["name"] for actor in status()["actors"]] == ["kept"])
    await actorrt.init("auto")
    kept = await actorrt.get_actor("kept")
    with pytest.raises(actorrt.ActorDied):
        await kept.crash()
    assert await kept.read() == ("data", "sibling", "yes")


async def test_a_drained_node_takes_nothing_new_and_its_actors_move_for_free(tmp_path):
    address = start_head("--port", 0, "--num-cpus", 1)
    cli("start", "--address", address, "--num-cpus", 4, "--labels", "old=yes")
    await actorrt.init("auto")
    stays, leaves = await actorrt.nodes()
    prefers_old = actorrt.options(label_selector=[{"old": "yes"}, {}], max_restarts=1)
    moving = await prefers_old.spawn(Plain)
    pending = (await actorrt.options(num_cpus=2).spawn(Mixed)).forever()

    assert stays.id in cli("drain", "nothing", check=False).stderr
    assert "several" in cli("drain", socket.gethostname(), check=False).stderr
    assert "2 actor(s)" in cli("drain", leaves.id[:8], "--grace", 600, "--no-wait").stdout
    assert (await (await prefers_old.spawn(Plain)).run(actorrt.context)).node_id == stays.id
    assert (await moving.run(actorrt.context)).node_id == leaves.id
    assert [node["state"] for node in status()["nodes"]] == ["alive", "draining"]

    assert "has left" in cli("drain", leaves.id, "--grace", 0).stdout
    with pytest.raises(actorrt.ActorDied, match="its node is leaving"):
        await pending
    with pytest.raises(actorrt.ActorDied) as caught:
        await moving.run(os._exit, 1)
    assert caught.value.restarting
    assert (await moving.run(actorrt.context)).node_id == stays.id
    wait_until(lambda: len(registry.running()) == 1)


async def test_a_head_that_is_started_again_on_its_port_knows_its_cluster(tmp_path):
    port = claim_port()
    address = start_head("--port", port, "--num-cpus", 0)
    [head] = registry.running()
    cli(
        "start",
        "--address",
        address,
        "--num-cpus",
        2,
        env={"ACTORRT_HOME": str(tmp_path), "ACTORRT_TOKEN": token()},
    )
    await actorrt.init(address)
    actor = await actorrt.options(name="kept", num_cpus=1).spawn(Plain)
    pids = [head.pid, *descendants(head.pid)]
    for signal_number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            os.kill(pid, signal_number)
    wait_until(lambda: all(map(is_gone, pids)))
    assert await actor.add() == 1

    start_head("--port", port, "--num-cpus", 0)
    assert await (await actorrt.get_actor("kept")).add() == 2
    assert [node.available.get("CPU") for node in await actorrt.nodes() if node.alive] == [1, None]
    await actorrt.options(num_cpus=1).spawn(Plain)
    cli("stop")  # The other node was started with another home, and leaves because it is told to.


def test_stop_warns_if_it_cannot_tell_the_other_hosts_and_clears_a_dead_heads_state():
    port = claim_port()
    address = start_head("--port", port)
    assert "Other hosts were not told" in cli("stop", env={"ACTORRT_TOKEN": "wrong"}).stderr
    for resumes in (False, True):
        assert ("Resuming" in cli("start", "--head", "--port", port).stderr) == resumes
        os.kill(registry.running()[0].pid, signal.SIGKILL)
        wait_until(lambda: not descendants())
    assert "state is deleted" in cli("stop", "--address", address).stdout
    assert not os.path.exists(registry.head_dir(address))


def token():
    with open(os.path.join(os.environ["ACTORRT_HOME"], "token")) as file:
        return file.read()


@pytest.mark.parametrize(
    ("signal_number", "code"), [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)]
)
def test_block_stays_until_it_is_signalled(signal_number, code):
    command = [sys.executable, "-m", "actorrt", "start", "--head", "--port", "0", "--block"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline().startswith("Started a cluster")
        assert len(status()["nodes"]) == 1
        process.send_signal(signal_number)
        process.communicate()
    assert process.returncode == code
    wait_until(lambda: not descendants())
    assert registry.running() == []
