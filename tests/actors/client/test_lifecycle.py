import asyncio
import contextlib
import multiprocessing
import os
import queue
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import actorrt
from tests.kernels import running_kernel
from tests.support import descendants, is_gone, run_script, start_script, wait_until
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
    links = []
    for fd in (fd for pid in pids for fd in os.scandir(f"/proc/{pid}/fd")):
        with contextlib.suppress(FileNotFoundError):  # It was closed after the listing.
            links.append(os.readlink(fd))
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
    # The folder is the whole host's: what tests alongside have put there goes again, and a leak stays.
    new = set(os.listdir("/dev/shm")) - shared_memory
    wait_until(lambda: new.isdisjoint(os.listdir("/dev/shm")), timeout=90)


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
    with pytest.raises(actorrt.ActorDied, match="The daemon was killed by SIGKILL"):
        await pending
    with pytest.raises(actorrt.ActorrtError, match="The daemon was killed by SIGKILL"):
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


@pytest.mark.parametrize("processes", [1, 3])
async def test_a_cancelled_init_leaves_nothing(processes):
    async def start():
        await actorrt.init()

    starting = asyncio.create_task(start())
    await asyncio.sleep(0)
    wait_until(lambda: len(descendants()) >= processes)  # Without a turn of the loop, in which it could end.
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


INTERRUPTED_CELL = """
await a.f(str)
kernels = signal.getsignal(signal.SIGINT)
def interrupt():
    while signal.getsignal(signal.SIGINT) is kernels:
        time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGINT)
threading.Thread(target=interrupt).start()
try:
    block(actorrt.wait([slow]))
except KeyboardInterrupt:
    print("interrupted")
"""


def test_a_notebook_sends_its_classes_blocks_and_ends_actors_that_it_has_dropped(tmp_path):
    with running_kernel(tmp_path) as (_, client):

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
        assert run("print(actorrt.block([a.f(str)]) == [await a.f(str)])") == "True\n"
        run("import asyncio, os, signal, threading, time\nfrom actorrt import block")
        assert run("print(block(asyncio.gather(actorrt.put(1), a.f(str)))[1])") == "3\n"
        assert run("print(*map(block, asyncio.as_completed([a.f(str)])))") == "3\n"
        assert run("print(block([asyncio.create_task(asyncio.sleep(0, 1)), a.f(str)]))") == "[1, '3']\n"
        assert "await x" in run("async def nested(): block(a.f(str))\nawait nested()")

        # Only the last of these is neither passed on, named, in use, nor the owner of a value.
        run("made = block([actorrt.options(name=n).spawn(A) for n in [None, 'named', *[None] * 4]])")
        run("pids = block([it.f(lambda _: os.getpid()) for it in made])\nmethod = made[2].f")
        run("block(a.f(lambda _, kept=made[0]: 0))\nref = block(made[3].f(lambda x: block(actorrt.put(x))))")
        run("slow = made[4].f(lambda _: os.kill(os.getpid(), signal.SIGSTOP))\ndel made")
        pids = eval(run("print(pids)"))
        wait_until(lambda: is_gone(pids[5]))
        assert (
            run("print(block([method(str), actorrt.get(ref)]), len(block(actorrt.actors())))")
            == "['3', 3] 6\n"
        )
        assert run(INTERRUPTED_CELL) == "interrupted\n"
        wait_until(lambda: psutil.Process(pids[4]).status() == psutil.STATUS_STOPPED)
        os.kill(pids[4], signal.SIGCONT)
        assert run("print(block(slow))\ndel method") == "None\n"
        wait_until(lambda: is_gone(pids[2]) and is_gone(pids[4]))
        assert not any(is_gone(pids[index]) for index in (0, 1, 3))


def test_importing_the_package_imports_only_what_makes_its_names_lazy():
    code = "import sys; before = set(sys.modules); import actorrt; print(sorted(set(sys.modules) - before))"
    loaded = eval(subprocess.check_output([sys.executable, "-c", code]))
    assert [name for name in loaded if not name.startswith(("importlib", "warnings"))] == [
        *("actorrt", "actorrt._util", "actorrt._util.lazy_exports", "actorrt._util.startup"),
        *("actorrt.version", "gc"),
    ]


def test_every_public_name_resolves():
    assert all(getattr(actorrt, name) for name in actorrt.__all__)


