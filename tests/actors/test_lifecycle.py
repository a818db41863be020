import asyncio
import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys

import pytest
from jupyter_client.manager import start_new_kernel

import actorrt
from tests.support import descendants, is_gone, run_script, start_script, until, wait_until
from tests.workers import Plain

UNGUARDED = """
    import os, subprocess, sys, time
    import actorrt
    from actorrt import block

    class Parent:
        def start(self, data):
            self.data = data
            subprocess.Popen(["sleep", "600"], start_new_session=True)

    block(actorrt.init())
    ref = block(actorrt.put(bytes(1 << 20)))
    for _ in range(2):
        block(block(actorrt.spawn(Parent)).start(bytes(1 << 20)))
    print("ready", flush=True)
    exec(sys.stdin.readline())
"""


def sockets():
    with open("/proc/net/unix") as table:
        return {line.split()[6] for line in table if "@actorrt" in line}


def sockets_of(pids):
    links = (os.readlink(fd) for pid in pids for fd in os.scandir(f"/proc/{pid}/fd"))
    return {link[len("socket:[") : -1] for link in links if link.startswith("socket:")} & sockets()


@pytest.mark.parametrize(
    "ending",
    [
        "pass",
        "1 / 0",
        "os._exit(1)",
        "os.kill(os.getpid(), 2); time.sleep(600)",
        "os.kill(os.getpid(), 15)",
        "os.killpg(0, 9)",
    ],
)
def test_a_script_needs_no_guard_and_leaves_nothing_however_it_ends(tmp_path, ending):
    (scratch := tmp_path / "tmp").mkdir()
    shared_memory = set(os.listdir("/dev/shm"))
    with start_script(
        tmp_path, UNGUARDED, env={"TMPDIR": str(scratch)}, stdin=subprocess.PIPE, start_new_session=True
    ) as script:
        assert script.stdout.readline() == "ready\n"
        pids = descendants(script.pid)
        listening = sockets_of(pids)
        assert len(descendants(script.pid, "sleep")) == 2
        assert listening
        assert os.listdir(scratch)
        assert script.communicate(ending + "\n")[0] == ""
    wait_until(lambda: all(map(is_gone, pids)))
    assert not listening & sockets()
    assert not os.listdir(scratch)
    assert set(os.listdir("/dev/shm")) <= shared_memory


@pytest.mark.parametrize("victims", [["keeper"], ["node"], ["node", "templ"], ["keeper", "node", "head"]])
def test_everything_beneath_a_killed_process_ends_and_a_fresh_start_works(tmp_path, victims):
    (scratch := tmp_path / "tmp").mkdir()
    with start_script(tmp_path, UNGUARDED, env={"TMPDIR": str(scratch)}, stdin=subprocess.PIPE) as script:
        assert script.stdout.readline() == "ready\n"
        pids = descendants(script.pid)
        doomed = [pid for victim in victims for pid in descendants(script.pid, f"actorrt-{victim}")]
        for signal_number in (signal.SIGSTOP, signal.SIGKILL):  # So that none can clean up for another.
            for pid in doomed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal_number)
        wait_until(lambda: all(map(is_gone, pids)))
        script.communicate("block(actorrt.init()); block(actorrt.spawn(Parent))\n")
    assert script.returncode == 0
    assert not os.listdir(scratch)


async def test_calls_fail_when_the_daemon_is_killed(tmp_path):
    await actorrt.init()
    actor = await actorrt.spawn(Plain)
    pending = actor.hold(tmp_path / "never")
    os.kill(*descendants(name="actorrt-node"), signal.SIGKILL)
    with pytest.raises(actorrt.ActorDied, match="daemon died"):
        await pending
    with pytest.raises(actorrt.ActorrtError, match="daemon died"):
        await actorrt.spawn(Plain)


def test_handles_outlive_event_loops():
    async def start():
        await actorrt.init()
        return await actorrt.spawn(Plain)

    async def add():
        return await counter.add()

    counter = asyncio.run(start())
    assert [asyncio.run(add()), actorrt.block(counter.add()), asyncio.run(add())] == [1, 2, 3]
    assert actorrt.block(asyncio.gather(counter.add(), counter.add())) == [4, 5]


