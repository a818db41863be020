"""Tasks, as a plain script submits them."""

import asyncio
import functools
import os
import re
import signal
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

import actorrt
from actorrt import block, submit
from actorrt.tasks import pool
from actorrt.tasks.leased_worker import LeasedWorker
from actorrt.tasks.reader import ReplyReader
from tests.support import descendants, is_gone, run_script, start_script, until, wait_until

SCALE = 2
TABLE = {"offset": 0}


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 2}


def same(value=None):
    return value


def wait_for(path):
    """Says that it runs, and goes on until the test lets it."""
    path.with_suffix(".new").write_text(str(os.getpid()))
    path.with_suffix(".new").rename(path.with_suffix(".pid"))
    while not path.exists():
        time.sleep(0.002)
    return os.getpid()


def pid_of(path):
    wait_until(path.with_suffix(".pid").exists)
    return int(path.with_suffix(".pid").read_text())


def make_workers_quick():
    """After this, tasks wait in the workers and not only in the caller."""
    block([submit(same, number) for number in range(3000)])


class Holder:
    def ping(self):
        return "pong"

    def square(self, number):
        return block(submit(pow, number, 2))


def test_results_errors_and_calls_as_arguments(shared_cluster):
    async def later(value, *, times):
        await asyncio.sleep(0)
        return value * times

    def divide(a, b):
        return a / b

    nine = submit(pow, 3, 2)
    assert block([nine, submit(divide, nine, b=submit(same, 2)), submit(later, "a", times=2)]) == [
        9,
        4.5,
        "aa",
    ]
    assert block(submit(same, block(actorrt.spawn(Holder)).ping())) == "pong"
    assert isinstance(block(submit(same, block(actorrt.put(1)))), actorrt.ObjectRef)
    link = 0
    for _ in range(2000):
        link = submit(lambda value: value + 1, link)
    assert block(link) == 2000

    with pytest.raises(ZeroDivisionError) as raised:
        block(submit(same, submit(divide, 1, 0)))
    assert "in divide" in str(raised.value.__cause__)
    assert "tasks/worker.py" not in str(raised.value.__cause__)
    with pytest.raises(actorrt.RemoteError, match="SystemExit"):
        block(submit(sys.exit, 3))
    with pytest.raises(TypeError, match=r"same's args\[0\]"):
        block(submit(same, threading.Lock()))
    with pytest.raises(TypeError, match="allocate_lock's result"):
        block(submit(threading.Lock))
    with pytest.raises(TypeError, match="takes a function"):
        submit(same(3))
    with pytest.raises(ValueError, match="max_restarts is an option of actors"):
        actorrt.options(max_restarts=1).submit(same)
    with pytest.raises(ValueError, match="timeout is an option of tasks"):
        block(actorrt.options(timeout=1).spawn(Holder))
    with pytest.raises(actorrt.Unschedulable, match=r"Task needs \{CPU: 3\}"):
        block(actorrt.options(num_cpus=3).submit(same))


