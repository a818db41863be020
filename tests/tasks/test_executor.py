import asyncio
import concurrent.futures as cf
import os
import queue
import subprocess
import sys
import threading
import time

import numpy as np
import pytest

import actorrt
from tests.support import is_gone, leaving_no_process, wait_until


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 2}


def hold(folder, name):
    """Runs until the folder has a file called `go`."""
    (folder / f"{name}.new").write_text(str(os.getpid()))
    (folder / f"{name}.new").rename(folder / name)
    while not (folder / "go").exists():
        time.sleep(0.002)
    return name


def fail(error):
    raise error


def test_it_serves_the_standard_functions(shared_cluster, tmp_path):
    async def from_a_loop(executor):
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    with actorrt.Executor() as executor:
        slow, quick = executor.submit(hold, tmp_path, "slow"), executor.submit(pow, 3, exp=2)
        assert isinstance(slow, cf.Future)
        assert cf.wait([slow, quick], return_when=cf.FIRST_COMPLETED) == ({quick}, {slow})
        assert asyncio.run(from_a_loop(executor)) == 32
        for chunksize in (1, 7):
            assert list(executor.map(pow, range(50), [2] * 40, chunksize=chunksize)) == [
                n * n for n in range(40)
            ]
        with pytest.raises(TimeoutError):
            next(executor.map(hold, [tmp_path], ["late"], timeout=0.01, chunksize=2))
        with pytest.raises(ValueError, match="chunksize must be"):
            executor.map(abs, [1], chunksize=0)
        (tmp_path / "go").touch()
        assert {it.result() for it in cf.as_completed([slow, quick])} == {"slow", 9}
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)
    with pytest.raises(ValueError, match="max_workers must be"):
        actorrt.Executor(0)


def test_a_failure_costs_only_its_task(shared_cluster):
    with actorrt.Executor(1, timeout=60) as executor:
        crash, unpicklable = executor.submit(os._exit, 3), executor.submit(id, threading.Lock())
        raised = [executor.submit(fail, kind("why")) for kind in (KeyError, StopIteration, SystemExit)]
        assert executor.submit(abs, -1).result() == 1
    assert crash.exception().exit_code == 3
    assert not unpicklable.cancel() and "Cannot pickle" in str(unpicklable.exception())
    assert all("why" in str(it.exception()) for it in raised)
    assert type(raised[0].exception()) is KeyError


def test_only_what_has_not_started_can_be_cancelled(shared_cluster, tmp_path):
    executor = actorrt.Executor(1)
    assert sum(executor.map(abs, range(2000))) == 1999000  # Its worker now takes many tasks at a time.
    first, second, *rest = [executor.submit(hold, tmp_path, str(number)) for number in range(6)]
    wait_until((tmp_path / "0").exists)
    assert first.running() and not first.cancel()
    assert not second.running()
    wait_until(second.cancel)
    assert cf.wait([second], 0).done == {second}
    wait_until(
        lambda: executor.shutdown(wait=False, cancel_futures=True) or all(it.cancelled() for it in rest)
    )
    (tmp_path / "go").touch()
    executor.shutdown()
    assert first.result(0) == "0" and not first.running()
    assert sorted(os.listdir(tmp_path)) == ["0", "go"]


def test_a_task_whose_result_is_being_loaded_cannot_be_cancelled(shared_cluster, tmp_path):
    class SlowToLoad:
        def __reduce__(self):
            return hold, (tmp_path, "loading")

    def make():
        while not (tmp_path / "submitted").exists():
            time.sleep(0.002)
        return SlowToLoad()

    with actorrt.Executor() as executor:
        future = executor.submit(make)
        (tmp_path / "submitted").touch()
        wait_until((tmp_path / "loading").exists)
        seen = future.running(), future.cancel()
        (tmp_path / "go").touch()
    assert (*seen, future.result()) == (True, False, "loading")


def test_max_workers_holds_while_the_program_changes(shared_cluster, tmp_path, monkeypatch):
    def alone(number):
        (tmp_path / "busy").mkdir()
        time.sleep(0.03)
        (tmp_path / "busy").rmdir()
        return time.monotonic(), os.environ["ROUND"]

    futures = []
    with actorrt.Executor(1) as executor:
        for number in range(8):
            monkeypatch.setenv("ROUND", str(number // 2))
            futures.append(executor.submit(alone, number))
    assert "".join(seen for _, seen in sorted(it.result() for it in futures)) == "00112233"


def test_a_callback_may_block_and_submit(shared_cluster, tmp_path):
    seen = queue.SimpleQueue()

    def follow_up(future):
        seen.put((threading.current_thread().name, executor.submit(len, future.result()).result()))

    with actorrt.Executor(1) as executor:
        future = executor.submit(hold, tmp_path, "four")
        future.add_done_callback(lambda _: 1 / 0)
        future.add_done_callback(follow_up)
        future.add_done_callback(lambda _: (time.sleep(0.1), seen.put("last")))
        (tmp_path / "go").touch()
        assert seen.get(timeout=60) == ("actorrt-executor", 4)
    assert seen.get_nowait() == "last"


def test_submit_waits_while_the_arguments_of_waiting_tasks_are_large(cluster, monkeypatch):
    monkeypatch.setenv("ACTORRT_MAX_BACKLOG_BYTES", str(4 << 20))
    with actorrt.Executor(1) as executor:
        arrays = (np.full(1 << 17, number) for number in range(30))
        assert list(executor.map(np.max, arrays)) == list(range(30))


def test_ctrl_c_stops_running_tasks(shared_cluster, tmp_path):
    with pytest.raises(KeyboardInterrupt), actorrt.Executor(1) as executor:
        running, waiting = [executor.submit(hold, tmp_path, name) for name in "ab"]
        wait_until((tmp_path / "a").exists)
        raise KeyboardInterrupt
    assert waiting.cancelled() and isinstance(running.exception(), cf.CancelledError)
    wait_until(lambda: is_gone(int((tmp_path / "a").read_text())))


def test_the_end_of_the_session_fails_pending_futures(tmp_path):
    with actorrt.Executor(1) as executor, actorrt.init(num_cpus=1):
        futures = [executor.submit(hold, tmp_path, name) for name in "abc"]
        wait_until((tmp_path / "a").exists)
    assert all(isinstance(it.exception(0), actorrt.ActorrtError) for it in futures)


def test_python_waits_at_exit_for_futures_and_their_callbacks():
    program = """
import time, actorrt
executor = actorrt.Executor(1)
for number in range(3):
    executor.submit(lambda n: time.sleep(0.1) or n, number).add_done_callback(lambda it: print(it.result()))
"""
    with leaving_no_process():
        done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.stdout.split(), done.stderr) == (["0", "1", "2"], "")