def test_a_caller_may_use_uvloop():
    import uvloop

    async def main():
        async with actorrt.init():
            counter = await actorrt.spawn(Plain)
            return await asyncio.gather(counter.add(), counter.add())

    assert uvloop.run(main()) == [1, 2]


def test_block_times_out_and_the_actor_stays_usable(tmp_path):
    actorrt.block(actorrt.init())
    actor = actorrt.block(actorrt.spawn(Plain))
    with pytest.raises(TimeoutError):
        actorrt.block(actor.hold(tmp_path / "gate"), timeout=0.01)
    (tmp_path / "gate").touch()
    assert actorrt.block(actor.add()) == 1


def test_a_forked_caller_can_use_its_handles_and_does_not_end_the_cluster():
    actorrt.block(actorrt.init())
    counter = actorrt.block(actorrt.options(name="counter").spawn(Plain))
    actorrt.block(counter.add())

    def use():
        actorrt.block(counter.add())
        actorrt.block(actorrt.block(actorrt.get_actor("counter")).add())

    child = multiprocessing.get_context("fork").Process(target=use)
    child.start()
    child.join()
    assert actorrt.block(counter.add()) == 4


async def test_a_second_init_joins_the_first_or_is_refused():
    async with actorrt.init(num_cpus=2):
        actor = await actorrt.spawn(Plain)
        async with actorrt.init(num_cpus=2):
            assert await actor.add() == 1
        with pytest.raises(ValueError, match=r"already called init\(num_cpus=2\)"):
            await actorrt.init(num_cpus=3)
        assert await actor.add() == 2
    assert descendants() == []
    with pytest.raises(actorrt.ActorDied):
        await actor.add()
    with pytest.raises(actorrt.ActorrtError, match=r"actorrt.init\(\)"):
        await actorrt.spawn(Plain)


async def test_a_cancelled_init_leaves_nothing():
    async def start():
        await actorrt.init()

    starting = asyncio.create_task(start())
    await until(descendants)
    starting.cancel()
    await asyncio.wait([starting])
    assert descendants() == []


def test_workers_resolve_files_and_modules_as_the_script_does(tmp_path):
    (code := tmp_path / "code").mkdir()
    (code / "sibling.py").write_text("VALUE = 'sibling'")
    (tmp_path / "later").mkdir()
    for folder in (tmp_path, tmp_path / "later"):
        (folder / "data.csv").write_text(folder.name)
    source = """
        import os, actorrt
        from actorrt import block

        def make(suffix):
            class Reader:
                def read(self):
                    import sibling
                    print("printed last")
                    return open("./data.csv").read(), sibling.VALUE + suffix
            return Reader

        block(actorrt.init())
        os.chdir("later")
        assert block(block(actorrt.spawn(make("!"))).read()) == ("later", "sibling!")
    """
    assert run_script(code, source, cwd=tmp_path).stdout.endswith(") printed last\n")


def test_classes_and_closures_from_a_notebook_work():
    manager, client = start_new_kernel()
    try:

        def run(cell):
            printed = []
            reply = client.execute_interactive(
                cell,
                timeout=60,
                output_hook=lambda message: printed.append(message["content"].get("text", "")),
            )
            return reply["content"].get("evalue") or "".join(printed)

        run("import actorrt\nawait actorrt.init()\nscale = 3\nclass A:\n  def f(self, g): return g(scale)")
        run("a = await actorrt.spawn(A)")
        assert run("print(await a.f(lambda x: x * scale))") == "9\n"
        assert "await" in run("actorrt.block(a.f(str))")
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_importing_the_package_imports_nothing_else():
    code = "import sys; before = set(sys.modules); import actorrt; print(sorted(set(sys.modules) - before))"
    loaded = eval(subprocess.check_output([sys.executable, "-c", code]))
    assert [name for name in loaded if not name.startswith(("importlib", "warnings"))] == [
        "actorrt",
        "actorrt.version",
    ]


def test_every_public_name_resolves():
    assert all(getattr(actorrt, name) for name in actorrt.__all__)