def test_workers_are_reused_from_any_thread_and_need_no_head(cluster, tmp_path):
    pair = [submit(wait_for, tmp_path / name) for name in "ab"]
    pids = {pid_of(tmp_path / name) for name in "ab"}
    for name in "ab":
        (tmp_path / name).touch()
    assert set(block(pair)) == pids

    async def in_a_loop():
        return await asyncio.gather(*[submit(os.getpid) for _ in range(100)])

    [head] = descendants(name="actorrt-head")
    os.kill(head, signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(4) as threads:
            assert set(threads.map(lambda _: block(submit(os.getpid)), range(200))) <= pids
        assert set(asyncio.run(in_a_loop())) <= pids
    finally:
        os.kill(head, signal.SIGCONT)
    isolated = actorrt.options(isolate=True)
    assert len(set(block([isolated.submit(os.getpid) for _ in range(6)])) - pids) == 6


def test_each_task_sees_the_program_as_it_was_when_submitted(shared_cluster, monkeypatch):
    def scaled(number):
        return number * SCALE

    def shifted(number):
        return number + TABLE["offset"]

    calls, array = [], np.zeros(300_000)
    for number in range(3):
        monkeypatch.setitem(globals(), "SCALE", number)
        monkeypatch.setitem(TABLE, "offset", number)
        monkeypatch.setenv("TASK_MODE", str(number))
        array[-1] = number
        calls += [
            submit(scaled, 10),
            submit(shifted, 10),
            submit(os.getenv, "TASK_MODE"),
            submit(np.sum, array),
        ]
    array[-1] = -1
    assert block(calls) == [0, 10, "0", 0, 10, 11, "1", 1, 20, 12, "2", 2]


def test_a_task_gets_its_own_copy_of_a_methods_object_and_of_a_partials_arguments():
    class Model:
        fits = 0

        def __call__(self):
            self.fits += 1
            return self.fits

    def append(items):
        items.append(None)
        TABLE["offset"] += 1
        return len(items), TABLE["offset"]

    with actorrt.init(num_cpus=1):
        for function in (Model(), Model().__call__, [0, 1].pop, functools.partial(Model())):
            assert block([submit(function) for _ in range(3)]) == [1, 1, 1]
        # A global lasts in its worker.
        assert [block(submit(functools.partial(append, []))) for _ in range(2)] == [(1, 1), (1, 2)]


def test_a_script_needs_no_init_and_its_modules_and_seeds_travel(tmp_path):
    (tmp_path / "settings.py").write_text("RATE = 0\ndef rate():\n    return RATE\n")
    script = """
        import sys
        import numpy as np
        import actorrt
        import settings

        def draw(_=None):
            return np.random.randint(1 << 30)

        calls = []
        for rate in (1, 2, 1):
            settings.RATE = rate
            calls += [actorrt.submit(settings.rate), actorrt.submit(lambda: settings.RATE)]
        assert actorrt.block(calls) == [1, 1, 2, 2, 1, 1]

        calls = []
        for digits in (2, 2, 3, 2):
            np.set_printoptions(precision=digits)
            calls.append(actorrt.submit(lambda: str(np.array([1 / 3]))))
        assert actorrt.block(calls) == ["[0.33]", "[0.33]", "[0.333]", "[0.33]"]

        np.random.seed(0)
        drawn = actorrt.block([actorrt.submit(draw) for _ in range(20)]) + list(actorrt.map(draw, range(20)))
        assert len(set(drawn)) == 40 and drawn[0] == draw()
        print(drawn)

        class Hog:
            pass

        [node] = actorrt.block(actorrt.nodes())
        hog = actorrt.block(actorrt.options(num_cpus=node.resources["CPU"]).spawn(Hog))
        if sys.argv[1:]:
            try:
                actorrt.block(actorrt.submit(draw))
            except actorrt.Unschedulable as error:
                sys.exit(0 if "holds the rest itself, in actor Hog" in str(error) else error)
            sys.exit("It ran on no CPU.")
    """
    first, second = run_script(tmp_path, script), run_script(tmp_path, script, "deadlock")
    assert (first.stdout, first.stderr) == (second.stdout, "")


def test_a_script_ends_quietly_with_tasks_that_wait_for_others(tmp_path):
    script = """
        import os, sys, time
        import actorrt

        def fork():
            if not (child := os.fork()):
                sys.exit(7)
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])

        assert actorrt.block(actorrt.submit(fork)) == 7
        calls = [actorrt.submit(str, actorrt.submit(time.sleep, 3600)) for _ in range(50)]
    """
    assert run_script(tmp_path, script).stderr == ""


def test_a_crash_costs_only_its_task_and_no_task_runs_twice(shared_cluster, tmp_path):
    def mark(path, number):
        with open(path, "a") as file:
            file.write(f"{number}\n")
        if number % 400 == 399:
            os.kill(os.getpid(), signal.SIGKILL)
        return number

    calls = [submit(mark, str(tmp_path / "runs"), number) for number in range(2000)]
    block(actorrt.wait(calls, num_returns=len(calls)))
    errors = {number: call.exception() for number, call in enumerate(calls) if call.exception()}
    assert list(errors) == [399, 799, 1199, 1599, 1999]
    assert {(type(error), error.signal) for error in errors.values()} == {(actorrt.ActorDied, 9)}
    assert "It was running mark" in str(errors[399])
    assert sorted(map(int, (tmp_path / "runs").read_text().split())) == list(range(2000))

    with pytest.raises(actorrt.ActorDied):
        block(actorrt.options(max_retries=2).submit(mark, tmp_path / "retried", 399))
    assert (tmp_path / "retried").read_text().split() == ["399"] * 3

    os.kill(idle := block(submit(os.getpid)), signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(idle))
    assert block(submit(os.getpid)) != idle

    # Large arguments that have left are not kept, so their task fails even if it had not started.
    os.kill(idle := block(submit(os.getpid)), signal.SIGSTOP)
    large = submit(np.sum, np.ones(1_000_000))
    os.kill(idle, signal.SIGKILL)
    with pytest.raises(actorrt.ActorDied):
        block(large)


def test_slow_cancelled_and_timed_out_tasks_hold_up_no_others(shared_cluster, tmp_path):
    make_workers_quick()
    before = [submit(same, number) for number in range(500)]
    slow = submit(wait_for, tmp_path / "slow")
    after = [submit(same, number) for number in range(500)]
    assert block(before + after) == [*range(500)] * 2

    other = submit(wait_for, tmp_path / "other")
    other_pid = pid_of(tmp_path / "other")
    never = submit((tmp_path / "never").touch)
    assert never.cancel()
    assert slow.cancel()
    wait_until(lambda: is_gone(pid_of(tmp_path / "slow")))

    timed = actorrt.options(timeout=0.3)
    with pytest.raises(TimeoutError, match=r"wait_for was killed after its timeout of 0.3 s"):
        block(timed.submit(wait_for, tmp_path / "timed"))
    wait_until(lambda: is_gone(pid_of(tmp_path / "timed")))
    (tmp_path / "other").touch()
    assert block(other) == other_pid
    assert not (tmp_path / "never").exists()


def test_tasks_that_wait_for_earlier_ones_do_not_take_all_the_workers(shared_cluster, tmp_path):
    def work(number):
        if number % 1000 == 10:
            time.sleep(0.06)  # The worker gives back the tasks behind this one.
        elif number % 1000 == 11:
            (tmp_path / str(number // 1000)).touch()
        elif number % 1000 > 11 and not number % 50:
            wait_until((tmp_path / str(number // 1000)).exists, timeout=10)
        return number

    assert list(actorrt.map(work, range(20_000))) == list(range(20_000))


def test_cancelling_stops_a_task_that_never_lets_go_of_the_gil(tmp_path):
    def spin(path):
        path.write_text(str(os.getpid()))
        re.match(r"(a*)*b", "a" * 100)

    with actorrt.init(num_cpus=1):
        make_workers_quick()
        calls = [submit(same, 0), submit(spin, tmp_path / "pid"), *[submit(same, 1) for _ in range(20)]]
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        calls.pop(1).cancel()
        assert block(calls) == [0] + [1] * 20


def test_tasks_and_actors_that_hold_every_cpu_can_wait_for_tasks(shared_cluster):
    def fibonacci(n):
        return n if n < 2 else sum(block([submit(fibonacci, n - 1), submit(fibonacci, n - 2)]))

    def create():
        return block(actorrt.put("kept")), block(actorrt.spawn(Holder))

    assert block([submit(fibonacci, 5), submit(fibonacci, 4), submit(fibonacci, 3)]) == [5, 3, 2]
    ref, actor = block(submit(create))
    # These take the CPUs of the idle workers, and what a task has created outlasts its worker.
    holders = block([actorrt.options(num_cpus=1).spawn(Holder) for _ in range(2)], timeout=8)
    assert block([holder.square(3) for holder in holders]) == [9, 9]
    assert block([actorrt.get(ref), actor.ping()]) == ["kept", "pong"]


def test_busy_workers_take_turns_with_other_work(shared_cluster):
    endless = actorrt.map(time.sleep, iter(lambda: 0.01, None))
    is_done = threading.Event()
    with ThreadPoolExecutor(1) as threads:
        next(endless)
        reading = threads.submit(lambda: any(is_done.is_set() for _ in endless))
        assert block(actorrt.options(num_cpus=2).submit(same, 1)) == 1
        is_done.set()
        assert reading.result()
    endless.close()


def test_a_worker_gives_way_even_if_asked_before_its_pool_knows_it(monkeypatch, tmp_path):
    follow = LeasedWorker.follow
    with actorrt.init(num_cpus=1):
        busy = actorrt.options(isolate=True).submit(wait_for, tmp_path / "busy")
        pid_of(tmp_path / "busy")
        later = []

        def follow_late(worker, view):
            monkeypatch.setattr(LeasedWorker, "follow", follow)
            later.append(actorrt.options(num_cpus=0.5).submit(same, 2))
            (tmp_path / "busy").touch()
            wait_until(lambda: view in pool.asked_back)
            follow(worker, view)

        monkeypatch.setattr(LeasedWorker, "follow", follow_late)
        monkeypatch.setattr("actorrt.tasks.core.IDLE_S_MAX", 3600)
        first = submit(same, 1)
        assert block([first, *later, busy])[:2] == [1, 2]


def test_workers_that_reserve_nothing_end_when_the_program_has_changed(cluster, monkeypatch):
    monkeypatch.setattr("actorrt.tasks.core.IDLE_S_MAX", 3600)
    free = actorrt.options(num_cpus=0)
    outdated = block(free.submit(os.getpid))
    monkeypatch.setattr(sys, "argv", ["changed"])
    assert block(free.submit(os.getpid)) != outdated
    wait_until(lambda: is_gone(outdated))


def test_replies_are_read_from_a_connection_that_took_a_closed_ones_number():
    reader, was_read = ReplyReader(), threading.Event()

    def read(is_loop_callback):
        was_read.set()
        ours.recv(1)

    ours, theirs = socket.socketpair()
    with ours, theirs:
        reader.add(ours.fileno(), read)
        reader.remove(ours.fileno(), lambda: None)
        theirs.send(b"x")
        wait_until(was_read.is_set)
        reader.remove(ours.fileno(), read)


async def test_a_lost_node_costs_only_what_ran_there(actorrt_cluster, tmp_path):
    nodes = [await actorrt_cluster.add_node(num_cpus=1, resources={"far": 1}) for _ in range(2)]
    far, retrying = (actorrt.options(resources={"far": 1}, max_retries=count) for count in (0, 1))
    once, again = far.submit(wait_for, tmp_path / "a"), retrying.submit(wait_for, tmp_path / "b")
    waiting = far.submit(same, 1)
    await asyncio.to_thread(lambda: [pid_of(tmp_path / name) for name in "ab"])
    await actorrt_cluster.add_node(num_cpus=1, resources={"far": 1})
    assert await waiting == 1
    await asyncio.gather(*map(actorrt_cluster.remove_node, nodes))
    with pytest.raises(actorrt.ActorDied, match="lost with its node"):
        await once
    (tmp_path / "b").touch()
    assert await again


async def test_a_suspended_script_does_not_keep_its_idle_workers(actorrt_session, tmp_path):
    script = """
        import os, signal, actorrt
        whole_node = actorrt.options(num_cpus=4)
        first = actorrt.block(whole_node.submit(os.getpid))
        os.kill(os.getpid(), signal.SIGSTOP)
        assert actorrt.block(whole_node.submit(os.getpid)) != first
    """
    with start_script(tmp_path, script) as other:
        try:
            await until(lambda: psutil.Process(other.pid).status() == psutil.STATUS_STOPPED)
            assert await submit(same, 1) == 1
        finally:
            other.send_signal(signal.SIGCONT)
        assert (await asyncio.to_thread(other.communicate), other.returncode) == (("", ""), 0)
