import asyncio
import contextlib
import itertools
import os
import pty
import re
import signal
import sys
import time
import types

import numpy as np
import pytest

import actorrt
from tests.support import is_gone, start_script, wait_until


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 2}


def square(number):
    return number * number


def test_results_come_in_order_or_as_they_end(shared_cluster, tmp_path):
    def first_is_last(number):
        """The first item ends only after the last, so all that lies between has to overtake it."""
        if number == 2999:
            (tmp_path / "last").touch()
        while number == 0 and not (tmp_path / "last").exists():
            time.sleep(0.002)
        return number

    async def read(results):
        return [value async for value in results]

    assert list(actorrt.map(first_is_last, range(3000))) == list(range(3000))
    (tmp_path / "last").unlink()
    unordered = actorrt.block(read(actorrt.map(first_is_last, range(3000), ordered=False)))
    assert unordered[0] != 0
    assert sorted(unordered) == list(range(3000))
    assert list(actorrt.map(square, [])) == []
    assert list(actorrt.map(square, actorrt.map(square, [2, actorrt.submit(square, 2)]))) == [16, 256]
    assert len(set(actorrt.map(lambda _: time.sleep(0.02) or os.getpid(), range(12), max_concurrent=1))) == 1


def test_input_is_read_only_as_far_as_needed(cluster, monkeypatch):
    numbers = itertools.count()
    assert list(itertools.islice(actorrt.map(square, numbers), 5000))[-1] == 4999**2
    assert next(numbers) < 5000 + 12_000

    def arrays():  # One buffer, filled again for each item.
        array = np.zeros(1 << 17)
        for number in range(200):
            array[-1] = read[0] = number
            yield array

    monkeypatch.setenv("ACTORRT_MAX_BACKLOG_BYTES", str(8 << 20))
    read = [0]
    for number, total in enumerate(actorrt.map(np.sum, arrays(), ordered=True, max_concurrent=1)):
        assert total == number
        assert read[0] < number + 20


def test_an_error_names_its_item_and_stops_the_rest(shared_cluster, tmp_path):
    def fragile(number):
        if number == 2:
            os.kill(os.getpid(), signal.SIGKILL)
        return 1 / number

    def broken_input():
        yield from (1, 2)
        raise OSError("the file ends")

    def fail_once_the_other_runs(number):
        if number:
            (tmp_path / f"{os.getpid()}.pid").touch()
            time.sleep(600)
        while not list(tmp_path.glob("*.pid")):
            time.sleep(0.002)
        raise KeyError("no")

    results = list(actorrt.map(fragile, range(5), return_exceptions=True))
    assert list(map(type, results)) == [ZeroDivisionError, float, actorrt.ActorDied, float, float]
    results = actorrt.map(square, broken_input())
    assert [next(results), next(results)] == [1, 4]
    with pytest.raises(OSError, match="the file ends"):
        next(results)
    with pytest.raises(KeyError) as raised:
        list(actorrt.map(fail_once_the_other_runs, range(100)))
    assert raised.value.__notes__ == ["This was raised for item 0 of map(fail_once_the_other_runs, ...)."]
    wait_until(lambda: all(is_gone(int(path.stem)) for path in tmp_path.glob("*.pid")))
    with pytest.raises(TypeError, match="takes a function and then its items"):
        actorrt.map([1, 2], square)


def test_inputs_and_readers_of_every_kind(shared_cluster, monkeypatch):
    class Dataset:  # As many of torch's, it raises no IndexError.
        def __len__(self):
            return 3

        def __getitem__(self, index):
            return index

    def slows_down():
        yield from range(3000)  # By now, there is room for hundreds.
        for read[0] in range(500):
            time.sleep(0.01)
            yield -1

    async def read_together():
        async with contextlib.aclosing(actorrt.map(square, [2, 3, 4])) as results:
            return sorted(await asyncio.gather(anext(results), anext(results)))

    results = actorrt.map(square, Dataset())
    assert (len(results), next(results), len(results), list(results)) == (3, 0, 2, [1, 4])
    assert list(actorrt.map(square, {2: "a", 3: "b"})) == [4, 9]
    assert actorrt.block(read_together()) == [4, 9]
    read = [0]
    read_by_then = [read[0] for _ in itertools.takewhile(lambda it: it >= 0, actorrt.map(int, slows_down()))]
    assert max(np.diff([*read_by_then, read[0]])) < 200  # Results do not wait until all that room is filled.
    monkeypatch.setitem(sys.modules, "pandas", types.SimpleNamespace(DataFrame=Dataset))
    with pytest.raises(TypeError, match="only the names of this DataFrame's columns"):
        actorrt.map(square, Dataset())


PROGRESS = """
    import os, sys, time, actorrt
    from actorrt.tasks import map_progress

    def work(number):
        while number == 2 and not os.path.exists("seen"):
            time.sleep(0.01)
        return 1 / number

    def in_a_worker():
        map_progress.QUIET_S = 0.01
        return list(actorrt.map(time.sleep, [0.3]))

    with actorrt.init(num_cpus=1):
        actorrt.block(actorrt.submit(in_a_worker))
        map_progress.QUIET_S = 600
        list(actorrt.map(abs, range(100)))
        assert not [it for it in sys.modules if it.startswith(("actorrt.runs", "actorrt.display", "rich"))]
        map_progress.QUIET_S = 0.01
        list(actorrt.map(time.sleep, [0.1], progress=False))
        for result in actorrt.map(work, range(4), return_exceptions=True):
            print("got", result)
"""


def test_a_long_map_shows_its_progress_below_what_the_program_prints(tmp_path):
    screen, terminal = pty.openpty()
    with start_script(tmp_path, PROGRESS, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}) as caller:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:
            while piece := file.read(4096):
                if b"1 of 4 done, 1 failed" in (shown := shown + piece):
                    (tmp_path / "seen").touch()
    # What is left of each line, once those that were drawn over are erased.
    lines = [re.sub(r"\x1b\[\?25.", "", it.rpartition("\x1b[2K")[2]) for it in shown.decode().split("\r\n")]
    assert caller.returncode == 0, lines
    assert [it for it in lines if it.startswith("Map")] == ["Map of work"]
    assert [lines[-4], lines[-2]] == ["got 0.5", f"got {1 / 3}"]
    assert re.fullmatch(r"3 of 4 done, 1 failed, .*s \(.* s\)", lines[-3])