def test_calls_that_a_script_never_waits_for_are_served_all_the_same(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("ACTORRT_MAX_BACKLOG_BYTES", str(3 << 20))
    actorrt.block(actorrt.init())
    sink = actorrt.block(actorrt.options(max_restarts=1).spawn(Plain))
    pid = actorrt.block(sink.pid())
    for _ in range(10):
        wait_until(sink.run(len, bytes(1 << 20)).done)
    sink.add("text")
    wait_until(lambda: "unsupported operand" in caplog.text)

    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    sink.run((tmp_path / "arrived").touch)
    wait_until((tmp_path / "arrived").exists)


def test_one_thread_may_block_on_the_calls_of_another():
    actorrt.block(actorrt.init())
    counter, calls = actorrt.block(actorrt.spawn(Plain)), queue.Queue()
    with ThreadPoolExecutor(2) as pool:
        consumers = [pool.submit(lambda: [actorrt.block(calls.get()) for _ in range(500)]) for _ in range(2)]
        for _ in range(1000):
            calls.put(counter.add())
        assert sorted(n for consumer in consumers for n in consumer.result()) == list(range(1, 1001))


def test_a_timeout_ends_one_threads_wait_and_a_cancellation_every_threads(tmp_path):
    def wait(call, timeout):
        try:
            actorrt.block(call, timeout)
        except (TimeoutError, asyncio.CancelledError) as error:
            return type(error)

    actorrt.block(actorrt.init())
    call = actorrt.block(actorrt.spawn(Plain)).hold(tmp_path / "never")
    with ThreadPoolExecutor(2) as pool:
        patient = pool.submit(wait, call, None)
        try:
            assert pool.submit(wait, call, 0.1).result() is TimeoutError and not patient.done()
        finally:
            call.cancel()
        assert patient.result() is asyncio.CancelledError
        assert pool.submit(wait, call, None).result() is asyncio.CancelledError


def test_ctrl_c_under_block_neither_repeats_nor_loses_a_call(tmp_path):
    source = """
        import os, random, signal, threading, actorrt
        from actorrt import block

        class Log:
            def __init__(self):
                self.seen = []
            def note(self, n, data):
                self.seen.append(n)
            def read(self):
                return self.seen

        signal.signal(signal.SIGINT, signal.default_int_handler)
        block(actorrt.init())
        log, n, rng = block(actorrt.spawn(Log)), 0, random.Random(0)
        for round in range(150):
            data, others = bytes(rng.choice([1, 260_000, 300_000])), []
            try:
                threading.Timer(rng.uniform(0, 0.005), os.kill, [os.getpid(), signal.SIGINT]).start()
                while True:
                    others.append(log.note(n := n + 1, data))
                    block(log.note(n := n + 1, data))
            except KeyboardInterrupt:
                pass
            for call in others:
                block(call, timeout=20)
        seen = block(log.read())
        assert len(seen) > 150 and seen == sorted(set(seen))
    """
    run_script(tmp_path, source)


def test_a_scripts_definitions_work_with_caches_and_plain_pickle(tmp_path):
    source = """
        import collections, functools, io, multiprocessing, torch, actorrt
        from actorrt import block

        Row = collections.namedtuple("Row", "x")

        class Net(torch.nn.Linear):
            pass

        def square(x):
            return x * x

        @functools.cache
        def fib(n):
            return n if n < 2 else fib(n - 1) + fib(n - 2)

        def logged(method):
            return functools.wraps(method)(lambda self: method(self))

        class User:
            @functools.cached_property
            def big(self):
                return fib(80)
            @logged
            def items(self):
                yield self.big
            def use(self):
                torch.save(Net(1, 1), io.BytesIO())
                [batch] = torch.utils.data.DataLoader([Row(3)], num_workers=1, timeout=30)
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    return pool.map(square, batch.x.tolist())
            def echo(self, value):
                return value

        block(actorrt.init())
        user = block(actorrt.spawn(User))
        assert block(user.use()) == [9]
        assert block(anext(user.items())) == fib(80)

        big = torch.arange(1 << 20, dtype=torch.float32).reshape(4, 16, 128, 128)
        last = big.contiguous(memory_format=torch.channels_last)
        kinds = [big, last, big[1, ::2], big[0, 0, 0, 5], big.bfloat16(), big > 9]
        kinds += [torch.nn.Parameter(big), big[:0]]
        for tensor in [*kinds, big.cfloat().conj(), big.to_sparse(), big.clone().requires_grad_()]:
            for copy in (block(user.echo(tensor)), block(actorrt.get(block(actorrt.put(tensor))))):
                assert (type(copy), copy.requires_grad) == (type(tensor), tensor.requires_grad)
                torch.testing.assert_close(copy, tensor, rtol=0, atol=0)
        assert block(user.echo(last)).stride() == last.stride()
        assert block(user.echo(big[0, 0, 0, :10])).untyped_storage().nbytes() == 40
    """
    run_script(tmp_path, source)


def test_many_large_values_in_flight_need_few_descriptors(tmp_path):
    source = """
        import asyncio, os, resource, time, actorrt

        class Keeper:
            kept = []
            def wait(self):
                while not os.path.exists("go"):
                    time.sleep(0.005)
            def keep(self, data):
                self.kept.append(data)
                return data

        async def main():
            import numpy as np
            async with actorrt.init():
                actor = await actorrt.spawn(Keeper)
                await actor.keep(0)
                calls = [actor.wait(), *[actor.keep(np.full(40_000, n)) for n in range(400)]]
                open("go", "w").close()
                assert [array[-1] for array in (await asyncio.gather(*calls))[1:]] == list(range(400))
                assert [(await actor.keep(np.full(40_000, n)))[0] for n in range(300)] == list(range(300))

        resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))
        asyncio.run(main())
    """
    run_script(tmp_path, source)


def test_a_caller_that_blocks_signals_can_still_shut_down(tmp_path):
    source = """
        import signal, actorrt
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGCHLD])
        actorrt.block(actorrt.init())
        actorrt.block(actorrt.shutdown(), timeout=30)
    """
    run_script(tmp_path, source)
